"""The kernel for Ampere and later: cp.async into a ring of stages, ldmatrix, mma.sync.

K is walked backwards, so that the one ragged step is copied before the main loop.
"""

from collections.abc import Callable

from fleetsearch_kernels.gemm.arguments import Operands, Output, Schedule
from fleetsearch_kernels.gemm.device_code import epilogue, products, transfers
from fleetsearch_kernels.gemm.device_code import instructions as op
from fleetsearch_kernels.gemm.device_code.pieces import int32, place, tile_and_steps
from fleetsearch_kernels.gemm.device_code.unroll import unroll, unrolled
from fleetsearch_kernels.gemm.variants import VECTOR_BYTES, Mma
from fleetsearch_kernels.ptx import cuda, inline, shared_base


def make(variant: Mma) -> Callable[..., None]:
    types, tile_m, tile_n = variant.types, variant.m, variant.n
    stages, row_bytes, warps_n = variant.stages, variant.row_bytes, variant.warps_n
    warp_m, warp_n = tile_m // variant.warps_m, tile_n // warps_n
    a_bytes, stage_bytes = tile_m * row_bytes, (tile_m + tile_n) * row_bytes
    slices, chunks = row_bytes // products.SLICE_BYTES, row_bytes // VECTOR_BYTES
    doubles = variant.dtype == "fp64"
    slice_bytes = 16 if doubles else 32
    run = VECTOR_BYTES // types.output.itemsize
    copied_rows = variant.kernel.threads // chunks  # by the whole block, in one instruction

    def row_of_b(row: int) -> int:
        """Which row of B a stage's row holds. This order gives a thread 16 bytes of a row of C."""
        return row & -4 * run | (row >> 1 & 3) * run | row >> 2 & run - 2 | row & 1

    a_rows = range(0, tile_m, copied_rows)
    b_rows = [row_of_b(row) for row in range(0, tile_n, copied_rows)]
    copy_a, copy_b, copy_ragged_a, copy_ragged_b = (
        transfers.copy_rows(rows, copied_rows * row_bytes, ragged=ragged)
        for ragged in (False, True)
        for rows in (a_rows, b_rows)
    )
    load_a, load_b = (transfers.load_fragments(types, rows, row_bytes) for rows in (warp_m, warp_n))
    next_stage_landed = op.cp_async_wait(stages - 2)
    count, promote = warp_m * warp_n // 32, variant.promotes
    zeros, add = op.zeros(types.accumulator, count), products.add(types, count)
    multiply = products.mma(types, warp_m, warp_n, variant.instruction_m)
    store = epilogue.storer(variant, epilogue.tensor_core_runs(warp_m, warp_n, run))
    permuted = inline(row_of_b)

    @inline
    def swizzled(row: int, byte: int) -> int:
        """Puts one chunk of any 8 neighbouring rows in 8 different groups of banks."""
        offset = row * row_bytes + byte
        return int32(offset ^ offset >> 3 & row_bytes - 16)

    @unroll
    def gemm(operands: Operands, output: Output, schedule: Schedule) -> None:
        thread, ring = cuda.threadIdx.x, shared_base()
        tile, first, steps = tile_and_steps(schedule, cuda.blockIdx.x)
        down, across = place(schedule, tile)
        top, left = down * tile_m, across * tile_n

        # What this thread copies.
        row, byte = thread // chunks, (thread & chunks - 1) * VECTOR_BYTES
        to, k = ring + swizzled(row, byte), (first + steps - 1) * row_bytes + byte
        a_row, b_row = top + row, left + permuted(row)
        a_pitch, b_pitch = operands.a_pitch_bytes, operands.b_pitch_bytes
        a, b = operands.a + a_row * a_pitch + k, operands.b + b_row * b_pitch + k
        a_left, b_left = int32(output.rows - a_row), int32(output.columns - b_row)
        existing = max(0, min(VECTOR_BYTES, operands.depth_bytes - k))
        copy_ragged_a(to, a, a_pitch, a_left, existing)
        copy_ragged_b(to + a_bytes, b, b_pitch, b_left, existing)
        op.cp_async_commit()
        for stage in unrolled(1, stages - 1):
            a, b = a - row_bytes, b - row_bytes
            copy_a(to + stage * stage_bytes, a, a_pitch, a_left * (stage < steps))
            copy_b(to + stage * stage_bytes + a_bytes, b, b_pitch, b_left * (stage < steps))
            op.cp_async_commit()

        # What this lane reads.
        lane, warp_row = thread & 31, thread // (32 * warps_n)
        y, x = warp_row * warp_m, ((thread >> 5) - warp_row * warps_n) * warp_n
        if doubles:  # any order of K will do if A and B agree, and this one has no bank conflicts
            from_a = from_b = swizzled(lane >> 2, (lane & 2) * 32 + (lane & 1) * 8)
        else:
            from_a = swizzled(lane & 15, lane & 16)
            from_b = swizzled(lane & 7 | lane >> 1 & 8, lane << 1 & 16)
        from_a, from_b = int32(from_a + y * row_bytes), int32(from_b + a_bytes + x * row_bytes)

        next_stage_landed()
        op.block_sync()
        acc, reading, writing = zeros(), int32(0), int32((stages - 1) * stage_bytes)
        a_now, b_now = load_a(ring + from_a), load_b(ring + from_b)
        while steps > 0:
            a, b, more = a - row_bytes, b - row_bytes, steps >= stages
            steps = op.count_down(steps)
            sums = zeros() if promote else acc
            for part in unrolled(slices):  # each slice loads the next one's fragments
                if part == slices - 1:
                    op.cp_async_commit()
                    next_stage_landed()
                    op.block_sync()
                    writing, reading = reading, int32(reading + stage_bytes)
                    reading = int32(reading * (reading < stages * stage_bytes))
                flip = (part + 1 & slices - 1) * slice_bytes
                a_next = load_a(ring + reading + (from_a ^ flip))
                b_next = load_b(ring + reading + (from_b ^ flip))
                if part == 0:
                    copy_a(to + writing, a, a_pitch, a_left * more)
                if part == slices // 2 - 1:
                    copy_b(to + writing + a_bytes, b, b_pitch, b_left * more)
                sums = multiply(sums, a_now, b_now)
                a_now, b_now = a_next, b_next
            acc = add(acc, sums) if promote else sums

        partial = cuda.blockIdx.x - schedule.whole
        store(acc, output, partial, top, left, y + (lane >> 2), x + (lane & 3) * run)

    return gemm
