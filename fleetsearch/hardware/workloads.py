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
COPY_BYTES = 8  # moved for each element


def heavy_shapes(device: Device, table: np.ndarray | None = None) -> list[Shape]:
    """A cube, and a wide product with a shallow K, both near the peak. Or a table's fastest."""
    if table is not None:
        fastest = table[np.argsort(table[:, 3] / table[:, :3].prod(axis=1), kind="stable")]
        return list(dict.fromkeys(Shape(*map(int, row[:3])) for row in fastest[:100]))[:2]
    side = HEAVY_SIDES.get(device.kind, SMALL_HEAVY_SIDE)
    peak = datasheet_tflops(device) or {"fp64": 1.0, "fp32": 10.0}.get(device.dtype, math.inf)
    while True:
        shapes = [Shape(side, side, side), Shape(side, 2 * side, side // 4)]
        quick = shapes[0].operations <= LONGEST_PRODUCT_S * peak * 1e12
        if side == 64 or (quick and fits(shapes, device.dtype, device.memory_bytes).all()):
            return shapes
        side //= 2


def whole_waves(device: Device, side: int) -> list[Shape]:
    """A deep product, of about this side, whose tiles leave no SM idle. None without SMs."""
    if not device.sm_count or side < 1024:
        return []
    sides = range(side, side // 4, -256)
    shapes = [Shape(m, n, side) for m in sides for n in sides]
    return [shapes[int(np.argmax(efficiency(shapes, COMMON_TILES[0], device.sm_count)))]]


def sweep_bytes(device: Device) -> list[int]:
    """From well inside the cache to well beyond it, in steps of the root of two."""
    most = streaming_bytes(device)
    least = min(2**16, most // 256)
    return [round(most / 2 ** (i / 2)) for i in range(round(2 * math.log2(most / least)), -1, -1)]


def streaming_bytes(device: Device) -> int:
    """How much one transfer moves to measure the memory's bandwidth, and not the cache's."""
    cache = device.cache_bytes or (2**26 if device.kind == "gpu" else 2**23)
    wanted = cache * (32 if device.kind == "gpu" else 2 * BEYOND_CACHE)
    return min(wanted, device.memory_bytes // 2) if device.memory_bytes else wanted


TYPICAL_TOKENS = (1, 16, 64, 256, 1024, 4096)


def typical_shapes(device: Device) -> list[Shape]:
    """An MLP's first product, from decoding one token to training: Llama 3 8B's on a large GPU."""
    if not device.source.holds_load:  # a program or a table may have only the user's own sizes
        return []
    side, step = heavy_shapes(device)[0].m, device.alignment[0]
    tokens = {-(-count // step) * step for count in TYPICAL_TOKENS if count <= side}
    return [Shape(m, side * 7 // 4, side // 2) for m in sorted(tokens)]
