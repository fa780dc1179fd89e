import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.samplers.landscapes import Gpu

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "bench" / "samplers.py"


@pytest.mark.exhaustive
def test_counts_trials_and_seconds_on_a_table(tmp_path):
    shapes = list(itertools.product((512, 1280, 3840, 5000), repeat=3))
    rates = Gpu()(shapes)
    seconds = [2e-12 * m * n * k / rate for (m, n, k), rate in zip(shapes, rates, strict=True)]
    rows = [f"{m},{n},{k},{time}" for (m, n, k), time in zip(shapes, seconds, strict=True)]
    table = tmp_path / "made_up.csv"
    table.write_text("\n".join(["m,n,k,seconds", *rows]))

    options = ["--seeds", "1", "--samplers", "guided", "grid"]
    command = [sys.executable, SCRIPT, f"{table}:120,600,2500,bf16", *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    trials = 1 + (rates >= 0.98 * rates.max()).argmax()
    assert f"| grid | {trials} / {0.02 * trials + 20 * sum(seconds[:trials]):.3g} |" in printed
    assert re.search(r"\| made_up \| 64 \| 1\.\d \| 100.00% \| 100.00% \|", printed)
