"""Where a piece of a Schedule lies: along K, and in C."""

from fleetsearch_kernels.gemm.arguments import Output, Schedule
from fleetsearch_kernels.gemm.device_code.instructions import divide, load_four
from fleetsearch_kernels.runtime.ptx import inline, types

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
def place(
    schedule: Schedule, output: Output, tile: int, height: int, width: int
) -> tuple[int, int, int, int]:
    """The tile's product, its corner among all of C's rows, and the product's rows from there on.

    Each product is walked in bands. A band is walked column by column, and every other one
    backwards, so that it starts with the part of B that the last left in L2.
    """
    product = above = start = int32(0)
    rows, tiles_m = output.rows, schedule.product_tiles_m
    if schedule.groups:
        entry = schedule.groups + 16 * divide(tile, schedule.tiles_n)
        product, above, start, rows = load_four(entry)
        tiles_m = divide(rows + height - 1, height)
    elif tile >= int32(tiles_m * schedule.tiles_n):
        product = divide(tile, tiles_m * schedule.tiles_n)
        above, start = int32(product * tiles_m), int32(product * rows)
    index = int32(tile - above * schedule.tiles_n)
    band = divide(index, schedule.band * schedule.tiles_n)
    first = int32(band * schedule.band)
    band_height = min(schedule.band, int32(tiles_m - first))
    index = int32(index - first * schedule.tiles_n)
    column = divide(index, band_height)
    top = int32((first + index - column * band_height) * height)
    if band & 1:
        column = int32(schedule.tiles_n - 1 - column)
    return product, int32(start + top), int32(column * width), int32(rows - top)
