"""Arrays as the answer check sees them.

The products of a batch, or of groups, are together one product of block-diagonal matrices. So a
Matrix may be a stack of blocks. Its vectors then hold each block's part in turn, and `rows` gives
only the elements that lie within the blocks.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetsearch.backends.base import Vector


class ArrayMatrix:
    """An array of one block or of a batch of them, widened to float64 a chunk at a time.

    With `groups`, the rows of one matrix are cut into blocks of those heights.
    """

    chunk_elements = 2**18

    def __init__(self, array: Any, groups: Sequence[int] = ()) -> None:
        self._whole = array if array.ndim == 3 else array[None]
        cuts = pairwise(accumulate(groups, initial=0))
        self._stacks = [self._whole[:, top:end] for top, end in cuts] or [self._whole]
        count, height, self._width = self._whole.shape
        self._sides = count * height, (len(groups) or count) * self._width

    def times(self, vector: Vector) -> Vector:
        weights, sums = self._placed(vector), self._placed(np.zeros(self._sides[0]))
        for chunk, rows, columns in self._chunks():
            column = weights[columns].reshape(len(chunk), -1, 1)
            sums[rows] = (self._widened(chunk) @ column).reshape(-1)
        return self._fetched(sums)

    def transposed_times(self, vector: Vector) -> Vector:
        weights, sums = self._placed(vector), self._placed(np.zeros(self._sides[1]))
        for chunk, rows, columns in self._chunks():
            row = weights[rows].reshape(len(chunk), 1, -1)
            sums[columns] += (row @ self._widened(chunk)).reshape(-1)
        return self._fetched(sums)

    def rows(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        places = (divmod(index, self._whole.shape[1]) for index in indices.tolist())
        return np.stack([self._fetched(self._widened(self._whole[place])) for place in places])

    def digest(self) -> int:
        return zlib.crc32(np.ascontiguousarray(self._whole).view(np.uint8).data)

    def _chunks(self) -> Iterator[tuple[Any, slice, slice]]:
        """Each chunk, of whole blocks or of some rows of one, with its rows and columns."""
        row = column = 0
        rows_at_once = max(1, self.chunk_elements // self._width)
        for stack in self._stacks:
            height = stack.shape[1]
            blocks_at_once = max(1, rows_at_once // max(1, height))
            for first in range(0, len(stack), blocks_at_once):
                blocks = stack[first : first + blocks_at_once]
                columns = slice(column, column := column + len(blocks) * self._width)
                for top in range(0, height, rows_at_once):
                    chunk = blocks[:, top : top + rows_at_once]
                    yield chunk, slice(row, row := row + len(chunk) * chunk.shape[1]), columns

    def _widened(self, chunk: Any) -> Any:
        return chunk.astype(np.float64)

    def _placed(self, vector: Vector) -> Any:
        """The vector, moved to where the widened chunks are."""
        return vector

    def _fetched(self, vector: Any) -> Vector:
        return np.asarray(vector)
