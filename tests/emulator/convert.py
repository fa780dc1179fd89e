"""Conversions between number types."""

import ml_dtypes
import numpy as np

from tests.emulator.program import TYPES, Op, Run, instruction
from tests.emulator.scalar import elementwise

TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def round_to_tf32(values: np.ndarray) -> np.ndarray:
    """To nearest, with ties away from zero."""
    return np.where(np.isfinite(values), values.view("u4") + 0x1000 & 0xFFFFE000, values.view("u4"))


@instruction("cvt")
def convert(op: Op) -> Run:
    to_name, from_name = (part for part in op.parts if part in TYPES)
    to, source = (TYPES[name.removesuffix("x2")] for name in (to_name, from_name))
    rounding = next((TO_INTEGER[part] for part in op.parts if part in TO_INTEGER), None)
    if to_name == "tf32":
        return elementwise(op, round_to_tf32)
    if {"rz", "rm", "rp", "relu", "pack"} & {*op.parts}:
        raise NotImplementedError(op.text)

    def one(values: np.ndarray) -> np.ndarray:
        if rounding:
            values = rounding(values.astype(np.float64))
        if to.kind in "iu" and (rounding or "sat" in op.parts):
            limits = np.iinfo(to)
            values = np.nan_to_num(values.astype(np.longdouble)).clip(limits.min, limits.max)
        elif "satfinite" in op.parts:
            largest = float(ml_dtypes.finfo(to).max)
            values = values.astype(np.float64).clip(-largest, largest)
        elif "sat" in op.parts:
            values = np.nan_to_num(values).clip(0, 1)
        return values.astype(to)

    if from_name.endswith("x2"):
        return elementwise(op, lambda pair: one(pair.view(source)).view(TYPES[to_name]))
    if to_name.endswith("x2"):
        return elementwise(
            op, lambda high, low: one(np.stack([low, high], 1)).view(TYPES[to_name])[:, 0]
        )
    return elementwise(op, one)
