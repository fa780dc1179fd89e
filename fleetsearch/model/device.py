"""What is known about one device, and what its sensors say. None always means unknown."""

from dataclasses import dataclass, field
from enum import IntFlag
from typing import Literal

from fleetsearch.model.waves import Tile

SELF_TIMED_KINDS = ("command", "replay")  # their times are reported to us, not measured by us


@dataclass(frozen=True)
class Device:
    """One device, as one backend sees it when multiplying `dtype`."""

    uuid: str
    model: str
    dtype: str
    kind: Literal["gpu", "cpu", "command", "replay", "other"] = "other"
    host: str = ""
    index: int = 0  # on an NVIDIA GPU, as nvidia-smi numbers it
    sm_count: int | None = None
    capability: tuple[int, int] | None = None
    memory_bytes: int | None = None  # what one product's matrices may take
    cache_bytes: int | None = None  # the last-level cache
    max_clock_mhz: float | None = None
    alignment: tuple[int, int, int] = (1, 1, 1)  # the backend needs M, N, K to be multiples
    tiles: tuple[Tile, ...] = ()  # empty unless the backend knows its own
    versions: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # shown to the user once

    @property
    def name(self) -> str:
        return f"{self.host}:{self.index}"

    @property
    def self_timed(self) -> bool:
        return self.kind in SELF_TIMED_KINDS

    def __str__(self) -> str:
        return f"{self.name} ({self.uuid})"


class Throttle(IntFlag):
    """NVML's clock event reasons."""

    IDLE = 0x1
    APPLICATION_CLOCKS = 0x2
    POWER_CAP = 0x4
    HARDWARE_SLOWDOWN = 0x8
    SYNC_BOOST = 0x10
    SOFTWARE_THERMAL = 0x20
    HARDWARE_THERMAL = 0x40
    POWER_BRAKE = 0x80


# The power cap is missing on purpose: a healthy card reaches it under a long GEMM.
ABNORMAL_THROTTLE = (
    Throttle.HARDWARE_SLOWDOWN
    | Throttle.SOFTWARE_THERMAL
    | Throttle.HARDWARE_THERMAL
    | Throttle.POWER_BRAKE
)
# The Xid events that NVIDIA's DCGM counts as a failed card. The others only warn.
HARDWARE_XIDS = frozenset({48, 64, 74, 79, 95, 119, 120, 140})


def abnormal_throttles(bits: int | None) -> str:
    found = Throttle((bits or 0) & ABNORMAL_THROTTLE)
    return ", ".join(str(bit.name).lower().replace("_", " ") for bit in found)


@dataclass(frozen=True)
class Reading:
    """The fast sensors, at one moment or summed up over a measurement."""

    sm_clock_mhz: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    throttle: int | None = None  # Throttle bits


@dataclass(frozen=True)
class Health:
    """The slow sensors. Counts and events are those since the previous look."""

    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    xids: tuple[int, ...] | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    other_processes: int | None = None
    lost: bool = False  # off the bus, or waiting for a reset

    @property
    def broken(self) -> bool:
        bad_xid = HARDWARE_XIDS.intersection(self.xids or ())
        return bool(self.lost or self.ecc_uncorrected or self.remap_failed or bad_xid)
