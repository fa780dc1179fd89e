"""Timing a memory-bound operator, once its answer has been checked."""

from statistics import median

from fleetsearch.backends.base import ProbeName
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.roofline import Transfer
from fleetsearch.worker.session import Session
from fleetsearch.worker.timing import MAX_COUNT, timed

SAMPLES = 5


def transfer(session: Session, name: ProbeName, elements: int, seconds: float) -> Transfer | None:
    """The median rate over about `seconds`. None if the backend has no such operator."""
    backend = session.open()[0]
    if (probe := backend.probe(name, elements)) is None:
        return None
    timed(backend, probe, 1)  # maps the memory, and fills the cache where it fits
    guess_s = timed(backend, probe, 2) / 2
    count = max(1, min(MAX_COUNT, round(seconds / SAMPLES / guess_s)))
    each_s = median(timed(backend, probe, count) for _ in range(SAMPLES)) / count
    if not probe.correct():
        raise DeviceError(FaultKind.WRONG_ANSWER, f"the {name} operator disagrees with NumPy")
    return Transfer(name, probe.bytes_moved, probe.bytes_moved / each_s / 1e9)
