"""Advice on devices whose true times are known."""

import math
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.commands.advise.blocks import Split
from fleetsearch.commands.advise.candidates import Neighbours, parse_tolerance
from fleetsearch.commands.advise.config import architecture
from fleetsearch.commands.advise.transformer import Transformer
from fleetsearch.records.errors import InputError
from tests.commands.advise.configs import GPT2, LLAMA, llama_like
from tests.commands.advise.devices import advise, aligned, flat, like_an_h200


def sixteens_only(gemm):
    return None if any(side % 16 for side in gemm.shape) else aligned(gemm)


def model(config, tp=1, **fields):
    return {"config": config | fields, "tp": tp}


def product(m, n, k):
    return {"m": m, "n": n, "k": k}


def on(advice, name):
    return next(size for size in advice.sizes if size.name == name)


def test_a_misaligned_mlp_moves_to_the_nearest_good_width_with_exact_figures():
    advice = advise(model(LLAMA, intermediate_size=10922), aligned)
    assert advice.recommended == advice.present | {"mlp": 10944}
    assert [size.verdict for size in advice.sizes] == ["change", "not assessed", "keep it"]
    best, per_width = advice.sizes[0].best, 3 * 2 * 8192 * 3 * 4096 * 32 / 1e12
    others_s = 6 * 8192 * (32 * 4096 * (2 * 4096 + 2 * 1024) + 4096 * 128256) / 398e12
    assert advice.step_s == pytest.approx(per_width * 10922 / 273 + others_s)
    assert best.saved_s == pytest.approx(per_width * (10922 / 273 - 10944 / 398))
    assert best.gain == best.saved == pytest.approx(best.saved_s / advice.step_s)
    assert (best.tflops_before, best.tflops_after) == pytest.approx((273, 398))
    assert (best.parameters, best.stage) == (22 * 3 * 4096 * 32, "confirmed")


def test_less_work_is_not_a_gain():
    advice = advise(model(LLAMA), flat)
    assert advice.recommended == advice.present
    smallest = min(on(advice, "mlp").tried, key=lambda change: change.sizes["mlp"])
    assert smallest.saved > 0.02
    assert smallest.gain == pytest.approx(0, abs=1e-12)


def test_a_higher_rate_that_takes_longer_is_not_a_gain():
    advice = advise(product(4096, 4096, 4096), lambda gemm: 408 if gemm.shape.n == 4224 else 400)
    assert advice.recommended == advice.present


def test_sizes_that_gain_only_together_are_found():
    advice = advise(product(4090, 4100, 4090), aligned)
    assert advice.recommended == {"m": 4096, "n": 4096, "k": 4096}
    assert [s.name for s in advice.sizes if s.verdict == "change"] == ["together"]


def test_separate_gains_are_also_timed_together():
    advice = advise(model(LLAMA, intermediate_size=10922, vocab_size=50257), aligned)
    assert advice.recommended == {"hidden": 4096, "mlp": 10944, "vocab": 50304}
    assert [size.name for size in advice.sizes] == ["together", "mlp", "vocab", "hidden"]


@pytest.mark.parametrize("mlp", [3072, 3050])
def test_an_unsupported_vocabulary_gets_its_padding(mlp):
    advice = advise(model(GPT2, n_inner=mlp), sixteens_only)
    assert "50257" in advice.padded["vocab"]
    assert "unsupported" in advice.padded["vocab"]
    assert advice.baseline["vocab"] == 50304
    assert advice.recommended == {"hidden": 768, "mlp": 3072, "vocab": 50304}


def test_a_size_that_cannot_be_sharded_is_padded():
    advice = advise(model(GPT2, tp=4), flat)
    assert advice.recommended["vocab"] == 50260
    assert "tensor-parallel" in advice.padded["vocab"]


def test_products_that_never_run_are_not_assessed():
    advice = advise(model(GPT2), lambda gemm: None if max(gemm.shape) > 40000 else 400)
    assert on(advice, "vocab").verdict == "not assessed"
    assert advice.recommended == advice.present


def test_among_ties_the_better_aligned_size_is_advised():
    advice = advise(model(LLAMA, intermediate_size=10922, vocab_size=50257), like_an_h200, 0.003)
    assert advice.recommended == {"hidden": 4096, "mlp": 10944, "vocab": 50304}
    assert {10920, 50264} <= {n for s in advice.sizes for c in s.tried for n in c.sizes.values()}


def test_a_less_aligned_size_wins_if_it_is_really_faster():
    def tflops(gemm):
        return 440 if 10920 in gemm.shape else like_an_h200(gemm) / 2

    assert advise(model(LLAMA, intermediate_size=10922), tflops).recommended["mlp"] == 10920


def test_no_size_changes_that_gains_nothing():
    config = llama_like("qwen2", 8192, 29568, 64, 8, 80, 152064)
    advice = advise(model(config, tp=4) | {"inference": True}, aligned)
    assert advice.recommended == advice.present | {"mlp": 29696}
    assert [size.name for size in advice.sizes if size.verdict == "change"] == ["mlp"]


def test_a_size_does_not_ride_along_with_two_that_gain_together():
    def tflops(gemm):
        return 400 if gemm.shape.n % 64 == gemm.shape.k % 64 == 0 else 300

    advice = advise(product(4090, 4100, 4090), tflops)
    assert advice.recommended == {"m": 4090, "n": 4096, "k": 4096}


def test_a_small_gain_is_kept_beside_a_great_one():
    def tflops(gemm):
        return 200 if 10922 in gemm.shape else 370 if 50257 in gemm.shape else 400

    advice = advise(model(LLAMA, intermediate_size=10922, vocab_size=50257), tflops, 0.005)
    assert on(advice, "vocab").best.gain < 0.003
    assert (advice.recommended["mlp"], advice.recommended["vocab"]) == (10944, 50304)


def test_decoding_and_prefill_are_judged_together():
    def tflops(gemm):  # 3072 is the faster for prefill, but 3008 gains far more when decoding
        decoding = gemm.shape.m == 8
        if 3008 in gemm.shape:
            return 6 if decoding else 400
        return 4 if decoding else 420 if 3072 in gemm.shape else 400

    options = {"hidden": 1024, "mlp": 3000, "inference": True}
    assert advise(options | {"tokens": 8192}, tflops).recommended == {"mlp": 3072}
    advice = advise(options | {"tokens": "8,8192"}, tflops)
    assert (advice.recommended, advice.passes) == ({"mlp": 3008}, {8: 10, 8192: 1})
    expected = {8: 1 - 3008 / 3000 * 4 / 6, 8192: 1 - 3008 / 3000}
    assert advice.sizes[0].best.saved_by_tokens == pytest.approx(expected)


MLP = {"hidden": 512, "mlp": 8000, "inference": True}
# One product is sampled thoroughly whatever the noise, and a model briefly on a steady device.
BOTH_EFFORTS = pytest.mark.parametrize(
    ("workload", "name", "noise"), [(product(64, 8000, 64), "n", 0.03), (MLP, "mlp", 0.006)]
)


@BOTH_EFFORTS
def test_neither_noise_nor_unequal_cards_become_advice(workload, name, noise):
    runs = [advise(workload, flat, noise, (1, 0.7), seed) for seed in range(20)]
    assert sum(1 for advice in runs if on(advice, name).best) > 3  # tempted
    assert all(advice.recommended == advice.present for advice in runs)


def test_a_noisy_device_is_said_to_hide_gains():
    assert "may be missed" in " ".join(advise(MLP, flat, noise=0.2).notes)
    assert "may be missed" not in " ".join(advise(MLP, flat, noise=0.01).notes)


def test_a_brief_effort_still_finds_a_gain_of_3_percent():
    def tflops(gemm):
        return 388 if 8000 in gemm.shape else 400

    runs = [advise(MLP, tflops, 0.006, seed=seed) for seed in range(20)]
    assert all(advice.recommended["mlp"] % 64 == 0 for advice in runs)
    assert all(advice.recommended != advice.present for advice in runs)


@pytest.mark.exhaustive
@BOTH_EFFORTS
def test_the_confirmed_gain_is_unbiased_and_its_interval_covers_the_truth(workload, name, noise):
    def tflops(gemm):
        return 360 if 8000 in gemm.shape else 400

    errors, covered = [], []
    for seed in range(100):
        best = on(advise(workload, tflops, noise, seed=seed), name).best
        work = best.sizes[name] / 8000
        truth = min(1, work) - work * 360 / 400
        errors.append(best.gain - truth)
        covered.append(best.interval[0] <= truth <= best.interval[1])
    assert abs(fmean(errors)) < noise / 10  # the screening's best is a whole `noise` too high
    assert 0.89 <= fmean(covered) <= 0.99


@given(
    st.sampled_from([1, 2, 3, 8]),
    st.integers(1, 8),
    st.integers(1, 300),
    st.integers(1, 300_000),
    st.floats(0.001, 0.5),
)
def test_candidates_keep_the_model_valid(tp, groups, head_dim, width, tolerance):
    heads = tp * groups
    sizes = {"hidden": heads * head_dim, "heads": heads, "mlp": width, "vocab": width}
    workload = Transformer(architecture(None, sizes), (8,), Split(tp))
    neighbours = Neighbours(workload, tolerance)
    changes = [{name: size} for name in workload.sizes for size in neighbours.of(name)]
    for change in changes + neighbours.together(workload.sizes):
        for name, size in change.items():
            assert size % (8 * heads if name == "hidden" else tp) == 0
            assert 0 < abs(size - sizes[name]) <= tolerance * sizes[name]
            assert name != "vocab" or size > width
    for name in "mlp", "vocab":  # the usual padding is always among them
        padded = 64 * tp * math.ceil((width + 1) / (64 * tp))
        assert padded in neighbours.of(name) or padded - width > tolerance * width


def test_tolerance():
    assert [parse_tolerance(each) for each in ("5%", "5", 0.05, "0.5 %")] == [*[0.05] * 3, 0.005]
    for bad in "0", "-5%", "0.5", "60%", "nan", "":
        with pytest.raises(InputError, match="--tolerance"):
            parse_tolerance(bad)
