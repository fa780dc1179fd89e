"""Global and shared memory, with bounds, alignment and bank checks."""

import ctypes
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tests.emulator.errors import EmulationError, IllegalAddress
from tests.emulator.program import SHARED_START

POISON = 0xFF  # NaN in every floating-point type
RANK_SHIFT = 24  # a shared address is the block's rank in its cluster, then an offset
OFFSET_MASK = (1 << RANK_SHIFT) - 1


class Memory:
    """Addresses come one for each lane, and data as a row of `size` bytes for each."""

    def find(self, addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return bytes that hold all these places, and the places' offsets in them."""
        raise NotImplementedError

    def load(self, addresses: np.ndarray, size: int) -> np.ndarray:
        cells, index = self._cells(addresses, size)
        return cells[index].view(np.uint8).reshape(-1, size)

    def store(self, addresses: np.ndarray, rows: np.ndarray) -> None:
        rows = np.ascontiguousarray(rows).view(np.uint8).reshape(len(addresses), -1)
        cells, index = self._cells(addresses, rows.shape[1])
        cells[index] = rows.view(cells.dtype)[:, 0]

    def _cells(self, addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        if np.bitwise_or.reduce(addresses) & (size - 1):
            raise IllegalAddress(f"misaligned access of {size} bytes near {addresses[0]:#x}")
        data, offsets = self.find(addresses, size)
        return data.view(f"V{size}"), offsets // size


class GlobalMemory(Memory):
    def __init__(self, allocations: Iterable[tuple[int, int]] | None) -> None:
        self.ranges = sorted(_writable_ranges() if allocations is None else allocations)
        self.starts = [start for start, _ in self.ranges]

    def check(self, low: int, high: int) -> None:
        index = bisect_right(self.starts, low) - 1
        if index < 0 or high > sum(self.ranges[index]):
            raise IllegalAddress(f"{low:#x} to {high:#x} is not inside one allocation")

    def window(self, low: int, high: int) -> np.ndarray:
        """Memory from `low` to `high`, unchecked."""
        everything = (ctypes.c_uint8 * 2**48).from_address(low)
        return np.frombuffer(everything, np.uint8, high - low)

    def find(self, addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        places = addresses.tolist()
        low, high = min(places), max(places) + size
        try:
            self.check(low, high)
        except IllegalAddress:
            for place in places:
                self.check(place, place + size)
        return self.window(low, high), addresses - low


class SharedMemory(Memory):
    def __init__(self, end: int, rank: int, forbid_conflicts: bool) -> None:
        self.data = np.full(-(-end // 16) * 16, POISON, np.uint8)
        self.end, self.rank, self.forbid_conflicts = end, rank, forbid_conflicts
        # For each 16 bytes, the warp that wrote them and has not yet fenced, plus one.
        self.unfenced = np.zeros(len(self.data) // 16, np.uint8)

    def find(self, addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        offsets = addresses - (self.rank << RANK_SHIFT)
        places = offsets.tolist()
        if min(places) < SHARED_START or max(places) + size > self.end:
            raise IllegalAddress(f"shared offsets {min(places)} to {max(places)} of {self.end}")
        return self.data, offsets

    def check_banks(self, addresses: np.ndarray, lanes: np.ndarray, size: int) -> None:
        """The 32 banks serve 128 bytes' worth of neighbouring lanes at a time."""
        if self.forbid_conflicts:
            size = max(size, 4)
            together = 128 // size
            for cells, active in zip(
                (addresses // size).reshape(-1, together), lanes.reshape(-1, together), strict=True
            ):
                distinct = set(cells[active].tolist())
                if len({cell % together for cell in distinct}) < len(distinct):
                    raise EmulationError("bank conflict")


def _writable_ranges() -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access = line.split()[:2]
        start, end = (int(x, 16) for x in span.split("-"))
        if access.startswith("rw"):
            if ranges and sum(ranges[-1]) == start:
                start = ranges.pop()[0]
            ranges.append((start, end - start))
    return ranges
