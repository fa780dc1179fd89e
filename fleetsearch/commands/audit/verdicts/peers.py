"""The rule by which a figure is slow beside those of like cards."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median_high, median_low
from typing import NamedTuple, TypeVar

from fleetsearch.records.audit import Grade

FAIL_BELOW = 0.10
WARN_BELOW = 0.05  # two healthy H200s differ by 3 to 4%
CLOSE_BELOW = 0.04  # for what varies less: a host's median, or a card against its own past
# Standard deviations of the fleet's own spread. They are only estimated, and a large fleet has
# many chances to be far out, so the wider limit holds for shortfalls up to SURELY_LOW.
OUTSIDE, FAR_OUTSIDE, SURELY_LOW = 3.0, 5.0, 0.06
BEYOND_NOISE = 5.0  # standard errors of a card's figure
MAD_TO_DEVIATION = 1.4826  # of a normal distribution: the standard over the median deviation
EPSILON = 1e-9  # so that rounding cannot spare a card that is exactly at a limit

K = TypeVar("K")


class Standing(NamedTuple):
    """How one card's speed stands among like cards."""

    share: float  # of the median
    grade: Grade
    doubtful: bool  # one of its measurements was slow, whether or not the others were


def confirmed(measurements: Sequence[float]) -> float:
    """The figure to judge by: the mean, raised until two measurements are at or below it."""
    return max(fmean(measurements), sorted(measurements)[:2][-1])


def spread(shares: Iterable[float]) -> float:
    """The shares' standard deviation about 1, with up to half of them ignored as outliers."""
    return MAD_TO_DEVIATION * median_low(abs(share - 1) for share in shares)


def scatter(rates: Iterable[Sequence[float]]) -> float:
    """The standard deviation of a typical card's rounds, as a share."""
    return median_low([_deviation(each) for each in rates] or [0.0])


def noise(rates: Iterable[Sequence[float]]) -> float:
    """The standard error of a typical card's figure, as a share of it."""
    return median_low([_deviation(each) / math.sqrt(len(each)) for each in rates] or [0.0])


def _deviation(rates: Sequence[float]) -> float:
    logs = [math.log(rate) for rate in rates]
    return math.dist(logs, [fmean(logs)] * len(logs)) / math.sqrt(max(1, len(logs) - 1))


def grade(share: float, deviation: float, error: float, least: float = WARN_BELOW) -> Grade:
    """The grade for a card at `share` of the median, given the fleet's spread and its own error."""
    shortfall = 1 - share + EPSILON
    if shortfall >= FAIL_BELOW:
        return "fail" if shortfall > BEYOND_NOISE * error else "warn"
    limit = max(least, OUTSIDE * deviation, min(FAR_OUTSIDE * deviation, SURELY_LOW))
    return "warn" if shortfall >= limit else "pass"


def columns(rates: Iterable[Sequence[float]]) -> list[list[float]]:
    """The rates by round. If a host ran fewer rounds than another, its last one is repeated."""
    rows = list(rates)
    return [[row[min(i, len(row) - 1)] for row in rows] for i in range(max(map(len, rows)))]


def shares(rates: Mapping[K, Sequence[float]]) -> dict[K, list[float]]:
    """Each rate over the median in its round.

    Of two middle cards the faster is the median, so that one of a pair can be named.
    """
    medians = [median_high(column) for column in columns(rates.values())] if rates else []
    return {
        card: [rate / middle for rate, middle in zip(own, medians, strict=False)]
        for card, own in rates.items()
    }


def standings(rates: Mapping[K, Sequence[float]]) -> dict[K, Standing]:
    """Judge like cards, each by its rates in the same rounds."""
    if not (found := shares(rates)):
        return {}
    deviation, error = spread(map(fmean, found.values())), noise(rates.values())
    return {
        card: Standing(
            fmean(own),
            grade(confirmed(own), deviation, error),
            grade(min(own), deviation, 0.0) != "pass",
        )
        for card, own in found.items()
    }
