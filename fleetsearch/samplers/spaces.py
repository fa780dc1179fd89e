"""Where candidates come from: a list of shapes, or ranges that are too large to list."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fleetsearch.records.errors import InputError
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.history import among, keys
from fleetsearch.samplers.prior import shortlist
from fleetsearch.samplers.ranges import BATCH, Ranges
from fleetsearch.samplers.sides import Axes, Sizes

MAX_LISTED = 65_536  # shapes that are looked through at a time
MIDDLING_TFLOPS = 100


class Candidates(Protocol):
    """A set of shapes, all of which fit the device's memory."""

    def contains(self, shapes: Sizes) -> NDArray[np.bool_]: ...

    def survey(self, facts: Facts, rng: np.random.Generator) -> Sizes:
        """Many shapes, among them those that the facts favour."""

    def scatter(self, rng: np.random.Generator, count: int) -> Sizes:
        """About `count` random shapes."""

    def around(self, leaders: Sizes, rng: np.random.Generator, count: int) -> Sizes:
        """About `count` shapes that resemble the leaders."""

    def walk(self) -> Iterator[Sizes]:
        """Every shape, a batch at a time."""


def make_space(axes: Axes, candidates: Sizes | None, facts: Facts) -> Candidates:
    space: Candidates = Ranges(axes, facts)
    if candidates is not None:
        space = ListedSpace(candidates[space.contains(candidates)], facts)
    elif math.prod(map(len, axes)) <= MAX_LISTED:
        grid = np.stack(np.meshgrid(*(axis.sizes for axis in axes)), axis=-1).reshape(-1, 3)
        space = ListedSpace(grid[facts.fit(grid)], facts)
    if next(space.walk(), None) is None:
        kind = "shape" if candidates is None else "candidate"
        raise InputError(f"no {kind} lies within the ranges of m, n and k and fits the memory")
    return space


class ListedSpace:
    def __init__(self, shapes: Sizes, facts: Facts) -> None:
        self._keys, first = np.unique(keys(shapes), return_index=True)
        self._shapes, self._facts = shapes[first], facts  # in the order of their hashes: shuffled

    def contains(self, shapes: Sizes) -> NDArray[np.bool_]:
        return among(keys(shapes), self._keys)

    def survey(self, facts: Facts, rng: np.random.Generator) -> Sizes:
        return self._shortlist

    def scatter(self, rng: np.random.Generator, count: int) -> Sizes:
        return rng.choice(self._shapes, count)

    def around(self, leaders: Sizes, rng: np.random.Generator, count: int) -> Sizes:
        start = rng.integers(max(0, len(self._shapes) - MAX_LISTED) + 1)
        shapes = self._shapes[start : start + MAX_LISTED]
        places = np.log(shapes)
        remoteness = (places**2).sum(axis=1) - 2 * np.log(leaders) @ places.T
        each = min(len(shapes), count // len(leaders))
        return shapes[np.argpartition(remoteness, each - 1)[:, :each].ravel()]

    def walk(self) -> Iterator[Sizes]:
        for start in range(0, len(self._shapes), BATCH):
            yield self._shapes[start : start + BATCH]

    @cached_property
    def _shortlist(self) -> Sizes:
        """A long list is ranked only once, so by facts that the results cannot change."""
        facts = replace(self._facts, peak_tflops=self._facts.peak_tflops or MIDDLING_TFLOPS)
        return shortlist(self._shapes, facts, np.random.default_rng(0), MAX_LISTED)
