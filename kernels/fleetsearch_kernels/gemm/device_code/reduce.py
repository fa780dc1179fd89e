"""Adds up the pieces of split tiles, always in the same order, and rounds the sums into C."""

from collections.abc import Callable

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm.arguments import Output, Schedule
from fleetsearch_kernels.gemm.device_code import epilogue, products, transfers
from fleetsearch_kernels.gemm.device_code import instructions as op
from fleetsearch_kernels.gemm.device_code.pieces import place
from fleetsearch_kernels.gemm.device_code.unroll import unroll, unrolled
from fleetsearch_kernels.gemm.variants import REDUCE_RUN, REDUCE_THREADS
from fleetsearch_kernels.runtime.ptx import cuda, ptx

LOADS = 8


def make(dtype: str, early_start: bool) -> Callable[..., None]:
    types = DTYPES[dtype]
    sum_bytes, output_bytes = types.accumulator.itemsize, types.output.itemsize
    zeros, add = op.zeros(types.accumulator, REDUCE_RUN), products.add(types, REDUCE_RUN)
    load = transfers.load_sums(types.accumulator, REDUCE_RUN)
    store = epilogue.store_runs(types, types.output, [(0, 0, range(REDUCE_RUN))])
    wait = op.wait_for_previous_kernel if early_start else ptx("")
    release = op.let_next_kernel_start if early_start else ptx("")

    @unroll
    def reduce(
        tile_m: int, tile_n: int, cluster_m: int, cluster_n: int, output: Output, schedule: Schedule
    ) -> None:
        """Add up one split tile. Along x, the grid has a block for each such tile of each rank."""
        block_column = op.divide(cuda.blockIdx.x, cluster_m)
        tile = op.divide(block_column, cluster_n)
        rank_m, rank_n = cuda.blockIdx.x - block_column * cluster_m, block_column - tile * cluster_n
        if schedule.groups:  # their table is in global memory
            wait()
        height, width = tile_m * cluster_m, tile_n * cluster_n
        _, top, left, rows = place(schedule, output, schedule.whole + tile, height, width)
        element = (cuda.blockIdx.y * REDUCE_THREADS + cuda.threadIdx.x) * REDUCE_RUN
        y = op.divide(element, tile_n)
        row, column = rank_m * tile_m + y, left + (rank_n - y) * tile_n + element
        wait()
        release()
        if row < rows and column < output.columns:
            tile_bytes = tile_m * tile_n * sum_bytes
            address = output.partials + cuda.blockIdx.x * tile_bytes + element * sum_bytes
            acc, left, stride = zeros(), schedule.splits, cuda.gridDim.x * tile_bytes
            while left > 0:  # no branch parts the loads, so they are all in flight together
                for i in unrolled(LOADS):
                    acc = add(acc, load(address + i * stride, left - i))
                address, left = address + LOADS * stride, left - LOADS
            address = output.c + (top + row) * output.pitch_bytes + column * output_bytes
            store(acc, address, 0, 0, 1, output.columns - column)

    return reduce
