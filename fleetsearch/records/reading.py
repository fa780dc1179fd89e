"""What a card's fast sensors say. None always means unknown."""

from dataclasses import dataclass
from enum import IntFlag

# NVML's power is renewed every 100 ms, and is the mean of the time before that.
POWER_SENSOR_S = 0.25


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


def abnormal_throttles(bits: int | None) -> str:
    found = Throttle((bits or 0) & ABNORMAL_THROTTLE)
    return ", ".join(str(bit.name).lower().replace("_", " ") for bit in found)


@dataclass(frozen=True)
class Reading:
    """The fast sensors, at one moment or summed up over a measurement."""

    sm_clock_mhz: float | None = None  # measured over the timed interval
    power_w: float | None = None  # None for a load shorter than POWER_SENSOR_S
    temperature_c: float | None = None
    throttle: int | None = None  # Throttle bits
    nvml_clock_mhz: float | None = None  # the clock requested, up to 100 ms earlier
