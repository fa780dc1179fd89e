"""The sizes that one of M, N and K may take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from fleetsearch.records.errors import InputError
from fleetsearch.records.sizes import Sizes
from fleetsearch.samplers.shape_arrays import is_size

TOP_WEIGHT = 1.05  # draws reach this far past the largest size, and fall back on it


@dataclass(frozen=True)
class Axis:
    """The sizes of one side, in ascending order.

    A range is never listed, since it may hold millions.
    """

    sizes: Sizes

    @classmethod
    def of(cls, name: str, distribution: BaseDistribution) -> "Axis":
        if isinstance(distribution, IntDistribution) and is_size(distribution.high):
            sizes = range(distribution.low, distribution.high + 1, distribution.step)
            return cls(sizes[max(0, -sizes.start // sizes.step + 1) :])
        if isinstance(distribution, CategoricalDistribution):
            choices: tuple[Any, ...] = distribution.choices
            if all(map(is_size, choices)):
                return cls(tuple(sorted(set(map(int, choices)))))
        raise InputError(f"{name} must take positive integers, not {distribution}")

    def __len__(self) -> int:
        return len(self.sizes)

    def at(self, index: ArrayLike) -> NDArray[np.int64]:
        """The sizes at these places, or the nearer end for a place beyond them."""
        places = np.clip(np.asarray(index, dtype=np.int64), 0, len(self) - 1)
        if isinstance(self.sizes, range):
            return self.sizes.start + places * self.sizes.step
        return np.array(self.sizes)[places]

    def index(self, sizes: ArrayLike) -> NDArray[np.int64]:
        """The place of the largest size that is no larger."""
        if isinstance(self.sizes, range):
            return (np.asarray(sizes, dtype=np.int64) - self.sizes.start) // self.sizes.step
        return np.asarray(np.searchsorted(self.sizes, np.asarray(sizes), side="right") - 1)

    def floor(self, sizes: ArrayLike) -> NDArray[np.int64]:
        return self.at(self.index(sizes))

    def holds(self, sizes: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(self.floor(sizes) == sizes)

    def multiples(self, unit: int) -> "Axis | None":
        """The sizes that divide by `unit`, if any does."""
        if isinstance(self.sizes, range):
            period = unit // math.gcd(unit, self.sizes.step)
            places = (i for i, size in enumerate(self.sizes[:period]) if size % unit == 0)
            kept: Sizes = self.sizes[next(places, len(self)) :: period]
        else:
            kept = tuple(size for size in self.sizes if size % unit == 0)
        return Axis(kept) if kept else None

    def draw(self, rng: np.random.Generator, count: int) -> NDArray[np.int64]:
        """Random sizes, spread evenly by logarithm, with weight on both ends."""
        low, high = np.log(self.sizes[0]), np.log(self.sizes[-1])
        return self.floor(np.exp(low + (high - low) * rng.uniform(0, TOP_WEIGHT, count)) + 0.5)


Axes = tuple[Axis, ...]  # of M, N and K
