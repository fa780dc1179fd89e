"""Declining a product that a device cannot run, before any memory is taken for it."""

from fleetsearch.hardware.memory import gemm_fits
from fleetsearch.records.device import Abilities
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm


def admit(gemm: Gemm, backend: str, dtype: str, can: Abilities, memory_bytes: int | None) -> None:
    """Raise DeviceError(INFEASIBLE), with the reason, unless the product can run."""
    if reason := refusal(gemm, backend, dtype, can, memory_bytes):
        raise DeviceError(FaultKind.INFEASIBLE, reason)


def refusal(
    gemm: Gemm, backend: str, dtype: str, can: Abilities, memory_bytes: int | None
) -> str | None:
    """Why the product cannot run on such a device, or None if it can."""
    if lacking := _lacking(gemm, can):
        return f"the {backend} backend has {lacking} in {dtype} on this device"
    if gemm.groups and (gemm.batch > 1 or gemm.layout == "tn"):
        return "groups go with layout nt or nn, and with no batch"
    if gemm.groups and (min(gemm.groups) < 0 or sum(gemm.groups) != gemm.shape.m):
        return f"the groups' rows must be 0 or more each, and add up to M = {gemm.shape.m}"
    if not gemm_fits(gemm, dtype, memory_bytes):
        count = len(gemm.groups) or gemm.batch
        what = f"{gemm.shape} in {count} products" if count > 1 else f"{gemm.shape}"
        return f"{what} does not fit in {(memory_bytes or 0) / 2**30:.1f} GiB of memory"
    return None


def _lacking(gemm: Gemm, can: Abilities) -> str | None:
    if gemm.layout not in can.layouts:
        return f"only layout {' and '.join(can.layouts)}, not {gemm.layout},"
    if gemm.batch > 1 and not can.batches:
        return "no batched products"
    if gemm.groups and not can.groups:
        return "no grouped products"
    return None
