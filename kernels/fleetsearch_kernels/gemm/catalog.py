"""Which families run where, and the variants that each offers.

A variant's speed is that of its inner loop, relative to its family's best: an estimate from the
shared-memory and L2 traffic of its tile. A fitted model prices wgmma, so its speeds are all 1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm.variants import (
    HOPPER_SHARED_BYTES,
    Fma,
    Mma,
    Variant,
    Wgmma,
    free_sides,
    reduce_kernel,
)
from fleetsearch_kernels.runtime.build import Kernel

Capability = tuple[int, int]
Speeds = dict[Variant, float]

HOPPER = (9, 0)
# Fastest first. For each type, the first compute capability that has the instructions.
FAMILIES: dict[str, dict[str, Capability]] = {
    "wgmma": dict.fromkeys(("bf16", "fp16", "fp8", "int8", "tf32"), HOPPER),
    "mma": dict.fromkeys(("bf16", "fp16", "int8", "tf32", "fp64"), (8, 0)) | {"fp8": (8, 9)},
    "fma": dict.fromkeys(("fp32", "fp64", "fp16"), (0, 0)),
}
LAYOUTS = ("nt", "nn", "tn")
# For each fixed side of a wgmma tile, the registers that a thread has for sums and held results.
_SUM_REGISTERS = {64: 200, 128: 200, 192: 120, 256: 66}
_CLUSTERS = (1, 1), (2, 1), (1, 2)
_MOST_STAGES = 12
_LARGEST_FITTED_AREA = 192 * 192
_LARGEST_DIRECT_AREA = 64 * 48  # for a larger tile, stores through shared memory always pay
_LARGEST_FP8_AREA = 128 * 192
_FINE_SIDES_BELOW = 128  # from here on, a fitted tile's free side goes in steps of 16, and not of 8
_NARROW_TRANSPOSED_SIDES = 16, 48, 80  # those that need few boxes, though no multiples of 32
# The most shared memory that a block may have, in KiB.
_SHARED_KIB = {(8, 0): 163, (8, 7): 163, HOPPER: 227, (10, 0): 227, (10, 3): 227}
_LEAST_KIB_FROM_AMPERE, _LEAST_KIB = 99, 48
_ROOMY_BYTES = 128 * 1024  # with more shared memory than this, mma keeps a stage more
_WIDENED_FP8_SPEED = 0.7  # of the 128 by 64 tile, which is then the best


def families(dtype: str, capability: Capability, layout: str = "nt") -> list[str]:
    """The families that can multiply this type on this device, fastest first."""
    return [
        family
        for family, first in FAMILIES.items()
        if dtype in first and first[dtype] <= capability
        if family != "wgmma" or capability == HOPPER
        if layout in layouts(family, dtype)
    ]


def layouts(family: str, dtype: str) -> tuple[str, ...]:
    """The layouts that a family has for a type. Tensor cores transpose only 16-bit operands."""
    return LAYOUTS if family != "fma" and DTYPES[dtype].operand_bytes == 2 else ("nt",)


def shared_limit_bytes(capability: Capability) -> int:
    """The most shared memory that a block may have. An unknown device gets the least of its age."""
    least_kib = _LEAST_KIB_FROM_AMPERE if capability >= (8, 0) else _LEAST_KIB
    return 1024 * _SHARED_KIB.get(capability, least_kib)


def variants(family: str, dtype: str, capability: Capability, layout: str = "nt") -> Speeds:
    """A few variants that serve any shape, with their speeds."""
    if layout not in layouts(family, dtype):
        return {}
    if family == "wgmma":
        speeds = _wgmma(dtype)
    else:
        speeds = _mma(dtype, capability) if family == "mma" else _fma(dtype)
    return {replace(variant, layout=layout): speed for variant, speed in speeds.items()}


@cache
def every_variant(
    family: str, dtype: str, capability: Capability, layout: str = "nt"
) -> tuple[Variant, ...]:
    """The stock variants, then the hundreds that fit some shapes better."""
    few = variants(family, dtype, capability, layout)
    fitted = _fitted(dtype, layout) if few and family == "wgmma" else ()
    return tuple(dict.fromkeys((*few, *fitted)))


def wgmma(dtype: str, m: int, n: int, cluster_m: int = 1, **knobs: Any) -> Wgmma:
    """The variant with as many stages as fit, which holds its tile back if it has the registers."""
    knobs = {"staged": DTYPES[dtype].output_bytes == 2} | knobs
    tile = Wgmma(dtype, m, n, 2, cluster_m=cluster_m, **knobs)
    hold = tile.staged and _sum_registers(tile) + tile.free // 4 <= _SUM_REGISTERS[tile.fixed]
    candidates = (replace(tile, stages=stages, hold=hold) for stages in range(_MOST_STAGES, 1, -1))
    return next(
        each
        for each in candidates
        if each.shared_bytes <= HOPPER_SHARED_BYTES
        if each.boxes >= min(2, each.tma_boxes)
    )


def _sum_registers(tile: Wgmma) -> int:
    sums = tile.free // 2
    return sums + sums // tile.parts if tile.promotes else sums


def _fitted(dtype: str, layout: str) -> Iterator[Wgmma]:
    """One variant for each pair of sides and each cluster, and the smallest with direct stores."""
    tiles: dict[tuple[int, int], Wgmma] = {}
    sides = [free for free in free_sides(dtype) if free < _FINE_SIDES_BELOW or free % 16 == 0]
    for fixed, swapped, free in product(_SUM_REGISTERS, (False, True), sides):
        m, n = (free, fixed) if swapped else (fixed, free)
        # A transposed side is loaded in boxes of 16, 32 or 64, and many narrow ones would be slow.
        transposed = layout == "tn" if swapped else layout != "nt"
        if transposed and free % 32 and free not in _NARROW_TRANSPOSED_SIDES:
            continue
        tile = Wgmma(dtype, m, n, 2, swapped=swapped, layout=layout)
        fits = _sum_registers(tile) <= _SUM_REGISTERS[fixed] and m * n <= _LARGEST_FITTED_AREA
        if fits and ((m, n) not in tiles or (fixed < 256 and not swapped)):
            tiles[m, n] = wgmma(dtype, m, n, swapped=swapped, layout=layout)
    for tile, (along_m, along_n) in product(tiles.values(), _CLUSTERS):
        if tile.m % (8 * along_n) == 0 and tile.n % (8 * along_m) == 0:  # shares of 8 rows
            yield replace(tile, cluster_m=along_m, cluster_n=along_n)
    for tile in tiles.values():
        # Staging delays the end of a lone wave.
        if not tile.swapped and tile.m * tile.n <= _LARGEST_DIRECT_AREA:
            yield wgmma(dtype, tile.m, tile.n, layout=layout, staged=False)


def _wgmma(dtype: str) -> Speeds:
    # Each is M, N and the cluster's blocks along M.
    tiles = [(128, 256, 2), (128, 256, 1), (128, 192, 2), (192, 192, 1), (192, 128, 2)]
    tiles += [(128, 128, 2), (128, 128, 1), (128, 64, 1), (64, 128, 1), (64, 64, 1)]
    if dtype == "fp8":  # with two sets of accumulators, larger tiles must be multiplied in halves
        tiles = [(m, n, cluster) for m, n, cluster in tiles if m * n <= _LARGEST_FP8_AREA]
        tiles.append((128, 192, 1))
    return {wgmma(dtype, *tile): 1.0 for tile in tiles}


def _mma(dtype: str, capability: Capability) -> Speeds:
    roomy = shared_limit_bytes(capability) > _ROOMY_BYTES
    stages = 4 if roomy else 3
    if dtype == "fp64":
        speeds = {
            Mma(dtype, 128, 128, 2, 4, stages): 1.0,
            Mma(dtype, 64, 64, 2, 2, stages=3, blocks_per_sm=2): 0.9,
            Mma(dtype, 32, 32, 2, 2, stages=4, blocks_per_sm=3): 0.6,
        }
        instruction_m = 16 if capability >= HOPPER else 8
        return {replace(each, instruction_m=instruction_m): x for each, x in speeds.items()}
    medium: Speeds = {Mma(dtype, 64, 128, 2, 2, stages=3, blocks_per_sm=2 if roomy else 1): 0.75}
    small: Speeds = {
        Mma(dtype, 64, 64, 2, 2, stages, blocks_per_sm=2): 0.6,
        Mma(dtype, 32, 64, 2, 2, stages=4, blocks_per_sm=2): 0.4,
    }
    if dtype == "fp8" and capability[0] in (9, 10):  # ptxas widens it to fp16, in more registers
        small = {each: speed / _WIDENED_FP8_SPEED for each, speed in small.items()}
        return {Mma(dtype, 128, 64, 4, 2, stages): 1.0, **small}
    if dtype == "fp8":  # two sets of accumulators leave no room for a warp of 64 by 64
        return {Mma(dtype, 128, 128, 2, 4, stages): 1.0, **medium, **small}
    large = Mma(dtype, 128, 256, 2, 4, stages=3)
    return {
        large if roomy else replace(large, stages=4, row_bytes=64): 1.0,
        Mma(dtype, 128, 128, 2, 2, stages, row_bytes=64, blocks_per_sm=2): 0.93,
        **medium,
        **small,
    }


def _fma(dtype: str) -> Speeds:
    if dtype == "fp64":
        return {Fma(dtype, 128, 64, 8, 4): 1.0, Fma(dtype, 32, 64, 4, 4, blocks_per_sm=4): 0.8}
    return {
        Fma(dtype, 128, 256, 8, 16): 1.0,
        Fma(dtype, 64, 128, 8, 8, blocks_per_sm=3): 0.88,
        Fma(dtype, 64, 64, 8, 4, blocks_per_sm=3): 0.7,
    }


def neighbours(variant: Variant, capability: Capability) -> list[Variant]:
    """Variants that differ from a family's best in one knob, for the benchmark's sweep."""
    near: list[Variant] = []
    if isinstance(variant, Wgmma):
        near = [replace(variant, stages=variant.stages + more) for more in (-1, 1)]
        near += [replace(variant, cluster_m=2, cluster_n=2), replace(variant, hold=False)]
    elif isinstance(variant, Mma):
        near = [replace(variant, stages=variant.stages + more) for more in (-1, 1)]
        mirrored = replace(variant, warps_m=variant.warps_n, warps_n=variant.warps_m)
        near.append(replace(mirrored, m=variant.n, n=variant.m))
        if variant.row_bytes == 128 and variant.dtype not in ("fp8", "fp64"):
            near.append(replace(variant, stages=2 * variant.stages, row_bytes=64))
    elif isinstance(variant, Fma) and variant.dtype != "fp64":
        near = [Fma(variant.dtype, 256, 128, 16, 8), replace(variant, n=128, blocks_per_sm=2)]
    limit_bytes = shared_limit_bytes(capability)
    return [each for each in near if each != variant and each.kernel.shared_bytes <= limit_bytes]


def kernels(
    capability: Capability,
    dtypes: Iterable[str] = DTYPES,
    wanted_layouts: Iterable[str] = ("nt",),
    *,
    every: bool = False,
) -> list[Kernel]:
    """The kernels of the few variants of each family on such a device, or of every variant."""
    offered = every_variant if every else variants
    found = (
        kernel
        for dtype, layout in product(dtypes, wanted_layouts)
        for family in families(dtype, capability, layout)
        for variant in offered(family, dtype, capability, layout)
        for kernel in (variant.kernel, reduce_kernel(variant))
    )
    return list(dict.fromkeys(found))
