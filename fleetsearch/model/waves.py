"""How a product's tiles fill a GPU, for many shapes at once.

`shapes` is an array whose last axis is (m, n, k); results have one value for each row. Time is
counted in the multiply-adds that one SM would do in it with the best tile.
"""

import re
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


def tile_of(kernel: str) -> Tile | None:
    """The Tile that the name of one of our kernels describes, or None for any other name."""
    if not (named := re.match(r"[a-z]+_\w+?_(\d+)x(\d+)x(\d+)_(?:s\d+_c(\d+))?", kernel)):
        return None
    m, n, k, cluster = map(int, named.groups("1"))
    splits = re.search(r"split-K (\d+)", kernel)
    return Tile(m, n, k, cluster=cluster, split_k=int(splits[1]) if splits else 1)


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


def split_counts(rest: Shares, at_once: Counts | Shares, most: Shares) -> Iterator[Shares]:
    """The numbers of pieces that are worth trying for each of the `rest` tiles of a last wave."""
    for allowed in SPLIT_WAVES:
        yield np.minimum(np.floor(allowed * at_once / np.maximum(rest, 1)), most)


def _ways(shapes: ArrayLike, tile: Tile, sm_count: Counts) -> Iterator[tuple[Shares, Shares]]:
    """Each way to split K, as the number of pieces and the product's time."""
    (m, n, k), costs = _sides(shapes), tile.costs
    rows, columns, steps = np.minimum(m, tile.m), np.minimum(n, tile.n), np.ceil(k / tile.k)
    loading = costs.load * (rows + columns / tile.cluster)
    step = tile.k * np.maximum(tile.m * tile.n / tile.speed, loading)
    whole = steps * step + costs.store * rows * columns + costs.start
    count, at_once = blocks(shapes, tile), _at_once(tile, sm_count)
    unsplit = np.ceil(count / at_once) * whole
    yield np.ones_like(unsplit), unsplit
    if tile.split_k == 1:
        return
    full_waves, rest = np.divmod(count, at_once)
    for splits in split_counts(rest, at_once, np.minimum(steps, tile.split_k)):
        waves = np.ceil(rest * splits / at_once)
        time = full_waves * whole + waves * (np.ceil(steps / splits) * step + costs.start)
        time += waves * costs.partial * rows * columns
        time += costs.reduce * (1 + splits / SPLITS_PER_REDUCE)
        yield splits, np.where((rest > 0) & (splits > 1), time, np.inf)


def fastest_split(shapes: ArrayLike, tile: Tile, sm_count: Counts) -> tuple[Shares, Shares]:
    """Into how many pieces to split the last wave's tiles, and the time that the product takes."""
    ways = _ways(shapes, tile, sm_count)
    best_splits, best = next(ways)
    for splits, time in ways:
        best_splits, best = np.where(time < best, splits, best_splits), np.minimum(time, best)
    return best_splits, best


def efficiency(shapes: ArrayLike, tile: Tile, sm_count: Counts) -> Shares:
    """The predicted rate with this tile, relative to the best tile on a perfect shape."""
    m, n, k = _sides(shapes)
    _, time = fastest_split(shapes, tile, sm_count)
    return m * n * k / (time * np.maximum(sm_count, tile.cluster))


def best_tile(shape: ArrayLike, tiles: Sequence[Tile], sm_count: int) -> Tile:
    return min(tiles, key=lambda tile: float(fastest_split(shape, tile, sm_count)[1]))
