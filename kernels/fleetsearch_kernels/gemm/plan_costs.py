"""The constants that price each family's plans: fitted for wgmma, and estimated for the others."""

import json
from functools import cache
from pathlib import Path

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm.catalog import HOPPER, Capability
from fleetsearch_kernels.gemm.plan_time import LINE_BYTES, Constants

FITTED = Path(__file__).with_name("hopper_costs.json")  # scripts/bench/plan_fit.py writes it
REFERENCE_GBS = 4800.0  # the memory to which the fitted constants are scaled: an H200's
# The bytes that one SM moves in a cycle: stored, loaded from the L2, and loaded from memory.
STORE_BYTES = 32
L2_BYTES, L2_BYTES_FROM_HOPPER = 24, 42
GDDR_BYTES, HBM_BYTES = 4, 12


@cache
def fitted() -> Constants:
    return Constants(**json.loads(FITTED.read_text(encoding="utf-8"))["constants"])


def estimated(family: str, dtype: str, capability: Capability, sm_count: int) -> Constants:
    """Round figures in clock cycles, which serve as well as ns to rank a family's few tiles."""
    types = DTYPES[dtype]
    from_l2 = LINE_BYTES / (L2_BYTES_FROM_HOPPER if capability >= HOPPER else L2_BYTES)
    return Constants(
        multiply=LINE_BYTES / types.operand_bytes / _multiply_adds(family, dtype, capability),
        port_a=from_l2,
        port_b=from_l2,
        tile=1500,  # the wait for the first loads
        direct=1 / STORE_BYTES,
        partial=2 * types.accumulator.itemsize / STORE_BYTES,
        memory=1 / (sm_count * (HBM_BYTES if _is_data_centre(capability) else GDDR_BYTES)),
        reduce=4000,  # the launch of the kernel that adds up split tiles
        reduce_split=125,  # for each piece that it adds
    )


def _is_data_centre(capability: Capability) -> bool:
    return (capability[1] == 0 and 6 <= capability[0] <= 10) or capability == (10, 3)


def _multiply_adds(family: str, dtype: str, capability: Capability) -> float:
    """How many multiply-adds one SM does in one cycle."""
    if dtype == "fp64":
        if not _is_data_centre(capability) or capability == (10, 3):
            return 2
        scalar = 64 if capability == HOPPER else 32
        return 2 * scalar if family == "mma" else scalar
    if family == "fma":
        return 128 if capability >= (8, 6) else 64
    for_16_bits = 1024 if _is_data_centre(capability) else 512
    return for_16_bits * 2 / DTYPES[dtype].operand_bytes
