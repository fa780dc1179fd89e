"""How much memory a product needs, and how many copies of it keep the cache cold."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleetsearch.model.shape import Shape
from fleetsearch_kernels.dtypes import DTYPES

MAX_SETS = 256
ROW_PADDING_BYTES = 16


def traffic_bytes(shape: Shape, dtype: str) -> int:
    """The size of A, B and C together: the least that one product moves."""
    (m, n, k), kind = shape, DTYPES[dtype]
    return (m + n) * k * kind.operand_bytes + m * n * kind.output_bytes


def operand_sets(shape: Shape, dtype: str, cache_bytes: int | None) -> int:
    """How many copies of A, B and C total twice the cache, up to MAX_SETS."""
    return min(MAX_SETS, max(1, -(-2 * (cache_bytes or 0) // traffic_bytes(shape, dtype))))


def fits(shapes: ArrayLike, dtype: str, memory_bytes: int | None) -> NDArray[np.bool_]:
    """For each (m, n, k) row, whether one set of its matrices fits, with padded rows."""
    m, n, k = np.moveaxis(np.asarray(shapes, dtype=np.float64), -1, 0)
    kind = DTYPES[dtype]
    needed = (m + n) * k * kind.operand_bytes + m * n * kind.output_bytes
    padding = (2 * m + n + 2 * k) * ROW_PADDING_BYTES
    return np.asarray(needed + padding <= (np.inf if memory_bytes is None else memory_bytes))
