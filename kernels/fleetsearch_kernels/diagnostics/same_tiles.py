"""A product whose tiles are all alike, one for each SM, so that the SMs' bits can be compared."""

from dataclasses import replace

import numpy as np

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.launch import Launcher
from fleetsearch_kernels.gemm.variants import Plan, Variant
from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.device import Gpu
from fleetsearch_kernels.runtime.matrix import DeviceMatrix

SHIFTS = 4  # how many places in memory each block's tile takes in turn
UNMARKED = 0xFFFFFFFF
DEPTH_STEP_BYTES, DEEPEST_BYTES = 256, 4096  # of a row of A or B


def marked_variants(capability: tuple[int, int]) -> dict[str, Variant]:
    """For each type, the fastest variant whose blocks work alone, made to say where they ran."""
    chosen = {}
    for dtype in DTYPES:
        for family in catalog.families(dtype, capability)[:1]:
            speeds = catalog.variants(family, dtype, capability)
            alone = (variant for variant in speeds if variant.kernel.cluster == 1)
            chosen[dtype] = replace(max(alone, key=speeds.__getitem__), marks_sm=True)
    return chosen


def kernels(capability: tuple[int, int]) -> list[Kernel]:
    return [variant.kernel for variant in marked_variants(capability).values()]


class SameTiles:
    """A product in which A repeats one tile's rows, and B is one tile wide.

    It takes over the arena. A and C have room for a few more tiles than there are SMs. Shifting
    them along gives each place in memory to another SM, which tells a bad SM from bad memory.
    """

    def __init__(self, gpu: Gpu, variant: Variant) -> None:
        self._gpu, self._variant = gpu, variant
        types, m, n = variant.types, variant.m, variant.n
        cached_bytes = gpu.l2_bytes // (4 * (m + n))  # all SMs share B, which should stay in L2
        steps = max(1, min(DEEPEST_BYTES, cached_bytes) // DEPTH_STEP_BYTES)
        k = steps * DEPTH_STEP_BYTES // types.operand.itemsize
        a, b = DeviceMatrix(0, m, k, k, types.operand), DeviceMatrix(0, n, k, k, types.operand)
        c = DeviceMatrix(0, m, n, n, types.output)
        self._places = gpu.sm_count + SHIFTS - 1
        start = gpu.claim(b.size_bytes + self._places * (a.size_bytes + c.size_bytes))
        self._b = replace(b, address=start)
        self._a = replace(a, address=start + b.size_bytes)
        self._c = replace(c, address=self._a.address + self._places * a.size_bytes)

    def fill(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Give every tile the same new operands, and return them.

        Where C has fewer bits than the sums, every other seed makes K's second half cancel its
        first. C then holds only the sums' rounding errors, which show their last bits.
        """
        gpu, types, rng = self._gpu, self._variant.types, np.random.default_rng(seed)
        a, b = (_random(rng, matrix) for matrix in (self._a, self._b))
        if seed % 2 and types.output != types.accumulator:
            half = self._a.columns // 2
            a[:, half:], b[:, half:] = a[:, :half], -b[:, :half]
        a, b = a.astype(types.operand), b.astype(types.operand)
        gpu.upload(self._a.address, a)
        gpu.upload(self._b.address, b)
        for place in range(1, self._places):
            gpu.copy(self._a.address + place * a.nbytes, self._a.address, a.nbytes)
        return a, b

    def run(self, shift: int) -> list[tuple[int, int, np.ndarray]]:
        """For each block that ran: its SM, its tile's place, and the bits of the tile."""
        gpu, blocks, marks = self._gpu, self._gpu.sm_count, self._gpu.workspace
        a, c = (
            replace(tile, address=tile.address + shift * tile.size_bytes, rows=blocks * tile.rows)
            for tile in (self._a, self._c)
        )
        gpu.set_words(marks.address, 4 * blocks, UNMARKED)
        gpu.set_words(c.address, c.size_bytes, UNMARKED)
        launcher = Launcher(gpu.function, blocks, marks.address, marks.size_bytes)
        launcher.bind(Plan(self._variant, early=False), a, self._b, c)(gpu.stream)
        sms = gpu.download(marks.address, blocks, np.uint32).tolist()
        bits = gpu.download(c.address, c.rows * c.columns, np.dtype(f"u{c.element.itemsize}"))
        tiles = zip(sms, range(shift, shift + blocks), bits.reshape(blocks, -1), strict=True)
        return [tile for tile in tiles if tile[0] != UNMARKED]


def _random(rng: np.random.Generator, matrix: DeviceMatrix) -> np.ndarray:
    sides = matrix.rows, matrix.columns
    if matrix.element.kind == "i":
        return rng.integers(-127, 128, sides)
    return rng.standard_normal(sides)
