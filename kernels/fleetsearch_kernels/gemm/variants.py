"""The compile-time choices of each family. M, N and K are not among them."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from fleetsearch_kernels.dtypes import DTYPES, DType
from fleetsearch_kernels.gemm.arguments import OPERANDS, OUTPUT, SCHEDULE
from fleetsearch_kernels.runtime.build import Kernel

DEVICE_CODE = "fleetsearch_kernels.gemm.device_code"
VECTOR_BYTES = 16  # the widest load or store, and what rows must be aligned to
HOPPER_SHARED_BYTES = 227 * 1024
BOX_ROWS, BOX_COLUMNS, BOX_BYTES = 16, 64, 2048  # what a warp stages at a time
WARP, WARPGROUP = 32, 128  # threads
WARP_ROWS = 16  # of a wgmma tile's fixed side
WIDEST_PROMOTED = 192  # free side whose two sets of sums fit the registers
STEP_BYTES = 128  # of K, in each row of a wgmma stage
BARRIER_BYTES = 8  # one mbarrier; each wgmma stage has two
REDUCE_THREADS, REDUCE_RUN = 128, 4
BAND_ROWS = 2048  # makes a wave of large tiles about square, which needs the fewest operands


class Unsupported(ValueError):
    """The kernels cannot multiply these matrices."""


@dataclass(frozen=True)
class Variant(ABC):
    """A kernel's compile-time choices. A block computes an `m` by `n` tile of C, in steps of `k`.

    A cluster is `cluster_m` by `cluster_n` blocks. Those along M share B, and those along N, A.
    """

    family: ClassVar[str]
    dtype: str
    m: int
    n: int
    _: KW_ONLY
    layout: str = "nt"
    cluster_m: int = 1
    cluster_n: int = 1
    marks_sm: bool = False  # block i writes its SM's number to the workspace's ith word

    @property
    def a_transposed(self) -> bool:
        """Whether A is transposed, which means stored with one row for each K."""
        return self.layout == "tn"

    @property
    def b_transposed(self) -> bool:
        return self.layout != "nt"

    @property
    def stores(self) -> Literal["direct", "staged", "held"]:
        """How C is stored: from registers, through shared memory, or that during the next tile."""
        return "direct"

    @property
    def types(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def promotes(self) -> bool:
        """Whether each step's sum is added in fp32, as fp8 tensor cores keep too few bits."""
        return self.dtype == "fp8"

    @property
    @abstractmethod
    def k(self) -> int: ...

    @abstractmethod
    def _describe(self) -> Kernel: ...

    @cached_property
    def kernel(self) -> Kernel:
        return self._describe()

    @property
    def name(self) -> str:
        return self.kernel.name

    def _kernel(self, suffix: str, signature: str, **launch: Any) -> Kernel:
        name = f"{self.family}_{self.dtype}_{self.m}x{self.n}x{self.k}_{suffix}"
        if self.layout != "nt":
            name += f"_{self.layout}"
        if self.marks_sm:
            name += "_marked"
        factory = f"{DEVICE_CODE}.{self.family}:make"
        return Kernel(name, factory, (self,), signature + OUTPUT + SCHEDULE, **launch)


def free_sides(dtype: str) -> tuple[int, ...]:
    """The N of each wgmma instruction for the type."""
    return (8, 16, 24, *range(32, 257, 16)) if dtype == "int8" else tuple(range(8, 257, 8))


@dataclass(frozen=True)
class Panel:
    """One operand's part of a wgmma stage: a step of K, for `side` of M or N.

    Each of the `shares` blocks that need it loads one share of its rows, for all of them. A
    transposed panel has a row for each K, and is cut into boxes as wide as the swizzle that divides
    it.
    """

    side: int
    transposed: bool
    shares: int
    offset_bytes: int

    @property
    def span_bytes(self) -> int:
        return math.gcd(2 * self.side, STEP_BYTES) if self.transposed else STEP_BYTES

    @property
    def rows(self) -> int:
        return STEP_BYTES // 2 if self.transposed else self.side

    @property
    def share_rows(self) -> int:
        return self.rows // self.shares


@dataclass(frozen=True)
class Wgmma(Variant):
    """A variant of the Hopper kernel.

    Each 64 of the `fixed` side belong to one warpgroup, and the `free` side is a multiple of 8. M
    is the fixed side, unless `swapped` gives each of A and B the other's role.
    """

    family = "wgmma"
    stages: int
    _: KW_ONLY
    swapped: bool = False
    staged: bool = False  # store through shared memory, which needs a C of 16 bits
    hold: bool = False  # keep a staged tile in registers, and store it during the next one

    def __post_init__(self) -> None:
        narrow = self.types.output_bytes == 2
        rules = {
            "a fixed side of 64, 128, 192 or 256": self.fixed in (64, 128, 192, 256),
            "a free side that the instruction has": self.free in free_sides(self.dtype),
            "even halves": self.free % (8 * self.parts) == 0,
            "a cluster of 1, 2 or 4": self.cluster_m * self.cluster_n in (1, 2, 4),
            "shares in eights": all(each.rows % (8 * each.shares) == 0 for each in self.panels),
            "transposed sides in sixteens": all(each.span_bytes >= 32 for each in self.panels),
            "16-bit operands to transpose": self.types.operand_bytes == 2 or self.layout == "nt",
            "a 16-bit C to stage": narrow or not self.staged,
            "staging, to hold a tile": self.staged or not self.hold,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise Unsupported(f"a {self.m}x{self.n} wgmma tile needs {' and '.join(broken)}")

    @property
    def panels(self) -> tuple[Panel, Panel]:
        """The panels of A and of B."""
        return (
            Panel(self.m, self.a_transposed, self.cluster_n, 0),
            Panel(self.n, self.b_transposed, self.cluster_m, self.m * STEP_BYTES),
        )

    @property
    def roles(self) -> tuple[Panel, Panel]:
        """The panels of the fixed side and of the free side."""
        a, b = self.panels
        return (b, a) if self.swapped else (a, b)

    @property
    def k(self) -> int:
        return STEP_BYTES // self.types.operand_bytes

    @property
    def fixed(self) -> int:
        return self.n if self.swapped else self.m

    @property
    def free(self) -> int:
        return self.m if self.swapped else self.n

    @property
    def stores(self) -> Literal["direct", "staged", "held"]:
        return "held" if self.hold else "staged" if self.staged else "direct"

    @property
    def parts(self) -> int:
        """In how many parts the free side is multiplied. Promoted sums need twice the registers."""
        return 2 if self.promotes and self.free > WIDEST_PROMOTED else 1

    @property
    def consumer_warps(self) -> int:
        return self.fixed // WARP_ROWS

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * STEP_BYTES

    @property
    def tile_boxes(self) -> int:
        """How many boxes a warp's part of the tile fills."""
        return -(-self.free // BOX_COLUMNS)

    @property
    def tma_boxes(self) -> int:
        """How many of those TMA can store: the ones that are a whole 128 bytes of C wide."""
        return self.free // BOX_COLUMNS if self.staged and not self.swapped else 0

    @property
    def boxes(self) -> int:
        """Each warp's staging boxes: what fits beside the ring."""
        if not self.staged:
            return 0
        room = HOPPER_SHARED_BYTES - self.stages * (self.stage_bytes + 2 * BARRIER_BYTES)
        return max(1, min(self.tma_boxes, room // (self.consumer_warps * BOX_BYTES)))

    @property
    def shared_bytes(self) -> int:
        staging_bytes = self.consumer_warps * self.boxes * BOX_BYTES
        return self.stages * (self.stage_bytes + 2 * BARRIER_BYTES) + staging_bytes

    def _describe(self) -> Kernel:
        suffix = f"s{self.stages}_c{self.cluster_m}"
        if self.cluster_n > 1:
            suffix += f"x{self.cluster_n}"
        if self.swapped:
            suffix += "_swap"
        if self.hold:
            suffix += "_hold"
        elif self.staged != (self.types.output_bytes == 2 and self.free % BOX_COLUMNS == 0):
            suffix += f"_{self.stores}"
        return self._kernel(
            suffix,
            "TTTTT",
            threads=WARP * self.consumer_warps + WARPGROUP,
            shared_bytes=self.shared_bytes,
            cluster=self.cluster_m * self.cluster_n,
            early_start=True,
        )


@dataclass(frozen=True)
class Mma(Variant):
    """A variant of the mma.sync kernel. Warps form a `warps_m` by `warps_n` grid over the tile."""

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

    def _describe(self) -> Kernel:
        return self._kernel(
            f"s{self.stages}_w{self.warps_m}x{self.warps_n}",
            OPERANDS,
            threads=WARP * self.warps_m * self.warps_n,
            shared_bytes=self.stages * (self.m + self.n) * self.row_bytes,
            blocks_per_sm=self.blocks_per_sm,
        )


@dataclass(frozen=True)
class Fma(Variant):
    """A variant of the plain kernel. A thread sums `thread_m` by `thread_n`, in warps of 4 by 8."""

    family = "fma"
    thread_m: int
    thread_n: int
    blocks_per_sm: int = 1

    @property
    def k(self) -> int:
        return 8

    def _describe(self) -> Kernel:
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
        f"reduce_{variant.dtype}_early" if early_start else f"reduce_{variant.dtype}",
        f"{DEVICE_CODE}.reduce:make",
        (variant.dtype, early_start),
        "rrrr" + OUTPUT + SCHEDULE,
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
        if self.splits > 1:
            return [self.variant.kernel, reduce_kernel(self.variant)]
        return [self.variant.kernel]

    @property
    def name(self) -> str:
        split = f", split-K {self.splits}" if self.splits > 1 else ""
        band = f", band {self.band_rows}" if self.band_rows != BAND_ROWS else ""
        late = "" if self.early else ", no early start"
        return self.variant.name + split + band + late
