"""Experts are timed as a model runs them, or the figure says that they were not."""

import json

import pytest

import fleetsearch
from fleetsearch.commands.advise import launches
from fleetsearch.fleet.discovery.machine import Machine
from tests.commands.advise.configs import llama_like
from tests.commands.advise.devices import Batching, Grouping, Known, Truth, advise, named

MOE = llama_like("qwen3_moe", 2048, 6144, 32, 4, 48, 151936, moe_intermediate_size=800)
MOE |= {"num_experts": 128, "num_experts_per_tok": 8}


def as_on_an_h200(gemm):
    """Only a grouped launch shows what a width of 800 costs."""
    if gemm.groups:
        return 591 if gemm.shape.n % 128 == gemm.shape.k % 128 == 0 else 498
    return 640 if gemm.batch > 1 else 230 if gemm.shape.m == 512 else 800


def experts(advice):
    return {(p.layer, p.direction): p for p in advice.products if p.layer.startswith("expert")}


def test_a_grouped_launch_finds_the_better_width():
    advice = advise({"config": MOE}, as_on_an_h200, backend=Grouping)
    assert advice.recommended["expert_mlp"] == 768
    forward, weights = (experts(advice)["expert down", d] for d in ("forward", "weight gradient"))
    assert (forward.count, forward.shape, forward.times) == (128, (512, 2048, 800), 48)
    assert (forward.timed_as, forward.tflops) == ("grouped", pytest.approx(498))
    assert forward.seconds == pytest.approx(2 * 128 * 512 * 2048 * 800 / 498e12)
    assert (weights.timed_as, weights.shape, weights.count) == ("a batch", (2048, 800, 512), 128)
    best = advice.sizes[0].best
    assert best.work == pytest.approx(-0.04)
    assert best.tflops_before == pytest.approx(3 / (2 / 498 + 1 / 640))
    assert best.timed_as == ()


@pytest.mark.parametrize(
    ("backend", "words", "times"),
    [(Batching, "a batch, not grouped", 48), (Known, "separate products", 48 * 128)],
)
def test_a_stand_in_for_groups_is_named_beside_the_figures(cli, folder, backend, words, times):
    advice = advise({"config": MOE, "inference": True}, as_on_an_h200, backend=backend)
    assert {(p.timed_as, p.times) for p in experts(advice).values()} == {(words, times)}
    (folder / "config.json").write_text(json.dumps(MOE))
    printed = cli("advise", "--config", ".", "--inference", "--backend", named(backend)).stdout
    for start in "The products of one step", "expert_mlp 800: keep it", "  expert down":
        assert words in next(line for line in printed.splitlines() if line.startswith(start))


class Cublas(Batching):
    resource = "GPU"


@pytest.fixture
def nvidia(folder, monkeypatch):
    """A GPU whose default backend has batches only."""
    Known.truth = Truth(as_on_an_h200)
    machine = Machine("cublas", ["GPU-known-0"])
    monkeypatch.setattr("fleetsearch.fleet.connect.inspect_machine", lambda *_: machine)
    monkeypatch.setattr("fleetsearch.backends.nvidia.cublas.CublasBackend", Cublas)
    monkeypatch.setattr(launches, "GROUPING_BACKENDS", (named(Batching), named(Grouping)))


def test_the_default_on_a_gpu_borrows_a_backend_that_has_groups(nvidia, cli, folder):
    (advice,) = fleetsearch.advise(config=MOE)
    assert (advice.backend, advice.recommended["expert_mlp"]) == ("cublas", 768)
    backends = {p.timed_as: p.backend for p in advice.products}
    assert backends == {"one product": "cublas", "a batch": "cublas", "grouped": named(Grouping)}
    assert all(gemm.stock_only for gemm in Known.truth.prepared)  # none waits for a compiler
    (folder / "config.json").write_text(json.dumps(MOE))
    assert f"grouped, by {named(Grouping)}" in cli("advise", "--config", ".", "--ep", 8).stdout


def test_a_backend_that_was_asked_for_times_everything(nvidia):
    (advice,) = fleetsearch.advise(config=MOE, inference=True, backend="cublas")
    assert {p.backend for p in advice.products} == {"cublas"}


def test_the_cpu_runs_and_checks_real_grouped_products(folder):
    small = llama_like("mixtral", 32, 48, 4, 4, 2, 64, num_local_experts=4, num_experts_per_tok=2)
    (advice,) = fleetsearch.advise(
        config=small, tokens=32, ep=2, tolerance="1%", backend="cpu", inference=True
    )
    assert {p.timed_as for p in experts(advice).values()} == {"grouped"}
    assert all(p.seconds and p.count == 2 for p in experts(advice).values())
    assert "answers not checked" not in advice.notes
