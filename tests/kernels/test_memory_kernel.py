"""The memory test's kernel, in the emulator and as machine code."""

import re
import struct

import numpy as np
import pytest

from fleetsearch_kernels.diagnostics import memory_sweep
from fleetsearch_kernels.diagnostics.memory_sweep import BLOCK_BYTES, SWEEP, Chunk, Errors
from fleetsearch_kernels.runtime import toolchain
from fleetsearch_kernels.runtime.build import build
from tests import emulator

WORDS = 3 * BLOCK_BYTES // 8  # for two blocks, so that only one of them goes round again
FIRST, ZEROS, ALTERNATING = memory_sweep.patterns(3)


def aligned(count):
    room = np.zeros(count + 2, np.uint64)
    return room[room.ctypes.data % 16 // 8 :][:count]


def sweep(memory, old, new):
    chunk, report = Chunk(memory.ctypes.data, memory.nbytes), aligned(4)
    patterns = *memory_sweep._arguments(old), *memory_sweep._arguments(new)
    values = chunk.address, 0, chunk.size_bytes, *patterns, report.ctypes.data
    params = [
        struct.pack("i" if letter == "r" else "q", value)
        for letter, value in zip(SWEEP.signature, values, strict=True)
    ]
    ptx, allocations = build(SWEEP, "sm_90a").ptx.read_text(), [chunk, (report.ctypes.data, 32)]
    emulator.launch(ptx, 2, SWEEP.threads, 0, params, allocations=allocations)
    return memory_sweep._errors(chunk, *report.tolist()) if report.any() else None


def test_patterns_differ_at_every_address_and_their_inverses_in_every_bit():
    memory = aligned(WORDS)
    assert sweep(memory, None, FIRST) is None
    written = memory.copy()
    assert written.tolist() == [FIRST.word(memory.ctypes.data + 8 * i) for i in range(WORDS)]
    assert len(set(written.tolist())) == WORDS
    assert sweep(memory, FIRST, FIRST.inverse) is None
    assert sweep(memory, FIRST.inverse, None) is None
    assert np.array_equal(memory, ~written)
    assert (ZEROS.inverse.word(8), ALTERNATING.word(8)) == (2**64 - 1, 0x5555555555555555)


@pytest.mark.parametrize("seed", range(6))
def test_the_first_wrong_word_is_reported_with_its_own_bits(seed):
    rng, memory = np.random.default_rng(seed), aligned(WORDS)
    sweep(memory, None, FIRST)
    places = np.sort(rng.choice(WORDS, [1, 3, 200][seed % 3], replace=False))
    flips = rng.integers(1, 2**64, len(places), np.uint64)
    memory[places] ^= flips
    assert sweep(memory, FIRST, ZEROS) == Errors(
        Chunk(memory.ctypes.data, memory.nbytes),
        len(places),
        int(np.bitwise_or.reduce(flips)),
        memory.ctypes.data + 8 * int(places[0]),
        int(flips[0]),
    )
    assert not memory.any()


def test_two_addresses_that_share_cells_show():
    memory = aligned(WORDS)
    sweep(memory, None, FIRST)
    memory[:2048] = memory[4096:]  # as if one address line were stuck
    errors = sweep(memory, FIRST, None)
    assert (errors.words, errors.first_address) == (2048, memory.ctypes.data)


OTHER_ARCHS = "sm_75", "sm_80", "sm_100", "sm_120"


@pytest.mark.parametrize(
    "arch", ["sm_90a", *(pytest.param(each, marks=pytest.mark.exhaustive) for each in OTHER_ARCHS)]
)
def test_four_wide_loads_that_miss_l1_are_in_flight_together(arch):
    made = build(SWEEP, arch)
    assert " 0 bytes stack frame, 0 bytes spill stores" in made.log.read_text()
    sass = toolchain.run("nvdisasm", "-c", made.cubin)
    loads, stores = re.findall(r" LDG\S*", sass), re.findall(r" STG\S*", sass)
    assert (len(loads), len(stores)) == (4, 4)
    assert all(".128.STRONG.GPU" in load for load in loads)
    assert all(".128" in store for store in stores)
    first_load = re.search(r" LDG\S* R(\d+),", sass)
    until_last = sass[first_load.end() : sass.rindex(" LDG")]
    assert not re.search(rf"LOP3\S* .*\bR{first_load[1]}\b", until_last), "it waits for a load"
