"""How gpu_check.py judges a step."""

from dataclasses import asdict

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("model", "is_speed", "status", "outcome"),
    [
        ("NVIDIA H200", True, 0, "missed"),
        ("NVIDIA H100 80GB HBM3", True, 0, "missed"),
        ("NVIDIA H200 NVL", True, 0, "passed"),
        ("NVIDIA GH200", True, 0, "passed"),
        ("NVIDIA L4", False, 0, "failed"),
        ("NVIDIA L4", True, 1, "failed"),
    ],
)
def test_a_missed_target(monkeypatch, model, is_speed, status, outcome):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from gpu_check import judged
    from gpu_run import Check

    check = Check("seconds", 50.14, most=20, is_speed=is_speed)
    result = {"checks": [asdict(check) | {"met": check.met}]}
    assert judged(result, status, model)["outcome"] == outcome
