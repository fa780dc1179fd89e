"""The Hopper kernel: TMA, wgmma, warp specialisation, persistent blocks and clusters.

One producer thread fills a ring of shared-memory stages, and consumer warpgroups each own 64 of the
tile's fixed side. In a cluster, ranks count along M first.

Each stage has two barriers. Its full barrier opens when TMA has delivered the stage's bytes, and
its empty barrier when every consumer warp of the cluster has read them. A barrier's phase flips
each time that it opens, so once for each lap of the ring.
"""

from collections.abc import Callable
from typing import Any

from fleetsearch_kernels.gemm.arguments import Output, Schedule
from fleetsearch_kernels.gemm.device_code import epilogue, panels, products, staging
from fleetsearch_kernels.gemm.device_code import instructions as op
from fleetsearch_kernels.gemm.device_code.pieces import int32, place, tile_and_steps
from fleetsearch_kernels.gemm.variants import BARRIER_BYTES, BOX_BYTES, STEP_BYTES, Wgmma
from fleetsearch_kernels.runtime.ptx import (
    cluster_of,
    cuda,
    grid_constants,
    inline,
    ptx,
    shared_base,
)

# By the number of consumer warps, the registers of a producer thread and of a consumer thread.
# They add up to what the block starts with, or setmaxnreg would wait for ever.
REGISTERS = {8: (40, 232), 12: (32, 160), 16: (32, 112)}
DESCRIPTOR_ADDRESS_MASK = 0x3FFFF  # the 18 bits of a shared address that a descriptor keeps


def _barriers(variant: Wgmma) -> tuple[Callable[..., int], Callable[..., int]]:
    """Make the device functions that give the address of a stage's full and empty barrier.

    Shared memory holds the ring, the staging boxes, all full barriers, and all empty barriers.
    """
    empty_offset = variant.shared_bytes - BARRIER_BYTES * variant.stages
    full_offset = empty_offset - BARRIER_BYTES * variant.stages

    @inline
    def full_barrier(ring: int, stage: int) -> int:
        return ring + full_offset + BARRIER_BYTES * stage

    @inline
    def empty_barrier(ring: int, stage: int) -> int:
        return ring + empty_offset + BARRIER_BYTES * stage

    return full_barrier, empty_barrier


@inline
def _take_over(schedule: Schedule) -> None:
    """Wait for the previous kernel. Each thread calls this before it touches global memory."""
    op.wait_for_previous_kernel()
    if schedule.splits == 1:  # started early, the reduction would crowd onto the idle SMs
        op.let_next_kernel_start()


def _shared_functions(variant: Wgmma) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Make the device functions that the producer and the consumers both use."""
    tile_m, tile_n, stages = variant.m, variant.n, variant.stages
    cluster_m, cluster_n = variant.cluster_m, variant.cluster_n

    @inline
    def advance(stage: int, phase: int) -> tuple[int, int]:
        """Step to the ring's next stage, and flip the phase at the end of a lap."""
        wraps = stage == stages - 1
        return int32(0 if wraps else stage + 1), int32(phase ^ 1 if wraps else phase)

    @inline
    def locate(schedule: Schedule, output: Output, tile: int, rank: int) -> Any:
        """The product, and the Where of this block's tile.

        A group's tile loads the next groups' rows, but stops at A's last: it is shifted up.
        """
        height, width = tile_m * cluster_m, tile_n * cluster_n
        product, top, left, rows = place(schedule, output, tile, height, width)
        above, shift = (rank & cluster_m - 1) * tile_m, int32(0)
        top, left = int32(top + above), int32(left + rank // cluster_m * tile_n)
        if schedule.groups:
            shift = min(top, max(int32(0), int32(top + tile_m - output.rows)))
        return product, (int32(top - shift), left, shift, int32(rows - above + shift))

    return advance, locate


def _producer(variant: Wgmma) -> Callable[..., None]:
    """Make the device function of the thread that loads every stage."""
    tile_k, stages, stage_bytes = variant.k, variant.stages, variant.stage_bytes
    cluster_m, cluster = variant.cluster_m, variant.kernel.cluster
    a_transposed, b_transposed = variant.a_transposed, variant.b_transposed
    full_barrier, empty_barrier = _barriers(variant)
    advance, locate = _shared_functions(variant)
    (aim_a, load_a), (aim_b, load_b) = map(panels.loader, variant.panels)
    # A multicast mask has a bit for each rank. These two are rank 0's: the blocks that share its
    # panel of B, and those that share its panel of A. Shifted left, they are any other rank's.
    along_m = 2**cluster_m - 1
    along_n = sum(1 << rank for rank in range(0, cluster, cluster_m))

    @inline
    def produce(maps: Any, output: Output, schedule: Schedule, ring: int, rank: int) -> None:
        rank_m, rank_n = rank & cluster_m - 1, rank // cluster_m
        stage, phase = int32(0), int32(1)  # the first lap finds every stage empty
        piece = first_piece = int32(cuda.blockIdx.x // cluster)
        if schedule.groups:  # their table is in global memory
            op.wait_for_previous_kernel()
        while piece < schedule.pieces:
            tile, first_step, steps = tile_and_steps(schedule, piece)
            product, (top, left, first, end) = locate(schedule, output, tile, rank)
            if schedule.groups:
                end = int32(output.rows - top if end > first else 0)
            a_start = top - product * output.rows if a_transposed else top
            b_start = left if b_transposed else left + product * output.columns
            a_bytes, a = aim_a(maps[0:2], product, a_start, end, rank_n)
            b_bytes, b = aim_b(maps[2:4], product, b_start, int32(output.columns - left), rank_m)
            k, last_k = int32(first_step * tile_k), int32((first_step + steps) * tile_k)
            if piece == first_piece:  # so that all of the above overlaps the previous kernel's end
                _take_over(schedule)
            while k < last_k:
                slot, full = ring + stage * stage_bytes, full_barrier(ring, stage)
                op.mbarrier_wait(empty_barrier(ring, stage), phase)
                op.mbarrier_expect(full, a_bytes + b_bytes)
                load_a(a, slot, k, full, along_n << rank_m)
                load_b(b, slot, k, full, along_m << rank - rank_m)
                k = int32(k + tile_k)
                stage, phase = advance(stage, phase)
            piece = int32(piece + cuda.gridDim.x // cluster)
        for _ in range(stages):  # outlive the other blocks' last arrivals on our barriers
            op.mbarrier_wait(empty_barrier(ring, stage), phase)
            stage, phase = advance(stage, phase)

    return produce


def _consumer(variant: Wgmma) -> Callable[..., None]:
    """Make the device function of the warps that multiply and store."""
    types, count, cluster = variant.types, variant.free // 2, variant.kernel.cluster
    stage_bytes, ring_bytes = variant.stage_bytes, variant.stages * variant.stage_bytes
    swapped, staged, hold = variant.swapped, variant.staged, variant.hold
    boxes, tile_boxes = variant.boxes, variant.tile_boxes
    full_barrier, empty_barrier = _barriers(variant)
    advance, locate = _shared_functions(variant)

    promote, halves, half_bytes = variant.promotes, variant.parts == 2, count * STEP_BYTES
    zeros, registers = op.zeros(types.accumulator, count), op.letter(types.accumulator) * count
    add_first, add_last = (
        products.add(types, count, i, variant.parts) for i in (0, variant.parts - 1)
    )
    start_step, whole_step = products.wgmma_start(variant), products.wgmma_alone(variant)
    previous_step_done, all_steps_done = op.wgmma_wait(1, registers), op.wgmma_wait(0, registers)

    runs = epilogue.tensor_core_runs(16, variant.free)
    store = epilogue.storer(
        variant, epilogue.swap_sides(runs) if swapped else runs, only_partials=staged
    )
    pack, nothing_held = staging.pack(types, count), (int32(0),) * (count // 2)
    store_box, all_boxes_free = staging.box_storer(variant), op.tma_store_wait(0)

    @inline
    def release_stage(remote_empty: int, stage: int) -> None:
        """Tell a block's producer that this warp has read the stage."""
        op.mbarrier_arrive(remote_empty + BARRIER_BYTES * stage)

    @inline
    def is_idle(output: Output, where: epilogue.Where, warp: int) -> bool:
        """Whether the warpgroup has nothing to store."""
        _, left, first, end = where
        start = warp >> 2 << 6  # four warps are a warpgroup, which owns 64 of the fixed side
        columns = output.columns - left
        if swapped:
            return (end <= first) | (columns <= start)
        return (end <= max(first, start)) | (start + 64 <= first) | (columns <= 0)

    @inline
    def warps_part(where: epilogue.Where, warp: int) -> epilogue.Where:
        (top, left, first, end), start = where, warp * 16
        if swapped:
            return top, int32(left + start), first, end
        return int32(top + start), left, int32(first - start), int32(end - start)

    @inline
    def consume(
        c: int, output: Output, schedule: Schedule, ring: int, rank: int, warp: int
    ) -> None:
        lane = cuda.threadIdx.x & 31
        # Lane r reports to the empty barriers of the cluster's block r.
        remote_empty = op.mapa(empty_barrier(ring, 0), lane & cluster - 1)
        own_boxes = ring + ring_bytes + warp * boxes * BOX_BYTES
        stage = phase = previous = turn = int32(0)
        where = held_where = turn, turn, turn, turn
        acc, held, index = zeros(), nothing_held, int32(tile_boxes)
        piece = int32(cuda.blockIdx.x // cluster)
        while piece < schedule.pieces:
            tile, _, steps = tile_and_steps(schedule, piece)
            step, busy_steps = int32(0), steps
            if promote:
                acc = zeros()
            while step < busy_steps:
                # A matrix descriptor holds an address in units of 16 bytes, hence each `>> 4`.
                b = int32(((ring & DESCRIPTOR_ADDRESS_MASK) >> 4) + stage * (stage_bytes >> 4))
                a = int32(b + (warp >> 2) * (64 * STEP_BYTES >> 4))
                op.mbarrier_wait(full_barrier(ring, stage), phase)
                if promote:  # while this warpgroup adds, another has the tensor cores
                    if halves:
                        acc, b = add_first(acc, whole_step(a, b)), int32(b + (half_bytes >> 4))
                    sums = whole_step(a, b)
                    if lane < cluster:
                        release_stage(remote_empty, stage)
                    acc = add_last(acc, sums)
                else:
                    acc = previous_step_done(start_step(acc, a, b, step))
                    if (step > 0) & (lane < cluster):
                        release_stage(remote_empty, previous)
                # The tensor cores are busy with this step, which hides the rest of the loop.
                if step == 0:
                    where = locate(schedule, output, tile, rank)[1]
                    busy_steps = op.from_lane0(1 if is_idle(output, where, warp) else steps)
                previous, step = stage, int32(step + 1)
                stage, phase = advance(stage, phase)
                if hold:  # one box of the last tile each step, and all that are left in the last
                    while index < tile_boxes:
                        index, turn = store_box(c, output, held, index, held_where, own_boxes, turn)
                        if step < busy_steps:
                            break
            if not promote:
                acc = all_steps_done(acc)
                if lane < cluster:
                    release_stage(remote_empty, previous)
            while step < steps:  # an idle warpgroup leaves the tensor cores to the others
                op.mbarrier_wait(full_barrier(ring, stage), phase)
                op.warp_sync()  # released sooner, the barrier could lap a lane that still waits
                if lane < cluster:
                    release_stage(remote_empty, stage)
                step = int32(step + 1)
                stage, phase = advance(stage, phase)

            partial = (piece - schedule.whole) * cluster + rank
            piece = int32(piece + cuda.gridDim.x // cluster)
            if staged:  # noqa: SIM102 - numba drops a branch only if its whole test is constant
                if partial < 0:
                    held, index, held_where = pack(acc), int32(0), warps_part(where, warp)
                    if not hold or piece >= schedule.pieces:
                        while index < tile_boxes:
                            index, turn = store_box(
                                c, output, held, index, held_where, own_boxes, turn
                            )
                    continue
            # In each 8 by 8 piece of the sums, four lanes share a row and hold two columns each.
            y, x = warp * 16 + (lane >> 2), (lane & 3) * 2
            if swapped:
                y, x = x, y
            store(acc, output, partial, where, y, x)
        all_boxes_free()

    return consume


def make(variant: Wgmma) -> Callable[..., None]:
    stages, cluster, warps = variant.stages, variant.kernel.cluster, variant.consumer_warps
    full_barrier, empty_barrier = _barriers(variant)
    produce, consume, marks_sm = _producer(variant), _consumer(variant), variant.marks_sm
    declare_cluster, shrink_registers, grow_registers = ptx(""), ptx(""), ptx("")
    if cluster > 1:
        declare_cluster = cluster_of(cluster)
    if warps in REGISTERS:
        shrink_registers, grow_registers = map(op.setmaxnreg, ("dec", "inc"), REGISTERS[warps])

    def gemm(
        a: Any, a_edge: Any, b: Any, b_edge: Any, c: Any, output: Output, schedule: Schedule
    ) -> None:
        maps = grid_constants(a, a_edge, b, b_edge, c)
        declare_cluster()
        ring, rank = shared_base(), cuda.blockIdx.x & cluster - 1
        warp = op.from_lane0(cuda.threadIdx.x >> 5)  # shows ptxas that the value is warp-uniform
        if cuda.threadIdx.x == 0:
            op.prefetch_tensor_maps(maps)
            for i in range(stages):
                op.mbarrier_init(full_barrier(ring, i), 1)
                op.mbarrier_init(empty_barrier(ring, i), warps * cluster)
            op.mbarrier_init_fence()
            op.async_proxy_fence()
        op.block_sync()
        if cluster > 1:
            op.cluster_arrive()
            op.cluster_wait()

        if warp >= warps:
            shrink_registers()
            if warp == warps and op.elect_one():
                produce(maps, output, schedule, ring, rank)
        else:
            grow_registers()
            _take_over(schedule)
            if marks_sm:
                epilogue.mark_sm(output)
            consume(maps[4], output, schedule, ring, rank, warp)

    return gemm
