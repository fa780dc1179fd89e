"""The sizes that one of M, N and K may take."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from fleetsearch.records.errors import InputError

Sizes = NDArray[np.int64]


def is_size(value: Any) -> bool:
    return isinstance(value, Integral) and 0 < int(value) < 2**53


@dataclass(frozen=True)
class Side:
    """Ascending sizes. A range is never listed, since it may hold millions."""

    sizes: range | tuple[int, ...]

    @classmethod
    def of(cls, name: str, distribution: BaseDistribution) -> "Side":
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

    def at(self, index: ArrayLike) -> Sizes:
        """The sizes at these places, or the nearer end for a place beyond them."""
        places = np.clip(np.asarray(index, dtype=np.int64), 0, len(self) - 1)
        if isinstance(self.sizes, range):
            return self.sizes.start + places * self.sizes.step
        return np.array(self.sizes)[places]

    def index(self, sizes: ArrayLike) -> Sizes:
        """The place of the largest size that is no larger."""
        if isinstance(self.sizes, range):
            return (np.asarray(sizes, dtype=np.int64) - self.sizes.start) // self.sizes.step
        return np.asarray(np.searchsorted(self.sizes, np.asarray(sizes), side="right") - 1)

    def floor(self, sizes: ArrayLike) -> Sizes:
        return self.at(self.index(sizes))

    def holds(self, sizes: ArrayLike) -> NDArray[np.bool_]:
        return np.asarray(self.floor(sizes) == sizes)

    def multiples(self, unit: int) -> "Side":
        """The sizes that divide by `unit`, or all of them if none does."""
        if isinstance(self.sizes, tuple):
            return Side(tuple(size for size in self.sizes if size % unit == 0) or self.sizes)
        period = unit // math.gcd(unit, self.sizes.step)
        first = next((i for i, size in enumerate(self.sizes[:period]) if size % unit == 0), None)
        return self if first is None else Side(self.sizes[first::period])

    def draw(self, rng: np.random.Generator, count: int) -> Sizes:
        """Random sizes, spread evenly by logarithm, with weight on both ends."""
        low, high = np.log(self.sizes[0]), np.log(self.sizes[-1])
        return self.floor(np.exp(low + (high - low) * rng.uniform(0, 1.05, count)) + 0.5)


Axes = tuple[Side, ...]  # of M, N and K
