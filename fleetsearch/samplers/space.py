"""The shapes that a search may try on one device."""

import math
from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fleetsearch.hardware.memory import fits
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import Axis, as_axis

DEFAULT_AXIS = range(16, 20480 + 1, 16)
DEFAULT_CPU_AXIS = range(16, 1024 + 1, 16)


class Space:
    """Three axes, less what the device cannot hold or align; or some of a table's `rows`."""

    def __init__(
        self, axes: Sequence[Axis | None], device: Device, rows: np.ndarray | None = None
    ) -> None:
        self.device = device
        self.rows = None if rows is None else rows_within(rows, axes)
        if self.rows is None:
            default = DEFAULT_CPU_AXIS if device.kind == "cpu" else DEFAULT_AXIS
            named = zip("mnk", axes, device.alignment, strict=True)
            self.axes = [_aligned(name, axis or default, by, device) for name, axis, by in named]
        else:
            self.axes = [as_axis(column.tolist()) for column in self.rows.T]
        smallest = self.at((0, 0, 0))
        if not self.fits(smallest):
            raise InputError(f"even {smallest} does not fit in the memory of {device.model}")

    @property
    def size(self) -> int:
        """How many shapes there are, counting those that do not fit."""
        return math.prod(map(len, self.axes)) if self.rows is None else len(self.rows)

    def fits(self, shape: Shape) -> bool:
        return bool(fits(shape, self.device.dtype, self.device.memory_bytes))

    def __contains__(self, shape: Shape) -> bool:
        return self.at(self.indices(shape)) == shape and self.fits(shape)

    def indices(self, shape: Shape) -> list[int]:
        """Where the shape lies on each axis, rounded up."""
        pairs = zip(self.axes, shape, strict=True)
        return [min(bisect_left(axis, side), len(axis) - 1) for axis, side in pairs]

    def at(self, indices: Sequence[int]) -> Shape:
        """The shape at these places on the axes; in a table, the nearest row."""
        if self.rows is None:
            return Shape(*(axis[i] for axis, i in zip(self.axes, indices, strict=True)))
        row = self._tree.query(np.asarray(indices) / list(map(len, self.axes)))[1]
        return Shape(*self.rows[row].tolist())

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        assert self.rows is not None
        pairs = zip(self.axes, self.rows.T, strict=True)
        return KDTree(np.column_stack([np.searchsorted(a, c) / len(a) for a, c in pairs]))

    def walk(self) -> Iterator[Shape]:
        """Every shape that fits, in order."""
        if self.rows is not None:
            yield from (Shape(*row.tolist()) for row in self.rows)
            return
        ms, ns, ks = self.axes
        for m in ms:
            if not self.fits(Shape(m, ns[0], ks[0])):
                return
            for n in ns:
                count = bisect_left(ks, True, key=lambda k: not self.fits(Shape(m, n, k)))
                if not count:
                    break
                yield from (Shape(m, n, k) for k in ks[:count])

    def draw(self, rng: np.random.Generator, taken: Container[Shape]) -> Shape | None:
        """A random shape that fits and is not taken, if a few tries find one."""
        for _ in range(30):
            shape = self.at([int(rng.integers(len(axis))) for axis in self.axes])
            if shape not in taken and self.fits(shape):
                return shape
        return None


def rows_within(rows: np.ndarray, axes: Sequence[Axis | None]) -> np.ndarray:
    for column, axis in enumerate(axes):
        if axis is not None:
            kept = [size for size in np.unique(rows[:, column]).tolist() if size in axis]
            rows = rows[np.isin(rows[:, column], kept)]
    if not len(rows):
        raise InputError("the table has no row within --m, --n and --k")
    return rows


def _aligned(name: str, axis: Axis, by: int, device: Device) -> Axis:
    if isinstance(axis, range):
        first = next((size for size in axis[:by] if size % by == 0), axis.stop)
        kept: Axis = range(first, axis.stop, math.lcm(axis.step, by))
    else:
        kept = tuple(size for size in axis if size % by == 0)
    if not kept:
        raise InputError(f"--{name}: {device.dtype} needs multiples of {by}, and there is none")
    return kept
