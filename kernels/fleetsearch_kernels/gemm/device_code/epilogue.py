"""Stores a thread's sums straight from its registers: to C, or to a split tile's partial sums."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from fleetsearch_kernels.dtypes import DType
from fleetsearch_kernels.gemm.arguments import Output
from fleetsearch_kernels.gemm.device_code.instructions import block, letter, type_name
from fleetsearch_kernels.gemm.variants import VECTOR_BYTES, Variant
from fleetsearch_kernels.runtime.ptx import cuda, inline, ptx, smid

# Sums that are neighbours in C: the row and first column, counted from the thread's own, and
# their numbers among its accumulators.
Run = tuple[int, int, Sequence[int]]
# A tile's top row and left column in C, then the first and the end of the rows that it stores,
# counted from its top.
Where = tuple[int, int, int, int]


def tensor_core_runs(m: int, n: int, length: int = 2) -> list[Run]:
    """The runs of a warp's `m` by `n` tile. Those longer than 2 need B's rows to be permuted."""
    return [
        (
            row,
            column,
            [
                (row // 16 * (n // 8) + column // 8 + i // 2) * 4 + row // 8 % 2 * 2 + i % 2
                for i in range(length)
            ],
        )
        for row in range(0, m, 8)
        for column in range(0, n, 4 * length)
    ]


def swap_sides(runs: list[Run]) -> list[Run]:
    """The same sums, in a tile whose rows are C's columns."""
    return sorted(
        (column + i, row, [number]) for row, column, run in runs for i, number in enumerate(run)
    )


def row_at(row: int, address: str, pitch: str, first: str, end: str) -> list[str]:
    """Set `at` to the row's address, and `inside` to whether first <= row < end."""
    return [
        f"mad.wide.s32 at, {pitch}, {row}, {address}",
        f"setp.gt.s32 inside, {end}, {row}",
        f"setp.le.and.s32 inside, {first}, {row}, inside",
    ]


def store_runs(types: DType, element: np.dtype, runs: list[Run]) -> Any:
    """(acc, address, pitch, first row, end row, columns) stores the runs that start in bounds."""
    count = sum(len(numbers) for _, _, numbers in runs)
    *rows, columns = (f"${count + i}" for i in range(5))
    lines = [".reg .pred p, inside", ".reg .b64 at", ".reg .b16 half<8>", ".reg .b32 pair<4>"]
    most = VECTOR_BYTES // element.itemsize
    for row, neighbours in groupby(runs, key=lambda run: run[0]):
        lines += row_at(row, *rows)
        for _, start, run in neighbours:
            for first in range(0, len(run), most):
                column, numbers = start + first, run[first : first + most]
                kind, values = type_name(element), [f"${number}" for number in numbers]
                if element != types.accumulator:
                    kind, values = _rounded(kind, values, lines)
                width = f".v{len(values)}" if len(values) > 1 else ""
                place = f"[at+{column * element.itemsize}]"
                lines += [
                    f"setp.gt.and.s32 p, {columns}, {column}, inside",
                    f"@p st.global{width}.{kind} {place}, {{{', '.join(values)}}}",
                ]
    return ptx(block(lines), "", letter(types.accumulator) * count + "lrrrr")


def _rounded(kind: str, sums: list[str], lines: list[str]) -> tuple[str, list[str]]:
    """Append what rounds the sums to 16 bits, and return the type and names of what holds them."""
    # One at a time, as older GPUs need; ptxas pairs them.
    lines += [f"cvt.rn.{kind}.f32 half{i}, {each}" for i, each in enumerate(sums)]
    if len(sums) == 1:
        return "b16", ["half0"]
    pairs = range(len(sums) // 2)
    lines += [f"mov.b32 pair{i}, {{half{2 * i}, half{2 * i + 1}}}" for i in pairs]
    return "b32", [f"pair{i}" for i in pairs]


_store_word = ptx("st.global.u32 [$0], $1;", "", "lr")


@inline
def mark_sm(output: Output) -> None:
    if cuda.threadIdx.x == 0:
        _store_word(output.partials + 4 * cuda.blockIdx.x, smid())


def storer(
    variant: Variant, runs: list[Run], *, only_partials: bool = False
) -> Callable[..., None]:
    """Make the device function that ends a piece."""
    types, tile_m, tile_n = variant.types, variant.m, variant.n
    sum_bytes, output_bytes = types.accumulator.itemsize, types.output.itemsize
    store_sums = store_runs(types, types.accumulator, runs)
    rounds = types.output != types.accumulator and not only_partials
    store_rounded = store_runs(types, types.output, runs) if rounds else store_sums

    @inline
    def store(acc: Any, output: Output, slot: int, where: Where, y: int, x: int) -> None:
        """Store the sums of a thread, whose first is at (y, x) in the tile.

        `slot` numbers the tile among the partial sums, or is negative for a whole tile.
        """
        top, left, first, end = where
        if slot < 0:
            pitch = output.pitch_bytes
            address = output.c + (top + y) * pitch + (left + x) * output_bytes
        else:
            pitch = tile_n * sum_bytes
            address = output.partials + (slot * tile_m + y - first) * pitch + x * sum_bytes
        bounds = first - y, end - y, output.columns - left - x
        if rounds and slot < 0:
            store_rounded(acc, address, pitch, bounds)
        else:
            store_sums(acc, address, pitch, bounds)

    return store
