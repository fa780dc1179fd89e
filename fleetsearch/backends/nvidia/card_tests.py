"""The card tests of every backend that drives an NVIDIA GPU through our kernels' package."""

import time
from dataclasses import replace
from functools import reduce
from operator import or_
from statistics import median

import pynvml
from cuda.bindings import driver as cu

from fleetsearch.backends.nvidia.nvml_history import NvmlCardTests, read_pcie, whole_card
from fleetsearch.backends.nvidia.nvml_sensors import Sensors, increase
from fleetsearch.hardware.sm_vote import SmVote
from fleetsearch.hardware.workloads import BEYOND_CACHE
from fleetsearch.records.card_tests import BadWord, LinkTest, MemoryTest, SmTest
from fleetsearch.records.history import PcieLink
from fleetsearch_kernels.diagnostics import memory_sweep, same_tiles
from fleetsearch_kernels.diagnostics.memory_sweep import Chunk, Errors, Pattern
from fleetsearch_kernels.diagnostics.round_trips import COPY_BYTES, RoundTrips
from fleetsearch_kernels.runtime.device import MIB, Gpu
from fleetsearch_kernels.runtime.driver import call

SPARE_BYTES = 64 * MIB  # for the driver's own needs
MOST_OWN_BYTES = 4096 * MIB  # far more than our context and workspace take
MOST_PATTERNS = 32
PASSES_PER_PATTERN = 4  # it and its inverse are each written and read
FEWEST_OPERANDS, MOST_OPERANDS = 2, 16  # sets for each type: one plain and one that cancels
LINK_READINGS, MOST_TRIPS = 4, 128

_Attribute = cu.CUdevice_attribute
_INTEGRATED = _Attribute.CU_DEVICE_ATTRIBUTE_INTEGRATED
# Set where a coherent link joins card and CPU, as on Grace. PCIe then carries none of the data.
_COHERENT = _Attribute.CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES


class CudaCardTests(NvmlCardTests):
    """The tests of memory, SMs and the host link, which run our own kernels."""

    def __init__(self, gpu: Gpu, dtype: str, sensors: Sensors) -> None:
        super().__init__(sensors)
        self._gpu, self._dtype = gpu, dtype

    def memory(self, seconds: float) -> MemoryTest:
        gpu = self._gpu
        gpu.load(memory_sweep.KERNELS)  # while there is room for it
        gpu.release_arena()
        free_bytes, total_bytes = call(cu.cuMemGetInfo)
        held_back = self._why_hold_back(total_bytes - free_bytes)
        wanted_bytes = free_bytes // 2 if held_back else max(0, free_bytes - SPARE_BYTES)
        with memory_sweep.borrowed(gpu, wanted_bytes) as chunks:
            tested_bytes = sum(chunk.size_bytes for chunk in chunks)
            if tested_bytes < BEYOND_CACHE * gpu.l2_bytes:
                return MemoryTest(0, total_bytes, held_back="too little memory is free")
            untested = MemoryTest(tested_bytes, total_bytes, held_back=held_back)
            return self._sweep(chunks, seconds, untested)

    def _why_hold_back(self, used_bytes: int) -> str:
        """Why the memory test must leave memory for others. Empty if it may take it all."""
        if self._gpu.attribute(_INTEGRATED):
            return "the host uses the same memory"
        if self.sensors.other_processes() or used_bytes > MOST_OWN_BYTES:
            return "another process is using the card"
        if self.sensors.ask(pynvml.nvmlDeviceGetDisplayActive):
            return "the card drives a display"
        return ""

    def _sweep(self, chunks: list[Chunk], seconds: float, result: MemoryTest) -> MemoryTest:
        wrong: list[tuple[Pattern, Errors]] = []
        held: Pattern | None = None
        spent_s, count = 0.0, 0

        def replace_with(new: Pattern | None) -> None:
            nonlocal held, spent_s
            errors, sweep_s = memory_sweep.sweep(self._gpu, chunks, held, new)
            if held:
                wrong.extend((held, each) for each in errors)
            held, spent_s = new, spent_s + sweep_s

        for pattern in memory_sweep.patterns(MOST_PATTERNS):
            replace_with(pattern)
            replace_with(pattern.inverse)
            count += 1
            if wrong or spent_s >= seconds:
                break
        replace_with(None)
        return replace(
            result,
            patterns=count,
            gbs=PASSES_PER_PATTERN * count * result.tested_bytes / spent_s / 1e9,
            bad_reads=sum(errors.words for _, errors in wrong),
            bad_bits=reduce(or_, (errors.every_bit for _, errors in wrong), 0),
            first_bad=min(
                (_bad_word(chunks, *each) for each in wrong), key=lambda w: w.offset, default=None
            ),
        )

    def sms(self, seconds: float, *, every_type: bool) -> SmTest:
        gpu, vote = self._gpu, SmVote(self._gpu.sm_count)
        variants = same_tiles.marked_variants(gpu.capability)
        if not every_type:
            variants = {self._dtype: variants.get(self._dtype, variants["fp16"])}
        gpu.load(variant.kernel for variant in variants.values())
        for variant in variants.values():
            product = same_tiles.SameTiles(gpu, variant)
            until = time.monotonic() + seconds / len(variants)
            for seed in range(MOST_OPERANDS):
                if seed >= FEWEST_OPERANDS and time.monotonic() >= until:
                    break
                product.fill(seed)
                shifts = range(same_tiles.SHIFTS)
                vote.add(variant.name, [tile for shift in shifts for tile in product.run(shift)])
        return vote.result()

    def host_link(self, seconds: float) -> LinkTest:
        gpu, card = self._gpu, whole_card(self.sensors)
        replays = card.ask(pynvml.nvmlDeviceGetPcieReplayCounter)
        trips, links = RoundTrips(gpu), list[PcieLink]()
        (first_there_s,), (first_back_s,) = trips.run(1, lambda: None)  # wakes the link
        wanted = round(seconds / LINK_READINGS / (first_there_s + first_back_s))
        count, wrong_bytes = max(1, min(MOST_TRIPS, wanted)), trips.wrong_bytes()
        there_s, back_s = [], []
        for _ in range(LINK_READINGS):
            there, back = trips.run(count, lambda: links.append(read_pcie(card)))
            there_s += there
            back_s += back
            wrong_bytes = max(wrong_bytes, trips.wrong_bytes())
        gpu.claim(0)  # frees the pinned memory
        crosses_pcie = not (gpu.attribute(_COHERENT) or gpu.attribute(_INTEGRATED))
        best = max(links, key=lambda link: link.gbs or 0.0)
        return LinkTest(
            to_device_gbs=COPY_BYTES / median(there_s) / 1e9,
            to_host_gbs=COPY_BYTES / median(back_s) / 1e9,
            copied_bytes=COPY_BYTES * (1 + len(there_s)),
            wrong_bytes=wrong_bytes,
            pcie=best if crosses_pcie and best != PcieLink() else None,
            replays=increase(replays, card.ask(pynvml.nvmlDeviceGetPcieReplayCounter)),
        )


def _bad_word(chunks: list[Chunk], pattern: Pattern, errors: Errors) -> BadWord:
    address, expected = errors.first_address, pattern.word(errors.first_address)
    before_bytes = sum(chunk.size_bytes for chunk in chunks[: chunks.index(errors.chunk)])
    offset = before_bytes + address - errors.chunk.address
    return BadWord(address, offset, expected, expected ^ errors.first_bits)
