"""The sizes that the audit and the roofline choose when the user names none."""

import math

import numpy as np

from fleetsearch.hardware.memory import fits
from fleetsearch.hardware.peaks import datasheet_tflops
from fleetsearch.model.waves import COMMON_TILES, efficiency
from fleetsearch.records.device import Device
from fleetsearch.records.shape import Shape

LONGEST_PRODUCT_S = 0.03  # at the peak
BEYOND_CACHE = 4  # a transfer this many times the cache's size is served by memory
# The side of a heavy cube, by the kind of device. A program is taken to drive some accelerator.
HEAVY_SIDES, SMALL_HEAVY_SIDE = {"gpu": 8192, "command": 4096}, 1024
SMALLEST_HEAVY_SIDE = 64
ASSUMED_PEAKS = {"fp64": 1.0, "fp32": 10.0}  # TFLOP/s, of a device that is not listed
FASTEST_ROWS = 100  # of a table, among which to find two different shapes
# Whole waves are looked for among multiples of the widest tile, in products that have several.
WAVE_SIDE_STEP, SMALLEST_WAVE_SIDE = 256, 1024
COPY_BYTES = 8  # moved for each element
ASSUMED_GPU_CACHE_BYTES, ASSUMED_CACHE_BYTES = 2**26, 2**23
GPU_STREAMING_CACHES = 32  # a GPU moves so many times its cache in a few milliseconds
SWEEP_START_BYTES, LEAST_SWEEP_RATIO = 2**16, 256
TYPICAL_TOKENS = (1, 16, 64, 256, 1024, 4096)


def heavy_shapes(device: Device, table: np.ndarray | None = None) -> list[Shape]:
    """Two shapes that run near the peak: a cube and a wide, shallow one, or a table's fastest."""
    if table is not None:
        fastest = table[np.argsort(table[:, 3] / table[:, :3].prod(axis=1), kind="stable")]
        return list(dict.fromkeys(Shape(*map(int, row[:3])) for row in fastest[:FASTEST_ROWS]))[:2]
    side = HEAVY_SIDES.get(device.kind, SMALL_HEAVY_SIDE)
    peak = datasheet_tflops(device) or ASSUMED_PEAKS.get(device.dtype, math.inf)
    while True:
        shapes = [Shape(side, side, side), Shape(side, 2 * side, side // 4)]
        quick = shapes[0].operations <= LONGEST_PRODUCT_S * peak * 1e12
        if side == SMALLEST_HEAVY_SIDE or (
            quick and fits(shapes, device.dtype, device.memory_bytes).all()
        ):
            return shapes
        side //= 2


def whole_waves(device: Device, side: int) -> list[Shape]:
    """A deep product of about this side whose tiles leave no SM idle, if the SMs are known."""
    if not device.sm_count or side < SMALLEST_WAVE_SIDE:
        return []
    sides = range(side, side // 4, -WAVE_SIDE_STEP)
    shapes = [Shape(m, n, side) for m in sides for n in sides]
    return [shapes[int(np.argmax(efficiency(shapes, COMMON_TILES[0], device.sm_count)))]]


def sweep_bytes(device: Device) -> list[int]:
    """The sizes of a sweep from inside the cache to far beyond it, two to each doubling."""
    most = streaming_bytes(device)
    least = min(SWEEP_START_BYTES, most // LEAST_SWEEP_RATIO)
    return [round(most / 2 ** (i / 2)) for i in range(round(2 * math.log2(most / least)), -1, -1)]


def streaming_bytes(device: Device) -> int:
    """How much one transfer moves to measure the memory's bandwidth, and not the cache's."""
    if device.kind == "gpu":
        wanted = GPU_STREAMING_CACHES * (device.cache_bytes or ASSUMED_GPU_CACHE_BYTES)
    else:
        wanted = 2 * BEYOND_CACHE * (device.cache_bytes or ASSUMED_CACHE_BYTES)
    return min(wanted, device.memory_bytes // 2) if device.memory_bytes else wanted


def typical_shapes(device: Device) -> list[Shape]:
    """An MLP's first product at several token counts. On a large GPU it is Llama 3 8B's."""
    if not device.source.holds_load:  # a program or a table may have only the user's own sizes
        return []
    side, step = heavy_shapes(device)[0].m, device.alignment[0]
    tokens = {-(-count // step) * step for count in TYPICAL_TOKENS if count <= side}
    return [Shape(m, side * 7 // 4, side // 2) for m in sorted(tokens)]
