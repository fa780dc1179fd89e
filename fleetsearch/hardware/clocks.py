"""Whether a card's clock is too slow. Headlines, reasons and the audit all ask here."""

from enum import Enum, auto
from typing import NamedTuple

from fleetsearch.records.device import Device
from fleetsearch.records.reading import Reading, Throttle

# As shares of the maximum clock. At its power cap, a healthy H200 runs at 67% by its cycle
# counters, and a small card such as an L4 at about half.
SLOW_SHARE, CRAWLING_SHARE = 0.56, 0.25


class ClockState(Enum):
    """What a clock below SLOW_SHARE says of its card."""

    POWER_CAPPED = auto()  # healthy: its power limit explains it
    SLOW = auto()
    CRAWLING = auto()  # too low for any power limit to explain


class LowClock(NamedTuple):
    """A clock that is well below the card's maximum."""

    state: ClockState
    mhz: float
    share: float  # of the maximum

    @property
    def healthy(self) -> bool:
        return self.state is ClockState.POWER_CAPPED


def low_clock(reading: Reading, device: Device, *, sustained: bool) -> LowClock | None:
    """The reading's clock, if it is low.

    NVML's clock is up to 100 ms old, so it stands in for a measured one only under a long load.
    """
    mhz = reading.sm_clock_mhz or (reading.nvml_clock_mhz if sustained else None)
    if not mhz or not device.max_clock_mhz:
        return None
    share = mhz / device.max_clock_mhz
    if share >= SLOW_SHARE:
        return None
    if share < CRAWLING_SHARE:
        return LowClock(ClockState.CRAWLING, mhz, share)
    return LowClock(
        ClockState.POWER_CAPPED if is_power_capped(reading) else ClockState.SLOW, mhz, share
    )


def is_power_capped(reading: Reading) -> bool:
    return bool((reading.throttle or 0) & Throttle.POWER_CAP)
