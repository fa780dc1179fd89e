"""What the tests of a card's memory, SMs and host link found. None always means unknown."""

from dataclasses import dataclass

from fleetsearch.records.history import PcieLink


@dataclass(frozen=True)
class BadWord:
    """Eight bytes that were not read as they had been written."""

    address: int  # in the worker's address space: CUDA does not show physical addresses
    offset: int  # in bytes, from the start of the memory tested
    expected: int
    found: int

    @property
    def bits(self) -> int:
        return self.expected ^ self.found


@dataclass(frozen=True)
class MemoryTest:
    """What writing patterns to the free memory and reading them back found."""

    tested_bytes: int  # 0 if too little was free to get past the cache
    total_bytes: int
    patterns: int = 0  # each was also written and read as its inverse
    gbs: float | None = None  # bytes read and written, over the time on the device
    bad_reads: int = 0  # of 8 bytes each. The test stops after the first pattern that has any
    bad_bits: int = 0  # every bit of a word that was ever wrong
    first_bad: BadWord | None = None
    held_back: str = ""  # why much of the free memory was left alone


@dataclass(frozen=True)
class WrongSm:
    """An SM that the others outvoted, wherever in memory its tile lay."""

    sm: int  # %smid, which in a MIG slice counts within the slice
    kernels: tuple[str, ...]  # those in which it was wrong
    wrong_tiles: int
    tiles: int  # that it computed with those kernels
    expected: int  # the bits of the first wrong element
    found: int


@dataclass(frozen=True)
class SmTest:
    """What comparing the bits that each SM computes found."""

    sm_count: int
    covered: tuple[int, ...]  # the SMs whose bits were compared with another's, in every kernel
    kernels: tuple[str, ...] = ()
    tiles: int = 0
    wrong_tiles: int = 0  # any is a fault, also where no SM can be named
    wrong_sms: tuple[WrongSm, ...] = ()


@dataclass(frozen=True)
class LinkTest:
    """What copies between pinned host memory and the card found."""

    to_device_gbs: float
    to_host_gbs: float
    copied_bytes: int = 0  # each way
    wrong_bytes: int = 0
    pcie: PcieLink | None = None  # under that load. None also where the copies do not cross PCIe
    replays: int | None = None  # during the copies
