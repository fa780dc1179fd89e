"""The compiled kernels, through the real launcher, on the emulator, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from fleetsearch_kernels.build import arch_of
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.variants import Plan, Unsupported
from tests.kernels.cases import HOPPER, best, built, groups, named, ragged, smallest
from tests.kernels.emulated import EmulatedGpu, operands

FAMILIES = [("wgmma", "bf16"), ("mma", "bf16"), ("fma", "fp32")]


def check_ragged(variant, capability):
    sm_count = 4 * variant.kernel.cluster
    EmulatedGpu(arch_of(capability), sm_count, forbid_bank_conflicts=True).check(*ragged(variant))


@pytest.fixture(scope="module", autouse=True)
def _builds():
    variants = [smallest(family, dtype) for _, family, dtype in groups([HOPPER])]
    built(variants + [best(*each) for each in FAMILIES], HOPPER)


@pytest.mark.parametrize(
    ("capability", "family", "dtype"), named([*groups([HOPPER]), ((8, 0), "mma", "fp64")])
)
def test_each_family_and_type(capability, family, dtype):
    check_ragged(smallest(family, dtype, capability), capability)


@pytest.mark.parametrize(("family", "dtype"), [*FAMILIES, ("wgmma", "fp8")])
def test_the_largest_tiles(family, dtype):
    check_ragged(best(family, dtype), HOPPER)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("capability", "family", "dtype"), named(groups([(7, 5), (8, 0), (8, 9), HOPPER]))
)
def test_every_variant(capability, family, dtype):
    """The other architectures have the same variants as one of these."""
    for variant in built([*catalog.variants(family, dtype, capability)], capability):
        check_ragged(variant, capability)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("capability", "family", "dtype"), named(groups([HOPPER])))
def test_what_the_sweep_tries(capability, family, dtype):
    for variant in built(catalog.neighbours(best(family, dtype), capability), capability):
        check_ragged(variant, capability)


@pytest.mark.parametrize(("family", "dtype"), FAMILIES)
def test_tiny_exact_and_deep_shapes(family, dtype):
    variant = smallest(family, dtype)
    m, n, k = variant.m, variant.n, variant.k
    deep = 3, 5, 27 * k  # laps the longest ring twice, and takes the reduction round its loop
    for splits, shape in (1, (1, 1, 1)), (4, (1, 1, 1)), (1, (m, n, k)), (1, deep), (11, deep):
        EmulatedGpu("sm_90a", sm_count=16).check(Plan(variant, splits), shape)


@pytest.mark.parametrize("steps", [1, 2, 4, 9])
def test_a_held_tile_is_stored_however_short_the_next_is(steps):
    variant = best("wgmma", "bf16")
    assert variant.hold
    EmulatedGpu("sm_90a", seed=steps).check(Plan(variant), (130, 600, steps * variant.k))


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize(("family", "dtype"), [*FAMILIES, ("wgmma", "int8")])
def test_offsets_past_2_to_the_32(family, dtype, splits):
    """Rows are 256 MiB apart, so offsets pass 2^32 elements within one tile and between tiles."""
    variant = smallest(family, dtype)
    shape = variant.m + 3, variant.n + 3, 2 * variant.k
    EmulatedGpu("sm_90a", sm_count=8).check(Plan(variant, splits), shape, extra_pitch_bytes=2**28)


def test_split_sums_do_not_depend_on_the_order_of_blocks():
    variant = smallest("fma", "fp32")
    a, b = operands("fp32", (9, 9, 16 * variant.k))
    first, second, whole = (
        EmulatedGpu("sm_90a", sm_count=8, seed=seed).multiply(Plan(variant, splits), a, b)
        for seed, splits in ((0, 8), (1, 8), (0, 1))
    )
    assert np.array_equal(first, second)
    assert not np.array_equal(first, whole), "these sums cannot show a change of order"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"address": 8}, "multiples of 16"),
        ({"pitch": 132}, "multiples of 16"),
        ({"pitch": 64}, "overlap"),
        ({"pitch": 2**30}, "more than"),
        ({"element": np.dtype(np.float16)}, "needs bfloat16"),
        ({"rows": 9}, "are not A"),
        ({}, "workspace"),
    ],
)
def test_what_cannot_be_multiplied_is_refused(change, reason):
    variant, gpu = smallest("wgmma", "bf16"), EmulatedGpu("sm_90a")
    a, b, c = (gpu.matrix(8, columns, variant.types.operand)[1] for columns in (128, 128, 8))
    with pytest.raises(Unsupported, match=reason):
        gpu.bind(Plan(variant, splits=2), replace(a, **change), b, c, workspace_bytes=1024)
