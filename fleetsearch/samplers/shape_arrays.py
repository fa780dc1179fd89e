"""Many shapes at once, as an array with a row (m, n, k) for each."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

ShapeArray = NDArray[np.int64]

_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 1], dtype=np.uint64)
_LARGEST_EXACT = 2**53  # Optuna stores parameters as floats


def is_size(value: Any) -> bool:
    return isinstance(value, Integral) and 0 < int(value) < _LARGEST_EXACT


def keys(shapes: ArrayLike) -> NDArray[np.uint64]:
    """One 64-bit hash a shape, since NumPy's set operations are slow on rows."""
    return np.asarray(shapes, dtype=np.uint64).reshape(-1, 3) @ _MIXERS


def among(wanted: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which of the wanted keys are among the ascending ones."""
    if not len(ordered):
        return np.zeros(len(wanted), dtype=bool)
    return ordered.take(np.searchsorted(ordered, wanted), mode="clip") == wanted
