"""`advise`, from its options to what it prints."""

import json
import shlex
import signal

import pytest

import fleetsearch
from fleetsearch.records.errors import InputError, RunError
from fleetsearch.records.shape import Shape
from tests.commands.advise.configs import GPT2, LLAMA
from tests.commands.advise.devices import Known, Truth, aligned, named
from tests.modelled import BACKEND

PRODUCT = "--m", 1024, "--n", 1025, "--k", 1024


def test_a_model_on_unequal_cards_of_which_one_lies(model, cli, folder):
    model(speeds=[1, 2, 0.7], noise=0.002)
    (folder / "config.json").write_text(json.dumps(GPT2 | {"n_inner": 2950}))
    options = "--config", "config.json", "--tokens", 128, "--inference", "--slots", 3
    printed = cli("advise", *options, "--backend", "tests.commands.measure.devices:LateLiar").stdout
    assert "Advice: change mlp 2950 -> 2944; keep vocab 50257; hidden not assessed." in printed
    assert f"{-6 * 2 * 768 * 12:,} parameters" in printed
    assert "not attention itself" in printed
    assert "gave a wrong answer" in printed


def test_a_program_that_declines_the_vocabulary(folder, cli):
    program = """
case $(($1 % 16 + $2 % 16 + $3 % 16)),$(($1 % 64 + $2 % 64 + $3 % 64)) in
0,0) echo "MatMulResult,$1,$2,$3,$((2 * $1 * $2 * $3)),398";;
0,*) echo "MatMulResult,$1,$2,$3,$((2 * $1 * $2 * $3)),273";;
*) echo '{"unsupported": true}';;
esac
"""
    command = shlex.join(["sh", "-c", program, "sh", "{m}", "{n}", "{k}"])
    done = cli("advise", "--hidden", 768, "--vocab", 50257, "--command", command, "--json")
    (advice,) = json.loads(done.stdout)["advice"]
    assert (advice["baseline"], advice["recommended"]) == ({"vocab": 50304}, {"vocab": 50304})
    assert advice["step_s"] == pytest.approx(6 * 8192 * 768 * 50304 / 398e12)
    assert {each["layout"] for each in advice["products"]} == {"nt"}
    assert any("has no {layout}" in note for note in advice["notes"])


def test_a_table(folder):
    rows = [(n, Shape(64, n, 64).operations / rate) for n, rate in ((1000, 2e12), (1024, 4e12))]
    (folder / "t.csv").write_text("m,n,k,seconds\n" + "".join(f"64,{n},64,{s}\n" for n, s in rows))
    (advice,) = fleetsearch.advise(m=64, n=1000, k=64, table="t.csv")
    assert advice.recommended == {"m": 64, "n": 1024, "k": 64}
    assert (advice.sizes[0].best.saved, advice.sizes[0].best.interval) == (
        pytest.approx(0.488),
        None,
    )
    assert "replay, not a measurement" in advice.label


def test_a_table_offers_its_own_sizes_and_a_missing_row_changes_none(folder):
    (folder / "t.csv").write_text("m,n,k,seconds\n64,1000,64,3e-6\n64,1013,64,2e-6\n")
    (advice,) = fleetsearch.advise(m=64, n=1000, k=64, table="t.csv")
    assert advice.recommended["n"] == 1013
    assert [size.verdict for size in advice.sizes] == ["change", "not assessed", "not assessed"]
    with pytest.raises(RunError) as stopped:
        fleetsearch.advise(m=64, n=1001, k=64, table="t.csv")
    assert not stopped.value.results[0].padded


def test_a_total_says_beside_it_what_it_leaves_out(cli, folder):
    Known.truth = Truth(lambda gemm: None if max(gemm.shape) > 99_999 else aligned(gemm))
    config = LLAMA | {"intermediate_size": 10922, "layer_types": ["retention"] * 32}
    (folder / "config.json").write_text(json.dumps(config))
    printed = cli("advise", "--config", ".", "--inference", "--backend", named(Known)).stdout
    short = "(without the retention layers; the untimed products of logits)"
    assert f" ms {short}" in printed
    assert f"of the products' time {short}" in printed
    assert "Advice: change mlp 10922 -> 10944; hidden, vocab not assessed." in printed


def test_nothing_measured_is_no_advice(model, cli):
    model(faults=[{"do": 801, "not_m": [256]}])
    done = cli("advise", *PRODUCT, "--backend", BACKEND, "--tolerance", "0.1%", status=1)
    assert "nothing could be measured" in done.stderr
    assert "keep" not in done.stdout
    assert "was not warmed up" in done.stdout


def test_ctrl_c_keeps_the_products_and_advises_nothing_unconfirmed(cli):
    def tflops(gemm):
        if gemm.shape.n == 1024:  # the better size
            signal.raise_signal(signal.SIGINT)
        return aligned(gemm)

    Known.truth = Truth(tflops)
    done = cli("advise", *PRODUCT, "--backend", named(Known), "--json", status=130)
    (advice,) = json.loads(done.stdout)["advice"]
    assert advice["products"][0]["tflops"] == pytest.approx(273)
    assert advice["recommended"] == advice["present"]
    assert advice["sizes"][1]["verdict"] == "not assessed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give --config FILE"),
        ({"m": 8, "n": 8}, "all of --m, --n and --k"),
        ({"m": 8, "n": 8, "k": 0}, "--k is 0"),
        ({"m": 8, "n": 8, "k": 8, "tp": 2}, "no model options"),
        ({"mlp": 100}, "give --hidden"),
        ({"hidden": 100, "heads": 3}, "does not divide"),
        ({"config": LLAMA, "tokens": 0}, "--tokens is 0"),
        ({"config": LLAMA, "tokens": "1,024"}, "write thousands without"),
        ({"config": LLAMA, "tokens": range(1, 99)}, "the limit is 16"),
        ({"config": LLAMA, "ep": 0}, "--ep is 0"),
        ({"config": LLAMA, "tp": -1}, "--tp is -1"),
        ({"config": LLAMA, "layout": "nn"}, "--layout is for one product"),
        ({"config": "absent.json"}, "cannot read"),
    ],
)
def test_bad_input_is_refused_before_ray_starts(folder, monkeypatch, options, message):
    monkeypatch.delattr("fleetsearch.fleet.connect.Connection.open")
    with pytest.raises(InputError, match=message):
        fleetsearch.advise(**options)
