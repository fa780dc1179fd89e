"""The benchmark and the GPU tests run on the stand-in, so that a GPU is not their first run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.standin import Card, Machine
from tests.standin.child import needs_compiler, process_environment

ROOT = Path(__file__).parents[2]
pytestmark = needs_compiler


def on_standin(folder, *arguments):
    machine = Machine(cards=[Card.numbered(0, sm_count=4, l2_bytes=512, tflops=0.001)])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=process_environment(folder, machine),
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bench(folder, *arguments):
    small = "--shrink=512", "--rounds=1", "--count=1", "--seed=1", "--json", folder / "rows.json"
    on_standin(folder, "scripts/bench/kernels.py", *small, *arguments)
    return {row["what"]: row for row in json.loads((folder / "rows.json").read_text())["rows"]}


def test_families_and_shapes(tmp_path):
    rows = bench(tmp_path, "families", "shapes", "--dtype", "bf16")
    for name in "wgmma", "mma", "textbook":
        assert f"{name}_bf16" in rows[f"bf16 {name}"]["note"]
    assert rows["bf16 skinny shapes, geometric mean"]["value"] > 0
    assert not any(row["least"] for row in rows.values()), "shrunken shapes were held to targets"


@pytest.mark.exhaustive
def test_the_searches_and_the_sweep(tmp_path):
    rows = bench(tmp_path, "best", "sweep", "--dtype", "bf16")
    assert rows["bf16 best / cuBLASLt's"]["value"] > 0
    assert 0 < rows["bf16 chosen / fastest, geometric mean"]["value"] <= 1


@pytest.mark.exhaustive
def test_the_gpu_tests(tmp_path):
    chosen = "tests/kernels/test_on_gpu.py", "-k", "fma-fp64 or (wgmma and int8)"
    assert "2 passed" in on_standin(tmp_path, "-m", "pytest", "-p", "no:cacheprovider", *chosen)
