"""Where a piece of a Schedule lies: along K, and in C."""

from fleetsearch_kernels.gemm.arguments import Schedule
from fleetsearch_kernels.gemm.device_code.instructions import divide
from fleetsearch_kernels.ptx import inline, types

int32 = types.int32  # numba would widen every sum to 64 bits


@inline
def tile_and_steps(schedule: Schedule, piece: int) -> tuple[int, int, int]:
    """The piece's tile, its first step, and how many steps it has.

    Neighbouring split pieces cover the same steps of different tiles, and so share operands.
    """
    tile, first, end = int32(piece), int32(0), schedule.steps
    if piece >= schedule.whole:
        split_tiles = schedule.tiles_m * schedule.tiles_n - schedule.whole
        part = divide(piece - schedule.whole, split_tiles)
        tile = int32(piece - part * split_tiles)
        first = divide(part * schedule.steps, schedule.splits)
        end = divide((part + 1) * schedule.steps, schedule.splits)
    return tile, first, int32(end - first)


@inline
def place(schedule: Schedule, tile: int) -> tuple[int, int]:
    """The tile's row and column among tiles.

    A band is walked column by column, and every other one backwards, so that it starts with the
    part of B that the last left in L2.
    """
    band = divide(tile, schedule.band * schedule.tiles_n)
    top = band * schedule.band
    height = min(schedule.band, int32(schedule.tiles_m - top))
    index = tile - top * schedule.tiles_n
    column = divide(index, height)
    backwards = band & 1
    return (
        int32(top + index - column * height),
        int32(column + backwards * (schedule.tiles_n - 1 - 2 * column)),
    )
