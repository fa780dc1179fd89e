"""Generating the guided sampler's candidates in a space that is too large to list."""

import numpy as np

from fleetsearch.model import waves
from fleetsearch.samplers.effects import RARE_TILES
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.shape_arrays import ShapeArray
from fleetsearch.samplers.space import Space

# Vector widths, tile sides and register blockings that some device or other prefers.
ALIGNMENTS = (1, 8, 16, 32, 48, 64, 80, 96, 112, 128, 128, 192, 256, 256, 384, 512)

# A survey holds shapes scattered at random, and shapes whose tiles fill whole waves.
SCATTERED, WAVE_FILLING = 8_000, 16_000
DEPTH_ALIGNMENTS = (256, 2048)  # of the wave-filling shapes, half each
FOUND_TILE_WEIGHT = 4  # a tile that the results point to counts as this many others
TILES_A_SIDE = 160
# How many wave-filling shapes are kept for each doubling of the number of blocks: a few for any
# tile, and many more for a tile that is nearly as fast as the best.
KEPT_FOR_ANY_TILE, KEPT_FOR_THE_BEST_TILE, SPEED_POWER = 4, 32, 6

# A leader's neighbours. A change of K alone keeps the tiles and waves, so it is the commonest.
MOVED_SHARES = (0.3, 0.3, 0.7)  # of the neighbours whose M, N and K move
MOVE_SIZES = (0, 0.2, 0.6)  # standard deviations, in the logarithm of a side
RATIOS = (0.5, 1, 1, 1.5, 2)  # scaling by these tends to keep whole waves whole


class GridCandidates:
    """The Candidates of a space that holds every combination of its axes' sizes."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._aligned = [
            [axis.multiples(unit) or axis for unit in ALIGNMENTS] for axis in space.axes
        ]
        self._wave_filling: dict[tuple[waves.Tile, int], ShapeArray] = {}  # by tile and SM count

    def survey(self, facts: Facts, rng: np.random.Generator) -> ShapeArray:
        scattered = self.scatter(rng, SCATTERED)
        if not facts.sm_count:
            return scattered
        tiles = [*(facts.tiles or dict.fromkeys(facts.tiling + RARE_TILES))]
        tiles += [facts.found_tile] * FOUND_TILE_WEIGHT if facts.found_tile else []
        for tile in tiles:
            if (tile, facts.sm_count) not in self._wave_filling:
                self._wave_filling[tile, facts.sm_count] = self._fill_waves(tile, facts.sm_count)
        filling = np.concatenate([self._wave_filling[tile, facts.sm_count] for tile in tiles])
        shapes = np.resize(rng.permutation(filling), (WAVE_FILLING, 3))
        k_axis, each = self.space.axes[2], len(shapes) // len(DEPTH_ALIGNMENTS)
        depths = [(k_axis.multiples(unit) or k_axis).draw(rng, each) for unit in DEPTH_ALIGNMENTS]
        shapes[:, 2] = np.concatenate(depths)
        return np.concatenate([scattered, shapes[self.space.fits(shapes)]])

    def scatter(self, rng: np.random.Generator, count: int) -> ShapeArray:
        each = -(-count // len(ALIGNMENTS))
        sides = [np.concatenate([axis.draw(rng, each) for axis in row]) for row in self._aligned]
        for side in sides:  # the other half of the shapes keep one alignment throughout
            rng.shuffle(side[::2])
        shapes = np.column_stack(sides)
        return shapes[self.space.fits(shapes)]

    def around(self, leaders: ShapeArray, rng: np.random.Generator, count: int) -> ShapeArray:
        scaled_count = count // 4
        near = rng.choice(leaders, count - scaled_count)
        for side, aligned, share in zip(near.T, self._aligned, MOVED_SHARES, strict=True):
            moved = rng.permutation(len(near))[: int(share * len(near))]
            target = side * np.exp(rng.choice(MOVE_SIZES, len(near)) * rng.normal(size=len(near)))
            for axis, rows in zip(aligned, np.array_split(moved, len(aligned)), strict=True):
                side[rows] = axis.at(axis.index(target[rows]) + rng.integers(-1, 2, len(rows)))
        scaled = rng.choice(leaders, scaled_count) * rng.choice(RATIOS, (scaled_count, 3))
        scaled[::2] = scaled[::2, [1, 0, 2]]  # swapping M and N also tends to keep waves whole
        shapes = np.concatenate([near, self.space.floor(scaled.astype(np.int64))])
        return shapes[self.space.fits(shapes)]

    def _fill_waves(self, tile: waves.Tile, sm_count: int) -> ShapeArray:
        """For each doubling of the number of blocks, the M and N that leave the fewest SMs idle."""
        m_axis, n_axis, k_axis = self.space.axes
        sides = []
        for axis, unit in ((m_axis, tile.m * tile.cluster), (n_axis, tile.n)):
            multiples = unit * (max(1, axis.sizes[0] // unit) + np.arange(TILES_A_SIDE))
            sides.append(np.unique(axis.floor(multiples)))
        shapes = np.stack(np.meshgrid(*sides, [k_axis.sizes[-1]]), axis=-1).reshape(-1, 3)
        doubling = np.floor(np.log2(waves.blocks(shapes, tile)))
        order = np.lexsort((-waves.efficiency(shapes, tile, sm_count), doubling))
        rank = np.arange(len(order)) - np.searchsorted(doubling[order], doubling[order])
        kept = KEPT_FOR_ANY_TILE + KEPT_FOR_THE_BEST_TILE * min(tile.speed, 1) ** SPEED_POWER
        return shapes[order[rank < kept]]
