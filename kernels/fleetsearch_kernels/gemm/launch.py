"""Turns a variant and three matrices into launches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.arguments import Operands, Output, Schedule, group_table
from fleetsearch_kernels.gemm.variants import (
    BOX_ROWS,
    REDUCE_RUN,
    REDUCE_THREADS,
    VECTOR_BYTES,
    Plan,
    Unsupported,
    Variant,
    Wgmma,
    reduce_kernel,
)
from fleetsearch_kernels.runtime import driver
from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.matrix import DeviceMatrix

MAX_INDEX = 2**30  # of a side, a pitch in bytes or a piece: sums of two then fit in 32 bits
_STORED = {"nt": "A[M,K], B[N,K]", "nn": "A[M,K], B[K,N]", "tn": "A[K,M], B[K,N]"}


@dataclass(frozen=True)
class Launcher:
    """Runs plans on one GPU. Products that share a launcher must share a stream."""

    load: Callable[[Kernel], driver.Function]
    sm_count: int
    workspace: int
    workspace_bytes: int

    def bind(
        self,
        plan: Plan,
        a: DeviceMatrix,
        b: DeviceMatrix,
        c: DeviceMatrix,
        layout: str = "nt",
        groups: Sequence[int] = (),
    ) -> driver.Launch:
        """Return what enqueues the product, which may overwrite the rest of a row's last 16 bytes.

        The matrices are as stored. With `groups`, A and C hold each group's rows in turn, and B is
        a batch with one matrix for each group. Do not call this while a stream is being captured.
        """
        variant, cluster = plan.variant, plan.variant.kernel.cluster
        _check_sides(a, b, c, layout, groups)
        _check_storage(variant, a, b, c, layout)
        function = self.load(variant.kernel)
        at_once = function.resident_clusters if cluster > 1 else self.sm_count
        if not at_once:
            raise Unsupported(f"this device cannot hold a cluster of {variant.name}")
        operands, height = Operands.of(a, b, layout), variant.m * variant.cluster_m
        tiles_m = sum(-(-rows // height) for rows in groups or [c.rows])
        schedule = Schedule.of(
            tiles_m * c.batch,
            -(-c.columns // (variant.n * variant.cluster_n)),
            -(-operands.depth_bytes // (variant.k * variant.types.operand_bytes)),
            band=max(1, plan.band_rows // height),
            splits=plan.splits,
            at_once=at_once,
        )
        # A wgmma kernel is persistent: each cluster takes every at_once-th piece.
        blocks = schedule.pieces
        if isinstance(variant, Wgmma):
            blocks = min(at_once, schedule.pieces) * cluster
        tile_bytes = variant.m * variant.n * variant.types.accumulator.itemsize
        if (schedule.pieces - schedule.whole) * cluster * tile_bytes > self.workspace_bytes:
            raise Unsupported(f"the partial sums of {plan.name} do not fit in the workspace")
        if variant.marks_sm and (plan.splits > 1 or 4 * blocks > self.workspace_bytes):
            raise Unsupported(f"{plan.name} has no room in the workspace for its marks")
        if max(schedule.pieces, schedule.steps * schedule.splits) > MAX_INDEX:
            raise Unsupported(f"too many pieces for {plan.name}")
        table = function.constant(group_table(groups, height).tobytes()) if groups else 0
        schedule = schedule._replace(product_tiles_m=tiles_m, groups=table)

        shared = *Output.of(c, self.workspace), *schedule
        inputs = _tensor_maps(variant, a, b, c) if isinstance(variant, Wgmma) else operands
        multiply = function.bind(blocks, *inputs, *shared, early=plan.early)
        if schedule.splits == 1:
            return multiply

        elements = min(variant.m, c.rows) * variant.n
        grid = schedule.split_tiles * cluster, -(-elements // (REDUCE_THREADS * REDUCE_RUN))
        sides = variant.m, variant.n, variant.cluster_m, variant.cluster_n
        add_up = self.load(reduce_kernel(variant)).bind(grid, *sides, *shared, early=plan.early)

        def both(stream: Any) -> None:
            multiply(stream)
            add_up(stream)

        return both


def _tensor_maps(
    variant: Wgmma, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix
) -> Iterator[driver.TensorMap]:
    """For each operand, a whole share and the shorter one at its edge. Then C."""
    to_tf32 = variant.dtype == "tf32"  # wgmma itself would truncate
    for matrix, panel in zip((a, b), variant.panels, strict=True):
        rows = panel.share_rows
        if panel.transposed:  # past its last K, each matrix of a batch must give zeros
            yield from [driver.tensor_map(matrix, rows, panel.span_bytes, batched=True)] * 2
        else:
            whole, rest = driver.tensor_map(matrix, rows, to_tf32=to_tf32), matrix.rows % rows
            yield whole
            yield driver.tensor_map(matrix, rest, to_tf32=to_tf32) if rest else whole
    yield driver.tensor_map(c, BOX_ROWS)


def _check_sides(
    a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix, layout: str, groups: Sequence[int]
) -> None:
    if layout not in _STORED:
        raise Unsupported(f"the layout must be one of {', '.join(_STORED)}, not {layout!r}")
    m, k = (a.columns, a.rows) if layout == "tn" else (a.rows, a.columns)
    n, depth = (b.rows, b.columns) if layout == "nt" else (b.columns, b.rows)
    if (m, n, k) != (c.rows, c.columns, depth):
        raise Unsupported(f"the matrices are not {_STORED[layout]} and C[M,N]")
    if not groups:
        if not a.batch == b.batch == c.batch:
            raise Unsupported(f"A, B and C are batches of {a.batch}, {b.batch} and {c.batch}")
    elif layout == "tn":
        raise Unsupported("groups need layout nt or nn")
    elif (a.batch, b.batch, c.batch) != (1, len(groups), 1):
        raise Unsupported(f"{len(groups)} groups need one A, one C and a batch of as many B")
    elif min(groups) < 0 or sum(groups) != m:
        raise Unsupported(f"the groups' rows must be counts that add up to A's {m}")


def _check_storage(
    variant: Variant, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix, layout: str
) -> None:
    if layout != variant.layout:
        raise Unsupported(f"{variant.name} multiplies layout {variant.layout}, not {layout}")
    if layout not in catalog.layouts(variant.family, variant.dtype):
        raise Unsupported(f"the {variant.family} kernel has no layout {layout} in {variant.dtype}")
    types = variant.types
    for matrix, element in (a, types.operand), (b, types.operand), (c, types.output):
        if matrix.element != element:
            raise Unsupported(f"{variant.name} needs {element}, not {matrix.element}")
        if matrix.address % VECTOR_BYTES or matrix.pitch_bytes % VECTOR_BYTES:
            raise Unsupported(f"rows must start on multiples of {VECTOR_BYTES} bytes")
        if min(matrix.batch, matrix.rows, matrix.columns) < 1 or matrix.pitch < matrix.columns:
            raise Unsupported("a matrix is empty, or its rows overlap")
        if max(matrix.stacked.rows, matrix.pitch_bytes) > MAX_INDEX:
            raise Unsupported(f"a matrix has more than {MAX_INDEX} rows, or bytes in a row")
