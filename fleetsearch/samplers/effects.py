"""The physical effects on a shape's log rate, and how much each is expected to matter."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetsearch.hardware.memory import traffic_bytes
from fleetsearch.model import waves
from fleetsearch.records.shape import Shape
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.shape_arrays import ShapeArray
from fleetsearch_kernels.dtypes import DTYPES

Floats = NDArray[np.float64]
Effects = Iterator[tuple[str, Floats]]


class Weight(NamedTuple):
    """A normal belief about what multiplies an effect."""

    mean: float
    sd: float


# Rounded from fits by scripts/bench/sampler_fit.py, and set by judgement where its tables say
# little. "Scalar" is for fp32 and fp64, which draw less power and load less for each operation.
WEIGHTS = {
    "level": Weight(-0.17, 0.4),
    "tile fill": Weight(0.95, 0.22),
    "tile speed": Weight(0, 0.035),
    "few blocks": Weight(-0.02, 0.12),
    "few blocks, no waves": Weight(0.25, 0.3),
    "own wave fill": Weight(0.9, 0.2),
    "wave fill": Weight(0.62, 0.15),
    "common tile": Weight(0.024, 0.09),
    "rare tile": Weight(0, 0.45),
    "best rare tile": Weight(0.11, 0.22),
    "found tile": Weight(0.6, 0.25),
    "split k": Weight(0.3, 0.17),
    "deep": Weight(0.02, 0.035),
    "depth": Weight(0.73, 0.35),
    "priced depth": Weight(0.1, 0.4),
    "launch": Weight(0.5, 0.28),
    "roofline": Weight(0.55, 0.25),
    "throttle": Weight(0.032, 0.017),
    "early throttle": Weight(0.005, 0.018),
    "scalar throttle": Weight(0.012, 0.018),
    "scalar early throttle": Weight(-0.015, 0.023),
    "side": Weight(-0.002, 0.014),
    "oblong": Weight(0.003, 0.007),
    "padding": Weight(0.005, 0.12),
    "ragged m": Weight(-0.006, 0.03),
    "ragged row": Weight(0.3, 0.15),
    "scalar ragged row": Weight(0.011, 0.02),
    "split line": Weight(0, 0.011),
    "power of two": Weight(0, 0.007),
    "unknown alignment": Weight(0.001, 0.012),
}

# The shapes of the effects were fitted together with the weights, so change both or neither.
LAUNCH_S = 4e-6
# In log rate, the most that each of these effects may take away.
MOST_SWITCH_LOSS, MOST_TILE_LOSS, MOST_RARE_TILE_LOSS, MOST_PADDING_LOSS = 0.25, 0.3, 0.06, 0.3
NEARLY_BEST = 0.02  # in log rate: a tile this close to the best one may be the one that is used
# An unknown device is taken to have this many SMs for the root of its TFLOP/s, up to a limit.
SMS_PER_ROOT_TFLOPS, MOST_ASSUMED_SMS = 24, 128
SMALL_TILE_AREA = 128 * 64  # with less of C than this for each SM, some SMs idle
DEPTH_SCALE = 12  # times the root of the K that a store costs: the K at which half the rate is left
ROOFLINE_SHARPNESS = 3  # of the corner between the memory roof and the compute roof
THROTTLE_S = 5e-4  # a longer product begins to lose clock to the power limit
EARLY_THROTTLE_S = 1e-4, 2e-3  # some cards lose it between these lengths, and no more after
USUAL_SIDE = 4096
VECTOR_BYTES, CACHE_LINE_BYTES, MMA_ROWS = 16, 128, 8
PADDED_TO = 64, 128, 256  # the tile sides that a library may pad M and N to
CACHE_SET_STRIDE = 1024  # rows of a multiple of this length may compete for the same cache sets
UNKNOWN_ALIGNMENTS = 2, 3, 4, 5, 7, 8, 16, 24, 32, 48, 64, 80, 96, 128, 192, 256
# Hopper's and later libraries build tiles of almost any side, and so fill waves more often.
RARE_TILES = tuple(
    waves.Tile(m, n, speed=speed)
    for short, long, speed in [
        (128, 160, 0.93),
        (128, 192, 0.96),
        (128, 224, 0.98),
        (128, 320, 1),
        (144, 256, 1),
        (160, 256, 1),
        (192, 192, 1),
        (192, 208, 1),
    ]
    for m, n in sorted({(short, long), (long, short)})
)


def ideal_seconds(shapes: ShapeArray, facts: Facts) -> Floats:
    return 2 * shapes.prod(axis=1, dtype=np.float64) / facts.flops


def moved_bytes(shapes: ShapeArray, facts: Facts) -> Floats:
    return np.asarray(traffic_bytes(Shape(*shapes.T.astype(np.float64)), facts.dtype))


def effects(shapes: ShapeArray, facts: Facts) -> Effects:
    """Each effect's name in WEIGHTS, and its column. A name that repeats gets its own weight."""
    yield "level", np.ones(len(shapes))
    yield from _tiling(shapes, facts)
    yield from _timing(shapes, facts)
    yield from _alignment(shapes, facts)


def _log_efficiencies(
    shapes: ShapeArray, tiles: tuple[waves.Tile, ...], sm_count: int | None
) -> Floats:
    if sm_count:
        return np.log([waves.efficiency(shapes, tile, sm_count) for tile in tiles])
    return np.log([tile.speed * waves.tile_fill(shapes, tile) for tile in tiles])


def switch_of_tile(shapes: ShapeArray, tiles: tuple[waves.Tile, ...], facts: Facts) -> Floats:
    """For each tile, the change in log rate if it were used in place of the expected ones."""
    expected = _log_efficiencies(shapes, facts.tiling, facts.sm_count).max(axis=0)
    return np.maximum(
        _log_efficiencies(shapes, tiles, facts.sm_count) - expected, -MOST_SWITCH_LOSS
    )


def _tiling(shapes: ShapeArray, facts: Facts) -> Effects:
    area = shapes[:, :2].prod(axis=1, dtype=np.float64)
    fill = _log_efficiencies(shapes, facts.tiling, None).max(axis=0)
    each = _log_efficiencies(shapes, facts.tiling, facts.sm_count)
    best = each.max(axis=0)
    yield "tile fill", fill
    chosen = np.exp((each - best) / NEARLY_BEST)
    for share in chosen / chosen.sum(axis=0):
        yield "tile speed", share
    units = facts.sm_count or min(
        MOST_ASSUMED_SMS, SMS_PER_ROOT_TFLOPS * (facts.flops / 1e12) ** 0.5
    )
    name = "few blocks" if facts.sm_count else "few blocks, no waves"
    yield name, -np.log1p(units * SMALL_TILE_AREA / area)
    if facts.tiles:
        yield "own wave fill", best - fill
        return

    # A library's tiles are not known, so each likely one has a say.
    yield "wave fill", best - fill
    for tile, own in zip(facts.tiling, each, strict=True):
        yield "common tile", np.maximum(own - np.log(tile.speed), -MOST_TILE_LOSS)
    rare = _log_efficiencies(shapes, RARE_TILES, facts.sm_count)
    yield "best rare tile", np.maximum(rare.max(axis=0) - best, 0)
    if facts.sm_count:
        for own in rare:
            yield "rare tile", np.maximum(own, -MOST_RARE_TILE_LOSS)
    if facts.found_tile:
        yield "found tile", switch_of_tile(shapes, (facts.found_tile,), facts)[0]
    # Where K is long beside M and N, a library splits it among blocks to even out the waves.
    deep = 1 / (1 + 2 * np.sqrt(area) / shapes[:, 2])
    yield "split k", deep * (fill - best)
    yield "deep", deep


def _timing(shapes: ShapeArray, facts: Facts) -> Effects:
    ideal_s = ideal_seconds(shapes, facts)
    # Storing C costs as much as this much of K, were none of it hidden behind arithmetic.
    store_k = DTYPES[facts.dtype].output_bytes * facts.flops / facts.bytes_per_s / 2
    priced = any(tile.costs.store for tile in facts.tiles)  # then the wave fill holds most of it
    yield (
        "priced depth" if priced else "depth",
        -np.log1p(DEPTH_SCALE * store_k**0.5 / shapes[:, 2]),
    )
    yield "launch", -np.log1p(LAUNCH_S / ideal_s)
    memory_s = moved_bytes(shapes, facts) / facts.bytes_per_s
    yield "roofline", -np.log1p((memory_s / ideal_s) ** ROOFLINE_SHARPNESS) / ROOFLINE_SHARPNESS
    kind = "" if facts.on_tensor_cores else "scalar "
    yield kind + "throttle", -np.log1p(ideal_s / THROTTLE_S)
    from_s, until_s = EARLY_THROTTLE_S
    yield kind + "early throttle", np.log1p(ideal_s / until_s) - np.log1p(ideal_s / from_s)
    for side in shapes.T:
        yield "side", np.log(side / USUAL_SIDE)
    yield "oblong", -np.abs(np.log(shapes[:, 0] / shapes[:, 1]))


def _loss_where(condition: NDArray[np.bool_]) -> Floats:
    return np.where(condition, -1.0, 0.0)


def _alignment(shapes: ShapeArray, facts: Facts) -> Effects:
    m, n, k = shapes.T
    width = DTYPES[facts.dtype].operand_bytes
    kind = "" if facts.on_tensor_cores else "scalar "
    yield "ragged m", _loss_where(m % MMA_ROWS != 0)
    for row in (n, k):
        yield kind + "ragged row", _loss_where(row * width % VECTOR_BYTES != 0)
        yield "split line", _loss_where(row * width % CACHE_LINE_BYTES != 0)
    for side in (m, n):
        for unit in PADDED_TO:
            yield "padding", np.maximum(np.log(side / (side + -side % unit)), -MOST_PADDING_LOSS)
    for side in (m, n, k):
        yield "power of two", _loss_where(side % CACHE_SET_STRIDE == 0)
        if not facts.familiar:
            for unit in UNKNOWN_ALIGNMENTS:
                yield "unknown alignment", _loss_where(side % unit != 0)
