"""The records that the kernels take as arguments, and how a product is cut into pieces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fleetsearch_kernels.runtime.matrix import DeviceMatrix

OPERANDS, OUTPUT, SCHEDULE = "lrlrr", "lrlrr", "rrrrrrrrl"  # their letters in a signature


class Operands(NamedTuple):
    """Where A and B lie in device memory."""

    a: int
    a_pitch_bytes: int
    b: int
    b_pitch_bytes: int
    depth_bytes: int

    @classmethod
    def of(cls, a: DeviceMatrix, b: DeviceMatrix, layout: str = "nt") -> "Operands":
        depth_bytes = (a.rows if layout == "tn" else a.columns) * a.element.itemsize
        return cls(a.address, a.pitch_bytes, b.address, b.pitch_bytes, depth_bytes)


class Output(NamedTuple):
    """Where C, and the partial sums of split tiles, lie in device memory."""

    c: int
    pitch_bytes: int
    partials: int  # a row-major tile of accumulators for each block of each split piece
    rows: int  # of each product of a batch, or of all groups together
    columns: int

    @classmethod
    def of(cls, c: DeviceMatrix, partials: int = 0) -> "Output":
        return cls(c.address, c.pitch_bytes, partials, c.rows, c.columns)


class Schedule(NamedTuple):
    """Pieces of work, each done by one cluster. Here a tile is all of a cluster's tiles together.

    The first `whole` pieces are whole tiles. Each other tile is split along K into `splits`
    pieces, whose sums a second kernel adds in a fixed order, so that results repeat bit for bit.

    The products of a batch, or the groups, are stacked along M, and no tile is in two of them.
    """

    tiles_m: int  # of all products together
    tiles_n: int
    steps: int  # along K
    band: int  # rows of tiles that are walked together, so that a wave shares operands in L2
    whole: int
    splits: int
    pieces: int
    product_tiles_m: int  # of each product of a batch
    groups: int = 0  # the address of a `group_table`, if there are groups

    @classmethod
    def of(
        cls, tiles_m: int, tiles_n: int, steps: int, *, band: int, splits: int, at_once: int
    ) -> "Schedule":
        """Split the tiles that are left over after whole waves of `at_once`."""
        tiles, splits = tiles_m * tiles_n, min(splits, steps)
        rest = tiles % at_once if splits > 1 else 0
        whole, band = tiles - rest, min(band, tiles_m)
        pieces = whole + rest * splits
        return cls(tiles_m, tiles_n, steps, band, whole, splits if rest else 1, pieces, tiles_m)

    @property
    def split_tiles(self) -> int:
        return self.tiles_m * self.tiles_n - self.whole


def group_table(groups: Sequence[int], height: int) -> np.ndarray:
    """For each row of tiles: its group, and that group's first row of tiles, first row and rows."""
    rows = np.array(groups, np.int64)
    tiles = -(-rows // height)
    facts = np.arange(len(rows)), tiles.cumsum() - tiles, rows.cumsum() - rows, rows
    return np.stack(facts, axis=1).repeat(tiles, axis=0).astype(np.int32)
