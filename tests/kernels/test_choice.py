"""The wave model, the schedule, and the choice of family, tile and split."""

import os
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fleetsearch.backends.nvidia import numba
from fleetsearch.backends.nvidia.numba import NumbaBackend
from fleetsearch.backends.nvidia.numba_choice import RACERS, Chooser
from fleetsearch.model import waves
from fleetsearch.model.waves import Costs, Tile
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import MAX_SIDE, Shape
from fleetsearch.worker import work
from fleetsearch.worker.session import Session
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.arguments import Schedule
from fleetsearch_kernels.gemm.variants import Plan
from fleetsearch_kernels.runtime.device import open_gpu
from tests.kernels.cases import CAPABILITIES, HOPPER, groups
from tests.standin import Card, Machine, context, kernels
from tests.standin.child import on_standin
from tests.standin.extensions import kernel_rule

chooser_for = cache(Chooser)
H200 = Chooser("wgmma", "bf16", HOPPER, 132)
sides = st.integers(1, 3000) | st.integers(1, MAX_SIDE)
shapes = st.builds(Shape, sides, sides, sides)


@given(shapes, st.integers(1, 200), st.sampled_from([1, 2]))
def test_with_no_costs_efficiency_is_speed_times_both_fills(shape, sm_count, cluster):
    tile = Tile(128, 192, 64, speed=0.9, cluster=cluster)
    fills = waves.tile_fill(shape, tile) * waves.wave_fill(shape, tile, sm_count)
    assert waves.efficiency(shape, tile, sm_count) == pytest.approx(0.9 * fills)


def test_only_the_last_wave_is_split_and_only_if_that_pays():
    shape = 10, 50, 80  # 5 tiles on 4 SMs: one wave, then one tile in 4 pieces of 20 steps
    tile = Tile(10, 10, split_k=8, costs=Costs(partial=3))
    assert waves.fastest_split(shape, tile, 4) == (4, 100 * (80 + 20 + 3))
    assert waves.wave_fill(shape, tile, 4) == 1
    dear = Tile(10, 10, split_k=8, costs=Costs(partial=61))
    assert waves.fastest_split(shape, dear, 4) == (1, 100 * 160)
    assert Schedule.of(1, 5, 80, band=8, splits=4, at_once=4)[:7] == (1, 5, 80, 1, 4, 4, 8)


@pytest.mark.parametrize(
    ("shape", "tile", "split"),
    [
        # The fastest plans on an H200.
        ((4224, 4096, 8192), (128, 256, 1), False),  # 4 whole waves, unless in clusters
        ((1536, 5632, 20480), (128, 256, 1), False),
        ((896, 368, 768), (64, 48, 1), False),
        ((8832, 9392, 12880), (192, 192, 1), True),
        ((2304, 2304, 64), None, False),  # too short to split
        ((64, 64, 16384), None, True),
        ((16, 16384, 4096), None, False),  # memory is the limit already
    ],
)
def test_choices_on_an_h200(shape, tile, split):
    plan = H200.likeliest(Gemm(Shape(*shape)))[0]
    assert tile in (None, (plan.variant.m, plan.variant.n, plan.variant.kernel.cluster))
    assert (plan.splits > 1) == split


def test_either_side_can_be_the_narrow_one():
    """The tile that just covers a side of 80 is in the race."""
    wide, tall = (H200.likeliest(Gemm(Shape(*x, 2432))) for x in [(80, 8448), (8448, 80)])
    assert (80, True) in {(plan.variant.m, plan.variant.swapped) for plan in wide}
    assert (80, False) in {(plan.variant.n, plan.variant.swapped) for plan in tall}


def test_many_products_fill_waves_together_and_small_groups_want_low_tiles():
    def first(gemm):
        plan = H200.likeliest(gemm)[0]
        return plan.variant.m, plan.variant.m * plan.variant.n, plan.splits

    shape, rows = Shape(128, 256, 4096), Shape(132 * 16, 256, 4096)
    assert first(Gemm(shape))[1] <= 64 * 128
    assert first(Gemm(shape, batch=132))[1:] == (128 * 256, 1)
    equal = Gemm(shape._replace(m=132 * 128), groups=(128, 0) * 132)
    assert H200.ranked(equal) == H200.ranked(Gemm(shape, batch=132))
    assert first(Gemm(rows._replace(k=256), groups=(16,) * 132))[0] <= 64


gemms = st.one_of(
    st.builds(Gemm, shapes, st.sampled_from(catalog.LAYOUTS), batch=st.sampled_from([1, 7, 4096])),
    st.builds(
        lambda rows, shape: Gemm(shape._replace(m=sum(rows)), groups=tuple(rows)),
        st.lists(st.integers(0, 300), min_size=1, max_size=9).filter(any),
        shapes,
    ),
)


@given(gemms, st.sampled_from(groups(CAPABILITIES)), st.sampled_from([1, 2, 3, 108, 132]))
def test_every_racer_can_be_launched_and_the_best_stock_plan_is_one(gemm, group, sm_count):
    capability, family, dtype = group
    assume(gemm.layout in catalog.layouts(family, dtype))
    chooser = chooser_for(family, dtype, capability, sm_count)
    racers, scouts = (chooser.likeliest(replace(gemm, stock_only=x)) for x in (False, True))
    assert 1 <= len(set(racers)) == len(racers) <= RACERS + 1
    assert scouts[0] in racers
    assert {plan.variant for plan in scouts} <= set(chooser.stock(gemm.layout))
    for plan in racers:
        tile, (m, n, k) = plan.variant, gemm.shape
        cluster = tile.kernel.cluster
        assert (tile.layout, tile.dtype, tile.family) == (gemm.layout, dtype, family)
        rows = sum(-(-x // (tile.m * tile.cluster_m)) for x in gemm.groups or [m]) * gemm.batch
        columns, steps = -(-n // (tile.n * tile.cluster_n)), -(-k // tile.k)
        schedule = Schedule.of(
            rows, columns, steps, band=1, splits=plan.splits, at_once=sm_count // cluster
        )
        assert schedule.splits == plan.splits
        # The workspace has a MiB for each SM.
        partial_sums = (schedule.pieces - schedule.whole) * cluster * tile.m * tile.n
        assert partial_sums * tile.types.accumulator.itemsize <= sm_count * 2**20


def test_the_samplers_tiles_agree_with_the_model_on_large_shapes():
    drawn = np.random.default_rng(0).integers(2048 // 64, 16384 // 64, (60, 3)) * 64
    simple = np.max([waves.efficiency(drawn, tile, 132) for tile in H200.stock_tiles()], axis=0)
    gemms = [Gemm(Shape(*sides), stock_only=True) for sides in drawn.tolist()]
    detailed = [gemm.operations / H200._priced(gemm)[2].min() for gemm in gemms]
    assert np.std(np.log(simple / detailed)) < np.std(np.log(detailed)) / 2


def test_a_kernels_name_states_its_tile():
    for family in "wgmma", "mma", "fma":
        for variant in catalog.every_variant(family, "fp16", HOPPER):
            sides = variant.m, variant.n, variant.k
            stated = Tile(*sides, cluster=variant.cluster_m, split_k=3)
            assert waves.tile_of(Plan(variant, 3).name) == stated
    assert waves.tile_of("cublasLt choice 1: algorithm 66, tile 256x128") is None


def on(capability):
    return Machine(cards=[Card.numbered(0, capability=capability)])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("machine", "families", "noted"),
    [
        (on((7, 5)), {"fp16": "fma", "fp32": "fma", "fp64": "fma"}, {"fp16": "tensor cores"}),
        (on((8, 0)), {"bf16": "mma", "fp32": "fma", "fp64": "mma", "int8": "mma"}, {}),
        (on((9, 0)), {"bf16": "wgmma", "fp8": "wgmma", "tf32": "wgmma", "fp64": "mma"}, {}),
        (on((10, 0)), {"bf16": "mma", "fp64": "mma"}, {"bf16": "tcgen05"}),
    ],
)
@on_standin()
def test_the_device_decides_the_family(machine, families, noted):
    for dtype, family in families.items():
        device = NumbaBackend(Setup("numba", dtype), 0).describe()
        assert device.versions["kernel"].startswith(f"{family}-")
        assert {tile.name.split("_")[0] for tile in device.tiles} == {family}
        assert len(device.notes) == (dtype in noted)
        assert all(noted[dtype] in note and "--backend cublas" in note for note in device.notes)


@on_standin(on((8, 0)))
def test_refusals_name_the_fix():
    for setup, fix in (
        (Setup("numba", "fp8"), "--dtype bf16"),
        (Setup("numba", "bf16", "wgmma"), "--kernel mma"),
        (Setup("numba", "fp32", "mma"), "--kernel fma"),
    ):
        with pytest.raises(DeviceError, match=fix) as caught:
            NumbaBackend(setup, 0)
        assert caught.value.fault.kind is FaultKind.SETUP


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["wgmma", "mma", "fma"])
@on_standin(Machine(cards=[Card.numbered(0, sm_count=8, l2_bytes=1024)]))
def test_a_forced_family_runs_a_split_trial(family):
    gemm = Gemm(Shape(5, 7, 16384 if family == "wgmma" else 2500))
    session = Session(Setup("numba", "fp16", family), 0, shapes=[])
    backend, device = session.open()
    backend.autotune = False
    assert len(device.notes) == (0 if family == "wgmma" else 1)
    result = work.trial(session, gemm)
    assert (result.checked, result.kernel.startswith(f"{family}_fp16_")) == (True, True)
    assert "split-K" in result.kernel
    assert ("nn" in device.can.layouts) == (family != "fma")


SMALL = Gemm(Shape(16, 16, 16))


@on_standin(Machine(cards=[Card.numbered(0, l2_bytes=512, tflops=0.001)]))
def test_the_race_finds_what_the_model_missed_and_an_audit_keeps_the_models_first():
    backend = NumbaBackend(Setup("numba", "bf16"), 0)
    first, *_, last = backend.choose(SMALL)

    @kernel_rule(last.variant.name)
    def faster(launch, work):
        kernels.product(launch, work)
        work.seconds *= 0.97

    assert backend.prepare_gemm(SMALL, 0).kernel == last.name
    context.active().trace = []
    assert backend.prepare_gemm(SMALL, 0).kernel == last.name
    assert not [each for each in context.active().trace if each.shape], "it raced again"
    assert len(backend.choose(Gemm(Shape(4096, 4096, 4096), stock_only=True))) == 1
    backend.autotune = False
    assert backend.prepare_gemm(SMALL, 0).kernel == first.name


@on_standin(Machine(cards=[Card.numbered(0, sm_count=132)], compute=False))
def test_what_is_built_when():
    """On a pretended cache, which starts empty."""
    cached, builds = set(), []

    def load(wanted):
        builds.append({each for each in wanted if each.name.startswith("wgmma")} - cached)
        cached.update(wanted)

    def build_for(gemms):
        builds.clear()
        while build := backend.unbuilt(gemms):
            build()
        return builds

    def locate(kernel, _arch):
        return SimpleNamespace(cubin=SimpleNamespace(exists=lambda: kernel in cached))

    numba.locate, open_gpu().load = locate, load
    backend = NumbaBackend(Setup("numba", "bf16"), 0)
    drawn = 16 * np.random.default_rng(0).integers(1, 200, (50, 3))
    gemms = [Gemm(Shape(*sides)) for sides in drawn.tolist()]
    chosen = [backend.choose(gemm) for gemm in gemms]

    backend.build(None)
    assert builds == [{variant.kernel for variant in backend.chooser.stock()}]
    assert not build_for([replace(gemm, stock_only=True) for gemm in gemms])
    # The first trial in another layout builds all that later ones need.
    assert build_for([replace(gemms[0], layout="nn", stock_only=True)])
    assert not build_for([replace(gemm, layout="nn", stock_only=True) for gemm in gemms])
    assert not build_for([Gemm(Shape(MAX_SIDE, MAX_SIDE, 16), "tn")]), "it could not run"

    before, needed = set(cached), {x for plans in chosen for plan in plans for x in plan.kernels}
    assert set().union(*build_for(gemms)) == needed - before
    assert max(map(len, builds)) <= numba.BUILDS_A_COMPILER * len(os.sched_getaffinity(0))
    afresh = NumbaBackend(Setup("numba", "bf16"), 0)
    assert [afresh.choose(gemm) for gemm in gemms] == chosen, "the cache changed a choice"
