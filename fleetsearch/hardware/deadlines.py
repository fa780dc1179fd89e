"""How long a job may take before it counts as hung."""

from collections.abc import Sequence
from dataclasses import replace

from fleetsearch.hardware.memory import gemm_traffic_bytes
from fleetsearch.hardware.peaks import datasheet_tflops
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm

RUNS_PER_TRIAL = 8
BUSY_MARGIN = 2  # times the load that a job is meant to keep up
# What even a very slow device does: a share of its peak or, where that is unknown, these rates.
SLOWEST_SHARE = 1 / 20
SLOWEST_CPU_TFLOPS, SLOWEST_TFLOPS = 0.002, 0.05
# How fast it makes and checks operands.
SLOWEST_GPU_BYTES_PER_S, SLOWEST_BYTES_PER_S = 1e9, 2e7


def job_deadline_s(
    gemms: Sequence[Gemm], device: Device, busy_s: float = 0.0, trial_timeout: float | None = None
) -> float:
    """The deadline of a job that times each product once, and loads the device for `busy_s` too.

    `trial_timeout` is the user's limit for each product.
    """
    if trial_timeout:
        return BUSY_MARGIN * busy_s + trial_timeout * max(1, len(gemms))
    products_s = sum(_slowest_s(gemm, device) for gemm in gemms)
    return BUSY_MARGIN * busy_s + device.source.start_s + products_s


def _slowest_s(gemm: Gemm, device: Device) -> float:
    """Time enough to make, check and time one product."""
    dtype = gemm.dtype or device.dtype
    if peak := datasheet_tflops(replace(device, dtype=dtype)):
        tflops = SLOWEST_SHARE * peak
    else:
        tflops = SLOWEST_CPU_TFLOPS if device.kind == "cpu" else SLOWEST_TFLOPS
    bytes_per_s = SLOWEST_GPU_BYTES_PER_S if device.kind == "gpu" else SLOWEST_BYTES_PER_S
    multiplying_s = RUNS_PER_TRIAL * gemm.operations / (tflops * 1e12)
    return multiplying_s + gemm_traffic_bytes(gemm, dtype) / bytes_per_s
