"""Stores a warp's 16-bit results through shared memory, in boxes of 16 by 64 or, swapped, 64 by 16.

TMA stores a box that is 128 bytes wide and is wholly the tile's to write. The warp copies any other
itself, 16 bytes to a lane, since TMA would not stop at the end of a tile, a product or a group.
"""

from collections.abc import Callable
from typing import Any

from fleetsearch_kernels.dtypes import DType
from fleetsearch_kernels.gemm.arguments import Output
from fleetsearch_kernels.gemm.device_code import instructions as op
from fleetsearch_kernels.gemm.device_code.epilogue import Where, row_at
from fleetsearch_kernels.gemm.device_code.instructions import block, type_name, vector
from fleetsearch_kernels.gemm.device_code.pieces import int32
from fleetsearch_kernels.gemm.variants import BOX_BYTES, BOX_COLUMNS, BOX_ROWS, Wgmma
from fleetsearch_kernels.runtime.ptx import cuda, inline, ptx

WARP_BYTES = 32 * 16  # what one instruction moves


def pack(types: DType, count: int) -> Any:
    """(acc) gives it rounded to 16 bits, two to a register."""
    half, to = count // 2, type_name(types.output)
    lines = [f"cvt.rn.{to}x2.f32 ${i}, ${half + 2 * i + 1}, ${half + 2 * i}" for i in range(half)]
    return ptx(block(lines), "r" * half, "f" * count)


def _fill(variant: Wgmma) -> Any:
    """(pairs, the lane's address, index) writes the `index`th box, 16 by 16 at a time."""
    count = variant.free // 4
    address, index = f"${count}", f"${count + 1}"
    move, step, turn = ("add.s32", WARP_BYTES, ".trans") if variant.swapped else ("xor.b32", 32, "")
    lines = [".reg .pred p", ".reg .b32 at"]
    for first in range(0, count, 4):
        pairs, (box, quarter) = range(first, min(first + 4, count)), divmod(first // 4, 4)
        lines += [
            f"setp.eq.s32 p, {index}, {box}",
            f"{move} at, {address}, {quarter * step}",
            f"@p stmatrix.sync.aligned.m8n8.x{len(pairs)}{turn}.shared.b16 [at], {vector(pairs)}",
        ]
    return ptx(block(lines), "", "r" * (count + 2))


def _copy(row_bytes: int) -> Any:
    """(shared address, global address, pitch, first row, end row) copies a lane's four chunks."""
    lines = [".reg .pred inside", ".reg .b64 at", ".reg .b32 from, word<4>"]
    words = "{word0, word1, word2, word3}"
    for offset in range(0, BOX_BYTES, WARP_BYTES):
        lines += [
            *row_at(offset // row_bytes, "$1", "$2", "$3", "$4"),
            f"xor.b32 from, $0, {offset >> 3 & row_bytes - 16}",
            f"ld.shared.v4.b32 {words}, [from+{offset}]",
            f"@inside st.global.v4.b32 [at], {words}",
        ]
    return ptx(block(lines), "", "rlrrr")


def box_storer(variant: Wgmma) -> Callable[..., Any]:
    """Make the device function that stores one box."""
    swapped, free, boxes, tma_boxes = (
        variant.swapped,
        variant.free,
        variant.boxes,
        variant.tma_boxes,
    )
    row_bytes, uses_tma = 2 * (BOX_ROWS if swapped else BOX_COLUMNS), tma_boxes > 0
    row_shift = (row_bytes // 16).bit_length() - 1
    fill, copy, oldest_box_free = (
        _fill(variant),
        _copy(row_bytes),
        op.tma_store_wait(max(boxes - 1, 0)),
    )

    @inline
    def swizzled(offset: int) -> int:
        """Flip a 16-byte chunk's number by the low bits of its 128-byte line's, as TMA does."""
        return int32(offset ^ offset >> 3 & row_bytes - 16)

    @inline
    def store_box(
        c: int, output: Output, held: Any, index: int, where: Where, staging: int, turn: int
    ) -> tuple[int, int]:
        """Store a box of the warp's part of the tile. Return the next index and turn."""
        lane, box, along = cuda.threadIdx.x & 31, staging + turn * BOX_BYTES, index * BOX_COLUMNS
        top, left, first, end = where
        # `mine` is the row that this lane names to stmatrix. Each 8 lanes name one 8 by 8 matrix,
        # and the four matrices go across the box first if swapped, and down it otherwise.
        if swapped:
            mine = (lane & 7 | lane >> 1 & 8) * row_bytes + (lane & 8) * 2
            top, first, end = (
                int32(top + along),
                int32(first - along),
                int32(min(end, free) - along),
            )
            columns = int32(output.columns - left)
        else:
            mine = (lane & 15) * row_bytes + (lane & 16)
            left = int32(left + along)
            columns = min(int32(output.columns - left), int32(free - along))
        if uses_tma:
            oldest_box_free()
        op.warp_sync()
        fill(held, box + swizzled(mine), index)
        if uses_tma and (index < tma_boxes) & (first <= 0) & (end >= BOX_ROWS):
            op.async_proxy_fence()
            op.warp_sync()
            if op.elect_one():
                op.tma_store(c, left, top, box)
                op.tma_store_commit()
            turn = int32(turn + 1 if turn + 1 < boxes else 0)
        else:  # done with the box when it ends, so the turn stays
            op.warp_sync()
            # Lanes take the box's chunks of 8 elements in order, row after row.
            y, x = lane >> row_shift, lane * 8 & (row_bytes >> 1) - 1
            address = output.c + (top + y) * output.pitch_bytes + (left + x) * 2
            rows = first - y, end - y if x < columns else 0
            copy(box + swizzled(lane * 16), address, output.pitch_bytes, rows)
        return int32(index + 1), turn

    return store_box
