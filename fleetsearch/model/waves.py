"""How a product's tiles fill a GPU. The sampler and the choice of kernel both use this.

`shapes` is an array whose last axis is (m, n, k); results have one value for each row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Tile:
    """The piece of C that one block computes."""

    m: int
    n: int
    k: int = 1  # K advances in steps of this
    speed: float = 1.0  # of its inner loop, relative to the best tile's
    cluster: int = 1  # blocks, stacked along M, that are scheduled together
    split_k: int = 1  # blocks that share one tile's K
    name: str = ""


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


def blocks(shapes: ArrayLike, tile: Tile) -> Shares:
    """How many blocks' worth of work the product is cut into."""
    m, n, _ = _sides(shapes)
    rows = np.ceil(m / (tile.m * tile.cluster)) * tile.cluster
    return rows * np.ceil(n / tile.n) * tile.split_k


def tile_fill(shapes: ArrayLike, tile: Tile) -> Shares:
    """The share of the blocks' multiplications that belong to the product."""
    m, n, k = _sides(shapes)
    depth = np.ceil(k / (tile.k * tile.split_k)) * tile.k
    return m * n * k / (blocks(shapes, tile) * tile.m * tile.n * depth)


def wave_fill(shapes: ArrayLike, tile: Tile, sm_count: int | NDArray[np.int_]) -> Shares:
    """The share of the SMs that have work, averaged over the waves."""
    count = blocks(shapes, tile)
    at_once = np.maximum(1, sm_count // tile.cluster) * tile.cluster
    return count / (np.ceil(count / at_once) * np.maximum(sm_count, at_once))


def efficiency(shapes: ArrayLike, tile: Tile, sm_count: int | NDArray[np.int_]) -> Shares:
    """The predicted rate with this tile, relative to the best tile on a perfect shape."""
    return tile.speed * tile_fill(shapes, tile) * wave_fill(shapes, tile, sm_count)


def best_tile(shape: ArrayLike, tiles: Sequence[Tile], sm_count: int) -> Tile:
    return max(tiles, key=lambda tile: float(efficiency(shape, tile, sm_count)))
