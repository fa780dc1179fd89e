"""The compile-time choices of each family. M, N and K are not among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from fleetsearch_kernels.build import Kernel
from fleetsearch_kernels.dtypes import DTYPES, DType
from fleetsearch_kernels.gemm.arguments import OPERANDS, OUTPUT, SCHEDULE

DEVICE_CODE = "fleetsearch_kernels.gemm.device_code"
VECTOR_BYTES = 16  # the widest load or store, and what rows must be aligned to
HOPPER_SHARED_BYTES = 227 * 1024
BOX_ROWS, BOX_COLUMNS, BOX_BYTES = 16, 64, 2048  # what a warp hands to TMA at a time
REDUCE_THREADS, REDUCE_RUN = 128, 4
BAND_ROWS = 2048  # makes a wave of large tiles about square, which needs the fewest operands


class Unsupported(ValueError):
    """The kernels cannot multiply these matrices."""


@dataclass(frozen=True)
class Variant(ABC):
    """A block computes an `m` by `n` tile of C, in steps of `k`."""

    family: ClassVar[str]
    dtype: str
    m: int
    n: int

    @property
    def types(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def promotes(self) -> bool:
        """fp8 tensor cores keep too few bits for a long sum, so each step's is added in fp32."""
        return self.dtype == "fp8"

    @property
    @abstractmethod
    def k(self) -> int: ...

    @property
    @abstractmethod
    def kernel(self) -> Kernel: ...

    @property
    def name(self) -> str:
        return self.kernel.name

    def _kernel(self, suffix: str, signature: str, **launch: Any) -> Kernel:
        name = f"{self.family}_{self.dtype}_{self.m}x{self.n}x{self.k}_{suffix}"
        factory = f"{DEVICE_CODE}.{self.family}:make"
        return Kernel(name, factory, (self,), signature + OUTPUT + SCHEDULE, **launch)


@dataclass(frozen=True)
class Wgmma(Variant):
    """Each 64 rows belong to one warpgroup. `n` is a multiple of 64."""

    family = "wgmma"
    stages: int
    cluster: int = 1  # blocks, stacked along M, that share each tile of B by multicast
    hold: bool = False  # keep a finished tile in registers, and store it during the next one

    @property
    def k(self) -> int:
        return 128 // self.types.operand.itemsize

    @property
    def consumer_warps(self) -> int:
        return self.m // 16

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * 128

    @property
    def boxes(self) -> int:
        """Each warp's staging boxes: what fits beside the ring. Wider outputs are not staged."""
        if self.types.output.itemsize > 2:
            return 0
        room = HOPPER_SHARED_BYTES - self.stages * (self.stage_bytes + 16)
        return max(1, min(self.n // BOX_COLUMNS, room // (self.consumer_warps * BOX_BYTES)))

    @property
    def kernel(self) -> Kernel:
        staging_bytes = self.consumer_warps * self.boxes * BOX_BYTES
        return self._kernel(
            f"s{self.stages}_c{self.cluster}" + "_hold" * self.hold,
            "TTT",
            threads=32 * self.consumer_warps + 128,
            shared_bytes=self.stages * (self.stage_bytes + 16) + staging_bytes,
            cluster=self.cluster,
            early_start=True,
        )


@dataclass(frozen=True)
class Mma(Variant):
    """Warps form a `warps_m` by `warps_n` grid over the tile."""

    family = "mma"
    warps_m: int
    warps_n: int
    stages: int
    row_bytes: int = 128  # of one step: 128 or, except for fp64, 64
    blocks_per_sm: int = 1
    instruction_m: int = 16  # 8 for fp64 before Hopper

    @property
    def k(self) -> int:
        return self.row_bytes // self.types.operand.itemsize

    @property
    def kernel(self) -> Kernel:
        return self._kernel(
            f"s{self.stages}_w{self.warps_m}x{self.warps_n}",
            OPERANDS,
            threads=32 * self.warps_m * self.warps_n,
            shared_bytes=self.stages * (self.m + self.n) * self.row_bytes,
            blocks_per_sm=self.blocks_per_sm,
        )


@dataclass(frozen=True)
class Fma(Variant):
    """Each thread sums `thread_m` by `thread_n` elements, and a warp has 4 by 8 threads."""

    family = "fma"
    thread_m: int
    thread_n: int
    blocks_per_sm: int = 1

    @property
    def k(self) -> int:
        return 8

    @property
    def kernel(self) -> Kernel:
        row_bytes = (self.m + self.n) * self.types.accumulator.itemsize + 2 * VECTOR_BYTES
        return self._kernel(
            f"t{self.thread_m}x{self.thread_n}",
            OPERANDS,
            threads=self.m * self.n // (self.thread_m * self.thread_n),
            shared_bytes=2 * self.k * row_bytes,
            blocks_per_sm=self.blocks_per_sm,
        )


def reduce_kernel(variant: Variant) -> Kernel:
    """What adds up split tiles. One build serves all of a family's tiles."""
    early_start = variant.kernel.early_start
    return Kernel(
        f"reduce_{variant.dtype}" + "_early" * early_start,
        f"{DEVICE_CODE}.reduce:make",
        (variant.dtype, early_start),
        "rrr" + OUTPUT + SCHEDULE,
        REDUCE_THREADS,
        early_start=early_start,
    )


@dataclass(frozen=True)
class Plan:
    """A variant, and the choices that need no new build."""

    variant: Variant
    splits: int = 1  # of K, for each tile of the last wave
    band_rows: int = BAND_ROWS
    early: bool = True  # let a kernel set itself up while the one before it ends, where it can

    @property
    def kernels(self) -> list[Kernel]:
        return [self.variant.kernel] + [reduce_kernel(self.variant)] * (self.splits > 1)

    @property
    def name(self) -> str:
        split = f", split-K {self.splits}" if self.splits > 1 else ""
        band = f", band {self.band_rows}" if self.band_rows != BAND_ROWS else ""
        return self.variant.name + split + band + ", no early start" * (not self.early)
