"""Loaded kernels. A cubin is traced back to its PTX, which the emulator runs."""

import ctypes
import os
import re
from functools import partial
from pathlib import Path

import numpy as np

from fleetsearch_kernels.diagnostics import probes
from fleetsearch_kernels.operands import matrix_ops
from fleetsearch_kernels.runtime.build import cache_folder, capability_of
from fleetsearch_kernels.timing import cycle_counter, rotation
from tests import emulator
from tests.standin.context import ILLEGAL_ADDRESS, INVALID_VALUE, KERNEL_S, Work, active, preparing
from tests.standin.exports import Status, require, u64
from tests.standin.extensions import Launch, kernel_rule, rule_for
from tests.standin.machine import Card

INVALID_IMAGE, NO_BINARY_FOR_GPU, LAUNCH_FAILED = 200, 209, 719
GRID_LIMITS = 2**31 - 1, 65535, 65535
BYTES_PER_S = 50e9
EPOCH_NS = 1_800_000_000 * 10**9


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
        sizes = emulator.parameter_sizes(self.ptx)
        pointers = (u64 * len(sizes)).from_address(parameters)
        values = tuple(map(ctypes.string_at, pointers, sizes))
        run = partial(_emulate, self.ptx, grid, block, shared_bytes, values)
        work = Work(self.name, run, key=(self.name, grid, values))
        (rule_for(self.name) or product)(Launch(self.name, grid, block, values), work)
        return work


def product(_launch: Launch, work: Work) -> None:
    """The whole of the latest product. Operands that no backend made are taken for layout nt."""
    now = active()
    if now.gemm:
        work.shape, work.seconds = tuple(now.gemm.shape), now.product_s(now.gemm.operations // 2)
    elif len(now.filled) == 2:
        (m, k), (n, _) = now.filled
        work.shape, work.seconds = (m, n, k), now.product_s(m * n * k)


@kernel_rule("reduce*", *(each.name for each in matrix_ops.KERNELS + probes.KERNELS))
def _helper(_launch: Launch, _work: Work) -> None:
    """Emulated, in a launch's fixed time."""


@kernel_rule(rotation.DELAY.name)
def _delay(launch: Launch, work: Work) -> None:
    work.run, work.seconds = lambda: None, launch.numbers[0] / active().card.clock_mhz / 1e6


@kernel_rule(cycle_counter.STAMP.name)
def _stamp(launch: Launch, work: Work) -> None:
    """Each SM's counter started at a time of its own, and blocks do not always start on SM 0."""
    now, (address,), blocks = active(), launch.numbers, launch.grid[0]

    def write() -> None:
        memory = now.memory.bytes_at(address, blocks * cycle_counter.RECORD.itemsize)
        records = np.frombuffer(memory, cycle_counter.RECORD)
        records["sm"] = (np.arange(blocks) + address // 8) % now.card.sm_count
        records["cycles"] = records["sm"] * 10**9 + round(now.cycles)
        records["ns"] = EPOCH_NS + round(now.device_s * 1e9)

    work.run, work.always = write, True


@kernel_rule(matrix_ops.FILL.name)
def _fill(launch: Launch, work: Work) -> None:
    now = active()
    now.filled, now.gemm = [*now.filled[-1:], tuple(launch.numbers[1:3])], preparing()
    work.overwrites = True


@kernel_rule(matrix_ops.DIGEST.name)
def _digest(launch: Launch, work: Work) -> None:
    address, rows, columns, *_, out = launch.numbers
    if address == out:  # only the eviction writes over what it reads
        work.name, work.spans = "evict", [(address, 8 * rows * columns)]
        if active().trace is None:
            work.run = lambda: None


@kernel_rule(probes.ELEMENTWISE.name, probes.ROW_SUM.name)
def _probe(launch: Launch, work: Work) -> None:
    bytes_per_s = active().card.facts.get("bytes_per_s", BYTES_PER_S)
    work.seconds = KERNEL_S + launch.grid[0] * 4 * probes.GRANULE / bytes_per_s


def tensor_map(element: int, address: int, sides: tuple, strides: tuple, box: tuple, swizzle: int):
    try:
        return emulator.encode_tensor_map(element, address, sides, strides, box, swizzle)
    except ValueError as error:
        raise Status(INVALID_VALUE) from error


def _emulate(*launch, **how) -> None:
    allocations = [(start, len(block)) for start, block in active().memory.blocks.items()]
    try:
        emulator.launch(*launch, allocations=allocations, **how)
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
