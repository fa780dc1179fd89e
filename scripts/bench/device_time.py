#!/usr/bin/env python3
"""How long a default search, `roofline` and `advise` would keep an H200. Modelled: no GPU runs.

The real commands run on the stand-in driver, which replays a recorded H200's power limiter, and
its clock adds up their products, rests and jobs. Nothing is computed, and kernels are taken to be
in the cache. Every aligned shape has nearly the same rate, so the search's length is only typical.

    python scripts/bench/device_time.py [search] [types] [roofline] [advise]
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tests.standin import Card, Machine, context, environment  # noqa: E402
from tests.standin.machine import FOLDER  # noqa: E402

START_S = 6.0  # assumed, for imports, Ray and opening the card
# From an H200 at commit 303e821, where a search's trials came every 18 ms and a worker took 9.
BETWEEN_JOBS_S, PREPARING_S = 0.009, 0.005
FILL_AND_CHECK_BYTES_PER_S = 1e12
MISALIGNED_SPEED = 0.25  # cuBLASLt ran at 0.13 to 0.35 of its rate with a side not a multiple of 8

LLAMA = "--hidden=4096 --heads=32 --kv-heads=8 --layers=32 --mlp=10922 --vocab=50257"
# Each command line, and its target in seconds.
COMMANDS = {
    "search": ("search", 20),
    "types": ("search --dtype=bf16,fp16,fp8", 45),
    "roofline": ("roofline", 20),
    "advise": (f"advise {LLAMA}", 30),
}

spent_s: Counter[str] = Counter()


def booking(owner: type, method: str, label: str) -> Any:
    """Add the time that a method takes on the stand-in's clock to `spent_s`."""
    original: Callable[..., Any] = getattr(owner, method)

    def booked(*args: Any, **named: Any) -> Any:
        start_s = now_s()
        try:
            return original(*args, **named)
        finally:
            spent_s[label] += now_s() - start_s

    return mock.patch.object(owner, method, booked)


def now_s() -> float:
    return sum(each.host_s for each in context.by_uuid.values())


def pass_time(seconds: float) -> None:
    for each in context.by_uuid.values():
        each.host_s += seconds


def pretences() -> list[Any]:
    """What the stand-in does not time by itself, and no checks of answers that nothing computed."""
    from fleetsearch.hardware.memory import gemm_traffic_bytes
    from fleetsearch.worker.session import Session
    from fleetsearch.worker.timing import Timer
    from fleetsearch_kernels.diagnostics.probes import DeviceProbe

    run, product_s = Session.run, context.Context.product_s

    def job(session: Session, work: Any) -> Any:
        pass_time(BETWEEN_JOBS_S)
        return run(session, work)

    def check(_product: Any, gemm: Any, dtype: str) -> bool:
        pass_time(PREPARING_S + gemm_traffic_bytes(gemm, dtype) / FILL_AND_CHECK_BYTES_PER_S)
        return True

    def slowed(card: context.Context, multiplications: int, speed: float = 1.0) -> float:
        if card.gemm and any(side % 8 for side in card.gemm.shape):
            speed *= MISALIGNED_SPEED
        return product_s(card, multiplications, speed)

    return [
        mock.patch.object(Session, "run", job),
        mock.patch("fleetsearch.worker.timing.check_product", check),
        mock.patch("fleetsearch.worker.load.check_product", check),
        mock.patch.object(DeviceProbe, "correct", return_value=True),
        mock.patch.object(context.Context, "product_s", slowed),
        booking(Timer, "quick", "trials"),
        booking(Timer, "burst", "bursts"),
        booking(Timer, "sustain", "under load"),
    ]


def model(names: list[str]) -> None:
    from tests.inprocess import in_process, run_cli

    for each in pretences():
        each.start()
    print(f"Modelled seconds on an H200, with {START_S:g} s assumed for starting")
    for name in names:
        (words, target_s), start_s = COMMANDS[name], now_s()
        spent_s.clear()
        with in_process() as hosts:
            hosts.gpus = 1
            run_cli(*words.split(), "--local")
        total_s = now_s() - start_s
        spent_s["other"] = total_s - spent_s.total()
        parts = ", ".join(f"{label} {seconds:.1f}" for label, seconds in spent_s.items())
        print(f"{name:9}{START_S + total_s:5.1f} (target {target_s}): {parts}", flush=True)


def main() -> int:
    names = sys.argv[1:] or list(COMMANDS)
    if not set(names) <= COMMANDS.keys():
        sys.exit(__doc__)
    if FOLDER in os.environ:
        model(names)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | environment(Path(folder), Machine([Card.h200()], compute=False))
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        command = [sys.executable, str(Path(__file__).resolve()), *names]
        return subprocess.run(command, env=variables, cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
