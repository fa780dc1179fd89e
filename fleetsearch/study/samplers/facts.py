"""What the guided sampler is told, or has inferred, about a device."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleetsearch.model.errors import InputError
from fleetsearch.model.memory import fits
from fleetsearch.model.waves import COMMON_TILES, Tile
from fleetsearch_kernels.dtypes import DTYPES


@dataclass(frozen=True)
class Facts:
    """None means unknown."""

    sm_count: int | None = None
    peak_tflops: float | None = None
    bandwidth_gbs: float | None = None
    dtype: str = "bf16"
    tiles: tuple[Tile, ...] = ()
    memory_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise InputError(f"unknown dtype {self.dtype!r}: choose from {', '.join(DTYPES)}")
        for name in ("sm_count", "peak_tflops", "bandwidth_gbs", "memory_bytes"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be positive or None, not {value}")

    @property
    def tiling(self) -> tuple[Tile, ...]:
        return self.tiles or COMMON_TILES

    def fit(self, shapes: ArrayLike) -> NDArray[np.bool_]:
        return fits(shapes, self.dtype, self.memory_bytes)
