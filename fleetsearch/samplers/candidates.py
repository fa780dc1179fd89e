"""Where the guided sampler's candidates come from: a list, or a space too large to list."""

from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from fleetsearch.records.errors import InputError
from fleetsearch.samplers.axis import Axes
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.grid_candidates import GridCandidates
from fleetsearch.samplers.prior import shortlist
from fleetsearch.samplers.shape_arrays import ShapeArray, keys
from fleetsearch.samplers.space import ListedSpace, Space

MAX_LISTED = 65_536  # shapes that are looked through at a time
MIDDLING_TFLOPS = 100


class Candidates(Protocol):
    """The ways in which the guided sampler draws shapes from a space."""

    @property
    def space(self) -> Space: ...

    def survey(self, facts: Facts, rng: np.random.Generator) -> ShapeArray:
        """Many shapes, among them those that the facts favour."""

    def scatter(self, rng: np.random.Generator, count: int) -> ShapeArray:
        """About `count` random shapes."""

    def around(self, leaders: ShapeArray, rng: np.random.Generator, count: int) -> ShapeArray:
        """About `count` shapes that resemble the leaders."""


def candidates_in(axes: Axes, rows: ShapeArray | None, facts: Facts) -> Candidates:
    """The candidates within the axes that fit the device: among `rows`, if they are given."""
    space, listed = Space(axes, facts.dtype, facts.memory_bytes, facts.most_operations), rows
    if listed is None and space.size <= MAX_LISTED:
        listed = np.stack(np.meshgrid(*(axis.sizes for axis in axes)), axis=-1).reshape(-1, 3)
    if listed is None and space.fits(space.smallest):
        return GridCandidates(space)
    if listed is not None and len(inside := listed[space.contains(listed)]):
        return ListedCandidates(inside, facts)
    kind = "shape" if rows is None else "candidate"
    raise InputError(f"no {kind} lies within the ranges of m, n and k and fits the memory")


class ListedCandidates:
    """The Candidates of a space whose shapes can all be listed."""

    def __init__(self, shapes: ShapeArray, facts: Facts) -> None:
        _, first = np.unique(keys(shapes), return_index=True)
        self._shapes, self._facts = shapes[first], facts  # in the order of their hashes: shuffled
        self.space = ListedSpace(self._shapes, facts.dtype)

    def survey(self, facts: Facts, rng: np.random.Generator) -> ShapeArray:
        return self._shortlist

    def scatter(self, rng: np.random.Generator, count: int) -> ShapeArray:
        return rng.choice(self._shapes, count)

    def around(self, leaders: ShapeArray, rng: np.random.Generator, count: int) -> ShapeArray:
        start = rng.integers(max(0, len(self._shapes) - MAX_LISTED) + 1)
        shapes = self._shapes[start : start + MAX_LISTED]
        places = np.log(shapes)
        remoteness = (places**2).sum(axis=1) - 2 * np.log(leaders) @ places.T
        each = min(len(shapes), count // len(leaders))
        return shapes[np.argpartition(remoteness, each - 1)[:, :each].ravel()]

    @cached_property
    def _shortlist(self) -> ShapeArray:
        """A long list is ranked only once, so by facts that the results cannot change."""
        facts = replace(self._facts, peak_tflops=self._facts.peak_tflops or MIDDLING_TFLOPS)
        return shortlist(self._shapes, facts, np.random.default_rng(0), MAX_LISTED)
