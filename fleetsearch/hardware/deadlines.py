"""How long a job may take before it counts as hung."""

from collections.abc import Sequence

from fleetsearch.hardware.memory import traffic_bytes
from fleetsearch.hardware.peaks import datasheet_tflops
from fleetsearch.records.device import Device
from fleetsearch.records.shape import Shape

RUNS_PER_TRIAL = 8


def trial_deadline_s(shapes: Sequence[Shape], device: Device) -> float:
    """Time enough to make, check and time each shape once on a device that is very slow."""
    peak = datasheet_tflops(device)
    tflops = peak / 20 if peak else 0.002 if device.kind == "cpu" else 0.05
    bytes_per_s = 1e9 if device.kind == "gpu" else 2e7
    start_s = 120.0 if device.can.runs_apart else 20.0  # a program starts anew for each run
    return start_s + sum(
        RUNS_PER_TRIAL * shape.operations / (tflops * 1e12)
        + traffic_bytes(shape, device.dtype) / bytes_per_s
        for shape in shapes
    )
