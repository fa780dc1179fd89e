"""Stores a thread's sums straight from its registers: to C, or to a split tile's partial sums."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fleetsearch_kernels.dtypes import DType
from fleetsearch_kernels.gemm.arguments import Output
from fleetsearch_kernels.gemm.device_code.instructions import block, letter, type_name, vector
from fleetsearch_kernels.gemm.variants import VECTOR_BYTES, Variant
from fleetsearch_kernels.ptx import inline, ptx

# Sums that are neighbours in C: the row and first column, counted from the thread's own, and
# their numbers among its accumulators.
Run = tuple[int, int, Sequence[int]]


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


def pack(types: DType, count: int) -> Any:
    """(acc) gives it rounded to 16 bits, two to a register."""
    half, to = count // 2, type_name(types.output)
    lines = [f"cvt.rn.{to}x2.f32 ${i}, ${half + 2 * i + 1}, ${half + 2 * i}" for i in range(half)]
    return ptx(block(lines), "r" * half, "f" * count)


def store_runs(types: DType, element: np.dtype, runs: list[Run]) -> Any:
    """(acc, address, pitch in bytes, rows, columns) stores as `element` what starts in bounds."""
    count = sum(len(numbers) for _, _, numbers in runs)
    address, pitch, rows, columns = (f"${count + i}" for i in range(4))
    lines = [".reg .pred p", ".reg .b64 at", ".reg .b16 low, high", ".reg .b32 pair<4>"]
    most = VECTOR_BYTES // element.itemsize
    for row, start, run in runs:
        for first in range(0, len(run), most):
            column, numbers = start + first, run[first : first + most]
            values, words, kind = vector(numbers), len(numbers), type_name(element)
            if element != types.accumulator:
                words //= 2
                for i in range(words):  # one at a time, as older GPUs need; ptxas pairs them
                    lines += [
                        f"cvt.rn.{kind}.f32 low, ${numbers[2 * i]}",
                        f"cvt.rn.{kind}.f32 high, ${numbers[2 * i + 1]}",
                        f"mov.b32 pair{i}, {{low, high}}",
                    ]
                values, kind = "{" + ", ".join(f"pair{i}" for i in range(words)) + "}", "b32"
            lines += [
                f"mad.wide.s32 at, {pitch}, {row}, {address}",
                f"setp.gt.s32 p, {rows}, {row}",
                f"setp.gt.and.s32 p, {columns}, {column}, p",
                f"@p st.global.v{words}.{kind} [at+{column * element.itemsize}], {values}",
            ]
    return ptx(block(lines), "", letter(types.accumulator) * count + "lrrr")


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
    def store(acc: Any, output: Output, slot: int, top: int, left: int, y: int, x: int) -> None:
        """The thread's first sum is at (y, x) in the tile whose corner is at (top, left).

        `slot` numbers the tile among the partial sums, or is negative for a whole tile.
        """
        if slot < 0:
            pitch = output.pitch_bytes
            address = output.c + (top + y) * pitch + (left + x) * output_bytes
        else:
            pitch = tile_n * sum_bytes
            address = output.partials + (slot * tile_m + y) * pitch + x * sum_bytes
        rows, columns = output.rows - top - y, output.columns - left - x
        if rounds and slot < 0:
            store_rounded(acc, address, pitch, rows, columns)
        else:
            store_sums(acc, address, pitch, rows, columns)

    return store
