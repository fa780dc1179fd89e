"""The wave model, the schedule, and the choice of family, tile and split."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.backends.numba import NumbaBackend
from fleetsearch.backends.numba_choice import Chooser
from fleetsearch.model import waves
from fleetsearch.model.faults import DeviceError, FaultKind
from fleetsearch.model.results import Gemm
from fleetsearch.model.setup import Setup
from fleetsearch.model.shape import MAX_SIDE, Shape
from fleetsearch.model.waves import Costs, Tile
from fleetsearch.worker import work
from fleetsearch.worker.session import Session
from fleetsearch_kernels.device import open_gpu
from fleetsearch_kernels.gemm.arguments import Schedule
from tests.kernels.cases import CAPABILITIES, HOPPER, groups
from tests.standin import Card, Machine
from tests.standin.child import on_standin

H100 = Chooser("wgmma", "bf16", HOPPER, 132)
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
    assert waves.fastest_split(shape, tile, 4, memory_time=1e5)[0] == 1
    assert Schedule.of(1, 5, 80, band=8, splits=4, at_once=4) == (1, 5, 80, 1, 4, 4, 8)


@pytest.mark.parametrize(
    ("shape", "tile", "split"),
    [
        ((4224, 8192, 8192), (128, 256), True),  # 8.24 waves, as a cluster takes 256 rows
        ((8448, 8192, 8192), (128, 256), False),  # 16 whole waves
        ((2304, 2304, 8192), (128, 256), True),  # 1.23 waves
        ((2304, 2304, 64), None, False),  # too short to split
        ((512, 512, 512), (64, 64), False),
        ((64, 64, 16384), (64, 64), True),
        ((16, 4096, 4096), (64, 64), False),  # memory is the limit already
    ],
)
def test_choices_on_an_h100(shape, tile, split):
    plan = H100.plan(Shape(*shape))
    assert tile in (None, (plan.variant.m, plan.variant.n))
    assert (plan.splits > 1) == split


def test_every_tile_is_sometimes_the_choice():
    drawn = np.exp(np.random.default_rng(0).uniform(np.log(16), np.log(16384), (1500, 3)))
    chosen = {H100.plan(Shape(*sides)).variant for sides in drawn.astype(int).tolist()}
    assert chosen == set(H100.variants.values())


@given(shapes, st.sampled_from(groups(CAPABILITIES)), st.integers(1, 200))
def test_partial_sums_fit_in_a_mib_for_each_sm(shape, group, sm_count):
    capability, family, dtype = group
    chooser = Chooser(family, dtype, capability, sm_count)
    plan = chooser.plan(shape)
    tile = next(tile for tile in chooser.variants if tile.name == plan.variant.name)
    rest = waves.blocks(shape, tile) % (sm_count // tile.cluster * tile.cluster)
    assert 1 <= plan.splits <= -(-shape.k // tile.k)
    assert rest * plan.splits * tile.m * tile.n * 8 <= sm_count * 2**20


def on(capability):
    return Machine(cards=[Card.numbered(0, capability=capability)])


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


@pytest.mark.parametrize("family", ["wgmma", "mma", "fma"])
@on_standin(Machine(cards=[Card.numbered(0, sm_count=8, l2_bytes=1024)]))
def test_a_forced_family_runs_a_split_trial_from_just_its_own_builds(family):
    shape = Shape(5, 7, 16384 if family == "wgmma" else 2500)
    session = Session(Setup("numba", "fp16", family), 0, shapes=[shape])
    backend, device = session.open()
    assert len(device.notes) == (family != "wgmma")
    built = set(open_gpu()._functions)
    assert sum(kernel.name.startswith(family) for kernel in built) == 1
    product = backend.prepare(shape, "nt", 0)
    assert set(open_gpu()._functions) == built, "compiled within a trial's deadline"
    assert product.kernel.startswith(f"{family}_fp16_")
    assert "split-K" in product.kernel
    assert session.timer(Gemm(shape)).checked
    fault = session.run(lambda session: work.trial(session, Gemm(Shape(8, 8, 8), "nn")))
    assert fault.kind is FaultKind.INFEASIBLE
