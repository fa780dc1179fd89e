"""The benchmark and the GPU tests run on the stand-in, so that a GPU is not their first run."""

import contextlib
import inspect
import io
import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import fleetsearch
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.model.results import Measurement
from fleetsearch.model.shape import Shape
from tests.standin import Card, Machine
from tests.standin.child import needs_compiler, on_standin, process_environment

ROOT = Path(__file__).parents[2]
BENCH = str(ROOT / "scripts/bench/kernels.py")
MACHINE = Machine(cards=[Card.numbered(0, sm_count=4, l2_bytes=512, tflops=0.01)])
pytestmark = needs_compiler


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=process_environment(folder, MACHINE),
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bench(folder, *arguments):
    small = "--shrink=512", "--rounds=1", "--count=1", "--seed=1", "--json", folder / "rows.json"
    python(folder, BENCH, *small, *arguments)
    return {row["what"]: row for row in json.loads((folder / "rows.json").read_text())["rows"]}


def test_families_and_shapes(tmp_path):
    rows = bench(tmp_path, "families", "shapes", "--dtype", "bf16")
    for name in "wgmma", "mma", "textbook":
        assert f"{name}_bf16" in rows[f"bf16 {name}"]["note"]
    assert rows["bf16 skinny shapes, geometric mean"]["value"] > 0
    assert not any(row["least"] for row in rows.values()), "shrunken shapes were held to targets"


@on_standin(MACHINE)
def test_each_backend_races_the_leaders_of_its_own_search():
    found = {"numba": [(16, 16, 16), (32, 32, 32)], "cublas": [(16, 16, 32)]}

    def search(**options):
        inspect.signature(real).bind(**options)
        FleetOptions(**{k: v for k, v in options.items() if k in FleetOptions.__annotations__})
        shapes = [Shape(*sides) for sides in found[options["backend"]]]
        return [SimpleNamespace(measurements=[Measurement(x, "", "", "", 1.0) for x in shapes])]

    real, fleetsearch.search = fleetsearch.search, search
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(BENCH)["main"](["best", "--dtype=bf16", "--rounds=1"])
    ours, theirs, ratio = printed.getvalue().splitlines()[1:]
    assert ("32x32x32" in ours, "wgmma" in ours, "16x16x32" in theirs) == (True, True, True)
    assert "met 1.03" in ratio  # the stand-in's fixed cost favours the larger shape


@pytest.mark.exhaustive
def test_the_sweep(tmp_path):
    rows = bench(tmp_path, "sweep", "--dtype", "bf16")
    assert 0 < rows["bf16 chosen / fastest, geometric mean"]["value"] <= 1


@pytest.mark.exhaustive
def test_the_gpu_tests(tmp_path):
    chosen = "tests/kernels/test_on_gpu.py", "-k", "mma-fp64"
    assert "1 passed" in python(tmp_path, "-m", "pytest", "-p", "no:cacheprovider", *chosen)
