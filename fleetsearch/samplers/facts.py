"""What the guided sampler is told, or has inferred, about a device."""

import math
from dataclasses import dataclass

from fleetsearch.model.waves import COMMON_TILES, Tile
from fleetsearch.records.errors import InputError
from fleetsearch_kernels.dtypes import DTYPES

# An unknown bandwidth is guessed from this device, and grows with the root of the peak.
USUAL_FLOPS, USUAL_BYTES_PER_S = 1e14, 1e12


@dataclass(frozen=True)
class Facts:
    """A device's facts. None means unknown."""

    sm_count: int | None = None
    peak_tflops: float | None = None
    bandwidth_gbs: float | None = None
    dtype: str = "bf16"
    tiles: tuple[Tile, ...] = ()
    memory_bytes: int | None = None
    familiar: bool = True  # known to be a GPU, so that its alignment need not be learned
    found_tile: Tile | None = None  # one that the results point to
    most_operations: int | None = None  # of one product

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise InputError(f"unknown dtype {self.dtype!r}: choose from {', '.join(DTYPES)}")
        for name in ("sm_count", "peak_tflops", "bandwidth_gbs", "memory_bytes", "most_operations"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be positive or None, not {value}")

    @property
    def flops(self) -> float:
        """The peak in operations a second. An unknown one counts as low, so trials are short."""
        return (self.peak_tflops or 1.0) * 1e12

    @property
    def bytes_per_s(self) -> float:
        if self.bandwidth_gbs:
            return self.bandwidth_gbs * 1e9
        return USUAL_BYTES_PER_S * (self.flops / USUAL_FLOPS) ** 0.5

    @property
    def on_tensor_cores(self) -> bool:
        return self.dtype not in ("fp32", "fp64")

    @property
    def tiling(self) -> tuple[Tile, ...]:
        return self.tiles or COMMON_TILES
