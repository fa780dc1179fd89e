"""The compiled kernels, through the real launcher, on the emulator, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.variants import Plan, Unsupported, Wgmma
from fleetsearch_kernels.runtime.build import arch_of
from tests import emulator
from tests.kernels import cases
from tests.kernels.cases import FMA, HOPPER, LARGEST, MMA, NARROW, SWAPPED, TURNED, TURNED_MMA
from tests.kernels.emulated import EmulatedGpu, operands

pytestmark = pytest.mark.usefixtures("quick_builds")


def over(*variants):
    return pytest.mark.parametrize("variant", variants, ids=lambda each: each.name)


def gpu_for(variant, capability=HOPPER, **options):
    """One that runs 4 clusters at once."""
    sm_count = 4 * variant.kernel.cluster
    return EmulatedGpu(arch_of(capability), sm_count, forbid_bank_conflicts=True, **options)


@cases.EACH_KIND
def test_ragged_products(capability, variant):
    gpu_for(variant, capability).check(*cases.ragged(variant))


@over(NARROW, SWAPPED, TURNED, MMA, TURNED_MMA, FMA)
def test_a_batch_keeps_its_products_apart(variant):
    """Each side ends inside a cluster's last share, and the last product is split."""
    m, n = variant.m * variant.cluster_m - 3, variant.n * variant.cluster_n - 5
    gpu_for(variant).check(Plan(variant, splits=2), (m, n, variant.k + 3), batch=5)


@over(NARROW, SWAPPED, MMA, FMA)
def test_groups_keep_to_their_rows(variant):
    """Several groups' tiles would pass A's end. In the second case, A is shorter than a tile."""
    height = variant.m * variant.cluster_m
    for groups, splits in ((0, height + 21, 3, 0, 17, 2, 0), 2), ((2, 1, 3), 1):
        gpu_for(variant).check(Plan(variant, splits), (groups, variant.n + 9, variant.k + 1))


@pytest.mark.exhaustive
@over(LARGEST, NARROW, SWAPPED, TURNED, cases.HALVED, MMA, TURNED_MMA, FMA)
def test_drawn_shapes(variant):
    rng = np.random.default_rng(list(variant.name.encode()))
    height, width = variant.m * variant.cluster_m, variant.n * variant.cluster_n
    for seed in range(4):
        m, n, k = rng.integers(1, [2 * height, 2 * width, 3 * variant.k]).tolist()
        if seed % 2 and variant.layout != "tn":
            m = (*rng.integers(0, m + 1, 2).tolist(), int(rng.integers(1, 40)))
        plan = Plan(variant, splits=int(rng.integers(1, 4)), band_rows=height)
        gpu_for(variant, seed=seed).check(plan, (m, n, k), batch=int(rng.integers(1, 3)))


def test_a_warpgroup_with_no_rows_multiplies_only_once():
    """Of a cluster's 4 warpgroups, one has rows. Each warp's step is 4 instructions."""
    seen = []
    chip = emulator.Chip(corrupt=lambda _sm, sums: seen.append(1) or sums)
    gpu_for(LARGEST, chip=chip).check(Plan(LARGEST), (64, 8, 10 * LARGEST.k))
    assert len(seen) == 4 * 4 * (10 + 3)


@over(NARROW, TURNED, MMA, TURNED_MMA, FMA)
def test_tiny_exact_and_deep_shapes(variant):
    m, n, k = variant.m, variant.n, variant.k
    deep = 3, 5, 27 * k  # laps the longest ring twice, and takes the reduction round its loop
    for splits, shape in (1, (1, 1, 1)), (4, (1, 1, 1)), (1, (m, n, k)), (1, deep), (11, deep):
        EmulatedGpu("sm_90a", sm_count=16).check(Plan(variant, splits), shape)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_held_tile_is_stored_however_short_the_next_is(steps):
    assert LARGEST.hold
    EmulatedGpu("sm_90a", seed=steps).check(Plan(LARGEST), (130, 300, steps * LARGEST.k))


@pytest.mark.parametrize("splits", [1, 2])
@over(NARROW, SWAPPED, MMA, TURNED_MMA, FMA)
def test_offsets_past_2_to_the_32(variant, splits):
    """Rows are 256 MiB apart, so offsets pass 2^32 elements within a tile, and between products."""
    shape, gpu = (variant.m + 3, 9, variant.k + 1), EmulatedGpu("sm_90a", sm_count=16)
    gpu.check(Plan(variant, splits), shape, extra_pitch_bytes=2**28, batch=2)


def test_split_sums_do_not_depend_on_the_order_of_blocks():
    variant = FMA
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
        ({"batch": 2}, "batches of 2, 1 and 1"),
        ({}, "workspace"),
    ],
)
def test_what_cannot_be_multiplied_is_refused(change, reason):
    variant, gpu = NARROW, gpu_for(NARROW)
    a, b, c = (gpu.matrix(8, columns, variant.types.operand)[1] for columns in (128, 128, 8))
    with pytest.raises(Unsupported, match=reason):
        gpu.bind(Plan(variant, splits=2), replace(a, **change), b, c, workspace_bytes=1024)


@pytest.mark.parametrize(
    ("variant", "layout", "groups", "reason"),
    [
        (NARROW, "tt", (), "must be one of"),
        (NARROW, "nn", (), "multiplies layout nt"),
        (TURNED, "tn", (4, 4), "need layout nt or nn"),
        (NARROW, "nt", (8,), "batch of as many"),
        (NARROW, "nt", (4, 5), "add up"),
        (NARROW, "nt", (9, -1), "add up"),
        (replace(cases.smallest("fma", "fp16"), layout="nn"), "nn", (), "no layout nn"),
    ],
)
def test_a_wrong_layout_or_group_is_refused(variant, layout, groups, reason):
    gpu = EmulatedGpu("sm_90a")
    square = gpu.matrix(8, 8, variant.types.operand)[1]
    b = replace(square, batch=2 if groups else 1)
    with pytest.raises(Unsupported, match=reason):
        gpu.bind(Plan(variant), square, b, square, layout, groups)


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ({"m": 96}, "fixed side"),
        ({"n": 12}, "free side"),
        ({"dtype": "int8", "n": 40}, "free side"),
        ({"n": 24, "cluster_m": 2}, "shares"),
        ({"n": 24, "layout": "nn"}, "sixteens"),
        ({"dtype": "int8", "layout": "tn"}, "16-bit operands"),
        ({"dtype": "tf32", "staged": True}, "16-bit C"),
        ({"hold": True}, "staging"),
    ],
)
def test_a_tile_that_cannot_work_cannot_be_described(knobs, reason):
    with pytest.raises(Unsupported, match=reason):
        replace(Wgmma("bf16", 64, 64, 4), **knobs)


def test_every_offered_variant_has_a_name_of_its_own_and_fits():
    for capability, family, dtype in cases.groups(cases.CAPABILITIES):
        layouts = catalog.layouts(family, dtype)
        every = [x for y in layouts for x in catalog.every_variant(family, dtype, capability, y)]
        assert len({each.name for each in every}) == len(every) > 0
        limit_bytes = catalog.shared_limit_bytes(capability)
        assert max(each.kernel.shared_bytes for each in every) <= limit_bytes


@pytest.mark.exhaustive
@over(NARROW, MMA, FMA)
def test_a_marked_variant_notes_each_blocks_sm(variant):
    gpu = gpu_for(variant, chip=emulator.Chip(place=lambda block: 100 - block))
    blocks = 3 * variant.kernel.cluster
    gpu.check(Plan(replace(variant, marks_sm=True)), (3 * variant.m, variant.n, 8))
    assert gpu.workspace.view("u4")[0, :blocks].tolist() == [100 - i for i in range(blocks)]
