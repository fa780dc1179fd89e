"""Where candidates come from: a list of shapes, or ranges that are too large to list."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fleetsearch.model import waves
from fleetsearch.model.errors import InputError
from fleetsearch.study.samplers.axis import Axis, Sizes
from fleetsearch.study.samplers.facts import Facts
from fleetsearch.study.samplers.history import keys

Axes = tuple[Axis, ...]

MAX_LISTED = 32_768
# Vector widths, tile sides and register blockings that some device or other prefers.
ALIGNMENTS = (1, 8, 16, 32, 48, 64, 96, 128, 128, 192, 256, 256, 512)


class Space(Protocol):
    """A set of shapes, all of which fit the device's memory."""

    def contains(self, shapes: Sizes) -> NDArray[np.bool_]: ...

    def survey(self, facts: Facts, rng: np.random.Generator) -> Sizes:
        """Many shapes, among them those that the facts favour."""

    def scatter(self, rng: np.random.Generator, count: int) -> Sizes:
        """At most `count` random shapes."""

    def around(self, leaders: Sizes, rng: np.random.Generator, count: int) -> Sizes:
        """About `count` shapes that resemble the leaders."""

    def walk(self) -> Iterator[Sizes]:
        """Every shape, a batch at a time."""


def make_space(axes: Axes, candidates: Sizes | None, facts: Facts) -> Space:
    space: Space = Ranges(axes, facts)
    if candidates is not None:
        space = Listed(candidates[space.contains(candidates)])
    elif math.prod(map(len, axes)) <= MAX_LISTED:
        grid = np.stack(np.meshgrid(*(axis.sizes for axis in axes)), axis=-1).reshape(-1, 3)
        space = Listed(grid[facts.fit(grid)])
    if next(space.walk(), None) is None:
        kind = "shape" if candidates is None else "candidate"
        raise InputError(f"no {kind} lies within the ranges of m, n and k and fits the memory")
    return space


class Listed:
    def __init__(self, shapes: Sizes) -> None:
        self._keys, first = np.unique(keys(shapes), return_index=True)
        self._shapes = shapes[first]

    def contains(self, shapes: Sizes) -> NDArray[np.bool_]:
        wanted = keys(shapes)
        return self._keys.take(np.searchsorted(self._keys, wanted), mode="clip") == wanted

    def survey(self, facts: Facts, rng: np.random.Generator) -> Sizes:
        return self._shapes

    def scatter(self, rng: np.random.Generator, count: int) -> Sizes:
        return self._shapes[rng.integers(len(self._shapes), size=count)]

    def around(self, leaders: Sizes, rng: np.random.Generator, count: int) -> Sizes:
        each = min(len(self._shapes), count // len(leaders))
        return self._shapes[np.ravel(self._tree.query(np.log(leaders), each)[1])]

    def walk(self) -> Iterator[Sizes]:
        for start in range(0, len(self._shapes), 4096):
            yield self._shapes[start : start + 4096]

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import, and ranges do without it

        return KDTree(np.log(self._shapes), balanced_tree=False)


class Ranges:
    def __init__(self, axes: Axes, facts: Facts) -> None:
        self._axes, self._fit = axes, facts.fit
        self._aligned = [[axis.multiples(unit) for unit in ALIGNMENTS] for axis in axes]

    def contains(self, shapes: Sizes) -> NDArray[np.bool_]:
        on_axes = [
            axis.floor(side) == side for axis, side in zip(self._axes, shapes.T, strict=True)
        ]
        return np.all(on_axes, axis=0) & self._fit(shapes)

    def survey(self, facts: Facts, rng: np.random.Generator) -> Sizes:
        found = [self.scatter(rng, 12_000)]
        if facts.sm_count:
            faces = np.concatenate(
                [self._full_waves(tile, facts.sm_count) for tile in facts.tiling]
            )
            shapes = faces[rng.integers(len(faces), size=24_000)]
            shapes[:, 2] = self._axes[2].multiples(256).draw(rng, len(shapes))
            found.append(shapes[self._fit(shapes)])
        return np.concatenate(found)

    def scatter(self, rng: np.random.Generator, count: int) -> Sizes:
        each = -(-count // len(ALIGNMENTS))
        sides = [np.concatenate([axis.draw(rng, each) for axis in row]) for row in self._aligned]
        for side in sides:  # half of the shapes have one alignment throughout
            rng.shuffle(side[::2])
        shapes = rng.permutation(np.column_stack(sides))[:count]
        return shapes[self._fit(shapes)]

    def around(self, leaders: Sizes, rng: np.random.Generator, count: int) -> Sizes:
        shapes = leaders[rng.integers(len(leaders), size=count)]
        # K alone keeps the tiles and waves as they are, so it is the commonest move.
        moved = rng.random((count, 3)) < (0.3, 0.3, 0.7)
        for side, moves, aligned in zip(shapes.T, moved.T, self._aligned, strict=True):
            for axis, rows in zip(
                aligned,
                np.array_split(rng.permutation(np.flatnonzero(moves)), len(aligned)),
                strict=True,
            ):
                scaled = side[rows] * np.exp(
                    rng.choice([0, 0.2, 0.6], len(rows)) * rng.normal(size=len(rows))
                )
                side[rows] = axis.at(axis.index(scaled) + rng.integers(-1, 2, len(rows)))
        # Doubling, halving and swapping sides keep whole waves whole.
        factors = rng.choice([0.5, 1, 1, 1.5, 2], (count // 4, 3))
        kin = leaders[rng.integers(len(leaders), size=len(factors))] * factors
        kin[::2] = kin[::2, [1, 0, 2]]
        snapped = [axis.floor(side) for axis, side in zip(self._axes, kin.T, strict=True)]
        shapes = np.concatenate([shapes, np.column_stack(snapped)])
        return shapes[self._fit(shapes)]

    def walk(self) -> Iterator[Sizes]:
        m_axis, n_axis, k_axis = self._axes
        for m in m_axis.sizes:
            for n in n_axis.sizes:
                if not self._fit([m, n, k_axis.sizes[0]]):
                    if n == n_axis.sizes[0]:
                        return
                    break
                yield from itertools.takewhile(len, self._column(m, n))

    def _column(self, m: int, n: int) -> Iterator[Sizes]:
        depths = self._axes[2].sizes
        for start in range(0, len(depths), 4096):
            shapes = np.column_stack(np.broadcast_arrays(m, n, depths[start : start + 4096]))
            yield shapes[self._fit(shapes)]

    def _full_waves(self, tile: waves.Tile, sm_count: int) -> Sizes:
        """Shapes whose M and N leave the fewest SMs idle, at every scale."""
        m_axis, n_axis, k_axis = self._axes
        sides = []
        for axis, unit in ((m_axis, tile.m * tile.cluster), (n_axis, tile.n)):
            first = max(1, axis.sizes[0] // unit)
            sides.append(np.unique(axis.floor(np.arange(first, first + 192) * unit)))
        shapes = np.stack(np.meshgrid(*sides, k_axis.sizes[-1]), axis=-1).reshape(-1, 3)
        efficiency = waves.efficiency(shapes, tile, sm_count)
        scale = np.log2(waves.blocks(shapes, tile)).astype(int)
        kept = []
        for level in np.unique(scale):
            rows = np.flatnonzero(scale == level)
            kept.append(
                rows[np.argsort(-efficiency[rows], kind="stable")[: int(48 * tile.speed**6) + 4]]
            )
        return shapes[np.concatenate(kept)]
