"""From a measurement to a figure: its shares of the peaks, and what a reader must know."""

from dataclasses import replace

from fleetsearch.hardware.clocks import is_power_capped, low_clock
from fleetsearch.hardware.peaks import ceiling_tflops
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.device import Device
from fleetsearch.records.flags import Flag, Flags
from fleetsearch.records.reading import abnormal_throttles
from fleetsearch.records.results import Measurement
from fleetsearch.records.study import Figure

CLOCK_READING_ERROR = 0.01
HELD_CLOCK = 0.97  # below this share of the clock asked for, something holds it down


def flags(measurement: Measurement, device: Device) -> Flags:
    """The warnings that bear on a measurement."""
    found: Flags = {}
    top = measurement.top_clock_mhz or device.max_clock_mhz
    ceiling = ceiling_tflops(replace(device, dtype=measurement.dtype), top)
    if ceiling and measurement.tflops > ceiling * (1 + CLOCK_READING_ERROR):
        above = f"above the ceiling of {ceiling:.1f} at {top:.0f} MHz"
        found[Flag.ABOVE_CEILING] = f"ERROR: {above}; do not publish"
    if names := abnormal_throttles(measurement.reading.throttle):
        found[Flag.THROTTLED] = f"throttled: {names}"
    if slow := slow_clock(measurement, device):
        found[Flag.SLOW_CLOCK] = f"slow: {slow}"
    if measurement.settled is False:
        found[Flag.NOT_SETTLED] = "the rate had not settled"
    if measurement.health and measurement.health.other_processes:
        found[Flag.CARD_SHARED] = "another process was using the card"
    if not measurement.checked:
        found[Flag.NOT_CHECKED] = "answers not checked"
    return found


def slow_clock(measurement: Measurement, device: Device) -> str | None:
    """The measurement's clock in words, if it was lower than a healthy card's."""
    low = low_clock(measurement.reading, device, sustained=measurement.sustained)
    return f"the clock was {low.share:.0%} of its maximum" if low and not low.healthy else None


def share_of_ceiling(measurement: Measurement, device: Device) -> float | None:
    """The rate over the most that the SMs can do at the measured clock."""
    ceiling = _ceiling_tflops(measurement, device)
    return measurement.tflops / ceiling if ceiling else None


def limit(measurement: Measurement, share: float | None) -> str | None:
    """What limits a rate at this share of its ceiling, in words. None with no measured clock."""
    reading = measurement.reading
    if not (clock := reading.sm_clock_mhz):
        return None
    below_request = clock < HELD_CLOCK * (reading.nvml_clock_mhz or 0)
    if abnormal_throttles(reading.throttle):
        held = f"throttling holds the clock at {clock:,.0f} MHz"
    elif below_request or (measurement.sustained and is_power_capped(reading)):
        # In a burst, the power cap's bit may be left over from earlier work.
        held = f"power holds the clock at {clock:,.0f} MHz"
    else:
        held = f"the clock is {clock:,.0f} MHz"
    if share is None:
        return held
    scalar = measurement.kernel.startswith(traits_of(measurement.backend).scalar_kernels)
    if scalar and measurement.dtype not in ("fp32", "fp64"):
        return f"this kernel uses no tensor cores and reaches {share:.0%} of their rate, and {held}"
    units = "arithmetic units" if measurement.dtype in ("fp32", "fp64") else "tensor cores"
    return f"the {units} are busy in {share:.0%} of cycles, and {held}"


def _ceiling_tflops(measurement: Measurement, device: Device) -> float | None:
    typed = replace(device, dtype=measurement.dtype)
    return ceiling_tflops(typed, measurement.reading.sm_clock_mhz)


def figure(measurement: Measurement, device: Device, peak_tflops: float | None) -> Figure:
    rate, reading = measurement.tflops, measurement.reading
    # Older studies hold a power for a burst that the sensor cannot see.
    watts = reading.power_w if measurement.sustained else None
    found = flags(measurement, device)
    return Figure(
        measurement,
        device.name,
        rate,
        measurement.interval,
        peak_tflops,
        _ceiling_tflops(measurement, device),
        share_of_peak=rate / peak_tflops if peak_tflops else None,
        share_of_ceiling=share_of_ceiling(measurement, device),
        tflops_per_watt=rate / watts if watts else None,
        flags=tuple(found.values()),
        flag_codes=tuple(found),
    )
