"""What is kept of a card's windows: a bounded record, however long the load, that hides no dip."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from fleetsearch.records.audit import Load, Series, Slowdown, Slowdowns, Throttling
from fleetsearch.records.reading import Throttle
from fleetsearch.records.shape import Shape

MOST_POINTS, FEWEST_POINTS = 128, 16  # of all a card's series, and of each
# A healthy H200 dips by 12% for 60 ms as its limiter takes hold, and by 5% at most after that.
SLOW_SHARE, DEEP_SHARE, LONG_S = 0.9, 0.8, 0.5
BEYOND_SCATTER = 6.0  # standard deviations of the card's own windows
RECENT_WINDOWS = 512  # of a shape, which give its usual rate. So the rate may drift with heat
FEWEST_RECENT = 10  # with fewer, a job's own windows count too
SETTLED_S = 0.5  # of a warm-up: its limiter has taken hold
LISTED_SLOWDOWNS = 8
# Slow windows cannot move these quantiles of the rates, which give the usual rate and its scatter.
USUAL_QUANTILE, HIGH_QUANTILE = 0.7, 0.9
QUANTILE_GAP = 0.757  # between those two in a normal distribution, in standard deviations
FEWEST_LONG_WINDOWS = 3  # in a slowdown that counts for its length

T = TypeVar("T")


class Thinned(Generic[T]):
    """A list of at most `most` items. When it is full, neighbours are joined in pairs."""

    def __init__(self, most: int, join: Callable[[T, T], T]) -> None:
        self.items: list[T] = []
        self._most, self._join = most - most % 2, join
        self._per_item = self._in_last = 1

    def add(self, item: T) -> None:
        if self._in_last < self._per_item:
            self.items[-1] = self._join(self.items[-1], item)
            self._in_last += 1
            return
        if len(self.items) == self._most:
            self.items = list(map(self._join, self.items[::2], self.items[1::2]))
            self._per_item *= 2
        self.items.append(item)
        self._in_last = 1


class Stretch(NamedTuple):
    """A period of the load. Its figures are means over its windows, by weight."""

    start_s: float
    end_s: float
    weight: float
    tflops: float
    lowest_tflops: float
    others: tuple[float | None, ...]  # figures that are averaged beside the rate, such as sensors'

    def then(self, later: "Stretch") -> "Stretch":
        """This stretch joined with the one that follows it."""
        weight = self.weight + later.weight
        share = later.weight / weight
        others = (_blended(a, b, share) for a, b in zip(self.others, later.others, strict=True))
        tflops = self.tflops + share * (later.tflops - self.tflops)
        lowest = min(self.lowest_tflops, later.lowest_tflops)
        return Stretch(self.start_s, later.end_s, weight, tflops, lowest, tuple(others))


def _blended(earlier: float | None, later: float | None, later_share: float) -> float | None:
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return earlier + later_share * (later - earlier)


class Timeline:
    """One card's rates, sensors, slowdowns and throttling over the time of the load."""

    def __init__(self, shape_count: int) -> None:
        most = max(FEWEST_POINTS, MOST_POINTS // shape_count)
        self._series: dict[Shape, Thinned[Stretch]] = defaultdict(
            lambda: Thinned(most, Stretch.then)
        )
        self._slowdowns = _SlowdownFinder()
        self._throttling: dict[int, Throttling] = {}
        self._throttled_s: dict[int, float] = {}  # by bit: how long it has been set by now
        self._end_s = 0.0
        self.windows, self.loaded_s = 0, 0.0

    def add(self, load: Load, ended_s: float, *, warm: bool) -> None:
        """Add a load's windows. Those of a card that is not yet `warm` never count as slow."""
        shape, stretches = load.measurement.shape, []
        self._end_s = max(self._end_s, ended_s - sum(each.total_s for each in load.windows))
        for each_s, total_s, reading in load.windows:
            start_s, self._end_s = self._end_s, self._end_s + total_s
            tflops = shape.tflops(each_s)
            sensors = reading.sm_clock_mhz, reading.power_w, reading.temperature_c
            stretches.append(Stretch(start_s, self._end_s, total_s, tflops, tflops, sensors))
            self._series[shape].add(stretches[-1])
            self._count_throttling(reading.throttle or 0, stretches[-1])
            self.loaded_s += total_s
        self.windows += len(stretches)
        if warm:
            self._slowdowns.add(shape, stretches, load.lead_in)
        else:
            self._slowdowns.warm_up(shape, stretches)

    def _count_throttling(self, bits: int, window: Stretch) -> None:
        lasting = {}
        for bit in map(int, Throttle(bits & _KNOWN_BITS)):
            lasting[bit] = self._throttled_s.get(bit, 0.0) + window.weight
            seen = self._throttling.get(bit) or Throttling(bit, 0, round(window.start_s, 2), 0.0)
            longest_s = max(seen.longest_s, round(lasting[bit], 3))
            self._throttling[bit] = Throttling(bit, seen.windows + 1, seen.first_s, longest_s)
        self._throttled_s = lasting

    def series(self) -> list[Series]:
        return [
            Series(
                shape,
                tuple(round(each.end_s, 3) for each in kept.items),
                _four_digits(each.tflops for each in kept.items),
                _four_digits(each.lowest_tflops for each in kept.items),
                *(tuple(_tenths(each.others[i]) for each in kept.items) for i in range(3)),
            )
            for shape, kept in self._series.items()
        ]

    def slowdowns(self) -> Slowdowns:
        return self._slowdowns.found()

    def throttling(self) -> list[Throttling]:
        return list(self._throttling.values())


_KNOWN_BITS = sum(Throttle)


class _SlowdownFinder:
    """Finds the windows that are slow beside the card's recent normal rate on their shape."""

    def __init__(self) -> None:
        self._recent: dict[Shape, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT_WINDOWS))
        self._ended = Slowdowns()
        self._open: Slowdown | None = None
        self._open_on: set[Shape] = set()  # another shape's usual rate may itself be a slow one
        self._cold: dict[Shape, list[float]] = {}

    def warm_up(self, shape: Shape, windows: Sequence[Stretch]) -> None:
        late = windows[len(windows) // 2 :]
        if late and late[0].start_s - windows[0].start_s >= SETTLED_S:
            self._cold[shape] = [each.tflops for each in late]

    def add(self, shape: Shape, windows: Sequence[Stretch], lead_in: int) -> None:
        recent, rates = self._recent[shape], [each.tflops for each in windows[lead_in:]]
        cold = self._cold.pop(shape, None)
        if cold and _usual(rates)[0] <= DEEP_SHARE * _usual(cold)[0]:
            recent.extend(cold)  # no warming costs so much so soon: it has turned slow already
            known = cold
        elif len(recent) >= FEWEST_RECENT or (recent and self._open):
            known = list(recent)
        else:
            known = [*recent, *rates]
        usual, scatter = _usual(known)
        limit = usual * min(SLOW_SHARE, math.exp(-BEYOND_SCATTER * scatter))
        recent.extend(rate for rate in rates if rate > limit)
        for window in windows:
            if window.tflops <= limit:
                self._open = _extended(self._open, window, window.tflops / usual)
                self._open_on.add(shape)
            elif shape in self._open_on:
                self._ended, self._open = replace(self.found(), ongoing=False), None
                self._open_on.clear()

    def found(self) -> Slowdowns:
        ended, slowdown = self._ended, self._open
        if not slowdown or not _counts(slowdown):
            return ended
        listed = (*ended.listed[: LISTED_SLOWDOWNS - 1], slowdown)
        return Slowdowns(ended.count + 1, ended.seconds + slowdown.seconds, listed, ongoing=True)


def _usual(rates: Sequence[float]) -> tuple[float, float]:
    """The rate and its relative standard deviation, both from the faster windows alone."""
    ordered = sorted(rates)
    usual, high = (ordered[int(share * len(ordered))] for share in (USUAL_QUANTILE, HIGH_QUANTILE))
    return usual, math.log(high / usual) / QUANTILE_GAP


def _counts(slowdown: Slowdown) -> bool:
    """Whether a slowdown is deep or long enough to report. One long window is not enough."""
    return slowdown.lowest_share <= DEEP_SHARE or (
        slowdown.seconds >= LONG_S and slowdown.windows >= FEWEST_LONG_WINDOWS
    )


def _extended(slowdown: Slowdown | None, window: Stretch, share: float) -> Slowdown:
    if slowdown is None:
        return Slowdown(window.start_s, window.end_s, window.weight, 1, share, share)
    seconds = slowdown.seconds + window.weight
    mean = slowdown.share + (share - slowdown.share) * window.weight / seconds
    lowest = min(slowdown.lowest_share, share)
    return Slowdown(slowdown.start_s, window.end_s, seconds, slowdown.windows + 1, mean, lowest)


def _four_digits(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)


def _tenths(value: float | None) -> float | None:
    return None if value is None else round(value, 1)
