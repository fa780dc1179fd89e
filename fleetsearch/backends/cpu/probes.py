"""The memory-bound operators in NumPy, on as many threads as BLAS uses."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fleetsearch.backends.base import ProbeName
from fleetsearch_kernels.dtypes import numpy_type

ROW_LENGTH = 1024
BLOCK_ROWS = 64  # of the conversion to int8, whose steps then stay in the cache
ROWS_PER_THREAD = 256  # with less, threads spend their time handing each other Python's lock
PATTERN_ROWS = 251  # random rows are repeated, which is far quicker than drawing them all
INPUT_SD = 50  # so that some values lie beyond the range of int8
SUM_ERROR = 0.01  # that rounding may leave in a row's sum
_OUTPUTS = {"to_fp16": "float16", "to_bf16": "bfloat16", "to_int8": "int8"}


def _to_int8(x: np.ndarray, out: np.ndarray) -> None:
    for top in range(0, len(x), BLOCK_ROWS):
        rounded = np.rint(x[top : top + BLOCK_ROWS])
        out[top : top + BLOCK_ROWS] = rounded.clip(-128, 127, out=rounded)


def _assign(x: np.ndarray, out: np.ndarray) -> None:
    out[...] = x


_OPERATORS: dict[str, Callable[..., object]] = {
    "add": np.add,
    "row_sum": lambda x, out: np.einsum("ij->i", x, out=out),
    "to_int8": _to_int8,
}


class CpuProbe:
    """A Probe whose rows are shared among threads."""

    def __init__(self, name: ProbeName, elements: int, threads: int) -> None:
        self.name, rows = name, max(1, -(-elements // ROW_LENGTH))
        rng = np.random.default_rng(0)
        self.inputs = [
            np.resize(
                INPUT_SD * rng.standard_normal((PATTERN_ROWS, ROW_LENGTH), "f"), (rows, ROW_LENGTH)
            )
            for _ in range(2 if name == "add" else 1)
        ]
        size = rows if name == "row_sum" else (rows, ROW_LENGTH)
        self.output = np.zeros(size, numpy_type(_OUTPUTS.get(name, "float32")))
        arrays = [*self.inputs, self.output]
        self.bytes_moved = sum(array.nbytes for array in arrays)
        count = max(1, min(threads, rows // ROWS_PER_THREAD))
        self._parts = list(zip(*(np.array_split(array, count) for array in arrays), strict=True))
        self._pool = ThreadPoolExecutor(count)

    def run(self, count: int) -> float:
        operator = _OPERATORS.get(self.name, _assign)

        def repeat(part: tuple[np.ndarray, ...]) -> tuple[float, float]:
            start = time.perf_counter()
            for _ in range(count):
                operator(*part)
            return start, time.perf_counter()

        starts, ends = zip(*self._pool.map(repeat, self._parts), strict=True)
        return float(max(ends) - min(starts))

    def correct(self) -> bool:
        """Compare the first and last rows of every thread's part with float64."""
        return all(
            self._agrees(*(array[rows].astype(np.float64) for array in part))
            for part in self._parts
            for rows in (slice(PATTERN_ROWS), slice(-PATTERN_ROWS, None))
        )

    def _agrees(self, *arrays: np.ndarray) -> bool:
        *inputs, found = arrays
        exact = np.sum(inputs, axis=0)
        if self.name == "row_sum":
            return np.allclose(found, exact.sum(axis=1), rtol=0, atol=SUM_ERROR)
        if self.name == "to_int8":
            exact = np.rint(exact).clip(-128, 127)
        return np.array_equal(found, exact.astype(self.output.dtype).astype(np.float64))
