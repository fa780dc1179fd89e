"""Loaded kernels. A cubin is traced back to its PTX, which the emulator runs."""

import ctypes
import os
import re
from functools import partial
from pathlib import Path

from fleetsearch_kernels import operands, probes, timing
from fleetsearch_kernels.build import cache_folder, capability_of
from tests import emulator
from tests.standin.context import ILLEGAL_ADDRESS, INVALID_VALUE, KERNEL_S, Work, active
from tests.standin.exports import Status, require, u64
from tests.standin.machine import Card

INVALID_IMAGE, NO_BINARY_FOR_GPU, LAUNCH_FAILED = 200, 209, 719
GRID_LIMITS = 2**31 - 1, 65535, 65535
BYTES_PER_S = 50e9
HELPERS = {kernel.name for kernel in operands.KERNELS + probes.KERNELS + timing.KERNELS}


class Kernel:
    def __init__(self, image: int, card: Card) -> None:
        cubin = _find(image)
        self.name, arch, _ = cubin.name.split("-")
        require(capability_of(arch) == tuple(card.capability), NO_BINARY_FOR_GPU)
        self.ptx = cubin.with_suffix(".ptx").read_text()
        self.cluster = int((re.findall(r"\.reqnctapercluster (\d+)", self.ptx) or [1])[0])
        self.shared_limit_bytes = 48 * 1024

    def work(self, grid: tuple, block: tuple, shared_bytes: int, parameters: int) -> Work:
        fits = all(1 <= side <= limit for side, limit in zip(grid, GRID_LIMITS, strict=True))
        require(fits and shared_bytes <= self.shared_limit_bytes, INVALID_VALUE)
        now = active()
        if self.name == timing.DELAY.name:
            cycles = u64.from_address(u64.from_address(parameters).value).value
            return Work(self.name, lambda: None, cycles / now.card.clock_mhz / 1e6)

        sizes = emulator.parameter_sizes(self.ptx)
        pointers = (u64 * len(sizes)).from_address(parameters)
        values = tuple(map(ctypes.string_at, pointers, sizes))
        run = partial(_emulate, self.ptx, grid, block, shared_bytes, values)
        work = Work(self.name, run, key=(self.name, grid, values))
        numbers = [int.from_bytes(value, "little") for value in values]
        if self.name == operands.FILL.name:
            work.overwrites, now.filled = True, [*now.filled[-1:], tuple(numbers[1:3])]
        elif self.name == operands.DIGEST.name and numbers[0] == numbers[-1]:
            work.name, work.spans = "evict", [(numbers[0], 8 * numbers[1] * numbers[2])]
            work.run = run if now.trace is not None else lambda: None
        elif self.name in (probes.ELEMENTWISE.name, probes.ROW_SUM.name):
            work.seconds = KERNEL_S + grid[0] * 4 * probes.GRANULE / BYTES_PER_S
        elif self.name not in HELPERS and len(now.filled) == 2:
            # A product, whose size is taken from its operands'. That is right for layout nt.
            (m, k), (n, _) = now.filled
            work.shape, work.seconds = (m, n, k), now.product_s(m * n * k)
        return work


def tensor_map(element: int, address: int, sides: tuple, pitch: int, box: tuple, swizzle: int):
    try:
        return emulator.encode_tensor_map(element, address, sides, [pitch], box, swizzle)
    except ValueError as error:
        raise Status(INVALID_VALUE) from error


def _emulate(*launch) -> None:
    allocations = [(start, len(block)) for start, block in active().memory.blocks.items()]
    try:
        emulator.launch(*launch, allocations=allocations)
    except emulator.IllegalAddress as error:
        raise Status(ILLEGAL_ADDRESS) from error
    except emulator.Trap as error:
        raise Status(LAUNCH_FAILED) from error


def _find(image: int) -> Path:
    """The file that this ELF image was read from. Its header says where its tables end."""
    header = ctypes.string_at(image, 64)
    require(header.startswith(b"\x7fELF"), INVALID_IMAGE)
    known = ctypes.string_at(
        image, max(int.from_bytes(header[i : i + 8], "little") for i in (32, 40))
    )
    for folder in filter(None, [os.environ.get("FLEETSEARCH_CUBINS"), cache_folder()]):
        for cubin in Path(folder).glob("*.cubin"):
            if 0 <= cubin.stat().st_size - len(known) < 8192 and cubin.read_bytes().startswith(
                known
            ):
                return cubin
    raise Status(INVALID_IMAGE)
