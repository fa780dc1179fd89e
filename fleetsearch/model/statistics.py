"""Intervals and stopping rules for timings."""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev

import numpy as np

# A card heats up with about this time constant, so a slope that is still there would add up to
# about this many seconds' worth.
THERMAL_S = 20.0
SETTLED_DRIFT = 0.015
RECENT_SAMPLES = 60
HOT_C = 80.0


def relative_error(samples: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% interval (Student's t), as a share of the mean."""
    if len(samples) < 2:
        return None
    from scipy.special import stdtrit  # slow to import, and many workers never need it

    quantile = float(stdtrit(len(samples) - 1, 0.975))
    return quantile * stdev(samples) / math.sqrt(len(samples)) / fmean(samples)


def known_median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def trend(times_s: Sequence[float], values: Sequence[float]) -> tuple[float, float]:
    """The recent slope per second, and its standard error."""
    t, y = np.asarray(times_s), np.asarray(values)
    late = t > max(1.0, t[-1] / 4)  # not the first fall, as the power limit takes hold
    late[:-RECENT_SAMPLES] = False
    if late.sum() < 6:
        return 0.0, math.inf
    t, y = t[late] - t[late].mean(), y[late] - y[late].mean()
    slope = t @ y / (t @ t)
    scatter = np.sum((y - slope * t) ** 2) / (len(t) - 2)
    return float(slope), math.sqrt(scatter / (t @ t))


def drift_to_come(times_s: Sequence[float], seconds: Sequence[float]) -> float:
    """The share by which a product's time may still change if the load goes on."""
    slope, error = trend(times_s, [math.log(each) for each in seconds])
    return (abs(slope) + error) * THERMAL_S


def heading_for_throttle(times_s: Sequence[float], temperatures: Sequence[float | None]) -> bool:
    """Whether the card is still heating, towards where it would slow down."""
    known = [each for each in temperatures if each is not None]
    if len(known) < len(temperatures):
        return False
    rise = trend(times_s, known)[0] * THERMAL_S
    return rise > 2 and known[-1] + rise > HOT_C
