"""The shapes that a search may try. Every sampler draws from one of these."""

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleetsearch.hardware.memory import fits, room_bytes
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import Sizes, ascending
from fleetsearch.samplers.axis import Axis
from fleetsearch.samplers.shape_arrays import ShapeArray, among, keys

DEFAULT_SIZES = range(16, 65536 + 1, 16)
# A product takes no more time or memory than if each side that is left to the default were this.
BOUNDING_SIDE = 20480
DEFAULT_CPU_SIZES = range(16, 1024 + 1, 16)
BATCH = 4096  # shapes that a walk looks at in one go
DRAWS = 30  # tries to find a random shape that is free


class Space:
    """Every combination of three axes' sizes that is within the limits of memory and work."""

    rows: ShapeArray | None = None  # its shapes, if it is a list of them

    def __init__(
        self,
        axes: Sequence[Axis],
        dtype: str,
        memory_bytes: int | None,
        most_operations: int | None = None,
    ) -> None:
        self.axes, self._dtype = tuple(axes), dtype
        self.memory_bytes, self.most_operations = memory_bytes, most_operations

    @property
    def size(self) -> int:
        """How many shapes there are, counting those that do not fit."""
        return math.prod(map(len, self.axes))

    def fits(self, shapes: ArrayLike) -> NDArray[np.bool_]:
        operations = 2 * np.asarray(shapes, np.float64).prod(axis=-1)
        is_quick = operations <= (self.most_operations or np.inf)
        return fits(shapes, self._dtype, self.memory_bytes) & is_quick

    def contains(self, shapes: ShapeArray) -> NDArray[np.bool_]:
        return (self.floor(shapes) == shapes).all(axis=1) & self.fits(shapes)

    def __contains__(self, shape: Shape) -> bool:
        return bool(self.contains(np.array([shape]))[0])

    def floor(self, shapes: ShapeArray) -> ShapeArray:
        """The shapes with each side rounded down to its axis, or up to the axis's first size."""
        sides = zip(self.axes, shapes.T, strict=True)
        return np.column_stack([axis.floor(side) for axis, side in sides])

    def indices(self, shape: Shape) -> list[int]:
        """Where the shape lies on each axis, rounded as by `floor`."""
        sides = zip(self.axes, shape, strict=True)
        return [int(np.clip(axis.index(side), 0, len(axis) - 1)) for axis, side in sides]

    def at(self, indices: Sequence[int]) -> Shape:
        """The shape at these places on the axes."""
        return Shape(*(axis.sizes[i] for axis, i in zip(self.axes, indices, strict=True)))

    @property
    def smallest(self) -> Shape:
        return self.at((0, 0, 0))

    def batches(self) -> Iterator[ShapeArray]:
        """Every shape, in order, some at a time."""
        ms, ns, ks = (axis.sizes for axis in self.axes)
        for m in itertools.takewhile(lambda m: self.fits([m, ns[0], ks[0]]), ms):
            for n in ns:
                if not self.fits([m, n, ks[0]]):
                    break
                yield from self._depths(m, n)

    def _depths(self, m: int, n: int) -> Iterator[ShapeArray]:
        ks = self.axes[2].sizes
        for start in range(0, len(ks), BATCH):
            shapes = np.column_stack(np.broadcast_arrays(m, n, ks[start : start + BATCH]))
            if not len(shapes := shapes[self.fits(shapes)]):
                return
            yield shapes

    def walk(self) -> Iterator[Shape]:
        """Every shape, in order."""
        return (Shape(*row) for batch in self.batches() for row in batch.tolist())

    def draw(self, rng: np.random.Generator, taken: Container[Shape]) -> Shape | None:
        """A random shape that is not taken, if a few tries find one."""
        for _ in range(DRAWS):
            shape = self.at([int(rng.integers(len(axis))) for axis in self.axes])
            if shape not in taken and self.fits(shape):
                return shape
        return None


class ListedSpace(Space):
    """Only the listed shapes, such as a table's rows. They are distinct, and they all fit."""

    rows: ShapeArray

    def __init__(self, rows: ShapeArray, dtype: str) -> None:
        super().__init__(
            [Axis(ascending(np.unique(side).tolist())) for side in rows.T], dtype, None
        )
        self.rows, self._keys = rows, np.sort(keys(rows))

    @property
    def size(self) -> int:
        return len(self.rows)

    def contains(self, shapes: ShapeArray) -> NDArray[np.bool_]:
        return among(keys(shapes), self._keys)

    def at(self, indices: Sequence[int]) -> Shape:
        """The listed shape that is nearest to these places on the axes."""
        _, row = self._tree.query(np.asarray(indices) / list(map(len, self.axes)))
        return Shape(*self.rows[row].tolist())

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import, and the guided sampler does without it

        sides = zip(self.axes, self.rows.T, strict=True)
        return KDTree(np.column_stack([axis.index(side) / len(axis) for axis, side in sides]))

    def batches(self) -> Iterator[ShapeArray]:
        return (self.rows[start : start + BATCH] for start in range(0, len(self.rows), BATCH))


def search_space(
    given: Sequence[Sizes | None], device: Device, rows: ShapeArray | None = None
) -> Space:
    """The space for the user's sizes, or the default ones, on this device or in a table's rows."""
    if rows is not None:
        return ListedSpace(rows_within(rows, given), device.dtype)
    default = DEFAULT_CPU_SIZES if device.kind == "cpu" else DEFAULT_SIZES
    axes = []
    for name, sizes, unit in zip("mnk", given, device.alignment, strict=True):
        if not (aligned := Axis(sizes or default).multiples(unit)):
            raise InputError(
                f"--{name}: {device.dtype} needs multiples of {unit}, and there is none"
            )
        axes.append(aligned)
    space = Space(axes, device.dtype, device.memory_bytes)
    if not all(given):
        largest = Shape(*(sizes[-1] if sizes else BOUNDING_SIDE for sizes in given))
        most_bytes = int(room_bytes(largest, device.dtype))
        memory_bytes = min(most_bytes, device.memory_bytes or most_bytes)
        space = Space(axes, device.dtype, memory_bytes, largest.operations)
    if not space.fits(space.smallest):
        raise InputError(f"even {space.smallest} does not fit in the memory of {device.model}")
    return space


def rows_within(rows: ShapeArray, given: Sequence[Sizes | None]) -> ShapeArray:
    """The table's rows whose sides are among the user's sizes."""
    for side, sizes in enumerate(given):
        if sizes is not None:
            rows = rows[Axis(sizes).holds(rows[:, side])]
    if not len(rows):
        raise InputError("the table has no row within --m, --n and --k")
    return rows
