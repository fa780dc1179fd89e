"""Bringing a card from idle to its working clock and temperature. Every command does it here."""

from collections.abc import Iterator, Sequence

from fleetsearch.fleet.jobs import Job
from fleetsearch.hardware.memory import fits
from fleetsearch.measuring.jobs import JobMaker, OnEnd
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape

WAKE_S = 0.3  # a burst needs the card only awake
HEAT_S = 4.5  # before short sustained samples. It also shows the period of a GPU's power limiter
# The side of a cube that keeps a device busy, and is soon done.
GPU_BUSY_SIDE, BUSY_SIDE = 4096, 512


def warm_up_s(device: Device, objective: str = "burst") -> float:
    """How long to warm a card before samples of this kind."""
    return HEAT_S if objective == "sustained" and device.kind == "gpu" else WAKE_S


def warm_up_jobs(
    jobs: JobMaker, device: Device, gemms: Sequence[Gemm], seconds: float, on_end: OnEnd
) -> list[Job]:
    """The jobs that share `seconds` of load among the products. Each returns a Load.

    There are none for a device that can keep no load up.
    """
    each_s = device.source.load_s(seconds) / len(gemms)
    return [jobs.load(gemm, each_s, device, on_end) for gemm in gemms if each_s]


def busy_shapes(device: Device) -> Iterator[Shape]:
    """The cubes that fit the device, from one that keeps it busy downwards."""
    side = GPU_BUSY_SIDE if device.kind == "gpu" else BUSY_SIDE
    while side:
        if side == 1 or fits(Shape(side, side, side), device.dtype, device.memory_bytes):
            yield Shape(side, side, side)
        side //= 2
