"""The kernel for any GPU: each thread adds outer products to a tile of registers.

A step's operands pass through registers into one of two buffers, transposed so that a thread reads
its part of a column in 16-byte loads. K is walked backwards, so that the one ragged step is
fetched before the main loop.
"""

from collections.abc import Callable

from fleetsearch_kernels.gemm.arguments import Operands, Output, Schedule
from fleetsearch_kernels.gemm.device_code import epilogue, products, transfers
from fleetsearch_kernels.gemm.device_code import instructions as op
from fleetsearch_kernels.gemm.device_code.pieces import int32, place, tile_and_steps
from fleetsearch_kernels.gemm.device_code.unroll import unroll, unrolled
from fleetsearch_kernels.gemm.variants import VECTOR_BYTES, Fma
from fleetsearch_kernels.runtime.ptx import cuda, shared_base

LANES_M, LANES_N = 4, 8  # how a warp's 32 lanes are laid over its part of the tile


def make(variant: Fma) -> Callable[..., None]:
    types, tile_m, tile_n, tile_k = variant.types, variant.m, variant.n, variant.k
    thread_m, thread_n = variant.thread_m, variant.thread_n
    operand_bytes, size = types.operand.itemsize, types.accumulator.itemsize
    run, warps_n = VECTOR_BYTES // size, tile_n // (LANES_N * thread_n)
    # The padding spreads a transposing store over all the banks.
    a_pitch, b_pitch = tile_m * size + VECTOR_BYTES, tile_n * size + VECTOR_BYTES
    a_bytes, buffer_bytes = tile_k * a_pitch, tile_k * (a_pitch + b_pitch)
    runs_per_row, step_bytes = tile_k // run, tile_k * operand_bytes

    fetched_rows = variant.kernel.threads // runs_per_row  # by the whole block, in one instruction
    a_rows, b_rows = range(0, tile_m, fetched_rows), range(0, tile_n, fetched_rows)
    fetch_a, fetch_b, fetch_ragged_a, fetch_ragged_b = (
        transfers.fetch_rows(types, rows, run, ragged=ragged)
        for ragged in (False, True)
        for rows in (a_rows, b_rows)
    )
    stash_a = transfers.stash_columns(types, a_rows, run, a_pitch)
    stash_b = transfers.stash_columns(types, b_rows, run, b_pitch)
    load_a, load_b = (
        transfers.load_vectors(types.accumulator, range(0, lanes * own * size, lanes * 16))
        for lanes, own in ((LANES_M, thread_m), (LANES_N, thread_n))
    )
    zeros = op.zeros(types.accumulator, thread_m * thread_n)
    multiply = products.outer_product(types, thread_m, thread_n)
    runs: list[epilogue.Run] = [
        (
            i // run * run * LANES_M + i % run,
            j * LANES_N,
            range(i * thread_n + j, i * thread_n + j + run),
        )
        for i in range(thread_m)
        for j in range(0, thread_n, run)
    ]
    store = epilogue.storer(variant, runs)
    marks_sm = variant.marks_sm

    @unroll
    def gemm(operands: Operands, output: Output, schedule: Schedule) -> None:
        thread, shared = cuda.threadIdx.x, shared_base()
        if marks_sm:
            epilogue.mark_sm(output)
        tile, first, steps = tile_and_steps(schedule, cuda.blockIdx.x)
        product, top, left, rows = place(schedule, output, tile, tile_m, tile_n)

        # What this thread fetches.
        row, depth = thread // runs_per_row, (thread & runs_per_row - 1) * run
        k = (first + steps - 1) * tile_k + depth
        a = operands.a + (top + row) * operands.a_pitch_bytes + k * operand_bytes
        b_row = product * output.columns + left + row
        b = operands.b + b_row * operands.b_pitch_bytes + k * operand_bytes
        a_rest = operands.a_pitch_bytes, int32(rows - 1 - row)
        b_rest = operands.b_pitch_bytes, int32(output.columns - 1 - left - row)
        to_a = int32(shared + depth * a_pitch + row * size)
        to_b = int32(shared + a_bytes + depth * b_pitch + row * size)
        existing = op.divide(operands.depth_bytes, operand_bytes) - k
        stash_a(to_a, fetch_ragged_a(a, a_rest, existing))
        stash_b(to_b, fetch_ragged_b(b, b_rest, existing))
        a, b = a - step_bytes, b - step_bytes
        a_fetched, b_fetched = fetch_a(a, a_rest, steps - 1), fetch_b(b, b_rest, steps - 1)

        # What it reads. Lanes that differ in bit 0 share A's address and in bit 1 share B's,
        # which lets half a warp's 16-byte loads go at once. So the lane's bits 1 and 4 give its
        # row of the 4, and bits 0, 2 and 3 its column of the 8.
        lane, warp_row = thread & 31, thread // (32 * warps_n)
        warp_column = (thread >> 5) - warp_row * warps_n
        y = warp_row * LANES_M * thread_m + (lane >> 1 & 1 | lane >> 3 & 2) * run
        x = warp_column * LANES_N * thread_n + (lane & 1 | lane >> 1 & 6) * run
        from_a, from_b = int32(shared + y * size), int32(shared + a_bytes + x * size)

        op.block_sync()
        acc, buffer = zeros(), int32(0)
        a_now, b_now = load_a(from_a), load_b(from_b)
        while steps > 0:
            steps = op.count_down(steps)
            for part in unrolled(tile_k):  # each product loads the next one's factors
                if part == tile_k - 1:
                    buffer = int32(buffer_bytes - buffer)
                    stash_a(to_a + buffer, a_fetched)
                    stash_b(to_b + buffer, b_fetched)
                    # Fetched a whole step ahead. Within one step, ptxas would delay the loads.
                    a, b = a - step_bytes, b - step_bytes
                    a_fetched = fetch_a(a, a_rest, steps - 1)
                    b_fetched = fetch_b(b, b_rest, steps - 1)
                    op.block_sync()
                a_next = load_a(from_a + buffer + (part + 1 & tile_k - 1) * a_pitch)
                b_next = load_b(from_b + buffer + (part + 1 & tile_k - 1) * b_pitch)
                acc = multiply(acc, a_now, b_now)
                a_now, b_now = a_next, b_next

        store(acc, output, cuda.blockIdx.x - schedule.whole, (top, left, 0, rows), y, x)

    return gemm
