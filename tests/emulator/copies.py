"""Asynchronous copies: cp.async, and TMA with its tensor maps."""

import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tests.emulator.access import locator, parameter
from tests.emulator.convert import round_to_tf32
from tests.emulator.errors import EmulationError, IllegalAddress
from tests.emulator.memory import OFFSET_MASK, POISON, GlobalMemory, SharedMemory
from tests.emulator.program import Op, Run, instruction
from tests.emulator.sync import mbarrier_at

# Bytes in each CUtensorMapDataType, and the number of the one that TMA rounds as it loads.
ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)
TFLOAT32 = 11
SWIZZLE_128B = 3


class TensorMap(NamedTuple):
    data_type: int
    address: int
    columns: int
    rows: int
    pitch_bytes: int
    box_rows: int

    def window(self, memory: GlobalMemory, column: int, row: int) -> np.ndarray:
        """The bytes of the box at this corner that lie inside the matrix."""
        size = ELEMENT_BYTES[self.data_type]
        rows = min(self.box_rows, self.rows - row)
        width = min(128, (self.columns - column) * size)
        if min(column, row) < 0 or column * size % 16:
            raise IllegalAddress(f"a box at column {column}, row {row}")
        if min(rows, width) <= 0:
            return np.empty((0, 0), np.uint8)
        low = self.address + row * self.pitch_bytes + column * size
        high = low + (rows - 1) * self.pitch_bytes + width
        memory.check(low, high)
        return np.ndarray((rows, width), "u1", memory.window(low, high), 0, (self.pitch_bytes, 1))


def encode_tensor_map(
    data_type: int,
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int = SWIZZLE_128B,
) -> bytes:
    """cuTensorMapEncodeTiled, with its argument checks: ValueError is its INVALID_VALUE.

    Sizes go innermost first, and `strides` holds the one pitch in bytes. Only two dimensions
    and swizzled boxes 128 bytes wide are modelled.
    """
    (columns, rows), (pitch,), (box_columns, box_rows) = sizes, strides, box
    size = ELEMENT_BYTES[data_type]
    rules = {
        "the address is a multiple of 16": address % 16 == 0,
        "sizes are from 1 to 2^32": all(0 < each <= 2**32 for each in sizes),
        "the pitch is a multiple of 16 under 2^40": pitch % 16 == 0 and pitch < 2**40,
        "the pitch holds a row": pitch >= columns * size,
        "box sides are from 1 to 256": all(0 < each <= 256 for each in box),
        "the box is as wide as its swizzle": swizzle == SWIZZLE_128B and box_columns * size == 128,
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise ValueError(f"a tensor map needs that {' and '.join(broken)}")
    return struct.pack("6Q80x", data_type, address, columns, rows, pitch, box_rows)


@lru_cache(maxsize=4096)
def swizzled(start: int, rows: int, chunks: int, group_stride: int = 1024) -> np.ndarray:
    """Numbers of the 16-byte chunks of a matrix with 128-byte rows: address bits 7-9 flip 4-6."""
    row, chunk = np.ogrid[:rows, :chunks]
    byte = start + row // 8 * group_stride + row % 8 * 128 + chunk * 16
    return (byte ^ byte >> 3 & 0x70) >> 4


def read_chunks(shared: SharedMemory, chunks: np.ndarray) -> np.ndarray:
    """Read as TMA and wgmma do, which see ordinary stores only after a proxy fence."""
    if shared.unfenced[chunks].any():
        raise EmulationError("shared memory was written without fence.proxy.async")
    return shared.data.view("V16")[chunks].view(np.uint8)


@instruction("fence.proxy.async")
def proxy_fence(_op: Op) -> Run:
    def run(warp: Any, _lanes: np.ndarray) -> None:
        unfenced = warp.block.shared.unfenced
        unfenced[unfenced == warp.index + 1] = 0

    return run


@instruction("cp.async.bulk.tensor.2d")
def tensor_copy(op: Op) -> Run:
    loading = op.parts[5].startswith("shared")
    box, tensor = op.operands[:2] if loading else op.operands[1::-1]
    readers = [op.reader(tensor.base, "i8"), op.reader(box, "u4")]
    readers += [op.reader(name, "i4") for name in tensor.coordinates]
    if loading:
        multicast = op.operands[3] if "multicast::cluster" in op.parts else "0"
        readers += [op.reader(op.operands[2], "u4"), op.reader(multicast, "u2")]

    def run(warp: Any, lanes: np.ndarray) -> None:
        for lane in np.flatnonzero(lanes):
            where, address, column, row, *signal = (int(read(warp)[lane]) for read in readers)
            described = TensorMap(*struct.unpack("6Q80x", parameter(warp, where, 128)))
            if address % 128:
                raise IllegalAddress(f"a box at shared address {address:#x}")
            warp.block.shared.find(np.array([address]), 128 * described.box_rows)
            chunks = swizzled(address & OFFSET_MASK, described.box_rows, 8)
            window = described.window(warp.memory, column, row)
            if loading:
                _start_load(warp.block, described, window, chunks, *signal)
            else:
                read_chunks(warp.block.shared, chunks)
                finish = partial(_finish_store, warp.block.shared, window, chunks)
                warp.groups["bulk"].add(np.arange(32) == lane, finish)

    return run


def _start_load(
    sender: Any, tensor: TensorMap, window: np.ndarray, chunks: np.ndarray, barrier: int, mask: int
) -> None:
    box = np.zeros((tensor.box_rows, 128), np.uint8)
    box[: window.shape[0], : window.shape[1]] = window
    if tensor.data_type == TFLOAT32:
        box = round_to_tf32(box.view("f4"))

    def land(block: Any) -> None:
        block.shared.data.view("V16")[chunks] = box.view("V16")
        mbarrier_at(block.cluster, block.base | barrier & OFFSET_MASK).update(0, -box.nbytes)

    for block in sender.cluster.blocks:
        if (mask or 1 << sender.rank) >> block.rank & 1:
            block.shared.data.reshape(-1, 16)[chunks] = POISON
            block.shared.unfenced[chunks] = 0
            block.cluster.in_flight.append(partial(land, block))


def _finish_store(shared: SharedMemory, window: np.ndarray, chunks: np.ndarray, _: Any) -> None:
    window[:] = read_chunks(shared, chunks)[: window.shape[0], : window.shape[1]]


@instruction("cp.async.cg", "cp.async.ca")
def thread_copy(op: Op) -> Run:
    size = int(op.operands[2], 0)
    to = locator(op, op.operands[0], size, "shared")
    source, wanted = op.reader(op.operands[1], "i8"), op.reader(op.operands[-1], "u4")

    def run(warp: Any, lanes: np.ndarray) -> None:
        shared, addresses = to(warp, lanes)
        counts, rows = wanted(warp)[lanes], np.zeros((len(addresses), size), np.uint8)
        if counts.max() > size:
            raise EmulationError("cp.async's source size is more than its copy size")
        if counts.any():
            rows[counts > 0] = warp.memory.load(source(warp)[lanes][counts > 0], size)
            rows *= np.arange(size) < counts[:, None]
        shared.store(addresses, np.full_like(rows, POISON))
        warp.groups["async"].add(
            lanes, lambda due: shared.store(addresses[due[lanes]], rows[due[lanes]])
        )

    return run


@instruction("cp.async.commit_group", "cp.async.bulk.commit_group")
@instruction("wgmma.commit_group", whole_warp=True)
def commit(op: Op) -> Run:
    return lambda warp, lanes: warp.groups[op.parts[op.parts.index("commit_group") - 1]].commit(
        lanes
    )


@instruction("cp.async.wait_group", "cp.async.bulk.wait_group")
@instruction("wgmma.wait_group", whole_warp=True)
def wait(op: Op) -> Run:
    kind, allowed = op.parts[op.parts.index("wait_group") - 1], int(op.operands[0], 0)
    return lambda warp, lanes: warp.groups[kind].wait(lanes, allowed)
