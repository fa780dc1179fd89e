"""The jobs that a worker does. Each takes its Session first; bind the rest with `partial`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeVar

from fleetsearch.hardware.peaks import ceiling_tflops, datasheet_tflops
from fleetsearch.records.device import Device
from fleetsearch.records.faults import Declined, DeviceError, FaultKind
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.worker.session import Session
from fleetsearch.worker.timing import MEASURE_S, pace

T = TypeVar("T")

# What a burst may take besides its product: a rest, and some passes over twice the cache.
CPU_BURST_S, BURST_S = 5.0, 1.0
IMPOSSIBLE = 1.5  # times the peak: no boost comes near it


@dataclass(frozen=True)
class Method:
    """How one sample is taken."""

    kind: Literal["quick", "burst", "sustained"]
    to_beat_tflops: float = 0.0  # quick: stop early if the shape cannot reach this
    settle_s: float | None = None  # sustained: the longest wait. None: the device's own
    measure_s: float = MEASURE_S  # sustained
    period_s: float | None = None  # sustained: the power limiter's, if the run is too short to see

    def busy_s(self, device: Device) -> float:
        """How long a sample may load the device, however small its shape."""
        if self.kind == "quick":
            return 0.0
        if self.kind == "burst":
            return device.source.load_s(CPU_BURST_S if device.kind == "cpu" else BURST_S)
        settle_s = pace(device).settle_s if self.settle_s is None else self.settle_s
        return settle_s + self.measure_s


QUICK, BURST, SUSTAINED = Method("quick"), Method("burst"), Method("sustained")


def describe(session: Session, backend: str | None = None, dtype: str | None = None) -> Device:
    """Open and build a backend."""
    return session.open(backend, dtype)[1]


def describe_other(session: Session, backend: str, dtype: str) -> Device | Declined:
    """Open and build a second backend or type. One that cannot run here does not stop the host."""
    return or_declined(session, partial(describe, backend=backend, dtype=dtype))


def trial(
    session: Session, gemm: Gemm, method: Method = QUICK, peak_tflops: float | None = None
) -> Measurement:
    """One sample, on fresh operands."""
    timer = session.timer(gemm)
    if method.kind == "sustained":
        held = timer.sustain(method.settle_s, method.measure_s, method.period_s)
        result = replace(held, digest=timer.digest())
    else:
        result = timer.burst() if method.kind == "burst" else timer.quick(method.to_beat_tflops)
    check_possible(result, timer.device, peak_tflops)
    return result


def samples(
    session: Session, gemm: Gemm, method: Method, count: int, peak_tflops: float | None
) -> list[Measurement] | Declined:
    """Several samples, with the card's health. A second backend, or a failed one, may decline."""

    def take(session: Session) -> list[Measurement]:
        taken = [trial(session, gemm, method, peak_tflops) for _ in range(count)]
        health = session.health()
        return [replace(each, health=health) for each in taken]

    setup = session.setup
    own = gemm.backend in (None, setup.backend) and gemm.dtype in (None, setup.dtype)
    return take(session) if own and not gemm.no_plans else or_declined(session, take)


def control(session: Session, gemm: Gemm, referee: str | None) -> Measurement:
    """The trial that shows a card to work. The referee runs it, if there is one and it can."""
    if referee:
        result = or_declined(session, partial(trial, gemm=replace(gemm, backend=referee)))
        if not isinstance(result, Declined):
            return result
    return trial(session, gemm)


def plans(session: Session, gemm: Gemm) -> list[str]:
    """The names of the plans that the backend would race for this product."""
    return session.open(gemm.backend, gemm.dtype)[0].plans(gemm)


def check_possible(result: Measurement, device: Device, peak_tflops: float | None) -> None:
    """Raise if the rate is far beyond the peak: the product did not run, or was not timed."""
    known = peak_tflops, datasheet_tflops(device), ceiling_tflops(device, device.max_clock_mhz)
    peak = max(filter(None, known), default=None)
    if peak and result.tflops > IMPOSSIBLE * peak:
        message = f"a rate of {result.tflops:.4g} is impossible with a peak of {peak:.4g}"
        raise DeviceError(FaultKind.POISONED, message)


def or_declined(session: Session, action: Callable[[Session], T]) -> T | Declined:
    """The action's result, or why it is declined. A Fault would count against the card."""
    try:
        return action(session)
    except Exception as error:
        fault = session.classify(error)
        if not fault.is_refusal:
            raise
        return Declined(str(fault))
