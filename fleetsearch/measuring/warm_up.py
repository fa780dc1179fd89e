"""Bringing a card from idle to its working clock and temperature."""

from collections.abc import Iterator
from dataclasses import replace

from fleetsearch.hardware.memory import fits
from fleetsearch.records.device import Device
from fleetsearch.records.shape import Shape
from fleetsearch.worker.work import Method

WAKE_S = 0.3  # a burst needs the card only awake
HEAT_S = 4.0  # before sustained samples. It also shows the period of a GPU's power limiter


def busy_shapes(device: Device) -> Iterator[Shape]:
    """Cubes that fit, from one that keeps the device busy and is soon done, downwards."""
    side = 4096 if device.kind == "gpu" else 512
    while side:
        if side == 1 or fits(Shape(side, side, side), device.dtype, device.memory_bytes):
            yield Shape(side, side, side)
        side //= 2


def warmed(method: Method, device: Device) -> Method:
    """The method, after a warm-up, where a load can be kept up."""
    if device.can.self_timed:
        return method
    if method.kind == "sustained" and device.kind == "gpu":
        return replace(method, settle_s=HEAT_S)
    return replace(method, warm_s=WAKE_S)
