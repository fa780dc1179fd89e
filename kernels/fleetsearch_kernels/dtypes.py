"""The number types that a product can use."""

from dataclasses import dataclass
from functools import cache

import numpy as np

_BEYOND_NUMPY = {"bfloat16": 2, "float8_e4m3fn": 1}  # and their sizes


@cache
def numpy_type(name: str) -> np.dtype:
    """The NumPy type of this name. ml_dtypes is slow to import, so it is loaded on demand."""
    if name not in _BEYOND_NUMPY:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


def _size(name: str) -> int:
    return _BEYOND_NUMPY.get(name) or numpy_type(name).itemsize


@dataclass(frozen=True)
class DType:
    """How A and B are stored, how sums are kept, and how C is stored."""

    name: str
    _operand: str
    _accumulator: str
    _output: str

    @property
    def operand(self) -> np.dtype:
        return numpy_type(self._operand)

    @property
    def accumulator(self) -> np.dtype:
        return numpy_type(self._accumulator)

    @property
    def output(self) -> np.dtype:
        return numpy_type(self._output)

    @property
    def operand_bytes(self) -> int:
        return _size(self._operand)

    @property
    def output_bytes(self) -> int:
        return _size(self._output)


DTYPES = {
    kind.name: kind
    for kind in (
        DType("bf16", "bfloat16", "float32", "bfloat16"),
        DType("fp16", "float16", "float32", "float16"),
        DType("fp8", "float8_e4m3fn", "float32", "bfloat16"),
        DType("int8", "int8", "int32", "int32"),
        DType("tf32", "float32", "float32", "float32"),
        DType("fp32", "float32", "float32", "float32"),
        DType("fp64", "float64", "float64", "float64"),
    )
}
