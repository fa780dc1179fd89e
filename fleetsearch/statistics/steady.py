"""The rate at which a loaded device ends up, judged from the windows timed so far.

A power limiter makes the rate swing, with a period that depends on the card. So the period is
looked for, and the samples are blocks of whole periods. Heat makes the rate creep, which is
too slow to see in a few seconds of rates, but shows in the temperature.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleetsearch.records.reading import Throttle
from fleetsearch.records.results import Window
from fleetsearch.statistics.intervals import relative_error, trend

ONSET_S = 1.0  # while the limiter takes hold
BLOCK_S = 1.0  # about; a block is a whole number of periods
SHORT_BLOCK = 0.2  # the first block may begin this share of its length early
BLOCKS = 4  # the fewest that a figure rests on
SHORTEST_RUN_S = ONSET_S + BLOCKS * BLOCK_S
TARGET_ERROR = 0.007
PATIENCE_S = 20.0  # after this, only heat is waited for, not a tighter interval
SETTLED_DRIFT = 0.015
MOST_DRIFT = 1.5 * SETTLED_DRIFT  # that widens an interval; beyond it the flag says enough
UNSEEN_DRIFT = 0.004  # H200s lost up to this much after their temperature was level

THERMAL_S = 45.0  # a heating card's slope is taken to add up to this many seconds' worth
# A level temperature rises, or falls, by no more than these in the run's second half. A card
# that cools has had a heavier load, and is near its end; one step of 1 °C can look like 1.5.
LEVEL_RISE_C, LEVEL_FALL_C = 0.6, 1.6
HOT_C = 80.0  # from here a card may hold its temperature by giving up clock
_THERMAL = Throttle.SOFTWARE_THERMAL | Throttle.HARDWARE_THERMAL

SWING_FROM_S, SWING_SPAN_S = 0.3, 16.0  # the part of the run in which a period is looked for
SMALLEST_SWING = 0.001
SWING_EVIDENCE = 7.0  # the periodogram of white noise passes this at one frequency in 1,000
_FREQUENCY_STEPS = 16  # between two that the span can tell apart

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Steady:
    """The estimate of a loaded device's long-run rate, from the windows so far."""

    each_s: float
    error: float  # half the 95% interval for the long run's rate, as a share
    first: int  # the earliest window that it rests on
    samples: int
    period_s: float | None
    settled: bool
    final: bool  # waiting longer would gain too little


class LoadedRun:
    """Two or more windows, run back to back. Times are device seconds since the load began."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self._readings = [window.reading for window in windows]
        self._lengths = np.array([window.total_s for window in windows])
        self._rates = np.array([1 / window.each_s for window in windows])
        self._edges = np.append(0.0, np.cumsum(self._lengths))
        self._products = np.append(0.0, np.cumsum(self._lengths * self._rates))
        self._times = self._edges[1:] - self._lengths / 2
        self.end_s = float(self._edges[-1])

    def steady(self, latest_start_s: float = math.inf, period_s: float | None = None) -> Steady:
        """The mean of the last quarter, in whole blocks. `period_s` is one known from before."""
        period_s = period_s or self.period_s()
        block_s = self._block_s(period_s)
        wanted_s = max(BLOCKS * block_s, self.end_s / 4)
        start_s = max(0.0, min(latest_start_s, max(ONSET_S, self.end_s - wanted_s)))
        edges, rates = self._blocks(start_s, block_s)
        first = int(np.searchsorted(self._times[:-2], edges[0]))  # leaving two windows at least
        samples = rates if len(rates) >= BLOCKS - 1 else self._rates[first:]

        warming, nearing_hot, level = self._heat()
        drift = self._drift(block_s, THERMAL_S if not level else self.end_s / 2)
        allowance = min(max(drift, UNSEEN_DRIFT), MOST_DRIFT)
        error = math.hypot(relative_error(samples.tolist()) or 0.0, allowance)
        settled = drift < SETTLED_DRIFT
        waited = self.end_s >= PATIENCE_S and settled and not warming
        final = not nearing_hot and (error <= TARGET_ERROR or waited)
        return Steady(1 / float(rates.mean()), error, first, len(samples), period_s, settled, final)

    def period_s(self) -> float | None:
        """The period of the rate's swing, if it has one that the windows can show."""
        start_s = max(SWING_FROM_S, self.end_s - SWING_SPAN_S)
        count = int(np.count_nonzero(self._times > start_s))
        if count <= 2 * SWING_EVIDENCE:
            return None
        step_s = (self.end_s - start_s) / count
        times = start_s + step_s * (np.arange(count) + 0.5)
        rates = self._rates[np.searchsorted(self._edges, times) - 1]
        swing = rates / rates.mean() - 1
        swing -= trend(times, swing)[0] * (times - times.mean())
        spectrum = 2 / count * np.abs(np.fft.rfft(swing, count * _FREQUENCY_STEPS))
        # From one and a half periods in the span, to three windows in a period.
        lowest, highest = _FREQUENCY_STEPS * 3 // 2, _FREQUENCY_STEPS * count // 3
        peak = lowest + int(spectrum[lowest:highest].argmax())
        stands_out = count * spectrum[peak] ** 2 / 4 > SWING_EVIDENCE * swing.var()
        if spectrum[peak] < SMALLEST_SWING or not stands_out:
            return None
        return step_s * count * _FREQUENCY_STEPS / peak

    def _block_s(self, period_s: float | None) -> float:
        """A block's length: at least two windows, or neighbours would be the same sample."""
        return whole_periods_s(max(BLOCK_S, 2 * float(np.median(self._lengths))), period_s)

    def _blocks(self, start_s: float, block_s: float) -> tuple[Floats, Floats]:
        """The edges and rates of the blocks from about `start_s` to the end."""
        count = math.floor((self.end_s - start_s) / block_s + SHORT_BLOCK)
        if count:
            edges = np.maximum(0.0, self.end_s - block_s * np.arange(count, -1, -1))
        else:
            edges = np.array([start_s, self.end_s])
        return edges, np.diff(np.interp(edges, self._edges, self._products)) / np.diff(edges)

    def _drift(self, block_s: float, horizon_s: float) -> float:
        """The share by which the rate may yet change, if its recent slope lasts `horizon_s`."""
        start_s = max(ONSET_S, min(self.end_s / 2, self.end_s - BLOCKS * block_s))
        if self.end_s - start_s < (BLOCKS - 1) * block_s:
            return math.inf
        edges, rates = self._blocks(start_s, block_s)
        slope, error = trend(edges[1:], np.log(rates))
        return (abs(slope) + 2 * error) * horizon_s

    def _heat(self) -> tuple[bool, bool, bool]:
        """Whether the card is warming, whether it will soon be hot, and whether it is level."""
        late = self._times > self.end_s / 2
        readings = [each for each, wanted in zip(self._readings, late, strict=True) if wanted]
        celsius = [each.temperature_c for each in readings if each.temperature_c is not None]
        if len(celsius) < max(3, len(readings)):
            return False, False, False
        slope = trend(self._times[late], celsius)[0]
        rise_c = slope * self.end_s / 2
        warming = rise_c > LEVEL_RISE_C
        hot = celsius[-1] >= HOT_C or any((each.throttle or 0) & _THERMAL for each in readings)
        nearing_hot = warming and celsius[-1] + slope * THERMAL_S > HOT_C
        return warming, nearing_hot, not (warming or hot or rise_c < -LEVEL_FALL_C)


def whole_periods_s(about_s: float, period_s: float | None) -> float:
    return max(1, round(about_s / period_s)) * period_s if period_s else about_s
