"""Taking the device's free memory, and passing over it with patterns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.device import MIB, Buffer, Gpu
from fleetsearch_kernels.runtime.driver import CudaError, call

THREADS, BLOCKS_PER_SM = 256, 3  # a fourth block would leave Blackwell too few registers
BLOCK_BYTES = 64 * THREADS  # what a block passes over at a time
PAGE_BYTES = 2 * MIB
LARGEST_CHUNK_BYTES = 2048 * MIB  # a launch then ends long before a display's watchdog would act
MOST_WORDS = LARGEST_CHUNK_BYTES // 8
REPORT_WORDS = 4
SWEEP = Kernel(
    "memory_sweep",
    "fleetsearch_kernels.diagnostics.memory_kernel:make_sweep",
    (THREADS, MOST_WORDS),
    "lllrllrlll",
    THREADS,
    blocks_per_sm=BLOCKS_PER_SM,
)
KERNELS = (SWEEP,)
_ALL_BITS = 2**64 - 1


@dataclass(frozen=True)
class Pattern:
    """A pattern of memory, in which the 64-bit word at an address is `address / 8 * step + start`.

    With an odd step no two words are alike, so two addresses that share a cell show.
    """

    step: int
    start: int

    @property
    def inverse(self) -> "Pattern":
        return Pattern(-self.step & _ALL_BITS, self.start ^ _ALL_BITS)

    def word(self, address: int) -> int:
        return (address // 8 * self.step + self.start) & _ALL_BITS


class Chunk(NamedTuple):
    """One allocation of device memory."""

    address: int
    size_bytes: int


class Errors(NamedTuple):
    """The wrong words of one chunk."""

    chunk: Chunk
    words: int
    every_bit: int
    first_address: int
    first_bits: int


def patterns(count: int) -> list[Pattern]:
    """A fixed sequence of patterns. The second is all zeros, and the third alternates its bits."""
    drawn = np.random.default_rng(0).integers(2**64, size=(count, 2), dtype=np.uint64).tolist()
    first, *rest = (Pattern(step | 1, start) for step, start in drawn)
    return [first, Pattern(0, 0), Pattern(0, _ALL_BITS // 3), *rest][:count]


@contextmanager
def borrowed(gpu: Gpu, size_bytes: int) -> Iterator[list[Chunk]]:
    """Allocate as much of `size_bytes` as the driver will give, and free it afterwards."""
    chunks, most_bytes = [], LARGEST_CHUNK_BYTES
    with ExitStack() as buffers:
        while wanted := min(most_bytes, size_bytes) // PAGE_BYTES * PAGE_BYTES:
            buffer = Buffer(gpu.stream)
            try:
                chunks.append(Chunk(buffer.reserve(wanted), wanted))
            except CudaError as error:
                if error.code != cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                    raise
                most_bytes = wanted // 2
            else:
                buffers.callback(buffer.release)
                size_bytes -= wanted
        yield chunks


def sweep(
    gpu: Gpu, chunks: list[Chunk], old: Pattern | None, new: Pattern | None
) -> tuple[list[Errors], float]:
    """Check that the chunks hold `old` and write `new`. Return what was wrong, and the seconds.

    Every sweep goes in the same order, so between a word's writing and its reading all the other
    memory passes through the L2 cache, which no instruction can go past.
    """
    function, (start, end) = gpu.function(SWEEP), gpu.events(2)
    reports, report_bytes = gpu.workspace.address, 8 * REPORT_WORDS
    gpu.set_words(reports, len(chunks) * report_bytes, 0)
    call(cu.cuEventRecord, start, gpu.stream)
    for number, (address, size_bytes) in enumerate(chunks):
        blocks = min(gpu.sm_count * BLOCKS_PER_SM, size_bytes // BLOCK_BYTES)
        arguments = *_arguments(old), *_arguments(new), reports + number * report_bytes
        function.bind(blocks, address, 0, size_bytes, *arguments)(gpu.stream)
    call(cu.cuEventRecord, end, gpu.stream)
    words = gpu.download(reports, len(chunks) * REPORT_WORDS, np.uint64)
    each = zip(chunks, words.reshape(-1, REPORT_WORDS).tolist(), strict=True)
    errors = [_errors(chunk, *report) for chunk, report in each if report[0]]
    return errors, call(cu.cuEventElapsedTime, start, end) / 1e3


def _arguments(pattern: Pattern | None) -> list[int]:
    if pattern is None:
        return [0, 0, 0]
    return [1, *np.array([pattern.step, pattern.start], np.uint64).view(np.int64).tolist()]


def _errors(chunk: Chunk, words: int, every_bit: int, low: int, high: int) -> Errors:
    """Unpack a chunk's report.

    The top half of `low` and of `high` counts down to the first bad word, so that an atomic maximum
    finds it. Their bottom halves hold the two halves of that word's wrong bits.
    """
    address = chunk.address + 8 * (MOST_WORDS - (low >> 32))
    first_bits = (high & 0xFFFFFFFF) << 32 | low & 0xFFFFFFFF
    return Errors(chunk, words, every_bit, address, first_bits)
