"""Which differences between two runs are more than noise. All changes are logs of ratios."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from fleetsearch.statistics.intervals import UPPER_95

Array = NDArray[np.float64]

FALSE_ALARM = 0.05  # the chance of listing any product at all, if none has changed
LEAST_NOISE = 0.01  # between two runs, however closely each run's own samples agree
MOST_NOISE = 0.03  # and at most, where they do agree: a wider scatter is one of real changes
ENOUGH_PRODUCTS = 8  # to tell the noise from their scatter
ENOUGH_FOR_TAILS = 100
TAIL = 0.05  # the share of products at each end that shows how far noise reaches
NEIGHBOURS = 2000  # products of a like duration, which share a level of noise
PAIRED = 400  # of those, how many give the scatter


@dataclass(frozen=True)
class Times:
    """One side's times for the products that both sides have."""

    seconds: Array
    errors: Array  # half the 95% interval, as a share; NaN if unknown
    samples: Array

    @property
    def freedom(self) -> Array:
        return np.maximum(self.samples - 1, 1)

    @property
    def variances(self) -> Array:
        """The variance of the log of each mean."""
        return (self.errors / stdtrit(self.freedom, UPPER_95)) ** 2


def changes(a: Times, b: Times) -> Array:
    """The log of each product's ratio, which is above 0 where B is faster."""
    return np.log(a.seconds / b.seconds)


def whole(a: Times, b: Times) -> tuple[float, tuple[float, float] | None]:
    """The geometric mean of B's rate over A's, and its 95% interval.

    That is from the products' scatter or from their own samples, whichever makes it wider.
    """
    each, count = changes(a, b), len(a.seconds)
    halves = []
    if count > 1:
        halves.append(stdtrit(count - 1, UPPER_95) * each.std(ddof=1) / math.sqrt(count))
    if np.isfinite(errors := np.hypot(a.errors, b.errors)).all():
        halves.append(math.sqrt(np.sum(errors**2)) / count)
    mean = float(each.mean())
    interval = (math.exp(mean - max(halves)), math.exp(mean + max(halves))) if halves else None
    return math.exp(mean), interval


def judged(a: Times, b: Times) -> NDArray[np.bool_]:
    """The products whose noise is known, from their samples or from the others' scatter."""
    return np.isfinite(a.errors + b.errors) | (len(a.seconds) >= ENOUGH_PRODUCTS)


def real_changes(a: Times, b: Times) -> NDArray[np.bool_]:
    """Which changes exceed both their samples' noise and that between runs, by Holm's method."""
    size = np.abs(changes(a, b))
    chances = np.fmax(_chance_by_samples(size, a, b), _chance_by_scatter(size, a, b))
    chances[~judged(a, b)] = 1.0
    order = np.argsort(chances)
    passes = chances[order] <= FALSE_ALARM / np.arange(len(order), 0, -1)
    real = np.zeros(len(order), bool)
    real[order] = np.logical_and.accumulate(passes)
    return real


def _chance_by_samples(size: Array, a: Times, b: Times) -> Array:
    """Each change's p-value by Welch's test. NaN where a side has no interval."""
    ours, theirs = a.variances, b.variances
    with np.errstate(invalid="ignore", divide="ignore"):
        freedom = (ours + theirs) ** 2 / (ours**2 / a.freedom + theirs**2 / b.freedom)
        return 2 * stdtr(freedom, -size / np.sqrt(ours + theirs))


def _chance_by_scatter(size: Array, a: Times, b: Times) -> Array:
    """Each change's p-value beside the changes of products that take about as long.

    Short products are noisier than long ones.
    """
    each, sampled = changes(a, b), np.isfinite(a.errors + b.errors)
    chances = 2 * ndtr(-size / LEAST_NOISE)
    by_duration = np.argsort(a.seconds * b.seconds)
    for group in np.array_split(by_duration, max(1, len(each) // NEIGHBOURS)):
        if len(group) < ENOUGH_PRODUCTS:
            continue
        if scatter := _scatter(each[group][:: math.ceil(len(group) / PAIRED)]):
            noise = np.where(sampled[group], min(scatter, MOST_NOISE), scatter)
            by_scatter = 2 * stdtr(len(group) / 2, -size[group] / noise)
            chances[group] = np.maximum(chances[group], by_scatter)
        if len(group) >= ENOUGH_FOR_TAILS:
            by_tails = np.where(sampled[group], 0.0, _chance_in_tails(each[group]))
            chances[group] = np.maximum(chances[group], by_tails)
    return chances


def _chance_in_tails(values: Array) -> Array:
    """Each change's p-value, where each product was timed only once.

    Single timings stray much further than a normal law allows, and as often up as down. So the
    lighter of the two tails is taken for noise, and continued as an exponential one.
    """
    ordered, count = np.sort(values - np.median(values)), int(TAIL * len(values))
    tails = -ordered[: count + 1], ordered[-count - 1 :]
    start, scale = min(((t.min(), (t - t.min()).sum() / count) for t in tails), key=sum)
    beyond = np.maximum(np.abs(values) - start, 0) / max(scale, 1e-9)
    return 2 * TAIL * (1 + beyond / count) ** -count  # allows for the error of `scale`


def _scatter(values: Array) -> float:
    """A standard deviation from the lower quartile of the gaps between pairs, as in Qn.

    It stays small when even half of the values have really moved.
    """
    gaps = np.abs(np.subtract.outer(values, values))[np.triu_indices(len(values), 1)]
    quartile = 0.25
    if_normal = math.sqrt(2) * ndtri((1 + quartile) / 2)  # for a standard deviation of 1
    return float(np.quantile(gaps, quartile) / if_normal)


def pooled(seconds: Sequence[float]) -> tuple[float, float]:
    """The mean and its error, of a product that one side timed several times."""
    times = np.array(seconds)
    error = stdtrit(len(times) - 1, UPPER_95) * times.std(ddof=1) / math.sqrt(len(times))
    return float(times.mean()), float(error / times.mean())
