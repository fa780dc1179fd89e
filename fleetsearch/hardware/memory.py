"""How much memory a product needs, and how many copies of it keep the cache cold."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.dtypes import DTYPES

MAX_SETS = 128
ROW_PADDING_BYTES = 16


def traffic_bytes(shape: Shape, dtype: str) -> int:
    """The size of A, B and C together: the least that one product moves."""
    (m, n, k), kind = shape, DTYPES[dtype]
    return (m + n) * k * kind.operand_bytes + m * n * kind.output_bytes


def gemm_traffic_bytes(gemm: Gemm, dtype: str) -> int:
    """The least that a whole batch, or all the groups, move. A group with no rows reads no B."""
    _, n, k = gemm.shape
    more_b = max(0, len(gemm.groups) - gemm.groups.count(0) - 1)
    b_bytes = n * k * DTYPES[dtype].operand_bytes
    return gemm.batch * traffic_bytes(gemm.shape, dtype) + more_b * b_bytes


def cold_sets(gemm: Gemm, dtype: str, cache_bytes: int | None) -> int:
    """How many copies of A, B and C total twice the cache."""
    return max(1, -(-2 * (cache_bytes or 0) // gemm_traffic_bytes(gemm, dtype)))


def fits(shapes: ArrayLike, dtype: str, memory_bytes: int | None) -> NDArray[np.bool_]:
    """For each (m, n, k) row, whether one set of its matrices fits, with padded rows."""
    return np.asarray(room_bytes(shapes, dtype) <= _limit(memory_bytes))


def gemm_fits(gemm: Gemm, dtype: str, memory_bytes: int | None) -> bool:
    """Whether one set of the matrices of a whole batch, or of all the groups, fits."""
    more_b = max(0, len(gemm.groups) - 1)
    b_bytes = room_bytes(gemm.shape._replace(m=0), dtype)
    needed = gemm.batch * room_bytes(gemm.shape, dtype) + more_b * b_bytes
    return bool(needed <= _limit(memory_bytes))


def room_bytes(shapes: ArrayLike, dtype: str) -> NDArray[np.float64]:
    """For each (m, n, k) row, the memory that one set of its matrices takes."""
    m, n, k = np.moveaxis(np.asarray(shapes, dtype=np.float64), -1, 0)
    kind = DTYPES[dtype]
    needed = (m + n) * k * kind.operand_bytes + m * n * kind.output_bytes
    return np.asarray(needed + (2 * m + n + 2 * k) * ROW_PADDING_BYTES)


def _limit(memory_bytes: int | None) -> float:
    return np.inf if memory_bytes is None else memory_bytes
