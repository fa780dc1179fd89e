"""The kernel for Ampere and later: cp.async into a ring of stages, ldmatrix, mma.sync.

K is walked backwards, so that the one ragged step is copied before the main loop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fleetsearch_kernels.gemm.arguments import Operands, Output, Schedule
from fleetsearch_kernels.gemm.device_code import epilogue, products, transfers
from fleetsearch_kernels.gemm.device_code import instructions as op
from fleetsearch_kernels.gemm.device_code.pieces import int32, place, tile_and_steps
from fleetsearch_kernels.gemm.device_code.unroll import unroll, unrolled
from fleetsearch_kernels.gemm.variants import VECTOR_BYTES, Mma
from fleetsearch_kernels.runtime.ptx import cuda, inline, shared_base


class Operand(NamedTuple):
    """The device functions that move A or B, and the bytes between its slices in a stage."""

    aim: Callable[..., Any]
    copy_ragged: Any
    copy: Any
    swizzled: Callable[..., int]
    load: Any
    slice_bytes: int


def _operand(variant: Mma, side: int, warps: int, run: int, *, transposed: bool) -> Operand:
    """Make the device functions that move one operand, whose side of the tile is `side`."""
    tile_k, step_bytes = variant.k, variant.row_bytes
    row_bytes = 2 * side if transposed else step_bytes
    chunks = row_bytes // VECTOR_BYTES
    copied_rows = variant.kernel.threads // chunks  # by the whole block, in one instruction
    # The swizzle flips the bits that number a 16-byte chunk within 128 bytes (`mask`) by the low
    # bits of the row's number, which `shift` brings down to them.
    shift, mask = max(row_bytes, 128).bit_length() - 5, min(row_bytes, 128) - 16

    def source_row(row: int) -> int:
        """Which row of the operand a stage's row holds.

        mma.sync gives each of 4 lanes 2 neighbouring columns of every 8. This order of B's rows
        turns those into `run` neighbouring columns of C, for one wide store. Within each block of 4
        * run rows, the number's bits (piece, lane, pair) become (lane, piece, pair).
        """
        block_start, lane = row & -4 * run, row >> 1 & 3
        twice_piece, in_pair = row >> 2 & run - 2, row & 1
        return block_start | lane * run | twice_piece | in_pair

    permuted = inline(source_row)

    @inline
    def swizzled(row: int, byte: int) -> int:
        """Puts one chunk of any 8 neighbouring rows in 8 different groups of banks."""
        offset = row * row_bytes + byte
        return int32(offset ^ offset >> shift & mask)

    @inline
    def aim(
        base: int, pitch: int, depth_bytes: int, product: int, start: int, existing: int, step: int
    ) -> Any:
        """What this thread copies in the last step, of a tile that starts at row `start`.

        Transposed, that is a column of its product's matrix. Returns the offset in a stage, the
        address, the bytes back to the step before, and the last two arguments of `copy_ragged`.
        """
        row, byte = cuda.threadIdx.x // chunks, (cuda.threadIdx.x & chunks - 1) * VECTOR_BYTES
        to = swizzled(row, byte)
        if transposed:
            k, depth = step * tile_k + row, depth_bytes >> 1
            address = base + (product * depth + k) * pitch + 2 * start + byte
            return to, address, tile_k * pitch, int32(existing - (byte >> 1)), int32(depth - k)
        k, row = step * step_bytes + byte, permuted(row)
        size = int32(max(0, min(VECTOR_BYTES, depth_bytes - k)))
        return to, base + (start + row) * pitch + k, step_bytes, int32(existing - row), size

    rows = [source_row(row) for row in range(0, tile_k if transposed else side, copied_rows)]
    copy_ragged, copy = (
        transfers.copy_rows(rows, copied_rows * row_bytes, ragged=ragged, transposed=transposed)
        for ragged in (True, False)
    )
    if transposed:
        load, slice_bytes = transfers.load_transposed_fragments(side // warps), 16 * row_bytes
    else:
        load = transfers.load_fragments(variant.types, side // warps, row_bytes)
        slice_bytes = 16 if variant.dtype == "fp64" else 32
    return Operand(aim, copy_ragged, copy, swizzled, load, slice_bytes)


def make(variant: Mma) -> Callable[..., None]:
    types, tile_m, tile_n = variant.types, variant.m, variant.n
    stages, row_bytes, warps_n = variant.stages, variant.row_bytes, variant.warps_n
    warp_m, warp_n = tile_m // variant.warps_m, tile_n // warps_n
    a_bytes, stage_bytes = tile_m * row_bytes, (tile_m + tile_n) * row_bytes
    slices, doubles = row_bytes // products.SLICE_BYTES, variant.dtype == "fp64"
    a_transposed, b_transposed = variant.a_transposed, variant.b_transposed
    run = 2 if b_transposed else VECTOR_BYTES // types.output.itemsize  # 2 leaves rows in order
    aim_a, copy_ragged_a, copy_a, in_a, load_a, a_slice_bytes = _operand(
        variant, tile_m, variant.warps_m, 2, transposed=a_transposed
    )
    aim_b, copy_ragged_b, copy_b, in_b, load_b, b_slice_bytes = _operand(
        variant, tile_n, warps_n, run, transposed=b_transposed
    )
    next_stage_landed = op.cp_async_wait(stages - 2)
    count, promote = warp_m * warp_n // 32, variant.promotes
    zeros, add = op.zeros(types.accumulator, count), products.add(types, count)
    multiply = products.mma(types, warp_m, warp_n, variant.instruction_m)
    store = epilogue.storer(variant, epilogue.tensor_core_runs(warp_m, warp_n, run))
    marks_sm = variant.marks_sm

    @unroll
    def gemm(operands: Operands, output: Output, schedule: Schedule) -> None:
        thread, ring = cuda.threadIdx.x, shared_base()
        if marks_sm:
            epilogue.mark_sm(output)
        tile, first, steps = tile_and_steps(schedule, cuda.blockIdx.x)
        product, top, left, rows = place(schedule, output, tile, tile_m, tile_n)

        # What this thread copies.
        a, a_pitch, b, b_pitch, depth_bytes = operands
        a_start = top - product * output.rows if a_transposed else top
        b_start = left if b_transposed else left + product * output.columns
        last, columns = first + steps - 1, output.columns - left
        to_a, a, a_back, a_left, a_depth = aim_a(
            a, a_pitch, depth_bytes, product, a_start, rows, last
        )
        to_b, b, b_back, b_left, b_depth = aim_b(
            b, b_pitch, depth_bytes, product, b_start, columns, last
        )
        to_a, to_b = ring + to_a, ring + a_bytes + to_b
        copy_ragged_a(to_a, a, a_pitch, a_left, a_depth)
        copy_ragged_b(to_b, b, b_pitch, b_left, b_depth)
        op.cp_async_commit()
        for stage in unrolled(1, stages - 1):
            a, b = a - a_back, b - b_back
            copy_a(to_a + stage * stage_bytes, a, a_pitch, a_left if stage < steps else 0)
            copy_b(to_b + stage * stage_bytes, b, b_pitch, b_left if stage < steps else 0)
            op.cp_async_commit()

        # What this lane reads. The four matrices of an ldmatrix go down the stage first, or across.
        lane, warp_row = thread & 31, thread // (32 * warps_n)
        y, x = warp_row * warp_m, ((thread >> 5) - warp_row * warps_n) * warp_n
        # Each 8 lanes name the rows of one matrix. As (row, byte): going down, lanes 0 to 15 take
        # rows 0 to 15 and the rest the next 16 bytes. Going across, bits 3 and 4 change roles.
        down, across = (lane & 15, lane & 16), (lane & 7 | lane >> 1 & 8, lane << 1 & 16)
        if doubles:  # any order of K will do if A and B agree, and this one has no bank conflicts
            down = across = lane >> 2, (lane & 2) * 32 + (lane & 1) * 8
        from_a = in_a(across[0], across[1] + 2 * y) if a_transposed else in_a(down[0] + y, down[1])
        from_b = in_b(down[0], down[1] + 2 * x) if b_transposed else in_b(across[0] + x, across[1])

        next_stage_landed()
        op.block_sync()
        acc, reading, writing = zeros(), int32(0), int32((stages - 1) * stage_bytes)
        a_now, b_now = load_a(ring + from_a), load_b(ring + a_bytes + from_b)
        while steps > 0:
            a, b, more = a - a_back, b - b_back, steps >= stages
            steps = op.count_down(steps)
            sums = zeros() if promote else acc
            for part in unrolled(slices):  # each slice loads the next one's fragments
                if part == slices - 1:
                    op.cp_async_commit()
                    next_stage_landed()
                    op.block_sync()
                    writing, reading = reading, int32(reading + stage_bytes)
                    reading = int32(reading if reading < stages * stage_bytes else 0)
                following = part + 1 & slices - 1  # wraps to 0, as `slices` is a power of two
                a_next = load_a(ring + reading + (from_a ^ following * a_slice_bytes))
                b_next = load_b(ring + reading + a_bytes + (from_b ^ following * b_slice_bytes))
                if part == 0:
                    copy_a(to_a + writing, a, a_pitch, a_left if more else 0)
                if part == slices // 2 - 1:
                    copy_b(to_b + writing, b, b_pitch, b_left if more else 0)
                sums = multiply(sums, a_now, b_now)
                a_now, b_now = a_next, b_next
            acc = add(acc, sums) if promote else sums

        partial = cuda.blockIdx.x - schedule.whole
        store(acc, output, partial, (top, left, 0, rows), y + (lane >> 2), x + (lane & 3) * run)

    return gemm
