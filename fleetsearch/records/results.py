"""What is measured, and what a measurement returns."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from statistics import fmean
from typing import NamedTuple

from fleetsearch.records.health import Health
from fleetsearch.records.reading import Reading
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.statistics.intervals import known_median, relative_error


@dataclass(frozen=True)
class Gemm:
    """A product to time. A backend or type of None means the one that the fleet was opened with."""

    shape: Shape
    layout: Layout = "nt"
    backend: str | None = None
    dtype: str | None = None
    batch: int = 1  # this many products of the shape, in one launch
    groups: tuple[int, ...] = ()  # M is cut into groups of these rows, each with a B of its own
    stock_only: bool = False  # one of many shapes: only the few kernels that serve any may run it
    # What the fleet has found of our own kernels, by the names of their plans.
    dropped: tuple[str, ...] = ()  # the tiles of these plans must not run
    no_plans: bool = False  # nor must any other
    only_plan: str = ""  # this one is to run, with no race

    @property
    def operations(self) -> int:
        return self.batch * self.shape.operations


class Window(NamedTuple):
    """Products timed back to back."""

    each_s: float
    total_s: float
    reading: Reading


class Moment(NamedTuple):
    """One point of a sustained run."""

    at_s: float  # the device's seconds from the start of the load to this stretch's end
    tflops: float
    sm_clock_mhz: float | None


@dataclass(frozen=True)
class Measurement:
    """The time of one product on one card, with how it was taken and what the sensors said."""

    shape: Shape
    backend: str
    dtype: str
    card: str  # its UUID
    seconds: float  # the mean time of one product, or of one whole batch
    error: float | None = None  # half the 95% interval, as a share; None from a single sample
    samples: int = 1
    layout: Layout = "nt"
    kernel: str = ""
    checked: bool = False  # whether the answer could be checked; a wrong one is a fault
    digest: int | None = None  # of C's bits
    reading: Reading = field(default_factory=Reading)
    top_clock_mhz: float | None = None  # the highest measured over any one sample
    health: Health | None = None  # None: not looked at
    settled: bool | None = None  # None for a burst
    dropped: bool = False  # sampling stopped early, since the shape could not win
    batch: int = 1
    groups: tuple[int, ...] = ()  # as in Gemm
    series: tuple[Moment, ...] = ()  # a sustained run from its start, settling included
    period_s: float | None = None  # of the sustained rate's swing, if it had one
    # Of the driver and the libraries. Empty in formats 1 and 2: see Study.versions_of.
    versions: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def gemm(self) -> Gemm:
        return Gemm(self.shape, self.layout, self.backend, self.dtype, self.batch, self.groups)

    @property
    def sustained(self) -> bool:
        """Whether it was taken under a long load, and not in a burst."""
        return self.settled is not None

    @property
    def tflops(self) -> float:
        return self.batch * self.shape.tflops(self.seconds)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the rate."""
        if self.error is None:
            return None
        return max(0.0, self.tflops * (1 - self.error)), self.tflops * (1 + self.error)


def typical(readings: Sequence[Reading]) -> Reading:
    """Several readings as one: the mean clock, the other medians, and every throttle reason."""
    clocks = [each.sm_clock_mhz for each in readings if each.sm_clock_mhz]
    bits = [each.throttle for each in readings if each.throttle is not None]
    return Reading(
        fmean(clocks) if clocks else None,
        known_median([each.power_w for each in readings]),
        known_median([each.temperature_c for each in readings]),
        reduce(operator.or_, bits) if bits else None,
        known_median([each.nvml_clock_mhz for each in readings]),
    )


def joined(windows: Sequence[Window]) -> Window:
    """Several windows as one."""
    total_s = sum(each.total_s for each in windows)
    products = sum(each.total_s / each.each_s for each in windows)
    return Window(total_s / products, total_s, typical([each.reading for each in windows]))


def combine(parts: Sequence[Measurement]) -> Measurement:
    """One measurement from several of the same product, each counting as one sample."""
    if len(parts) == 1:
        return parts[0]
    seconds = [part.seconds for part in parts]
    return replace(
        parts[-1],
        seconds=fmean(seconds),
        error=relative_error(seconds),
        samples=len(parts),
        reading=typical([part.reading for part in parts]),
        top_clock_mhz=max(filter(None, (part.top_clock_mhz for part in parts)), default=None),
    )
