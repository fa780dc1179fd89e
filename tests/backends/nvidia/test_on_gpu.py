"""The backends on a real GPU. Sizes follow the SM count, so that the stand-in can run these too."""

import json

import numpy as np
import pytest

from fleetsearch.backends.nvidia.cublas import FIRST_CAPABILITY, CublasBackend
from fleetsearch.hardware.peaks import ceiling_tflops
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.worker import work
from fleetsearch.worker.session import Session
from fleetsearch_kernels.diagnostics import probes
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.runtime.device import open_gpu
from tests.backends.nvidia import checks

pytestmark = pytest.mark.gpu


@pytest.fixture
def gpu():
    return open_gpu()


@pytest.fixture
def side(gpu):
    return 16 * gpu.sm_count


@pytest.mark.parametrize("dtype", DTYPES)
def test_fill(gpu, side, dtype):
    checks.check_fill(gpu, dtype, side + 1, side // 2 + 3)


@pytest.mark.parametrize("element", checks.ELEMENTS, ids=str)
def test_views(gpu, side, element):
    for rows, columns in (side + 1, side // 2 + 3), (3, 33 * side), (33 * side, 3):
        checks.check_views(gpu, element, rows, columns, padding=1)


@pytest.mark.parametrize("name", probes.OPERATORS)
def test_probes(gpu, side, name):
    checks.check_probe(gpu, name, 2 * side**2)


@pytest.mark.parametrize("layout", ["nt", "nn", "tn"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_cublas_agrees_with_numpy(gpu, side, dtype, layout):
    narrow = dtype in ("fp8", "int8")
    if gpu.capability < FIRST_CAPABILITY.get(dtype, (0, 0)):
        pytest.skip(f"{gpu.name} has no {dtype}")
    if narrow and layout != "nt":
        pytest.skip(f"most GPUs take {dtype} only in layout nt")
    backend = CublasBackend(Setup("cublas", dtype), 0)
    checks.check_product(backend, Shape(48, side, side), layout)
    if not narrow:
        checks.check_product(backend, Shape(33, side // 4 + 1, side - 3), layout)


@pytest.mark.parametrize("backend", ["numba", "cublas"])
def test_trials_pass_the_check_and_stay_under_the_ceiling(side, backend):
    # Rotated with eviction, rotated, and with a long sum in few tiles.
    shapes = [Shape(16, 16, 16), Shape(side + 1, side, side), Shape(16, 16, 16 * side)]
    session = Session(Setup(backend), 0, shapes=shapes)
    device = work.describe(session)
    for shape in shapes:
        result = work.trial(session, Gemm(shape))
        assert result.checked
        assert result.tflops < 1.1 * (ceiling_tflops(device, device.max_clock_mhz) or np.inf)
        assert 100 < result.reading.sm_clock_mhz < 1.02 * (device.max_clock_mhz or np.inf)
    assert not session.health().lost


@pytest.mark.parametrize("backend", ["numba", "cublas"])
def test_an_output_of_2_to_the_32_elements_is_checked_to_its_end(gpu, backend):
    if gpu.arena_limit_bytes < 9 * 2**30:
        pytest.skip("needs 9 GiB")
    shape = Shape(32768, 131072, 64)
    session = Session(Setup(backend), 0, shapes=[shape])
    timer = session.timer(Gemm(shape))
    timer.check()
    assert timer.checked
    before, c = timer.digest(), timer.backend.operands.sets[-1][2]
    gpu.set_words(c.address + c.size_bytes - 4, 4, 0xFFFFFFFF)
    sums = timer.product.matrices()[2].times(np.ones(shape.n))
    assert np.flatnonzero(np.isnan(sums)).tolist() == [shape.m - 1]
    assert timer.digest() != before


def test_the_single_gpu_mode(gpu, side, cli):
    sizes = f"16:{side}:16"
    where = "--local", "--devices", gpu.uuid, "--m", sizes, "--n", sizes, "--k", sizes
    done = cli("search", *where, "--trials", 4, "--no-confirm", "--json")
    (study,) = json.loads(done.stdout)["studies"]
    assert (study["info"]["backend"], study["trials"], study["faults"]) == ("numba", 4, [])
    assert {each["card"] for each in study["top"]} == {gpu.uuid}
