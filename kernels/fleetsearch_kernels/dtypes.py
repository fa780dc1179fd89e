"""The number types that a product can use."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class DType:
    """How A and B are stored, how sums are kept, and how C is stored."""

    name: str
    operand: np.dtype
    accumulator: np.dtype
    output: np.dtype


DTYPES = {
    name: DType(name, np.dtype(operand), np.dtype(accumulator), np.dtype(output))
    for name, operand, accumulator, output in [
        ("bf16", ml_dtypes.bfloat16, np.float32, ml_dtypes.bfloat16),
        ("fp16", np.float16, np.float32, np.float16),
        ("fp8", ml_dtypes.float8_e4m3fn, np.float32, ml_dtypes.bfloat16),
        ("int8", np.int8, np.int32, np.int32),
        ("tf32", np.float32, np.float32, np.float32),
        ("fp32", np.float32, np.float32, np.float32),
        ("fp64", np.float64, np.float64, np.float64),
    ]
}
