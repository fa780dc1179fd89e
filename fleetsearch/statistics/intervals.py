"""Intervals and trends of timings."""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev

import numpy as np
from numpy.typing import ArrayLike

UPPER_95 = 0.975  # the quantile at the upper end of a 95% interval


def relative_error(samples: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% interval (Student's t), as a share of the mean."""
    if len(samples) < 2:
        return None
    from scipy.special import stdtrit  # slow to import, and many workers never need it

    quantile = float(stdtrit(len(samples) - 1, UPPER_95))
    return quantile * stdev(samples) / math.sqrt(len(samples)) / fmean(samples)


def known_median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def trend(times_s: ArrayLike, values: ArrayLike) -> tuple[float, float]:
    """The slope per second through three points or more, and its standard error."""
    t, y = np.asarray(times_s, float), np.asarray(values, float)
    t, y = t - t.mean(), y - y.mean()
    slope = t @ y / (t @ t)
    scatter = np.sum((y - slope * t) ** 2) / (len(t) - 2)
    return float(slope), math.sqrt(scatter / (t @ t))
