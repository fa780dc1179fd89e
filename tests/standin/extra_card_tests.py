"""The card tests on the stand-in. `Card.planted` may hold:

stuck_bits  [[offset, bit, value], ...], by offset among the memory that is being tested
bad_sm      an SM whose multiplications all have their last bit set; it takes 3 SMs to name one
bad_lane    the only lane of each of its warps that does so
emulate     run the marked products in the emulator although no SM is bad
link_gbs    [to the device, to the host]; by default 85% of what `Card.nvml["pcie"]` carries
bad_copy    the number, from 1, of a pinned copy that flips a bit and is sent again
integrated, coherent    the device attributes
"""

import ctypes
import mmap
from functools import partial

import numpy as np

from fleetsearch.records.history import PcieLink
from fleetsearch_kernels.diagnostics.memory_sweep import BLOCK_BYTES, SWEEP
from tests import emulator
from tests.standin import driver, nvml
from tests.standin.context import INVALID_VALUE, KERNEL_S, Work, active
from tests.standin.exports import put, require, u32, u64
from tests.standin.extensions import Launch, device_attributes, driver_function, kernel_rule
from tests.standin.kernels import BYTES_PER_S

device_attributes[18] = lambda card: card.planted.get("integrated", False)
device_attributes[100] = lambda card: card.planted.get("coherent", False)

pinned: dict[int, mmap.mmap] = {}
_copies: list[tuple[int, int]] = []  # to and from, since pinned memory was last allocated
_swept: list[tuple[int, int]] = []  # the chunks of this sweep so far, with their reports
_pageable = driver.cuMemcpyHtoDAsync, driver.cuMemcpyDtoHAsync


@kernel_rule(SWEEP.name)
def _sweep(launch: Launch, work: Work) -> None:
    """Only the blocks that hold a planted fault are emulated. No others are touched."""
    base, _, size_bytes, checks, _, _, writes, _, _, report = launch.numbers
    card, emulate = active().card, work.run
    active().memory.bytes_at(base, size_bytes)
    moved_bytes = size_bytes * (2 if checks and writes else 1)
    work.seconds = KERNEL_S + moved_bytes / card.facts.get("bytes_per_s", BYTES_PER_S)
    _swept[:] = [each for each in _swept if each[1] < report] + [(size_bytes, report)]
    first = sum(size for size, _ in _swept[:-1])
    stuck = [
        (offset - first, bit, value)
        for offset, bit, value in card.planted.get("stuck_bits", ())
        if 0 <= offset - first < size_bytes
    ]

    def run() -> None:
        ptx, _, block, shared_bytes, values = emulate.args
        for begin in {offset // BLOCK_BYTES * BLOCK_BYTES for offset, _, _ in stuck}:
            ends = (end.to_bytes(8, "little") for end in (begin, begin + BLOCK_BYTES))
            emulate.func(ptx, 1, block, shared_bytes, (values[0], *ends, *values[3:]))
        for offset, bit, value in stuck:
            word = u64.from_address(base + offset)
            word.value = word.value & ~(1 << bit) | value << bit

    work.run = run


@kernel_rule("*_marked")
def _marked(launch: Launch, work: Work) -> None:
    """On a healthy card the blocks only say where they ran, which leaves their tiles alike."""
    card = active().card
    bad_sm = card.planted.get("bad_sm")

    def corrupt(sm: int, results: np.ndarray) -> np.ndarray:
        if sm != bad_sm:
            return results
        bits = results.view(f"u{results.itemsize}").copy()
        bits[..., card.planted.get("bad_lane", slice(None))] |= 1
        return bits.view(results.dtype)

    def place(block: int) -> int:
        return card.sm_count - 1 - block

    def mark() -> None:
        from fleetsearch_kernels.runtime.device import open_gpu

        blocks = launch.grid[0]
        (u32 * blocks).from_address(open_gpu().workspace.address)[:] = [*map(place, range(blocks))]

    emulated = partial(work.run, chip=emulator.Chip(card.sm_count, place, corrupt=corrupt))
    work.run = emulated if bad_sm is not None or card.planted.get("emulate") else mark


@driver_function
def cuMemHostAlloc(address: u64, size: u64, _flags: u32):
    block = mmap.mmap(-1, size)
    pinned[start := ctypes.addressof(ctypes.c_char.from_buffer(block))] = block
    _copies.clear()
    put(address, start, u64)


@driver_function
def cuMemFreeHost(address: u64):
    require(pinned.pop(address, None), INVALID_VALUE)


@driver_function
def cuMemcpyHtoDAsync(to: u64, source: u64, size: u64, stream: u64):
    (partial(_copy, 0) if source in pinned else _pageable[0])(to, source, size, stream)


@driver_function
def cuMemcpyDtoHAsync(to: u64, source: u64, size: u64, stream: u64):
    (partial(_copy, 1) if to in pinned else _pageable[1])(to, source, size, stream)


def _copy(direction: int, to: int, source: int, size_bytes: int, stream: int) -> None:
    """A copy that has been made before moves only its first page, where faults are planted."""
    now = active()
    card = now.card
    now.memory.bytes_at((to, source)[direction], size_bytes, INVALID_VALUE)
    moved_bytes = mmap.PAGESIZE if (to, source) in _copies else size_bytes
    _copies.append((to, source))
    is_bad = len(_copies) == card.planted.get("bad_copy")

    def run() -> None:
        ctypes.memmove(to, source, moved_bytes)
        if is_bad:
            u64.from_address(to).value ^= 1
            card.nvml["pcie_replays"] = card.nvml.get("pcie_replays", 0) + 1

    usual_gbs = 0.85 * PcieLink(*card.nvml.get("pcie", nvml.FACTS["pcie"])).gbs
    gbs = card.planted.get("link_gbs", [usual_gbs] * 2)[direction]
    now.enqueue(stream, Work("pinned copy", run, size_bytes / gbs / 1e9))
    nvml.copying = lambda: now.host_s < now.device_s
