"""The one timing loop. It counts the device's seconds, never the wall's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fleetsearch import __version__
from fleetsearch.backends.base import Backend, Probe, Product
from fleetsearch.hardware.rests import HOLD_S
from fleetsearch.records.device import Device
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.reading import POWER_SENSOR_S, Reading
from fleetsearch.records.results import Gemm, Measurement, Moment, Window, joined
from fleetsearch.statistics import steady
from fleetsearch.statistics.intervals import relative_error
from fleetsearch.worker.check import check_product, output_digest

SEED = 0
MAX_COUNT = 1_000_000
SAME_COUNT = 1.5  # within this factor the last count is kept, as a new one costs a CUDA graph

TRIAL_ERROR = 0.01  # a trial stops once its interval is this tight,
HOPELESS_SHARE = 0.9  # or its best sample is below this share of the rate to beat
FEWEST_SAMPLES, FEWEST_LONG_SAMPLES, MOST_SAMPLES = 3, 2, 20

MEASURE_S = 2.0  # the least that a sustained figure rests on, by default
LOOK_EVERY_S, LOOK_EVERY_SHARE = 0.5, 0.05  # how often a sustained run asks whether it may stop
MOST_MOMENTS = 120


@dataclass(frozen=True)
class Pace:
    """How long each kind of sample lasts on one kind of device."""

    sample_s: float  # one sample of a search trial
    trial_s: float  # all of them
    burst_s: float
    window_s: float  # one window of a sustained run
    settle_s: float  # the longest wait for a steady rate
    rests_in_trials: bool


GPU_PACE = Pace(0.001, 0.012, burst_s=0.004, window_s=0.1, settle_s=120.0, rests_in_trials=True)
CPU_PACE = Pace(0.005, 0.04, burst_s=0.03, window_s=0.25, settle_s=6.0, rests_in_trials=False)


def pace(device: Device) -> Pace:
    return CPU_PACE if device.kind == "cpu" else GPU_PACE


def timed(backend: Backend, work: Product | Probe, count: int) -> float:
    """The seconds that `count` runs take. They earn the device its rest."""
    total_s = float(work.run(count))
    if not 0 < total_s < math.inf:
        raise DeviceError(FaultKind.POISONED, f"the measured time was {total_s} s")
    backend.rests.worked(total_s)
    return total_s


class Timer:
    """One product, which is prepared and checked before it is first timed.

    The phases are `check`, `rest`, `window` and `summarise`. `quick`, `burst` and `sustain` are
    made of them.
    """

    def __init__(self, backend: Backend, device: Device, gemm: Gemm) -> None:
        self.backend, self.device, self.gemm, self.pace = backend, device, gemm, pace(device)
        self.checked = False  # whether the answer could be seen; a wrong one raises
        self._each_s: float | None = None
        self._count = 0
        self._loaded_s = 0.0  # since the last rest

    @cached_property
    def product(self) -> Product:
        return self.backend.prepare_gemm(self.gemm, SEED)

    @property
    def each_s(self) -> float:
        """One product's time when it last ran."""
        return self.check() if self._each_s is None else self._each_s

    def check(self) -> float:
        """Poison the output, run each set once and check the answer. Return one product's time."""
        self.product.poison()
        self._each_s = self._time(self.product.sets) / self.product.sets
        self.checked = check_product(self.product, self.gemm, self.device.dtype)
        return self._each_s

    def rest(self) -> None:
        """Idle for as long as the device is still owed."""
        self.backend.rests.take(self.backend.rest)
        self._loaded_s = 0.0

    def window(self, seconds: float) -> Window:
        """Run whole rotations for about `seconds`, at once, and read the sensors."""
        count = self._count = self._count_for(seconds)
        total_s = self._time(count)
        self._each_s = total_s / count
        return Window(self._each_s, total_s, self._read())

    def summarise(self, windows: Sequence[Window]) -> Measurement:
        """The mean over all their products, with each window as one sample."""
        whole = joined(windows)
        clocks = filter(None, (each.reading.sm_clock_mhz for each in windows))
        return Measurement(
            self.gemm.shape,
            self.backend.setup.backend,
            self.device.dtype,
            self.device.uuid,
            whole.each_s,
            relative_error([each.each_s for each in windows]),
            len(windows),
            self.gemm.layout,
            self.product.kernel,
            self.checked,
            reading=whole.reading,
            top_clock_mhz=max(clocks, default=None),
            batch=self.gemm.batch,
            groups=self.gemm.groups,
            versions={"fleetsearch": __version__} | self.device.versions,
        )

    def digest(self) -> int | None:
        """A checksum of the bits that the latest run wrote."""
        if self._each_s is None:
            self.check()
        return output_digest(self.product)

    def quick(self, to_beat_tflops: float = 0.0) -> Measurement:
        """A search trial: sample until the interval is tight, or the shape cannot win."""
        windows = self._checked_sample()
        fewest = FEWEST_LONG_SAMPLES if self.each_s > self.pace.trial_s else FEWEST_SAMPLES
        hopeless = False
        while len(windows) < MOST_SAMPLES:
            outlasts_burst = not windows or self._loaded_s + windows[-1].total_s > HOLD_S
            if self.pace.rests_in_trials and outlasts_burst:
                self.rest()
            windows.append(self.window(self.pace.sample_s))
            samples = [each.each_s for each in windows]
            if len(samples) < fewest:
                continue
            if (relative_error(samples) or 0) < TRIAL_ERROR:
                break
            hopeless = self._tflops(min(samples)) < HOPELESS_SHARE * to_beat_tflops
            if hopeless or sum(each.total_s for each in windows) > self.pace.trial_s:
                break
        return replace(self.summarise(windows), dropped=hopeless)

    def burst(self) -> Measurement:
        """One short sample on a rested device."""
        if windows := self._checked_sample():
            return self.summarise(windows)
        is_short = self.each_s * self.product.sets < self.pace.burst_s
        self.rest()
        if is_short:
            self._time(self.product.sets)  # the first launch after a rest can be slow
        return self.summarise([self.window(self.pace.burst_s)])

    def sustain(
        self,
        settle_s: float | None = None,
        measure_s: float = MEASURE_S,
        period_s: float | None = None,
    ) -> Measurement:
        """Keep the device busy until its rate is steady, for at most `settle_s` + `measure_s`.

        The figure rests on about the last `measure_s` or more. A run that is too short to show
        the power limiter's period can be told it.
        """
        settle_s = self.pace.settle_s if settle_s is None else settle_s
        windows, found = self._hold(settle_s, measure_s, period_s)
        self.check()  # a card that is right when cold may be wrong when hot
        return replace(
            self.summarise(windows[found.first :]),
            seconds=found.each_s,
            error=found.error,
            samples=found.samples,
            settled=found.settled,
            series=self._series(windows),
            period_s=found.period_s,
        )

    def _checked_sample(self) -> list[Window]:
        """Check a new product on a rested device. If that run is as long as a burst, it counts."""
        if self._each_s is not None or not self.product.warm:
            return []
        self.rest()
        each_s = self.check()
        total_s = each_s * self.product.sets
        return [Window(each_s, total_s, self._read())] if total_s >= self.pace.burst_s else []

    def _read(self) -> Reading:
        reading = self.backend.read()
        return reading if self._loaded_s >= POWER_SENSOR_S else replace(reading, power_w=None)

    def _hold(
        self, settle_s: float, measure_s: float, period_s: float | None
    ) -> tuple[list[Window], steady.Steady]:
        window_s = min(self.pace.window_s, measure_s / 2)
        limit_s = settle_s + measure_s
        look_s = min(limit_s, max(steady.SHORTEST_RUN_S, steady.ONSET_S + measure_s))
        windows = [self.window(window_s)]
        spent_s = windows[0].total_s
        while True:
            windows.append(self.window(window_s))
            spent_s += windows[-1].total_s
            if spent_s + window_s / 2 < look_s:
                continue
            found = steady.LoadedRun(windows).steady(spent_s - measure_s, period_s)
            if found.final or spent_s + window_s / 2 >= limit_s:
                return windows, found
            look_s = min(limit_s, spent_s + max(LOOK_EVERY_S, LOOK_EVERY_SHARE * spent_s))

    def _series(self, windows: Sequence[Window]) -> tuple[Moment, ...]:
        step, at_s, moments = math.ceil(len(windows) / MOST_MOMENTS), 0.0, []
        for first in range(0, len(windows), step):
            each_s, total_s, reading = joined(windows[first : first + step])
            at_s += total_s
            moments.append(Moment(at_s, self._tflops(each_s), reading.sm_clock_mhz))
        return tuple(moments)

    def _count_for(self, seconds: float) -> int:
        sets = self.product.sets
        count = sets * max(1, round(min(seconds / self.each_s, MAX_COUNT) / sets))
        return self._count if count / SAME_COUNT < self._count < count * SAME_COUNT else count

    def _time(self, count: int) -> float:
        total_s = timed(self.backend, self.product, count)
        self._loaded_s += total_s
        return total_s

    def _tflops(self, each_s: float) -> float:
        return self.gemm.operations / each_s / 1e12


class ReportedTimer(Timer):
    """The Timer for a backend that reports its own time. One run is the whole measurement."""

    def quick(self, to_beat_tflops: float = 0.0) -> Measurement:
        return self.burst()

    def burst(self) -> Measurement:
        return self.summarise([Window(self.each_s, self.each_s, Reading())])


def timer_for(backend: Backend, device: Device, gemm: Gemm) -> Timer:
    """The timer that suits the source of the device's times."""
    kind = Timer if device.source.holds_load else ReportedTimer
    return kind(backend, device, gemm)
