"""What physics expects of a shape's log rate, and how the truth may differ from that."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from fleetsearch.samplers.effects import WEIGHTS, Floats, effects, ideal_seconds, moved_bytes
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.shape_arrays import ShapeArray

TRIAL_OVERHEAD_S = 0.02
RUNS_PER_TRIAL = 20
BATCH = 8192  # shapes whose effects are worked out at once, within the processor's cache
LEAST_EXPONENT = -40


class SmoothError(NamedTuple):
    """A smooth error: its size, and how far it reaches in the logarithm of each quantity."""

    sd: float
    reach: dict[str, float]


QUANTITIES = ("m", "n", "k", "seconds", "bytes", "area")
SMOOTH_ERRORS = [
    SmoothError(0.027, {"m": 1.2, "n": 1.0, "k": 1.5}),
    SmoothError(0.07, {"seconds": 1.1}),  # throttling
    SmoothError(0.023, {"bytes": 0.8}),  # caches
    SmoothError(0.031, {"m": 0.04, "n": 0.025, "k": 0.4}),  # the library's choice of kernel
    SmoothError(0.015, {"m": 0.06}),
    SmoothError(0.009, {"n": 0.05}),
    SmoothError(0.016, {"k": 0.7}),
    SmoothError(0.010, {"area": 0.025}),  # waves that the effects miss
]


@dataclass(frozen=True)
class Points:
    """Shapes as the model sees them, one a row."""

    shapes: ShapeArray
    mean: Floats  # the expected logarithm of TFLOP/s
    effects: Floats  # scaled so that each one's weight is uncertain by 1
    places: Floats  # the logarithms of QUANTITIES

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Points") -> "Points":
        names = [field.name for field in fields(self)]
        return Points(*(np.concatenate([getattr(self, x), getattr(other, x)]) for x in names))

    def product_s(self, mean: Floats) -> Floats:
        """How long one product would take, if `mean` were right."""
        operations = 2 * np.exp(self.places[:, :3].sum(axis=1))
        return operations / (np.exp(mean) * 1e12)

    def log_trial_s(self, mean: Floats) -> Floats:
        """What a trial would cost the device, if `mean` were right."""
        return np.log(TRIAL_OVERHEAD_S + RUNS_PER_TRIAL * self.product_s(mean))


def shortlist(shapes: ShapeArray, facts: Facts, rng: np.random.Generator, count: int) -> ShapeArray:
    """At most `count` shapes: the prior's favourites, and a third at random in case it is wrong."""
    if len(shapes) <= count:
        return shapes
    means = [
        sum(WEIGHTS[name].mean * column for name, column in effects(batch, facts))
        for batch in np.array_split(shapes, -(-len(shapes) // BATCH))
    ]
    favoured, rest = np.split(np.argsort(-np.hstack(means), kind="stable"), [count - count // 3])
    return shapes[np.append(favoured, rng.choice(rest, count // 3, replace=False))]


def describe(shapes: ShapeArray, facts: Facts) -> Points:
    names, columns = zip(*effects(shapes, facts), strict=True)
    mean, sd = np.array([WEIGHTS[name] for name in names]).T
    table = np.array(columns).T
    area = shapes[:, :2].prod(axis=1, dtype=np.float64)
    places = np.log([*shapes.T, ideal_seconds(shapes, facts), moved_bytes(shapes, facts), area]).T
    return Points(shapes, np.log(facts.flops / 1e12) + table @ mean, table * sd, places)


def covariance(a: Points, b: Points) -> Floats:
    """The prior covariance of two sets of points. It is fastest with the shorter set first."""
    total = a.effects @ b.effects.T
    heights = np.array([sd**2 for sd, _ in SMOOTH_ERRORS])
    decay = -0.5 * np.array(
        [[reach.get(x, np.inf) ** -2 for x in QUANTITIES] for _, reach in SMOOTH_ERRORS]
    )
    places = np.ascontiguousarray(b.places.T)
    for row, place in zip(total, a.places, strict=True):
        row += heights @ fade(decay @ (places - place[:, None]) ** 2)
    return total


def variance(points: Points) -> Floats:
    return np.einsum("ij,ij->i", points.effects, points.effects) + sum(
        sd**2 for sd, _ in SMOOTH_ERRORS
    )


def fade(exponents: Floats) -> Floats:
    """Take exp in place, cut off where it would underflow and so run many times slower."""
    return np.exp(np.maximum(exponents, LEAST_EXPONENT, out=exponents), out=exponents)
