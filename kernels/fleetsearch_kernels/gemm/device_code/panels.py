"""Loads one operand's panel of a wgmma stage with TMA.

Rows outside a matrix are slow to load, so the share at its edge has a shorter box, and shares
beyond it are left out. What stays in shared memory there reaches no sum that is stored.
"""

from collections.abc import Callable
from typing import Any

from fleetsearch_kernels.gemm.device_code import instructions as op
from fleetsearch_kernels.gemm.device_code.pieces import int32
from fleetsearch_kernels.gemm.device_code.unroll import unroll, unrolled
from fleetsearch_kernels.gemm.variants import STEP_BYTES, Panel
from fleetsearch_kernels.runtime.ptx import inline


def loader(panel: Panel) -> tuple[Callable[..., Any], Callable[..., None]]:
    """Make two device functions.

    `aim(maps, product, start, existing, share)` is called for each tile, which starts at row
    `start` of the stacked operand (transposed: at that column of its product's) and has `existing`
    before the edge. It returns the bytes that a stage will get, and what `load` needs.
    """
    return _transposed(panel) if panel.transposed else _k_major(panel)


def _k_major(panel: Panel) -> tuple[Callable[..., Any], Callable[..., None]]:
    side, share_rows, offset = panel.side, panel.share_rows, panel.offset_bytes
    tma_load = op.tma_load(2, multicast=panel.shares > 1)

    @inline
    def aim(maps: Any, _product: int, start: int, existing: int, share: int) -> Any:
        above = int32(share * share_rows)
        tensor = maps[0] if int32(existing - above) >= share_rows else maps[1]
        size = int32(max(int32(0), min(int32(side), existing)) * STEP_BYTES)
        return size, (tensor, int32(start + above), int32(above * STEP_BYTES), existing > above)

    @inline
    def load(aimed: Any, slot: int, k: int, full: int, blocks: int) -> None:
        tensor, row, within, exists = aimed
        if exists:
            tma_load(slot + offset + within, tensor, k, row, full, blocks)

    return aim, load


def _transposed(panel: Panel) -> tuple[Callable[..., Any], Callable[..., None]]:
    side, share_rows, offset = panel.side, panel.share_rows, panel.offset_bytes
    span_bytes, columns = panel.span_bytes, panel.span_bytes // 2
    tma_load = op.tma_load(3, multicast=panel.shares > 1)

    @inline
    def aim(maps: Any, product: int, start: int, existing: int, share: int) -> Any:
        # `& -columns` rounds down to whole boxes, so with what is added first this rounds up.
        loaded = int32(max(0, min(side, existing + columns - 1 & -columns)))
        return int32(loaded * STEP_BYTES), (maps[0], product, start, loaded, share * share_rows)

    @inline
    @unroll
    def load(aimed: Any, slot: int, k: int, full: int, blocks: int) -> None:
        tensor, product, start, loaded, above = aimed
        for x in unrolled(0, side, columns):
            if x < loaded:
                to = slot + offset + x * STEP_BYTES + above * span_bytes
                tma_load(to, tensor, start + x, k + above, product, full, blocks)

    return aim, load
