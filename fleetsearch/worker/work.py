"""The jobs that a worker does. Each takes its Session first; bind the rest with `partial`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fleetsearch.model.device import Device
from fleetsearch.model.faults import Fault, FaultKind
from fleetsearch.model.results import Gemm, Measurement, combine
from fleetsearch.worker.session import Session

T = TypeVar("T")


def or_refusal(session: Session, action: Callable[[], T]) -> T | Fault:
    """The action's result, or the Fault with which its backend declines it. Other faults raise."""
    try:
        return action()
    except Exception as error:
        fault = session.classify(error)
        if fault.kind not in (FaultKind.INFEASIBLE, FaultKind.SETUP):
            raise
        return fault


def describe(session: Session, backend: str | None = None, dtype: str | None = None) -> Device:
    """Open and build a backend."""
    return session.open(backend, dtype)[1]


def trial(session: Session, gemm: Gemm, to_beat_tflops: float = 0.0) -> Measurement:
    return session.timer(gemm).quick(to_beat_tflops)


def reference(session: Session, gemm: Gemm, warm_s: float = 0.0) -> Measurement:
    """A trial after a warm-up, with a look at the card's health."""
    timer = session.timer(gemm)
    if warm_s:
        timer.sustain(0, warm_s)
    return replace(timer.quick(), health=session.health())


def sustain(
    session: Session, gemm: Gemm, settle_s: float | None = None, measure_s: float = 2.0
) -> Measurement:
    """The rate under continuous load, with the output's digest and the card's health."""
    timer = session.timer(gemm)
    result = timer.sustain(settle_s, measure_s)
    return replace(result, digest=timer.digest(), health=session.health())


def bursts(session: Session, gemms: Sequence[Gemm], rounds: int) -> list[Measurement | Fault]:
    """The burst rate of each product, interleaved, on fresh operands each round.

    One that its backend does not support is answered with the Fault, and spoils no other.
    """
    parts: dict[Gemm, list[Measurement]] = {gemm: [] for gemm in gemms}
    refused: dict[Gemm, Fault] = {}
    for turn in range(rounds):
        for gemm in list(parts)[:: -1 if turn % 2 else 1]:
            if gemm in refused:
                continue
            result = or_refusal(session, partial(_sample, session, gemm))
            if isinstance(result, Fault):
                refused[gemm] = result
            else:
                parts[gemm].append(result)
    health = session.health()
    return [refused.get(gemm) or replace(combine(parts[gemm]), health=health) for gemm in gemms]


def burst(session: Session, gemm: Gemm) -> Measurement | Fault:
    return bursts(session, [gemm], rounds=1)[0]


def _sample(session: Session, gemm: Gemm) -> Measurement:
    return session.timer(gemm).burst()
