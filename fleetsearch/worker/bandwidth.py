"""Timing a memory-bound operator, once its answer has been checked."""

import math
from statistics import median

from fleetsearch.backends.base import Probe, ProbeName
from fleetsearch.model.faults import DeviceError, FaultKind
from fleetsearch.model.roofline_records import Transfer
from fleetsearch.worker.session import Session
from fleetsearch.worker.timing import MAX_COUNT

SAMPLES = 5


def transfer(session: Session, name: ProbeName, elements: int, seconds: float) -> Transfer | None:
    """The median rate over about `seconds`. None if the backend has no such operator."""
    if (probe := session.open()[0].probe(name, elements)) is None:
        return None
    _time(probe, 1)  # maps the memory, and fills the cache where it fits
    count = max(1, min(MAX_COUNT, round(seconds / SAMPLES / _time(probe, 2))))
    each_s = median(_time(probe, count) for _ in range(SAMPLES))
    if not probe.correct():
        raise DeviceError(FaultKind.WRONG_ANSWER, f"the {name} operator disagrees with NumPy")
    return Transfer(name, probe.bytes_moved, probe.bytes_moved / each_s / 1e9)


def _time(probe: Probe, count: int) -> float:
    total = float(probe.run(count))
    if not 0 < total < math.inf:
        raise DeviceError(FaultKind.POISONED, f"the measured time was {total} s")
    return total / count
