"""How a product's tiles fill a GPU. The sampler and the choice of kernel both use this.

`shapes` is an array whose last axis is (m, n, k); results have one value for each row. Time is
counted in the multiply-adds that one SM would do in it with the best tile.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shares = NDArray[np.float64]
Counts = int | NDArray[np.int_]

SPLIT_WAVES = (1, 2)  # how many waves the pieces of the last wave's tiles may fill
SPLITS_PER_REDUCE = 32  # adding up this many pieces doubles the reduction's fixed time


@dataclass(frozen=True)
class Costs:
    """The time that a block spends on other things than multiplying."""

    load: float = 0.0  # for each operand element; it overlaps the multiplying
    store: float = 0.0  # for each element of C
    start: float = 0.0  # for each tile or piece
    partial: float = 0.0  # for each element of a split tile's piece: stored, read back and added
    reduce: float = 0.0  # once, if any tile is split


@dataclass(frozen=True)
class Tile:
    """The piece of C that one block computes."""

    m: int
    n: int
    k: int = 1  # K advances in steps of this
    speed: float = 1.0  # of its inner loop, relative to the best tile's
    cluster: int = 1  # blocks, stacked along M, that are scheduled together and share B
    split_k: int = 1  # the most blocks that may share the K of a tile in the last, partial wave
    name: str = ""
    costs: Costs = Costs()


# What vendor libraries commonly choose among, for backends whose tiles are not known.
COMMON_TILES = (
    Tile(128, 256),
    Tile(256, 128),
    Tile(128, 128, speed=0.95),
    Tile(128, 192, speed=0.93),
    Tile(192, 128, speed=0.93),
    Tile(64, 256, speed=0.86),
    Tile(256, 64, speed=0.86),
    Tile(64, 128, speed=0.8),
    Tile(128, 64, speed=0.8),
)


def _sides(shapes: ArrayLike) -> Shares:
    return np.moveaxis(np.asarray(shapes, dtype=np.float64), -1, 0)


def _at_once(tile: Tile, sm_count: Counts) -> Counts:
    return np.maximum(1, sm_count // tile.cluster) * tile.cluster


def blocks(shapes: ArrayLike, tile: Tile) -> Shares:
    """How many tiles the product is cut into."""
    m, n, _ = _sides(shapes)
    return np.ceil(m / (tile.m * tile.cluster)) * tile.cluster * np.ceil(n / tile.n)


def tile_fill(shapes: ArrayLike, tile: Tile) -> Shares:
    """The share of the blocks' multiplications that belong to the product."""
    m, n, k = _sides(shapes)
    return m * n * k / (blocks(shapes, tile) * tile.m * tile.n * np.ceil(k / tile.k) * tile.k)


def wave_fill(shapes: ArrayLike, tile: Tile, sm_count: Counts) -> Shares:
    """The share of the SMs that have work, averaged over the waves, with K split as pays best."""
    count, at_once = blocks(shapes, tile), _at_once(tile, sm_count)
    splits, _ = fastest_split(shapes, tile, sm_count)
    waves = count // at_once + np.ceil(count % at_once * splits / at_once) / splits
    return count / (waves * np.maximum(sm_count, at_once))


def _ways(
    shapes: ArrayLike, tile: Tile, sm_count: Counts
) -> Iterator[tuple[Shares, Shares, Shares | float]]:
    """For each way to split K: into how many pieces, the product's time, and the reduction's."""
    (m, n, k), costs = _sides(shapes), tile.costs
    rows, columns, steps = np.minimum(m, tile.m), np.minimum(n, tile.n), np.ceil(k / tile.k)
    loading = costs.load * (rows + columns / tile.cluster)
    step = tile.k * np.maximum(tile.m * tile.n / tile.speed, loading)
    whole = steps * step + costs.store * rows * columns + costs.start
    count, at_once = blocks(shapes, tile), _at_once(tile, sm_count)
    unsplit = np.ceil(count / at_once) * whole
    yield np.ones_like(unsplit), unsplit, 0.0
    if tile.split_k == 1:
        return
    full_waves, rest = np.divmod(count, at_once)
    for allowed in SPLIT_WAVES:
        splits = np.minimum(
            allowed * at_once // np.maximum(rest, 1), np.minimum(steps, tile.split_k)
        )
        waves = np.ceil(rest * splits / at_once)
        time = full_waves * whole + waves * (np.ceil(steps / splits) * step + costs.start)
        extra = waves * costs.partial * rows * columns
        extra += costs.reduce * (1 + splits / SPLITS_PER_REDUCE)
        yield splits, np.where((rest > 0) & (splits > 1), time, np.inf), extra


def fastest_split(
    shapes: ArrayLike, tile: Tile, sm_count: Counts, memory_time: float = 0.0
) -> tuple[Shares, Shares]:
    """Into how many pieces to split the last wave's tiles, and the time that the product takes.

    No tile or split makes a product faster than its `memory_time`. The bound is rounded off, so
    that it leaves no ties.
    """
    best: tuple[Shares, Shares] | None = None
    for splits, time, extra in _ways(shapes, tile, sm_count):
        total = ((time**4 + memory_time**4) ** 0.25 if memory_time else time) + extra
        if best is not None:
            splits, total = np.where(total < best[1], splits, best[0]), np.minimum(total, best[1])
        best = splits, total
    assert best is not None
    return best


def efficiency(shapes: ArrayLike, tile: Tile, sm_count: Counts) -> Shares:
    """The predicted rate with this tile, relative to the best tile on a perfect shape."""
    m, n, k = _sides(shapes)
    _, time = fastest_split(shapes, tile, sm_count)
    return m * n * k / (time * np.maximum(sm_count, tile.cluster))


def best_tile(
    shape: ArrayLike, tiles: Sequence[Tile], sm_count: int, memory_time: float = 0.0
) -> Tile:
    return min(tiles, key=lambda tile: float(fastest_split(shape, tile, sm_count, memory_time)[1]))
