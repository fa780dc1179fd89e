"""The benchmark and the GPU tests run on the stand-in, so that a GPU is not their first run."""

import importlib
import inspect
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fleetsearch
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.hardware.memory import gemm_fits
from fleetsearch.records.results import Measurement
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.gemm import plan_costs
from fleetsearch_kernels.gemm.plan_time import Constants
from tests.standin import Card, Machine, context, kernels
from tests.standin.child import needs_compiler, on_standin, process_environment
from tests.standin.extensions import kernel_rule

ROOT = Path(__file__).parents[2]
MACHINE = Machine(cards=[Card.numbered(0, sm_count=2, l2_bytes=512, tflops=0.001)])
SMALL = "--shrink=1024", "--count=1", "--seed=1"


def script(name):
    sys.path.insert(0, str(ROOT / "scripts/bench"))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.pop(0)


def bench(*arguments):
    """The exit status, and the rows by what they say."""
    with tempfile.NamedTemporaryFile() as file:
        status = script("kernels").main(["--rounds=1", "--json", file.name, *arguments])
        return status, {row["what"]: row for row in json.loads(Path(file.name).read_text())["rows"]}


def plant(pattern, factor):
    """Kernels with such names take this many times as long."""

    @kernel_rule(pattern)
    def slowed(launch, work):
        kernels.product(launch, work)
        work.seconds *= factor


@on_standin(MACHINE)
def test_a_planted_loss_is_measured_and_misses_its_target():
    plant("wgmma_*", 1.25)
    status, rows = bench("shapes", "--dtype=bf16", *SMALL)
    assert (status, [row for row in rows.values() if row["least"]]) == (0, []), "they are shrunken"
    for kind in "large", "medium", "skinny":
        assert rows[f"bf16 {kind}, geometric mean"]["value"] == pytest.approx(0.8, abs=0.01)

    draw = script("kernel_shapes").Draw
    draw.shape = lambda *_: Shape(16, 16, 16)
    script("kernels").Bench._torch_with_groups = lambda _: None
    status, rows = bench("shapes", "groups", "--dtype=bf16", "--count=1")
    assert (status, rows["bf16 large, worst"]["least"]) == (1, 0.95)
    assert rows["bf16 groups: not measured"]["least"] == 1.1


@pytest.mark.exhaustive
@on_standin(MACHINE)
def test_families_layouts_batches_and_groups():
    from fleetsearch.backends.nvidia.operands import OperandSets
    from fleetsearch.backends.torch.backend import TorchBackend

    sys.path.append(str(ROOT / "scripts/bench"))  # where the compiler finds the textbook kernel

    def fill(operands, seed):  # the stand-in learns a batch's size from backends, and not from rigs
        real_fill(operands, seed)
        context.active().gemm = operands.gemm

    real_fill, OperandSets.fill = OperandSets.fill, fill
    assert script("kernels").Bench._torch_with_groups(SimpleNamespace(gpu=MACHINE.cards[0])) is None
    script("kernels").Bench._torch_with_groups = lambda _: on_the_cpu
    on_the_cpu = TorchBackend(Setup("torch", "bf16"), 0)
    on_the_cpu.device = replace(on_the_cpu.device, cache_bytes=512)
    _, rows = bench("families", "layouts", "batches", "groups", "--dtype=bf16", *SMALL)
    for name in "wgmma", "mma", "textbook":
        assert f"{name}_bf16" in rows[f"bf16 {name}"]["note"]
    for kind in "nn", "tn", "batches":  # the stand-in gives ours the speed of cuBLASLt's best
        assert rows[f"bf16 {kind}, worst"]["value"] == pytest.approx(1, abs=0.01)
    assert "in 2, wgmma_bf16" in rows["bf16 groups"]["note"]
    assert rows["bf16 groups"]["note"].endswith("/ torch._grouped_mm")


@pytest.mark.exhaustive
@on_standin(MACHINE)
def test_each_backend_races_the_leaders_of_its_own_search():
    found = {"numba": [(16, 16, 16), (16, 16, 64)], "cublas": [(16, 16, 32)]}

    def search(**options):
        inspect.signature(real).bind(**options)
        FleetOptions(**{k: v for k, v in options.items() if k in FleetOptions.__annotations__})
        shapes = [Shape(*sides) for sides in found[options["backend"]]]
        return [SimpleNamespace(measurements=[Measurement(x, "", "", "", 1.0) for x in shapes])]

    real, fleetsearch.search = fleetsearch.search, search
    status, rows = bench("best", "--dtype=bf16")
    assert rows["bf16 best, numba"]["note"].startswith("16x16x64")
    assert rows["bf16 best, cublas"]["note"].startswith("16x16x32")
    # The stand-in's fixed cost favours the larger shape.
    assert (status, rows["bf16 best / cuBLASLt's"]["least"]) == (0, 1.0)


@pytest.mark.exhaustive
@on_standin(MACHINE)
def test_the_sweep_finds_a_planted_knob():
    plant("wgmma_*_s3_*", 0.5)
    _, rows = bench("sweep", "--dtype=bf16", "--kernel=wgmma", *SMALL)
    gains = {what: row["value"] for what, row in rows.items() if abs(row["value"] - 1) > 0.01}
    assert gains == {"wgmma_bf16_128x256x64_s3_c2_hold / default": pytest.approx(2, rel=0.01)}


@pytest.mark.exhaustive
@on_standin(MACHINE)
def test_a_recorded_table_has_each_plans_own_time_and_can_be_fitted():
    plant("wgmma_*_64x64x64_*", 2)
    with tempfile.TemporaryDirectory() as folder:
        path, costs = Path(folder, "plans.csv"), Path(folder, "costs.json")
        kinds = "--kinds", "large", "groups", "skinny", "batches"
        script("plan_record").main([str(path), *SMALL, *kinds, "--plans=1", "--count=4"])
        table = script("plan_table").read([path])
        races = script("plan_table").Races.of(table)
        assert races.products.kind.tolist() == list(kinds[1:])
        planted = (races.tiles.m == 64) & (races.tiles.n == 64)
        assert planted.sum() >= 4
        assert races.losses == pytest.approx(np.where(planted, 1, 0), abs=0.02)
        fit = script("plan_fit")
        fit.main([str(path), str(fit.RECORDED), "--write", str(costs)])
        written = json.loads(costs.read_text())
    assert MACHINE.cards[0].name in written["fitted_to"]
    assert Constants(**written["constants"]) != plan_costs.fitted()


@pytest.mark.exhaustive
def test_the_shipped_constants_are_the_fit_and_meet_the_target_on_shapes_left_out(tmp_path, capsys):
    assert script("plan_fit").main(["--write", str(tmp_path / "costs.json")]) == 0
    refitted = Constants(**json.loads((tmp_path / "costs.json").read_text())["constants"])
    races = script("plan_table").Races.of(script("plan_table").read([script("plan_fit").RECORDED]))
    shipped_ns = races.predicted_ns(plan_costs.fitted())
    assert shipped_ns == pytest.approx(races.predicted_ns(refitted), rel=0.02)
    assert "| all | 247 |" in capsys.readouterr().out


def test_regret_is_the_loss_of_the_models_choice_and_a_fit_recovers_planted_costs():
    tables, fit = script("plan_table"), script("plan_fit")
    races = tables.Races.of(tables.read([fit.RECORDED]))
    assert races.regrets(plan_costs.fitted()).mean() < fit.TARGET
    planted = Constants(**asdict(plan_costs.fitted()) | {"reduce": 6000, "cluster": 2000})
    races = replace(races, ns=races.predicted_ns(planted))
    assert not races.regrets(planted).any()
    wrong = plan_costs.fitted()
    assert races.regrets(wrong).mean() > 2 * races.regrets(wrong, 3).mean() >= 0
    found = fit.fit(races)
    assert (found.reduce, found.cluster) == pytest.approx((6000, 2000), rel=0.1)


def test_drawn_products_are_what_their_kind_says():
    shapes = script("kernel_shapes")
    draw = shapes.Draw(np.random.default_rng(0))
    for kind in shapes.KINDS * 100:
        gemm = draw.gemm(kind)
        assert not any(side % 16 for side in gemm.shape)
        assert gemm_fits(gemm, "bf16", 16 * 2**30)
        assert (gemm.batch > 1, bool(gemm.groups)) == (kind == "batches", kind == "groups")
        assert sum(gemm.groups) in (0, gemm.shape.m)
        assert kind != "skinny" or min(gemm.shape) <= 512
        assert kind not in ("nn", "tn") or gemm.layout == kind


@pytest.mark.exhaustive
@needs_compiler
def test_the_gpu_tests(tmp_path):
    chosen = "tests/kernels/test_on_gpu.py", "-k", "mma-fp64"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *chosen],
        env=process_environment(tmp_path, MACHINE),
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, " passed" in done.stdout) == (0, True), done.stdout + done.stderr
