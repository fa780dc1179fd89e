"""What the steps of gpu_check.py are made of."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetsearch.records.results import Gemm, Measurement, combine
from fleetsearch.records.shape import Shape
from fleetsearch.statistics.turns import in_turns
from fleetsearch.worker import work
from fleetsearch.worker.session import Session

ROOT = Path(__file__).resolve().parents[1]
BURST_ROUNDS = 7


class Skipped(Exception):
    """The step does not apply to this machine."""


@dataclass(frozen=True)
class Check:
    what: str
    value: float
    least: float | None = None
    most: float | None = None
    is_speed: bool = True  # a target for an H100 or H200; the others hold on any GPU

    @property
    def met(self) -> bool | None:
        if self.least is None and self.most is None:
            return None
        high_enough = self.least is None or self.value >= self.least
        return bool(high_enough and (self.most is None or self.value <= self.most))


@dataclass(frozen=True)
class Run:
    uuid: str
    small: bool
    out: Path

    def shape(self, m: int, n: int, k: int) -> Shape:
        return Shape(*(max(16, side // 128) if self.small else side for side in (m, n, k)))

    @property
    def space(self) -> list[str]:
        return ["--m=16:32:16", "--n=16:32:16", "--k=16:32:16", "--trials=2"] if self.small else []

    def probe_elements(self) -> int:
        return 2**13 if self.small else 2**28


Checks = Iterator[Check]


@dataclass(frozen=True)
class Step:
    function: Callable[[Run], Checks]
    limit_s: float
    default: bool = True
    every_gpu: bool = False


def command(*arguments: str) -> tuple[Any, float, int]:
    """A command's JSON document, its wall time and its exit status."""
    start = time.monotonic()
    words = [sys.executable, "-m", "fleetsearch", *arguments, "--local", "--json"]
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    if not done.stdout:
        raise RuntimeError(f"`fleetsearch {arguments[0]}` ended with status {done.returncode}")
    return json.loads(done.stdout), time.monotonic() - start, done.returncode


def searched(*arguments: str) -> tuple[dict[str, Any], float]:
    document, seconds, status = command("search", *arguments)
    if status:
        raise RuntimeError(f"the search ended with status {status}")
    return document["studies"][0], seconds


def bursts(session: Session, gemms: list[Gemm]) -> list[Measurement]:
    """Taken in turns."""
    session.require(gemms)
    taken = [
        (gemm, work.trial(session, gemm, work.BURST)) for gemm in in_turns(gemms, BURST_ROUNDS)
    ]
    return [combine([result for ran, result in taken if ran == gemm]) for gemm in gemms]


def burst_rates(session: Session, gemms: list[Gemm]) -> list[float]:
    return [each.tflops for each in bursts(session, gemms)]
