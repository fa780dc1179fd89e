"""Which of our kernels multiplies a shape: the catalog's variants, priced for the wave model.

The figures here only rank the variants. They are round estimates, for one SM and one clock cycle.
"""

from fleetsearch.model import waves
from fleetsearch.model.memory import traffic_bytes
from fleetsearch.model.shape import Shape
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.catalog import HOPPER, Capability
from fleetsearch_kernels.gemm.variants import Plan, Variant, Wgmma

MAX_SPLITS = 32
STORE_BYTES = 32
REDUCE_CYCLES = 4000
FIRST_LOAD_CYCLES = 1500  # which a block waits out alone, unless it is persistent


def _is_data_centre(capability: Capability) -> bool:
    return (capability[1] == 0 and 6 <= capability[0] <= 10) or capability == (10, 3)


def _multiply_adds(family: str, dtype: str, capability: Capability) -> float:
    if dtype == "fp64":
        fast = _is_data_centre(capability) and capability != (10, 3)
        return (32 if fast else 2) * (1 + (family == "mma" and fast)) * (1 + (capability == HOPPER))
    if family == "fma":
        return 128 if capability >= (8, 6) else 64
    for_16_bits = 2048 if family == "wgmma" else 1024 if _is_data_centre(capability) else 512
    return for_16_bits * 2 / DTYPES[dtype].operand_bytes


class Chooser:
    """One family's variants for one type and device."""

    def __init__(self, family: str, dtype: str, capability: Capability, sm_count: int) -> None:
        self.dtype, self.sm_count = dtype, sm_count
        self.rate = _multiply_adds(family, dtype, capability)
        self._load_bytes = 42 if capability >= HOPPER else 24  # from L2
        self._memory_bytes = 12 if _is_data_centre(capability) else 4
        offered = catalog.variants(family, dtype, capability).items()
        self.variants = {
            self.tile(variant, speed): variant
            for variant, speed in offered
            if variant.kernel.cluster <= sm_count
        }

    def tile(self, variant: Variant, speed: float) -> waves.Tile:
        types, kernel = variant.types, variant.kernel
        exposed, start_cycles = 1.0, FIRST_LOAD_CYCLES / kernel.blocks_per_sm
        if isinstance(variant, Wgmma):  # TMA stores overlap the next tile, more so if held back
            exposed, start_cycles = 0.1 if variant.hold else 0.5 if variant.boxes else 1.0, 100
        cycles = (
            types.operand_bytes / self._load_bytes,
            types.output_bytes / STORE_BYTES * exposed,
            start_cycles,
            types.accumulator.itemsize * 2 / STORE_BYTES,
            REDUCE_CYCLES,
        )
        costs = waves.Costs(*(self.rate * each for each in cycles))
        sides = variant.m, variant.n, variant.k
        return waves.Tile(*sides, speed, kernel.cluster, MAX_SPLITS, variant.name, costs)

    def plan(self, shape: Shape, tile: waves.Tile | None = None) -> Plan:
        """The fastest plan for the shape, or the fastest with this tile."""
        cycles = traffic_bytes(shape, self.dtype) / (self._memory_bytes * self.sm_count)
        tiles = [tile] if tile else sorted(self.variants, key=lambda each: each.m * each.n)
        tile = waves.best_tile(shape, tiles, self.sm_count, cycles * self.rate)  # ties go to small
        splits, _ = waves.fastest_split(shape, tile, self.sm_count, cycles * self.rate)
        return Plan(self.variants[tile], int(splits))
