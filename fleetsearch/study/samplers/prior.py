"""What physics expects of a shape's log rate, and how the truth may differ from that."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetsearch.model import waves
from fleetsearch.study.samplers.axis import Sizes
from fleetsearch.study.samplers.facts import Facts
from fleetsearch_kernels.dtypes import DTYPES

Floats = NDArray[np.float64]

TRIAL_OVERHEAD_S = 0.02
RUNS_PER_TRIAL = 20
LEVEL_SD = 0.5
S = dict(
    k0=200,
    launch=4e-6,
    wave=0.7,
    fade=0.03,
    fade_from=5e-4,
    linear=0.2,
    smooth=0.02,
    length=1.2,
    duration=0.03,
    footprint=0.03,
    column=0.02,
    cost=1.0,
)


@dataclass(frozen=True)
class Points:
    """Shapes as the model sees them, one a row."""

    shapes: Sizes
    mean: Floats
    effects: Floats  # each is worth an unknown standard normal weight
    places: Floats  # coordinates in which near shapes behave alike
    ideal_s: Floats

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Points") -> "Points":
        names = [field.name for field in fields(self)]
        return Points(*(np.concatenate([getattr(self, x), getattr(other, x)]) for x in names))

    def trial_s(self, log_efficiency: Floats) -> Floats:
        return TRIAL_OVERHEAD_S + RUNS_PER_TRIAL * self.ideal_s * np.exp(-log_efficiency)


def describe(shapes: Sizes, facts: Facts) -> Points:
    m, n, k = sides = shapes.T.astype(np.float64)
    peak = (facts.peak_tflops or 1.0) * 1e12
    bandwidth = facts.bandwidth_gbs * 1e9 if facts.bandwidth_gbs else 1e12 * (peak / 1e14) ** 0.6
    ideal_s = 2 * m * n * k / peak
    kind = DTYPES[facts.dtype]
    moved = (m + n) * k * kind.operand.itemsize + m * n * kind.output.itemsize
    fills = np.log([t.speed * waves.tile_fill(shapes, t) for t in facts.tiling])
    both = fills
    if facts.sm_count:
        both = np.log([waves.efficiency(shapes, t, facts.sm_count) for t in facts.tiling])
    tile = fills.max(axis=0)
    wave = both.max(axis=0) - tile
    depth = -np.log1p(S["k0"] / k)
    launch = -np.log1p(S["launch"] / ideal_s)
    roofline = -np.log1p((moved / bandwidth / ideal_s) ** 3) / 3
    fade = -S["fade"] * np.log1p(ideal_s / S["fade_from"])
    mean = tile + (1 if facts.tiles else S["wave"]) * wave + depth + launch + roofline + fade
    effects = S["linear"] * np.column_stack(
        [
            tile,
            wave,
            2 * depth,
            2 * launch,
            2 * roofline,
            3 * fade,
            *(0.5 * np.maximum(both, -0.4)),
            *(0.1 * (shapes.T % 8 != 0)),
            np.full(len(m), LEVEL_SD / S["linear"]),
        ]
    )
    places = np.column_stack(
        [*np.log(sides) / S["length"], np.log(ideal_s) / 1.5, np.log(moved) / 0.8]
    )
    return Points(shapes, mean - 0.16, effects, places, ideal_s)


def covariance(a: Points, b: Points) -> Floats:
    total = a.effects @ b.effects.T
    for columns, sd in (
        (slice(0, 3), S["smooth"]),
        (slice(3, 4), S["duration"]),
        (slice(4, 5), S["footprint"]),
    ):
        total += sd**2 * closeness(a.places[:, columns], b.places[:, columns])
    total += S["column"] ** 2 * (
        (a.shapes[:, :1] == b.shapes[:, 0]) & (a.shapes[:, 1:2] == b.shapes[:, 1])
    )
    return total


def variance(points: Points) -> Floats:
    return (points.effects**2).sum(axis=1) + sum(
        S[x] ** 2 for x in ("smooth", "duration", "footprint", "column")
    )


def closeness(a: Floats, b: Floats) -> Floats:
    """exp(-distance² / 2) between the rows of `a` and those of `b`."""
    exponent = a @ b.T
    exponent -= 0.5 * (a * a).sum(axis=1)[:, None]
    exponent -= 0.5 * (b * b).sum(axis=1)
    return np.exp(exponent, out=exponent)
