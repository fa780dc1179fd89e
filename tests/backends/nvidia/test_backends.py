"""The whole CUDA backends, through the worker's timing loop and answer check."""

import sys
import threading
from functools import partial

import numpy as np
import pytest

from fleetsearch.backends.nvidia.cublas import CublasBackend
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.worker import work
from fleetsearch.worker.session import Session
from fleetsearch_kernels.dtypes import DTYPES
from tests.backends.nvidia import checks
from tests.standin import Card, Failure, Machine, context
from tests.standin.child import on_standin
from tests.standin.machine import current

BACKENDS = ["cublas", "numba"]
SMALL = Shape(40, 48, 64)


def trial(session, shape=SMALL, **how):
    return session.run(partial(work.trial, gemm=Gemm(shape, **how)))


def cublas(dtype=None):
    backend = CublasBackend(Setup("cublas", dtype), 0)
    backend.build(None)
    return backend


@on_standin()
def test_cublas_multiplies_every_type_in_every_layout():
    for dtype in DTYPES:
        backend = CublasBackend(Setup("cublas", dtype), 0)
        narrow = dtype in ("fp8", "int8")
        for layout in ["nt"] if narrow else ["nt", "nn", "tn"]:
            checks.check_product(backend, Shape(5, 16, 32) if narrow else Shape(5, 11, 19), layout)
            assert all(x.pitch == x.columns for x in backend.operands.sets[0])
        assert backend.describe().can.layouts == (("nt",) if narrow else ("nt", "nn", "tn"))
        checks.check_product(backend, Shape(5, 16, 32), layout, batch=3)


@on_standin(Machine([Card.numbered(0, l2_bytes=8192)]))
def test_cublas_has_groups_only_where_they_are_safe():
    from fleetsearch.backends.nvidia import cublas as backend_module
    from tests.standin import cublaslt

    def has_groups(dtype="bf16"):
        return CublasBackend(Setup("cublas", dtype), 0).describe().can.groups

    assert not has_groups()
    backend_module._GROUPS_ON_MAJORS = (9,)  # as a Blackwell has them, with no kernels to build
    assert (has_groups(), has_groups("fp16"), has_groups("fp32")) == (True, True, False)
    session, groups = Session(Setup("cublas"), 0), (3, 0, 9, 1)
    held = []
    for layout in "nt", "nn":
        checks.check_product(session.open()[0], Shape(13, 24, 16), layout, groups=groups)
        held.append(len(context.active().memory.blocks))
    assert held[0] == held[1], "the tables leak"
    assert trial(session, Shape(13, 24, 16), groups=groups).checked
    assert "multiples of 8" in trial(session, Shape(13, 20, 16), groups=groups).message
    assert "add up to M" in trial(session, Shape(14, 24, 16), groups=groups).message
    cublaslt.VERSION = 130100
    assert not has_groups()


@pytest.mark.parametrize("backend", [pytest.param("cublas", marks=pytest.mark.exhaustive), "numba"])
@on_standin()
def test_a_trial_is_checked_and_has_the_modelled_time(backend):
    session = Session(Setup(backend), 0, shapes=[SMALL])
    device = session.run(work.describe)
    assert (device.kind, device.dtype, device.sm_count) == ("gpu", "bf16", 2)
    assert (device.uuid, device.model) == (current().cards[0].uuid, current().cards[0].name)
    assert {"driver", "CUDA", "toolkit", "cublas"} <= device.versions.keys()
    result = trial(session)
    assert isinstance(result, Measurement), result
    assert result.checked
    assert result.reading.sm_clock_mhz == 1980
    assert result.seconds == pytest.approx(context.active().product_s(40 * 48 * 64), rel=0.01)


@pytest.mark.exhaustive
@on_standin()
def test_backends_and_types_take_turns_in_one_process():
    session = Session(Setup("numba"), 0, shapes=[SMALL])
    gemms = [
        Gemm(SMALL),
        Gemm(SMALL, backend="cublas"),
        Gemm(SMALL, backend="cublas", dtype="fp64"),
    ]
    results = [work.trial(session, gemm, work.BURST) for gemm in gemms * 2][3:]
    assert [(r.backend, r.dtype, r.checked) for r in results] == [
        ("numba", "bf16", True),
        ("cublas", "bf16", True),
        ("cublas", "fp64", True),
    ]
    ragged = Shape(9, 24, 21)  # numba pads its rows and cuBLASLt does not
    products, operands = [], []
    for name in BACKENDS:
        products.append(session.open(name)[0].prepare(ragged, "nt", 5))
        operands.append([x.digest() for x in products[-1].matrices()[:2]])
    assert operands[0] == operands[1]
    with pytest.raises(RuntimeError, match="later product"):
        products[0].run(products[0].sets)


@on_standin()
def test_cublas_takes_the_fastest_safe_algorithm_once_and_leaks_nothing():
    from tests.standin import cublaslt, driver

    current().cards[0].tflops = 0.01  # so that the algorithms differ by more than the fixed cost
    backend, now = cublas(), context.active()
    assert "algorithm 2, tile 128x256" in backend.prepare(SMALL, "nt", 0).kernel
    now.trace = []
    held = []
    for _ in range(2):
        product = backend.prepare(SMALL, "nt", 0)
        assert not [each for each in now.trace if each.name in ("cublas", "allocate")]
        product.run(product.sets)
        now.trace.clear()
        held.append((len(cublaslt.objects), len(driver.objects)))
    assert held[0] == held[1]
    backend.autotune = False
    assert "choice 1: algorithm 0" in backend.prepare(SMALL, "nt", 0).kernel
    # Sums in the output's type lose nothing when that is the accumulator's.
    assert "algorithm 4, tile 128x128, split-K 2" in cublas("fp64").prepare(SMALL, "nt", 0).kernel


@pytest.mark.exhaustive
@on_standin()
def test_nvidias_own_library_accepts_the_descriptors():
    """It makes descriptors without a GPU, and checks each attribute's size."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    assert "site-packages" in load_nvidia_dynamic_lib("cublasLt").abs_path
    from fleetsearch.backends.nvidia import cublaslt
    from fleetsearch.backends.nvidia.operands import OperandSets
    from fleetsearch_kernels.runtime.device import open_gpu

    cublaslt._handle = lambda: 0  # a handle needs a GPU; without one, no problem is supported
    cublaslt._supported = lambda *_: False
    for dtype in DTYPES:
        for gemm in Gemm(SMALL), Gemm(SMALL, batch=3):
            assert cublaslt.Matmul(OperandSets(open_gpu(), gemm, dtype, 1)).algorithms(8) == []
    grouped = OperandSets(open_gpu(), Gemm(SMALL, groups=(30, 10)), "bf16", 1)
    assert cublaslt.GroupedMatmul(grouped).algorithms(8) == []
    assert cublaslt._name(0, np.zeros(8, np.uint64)).endswith("algorithm 0, tile undefined")
    assert "tests.standin.cublaslt" not in sys.modules


@on_standin(NVIDIA_TF32_OVERRIDE="1")
def test_fp32_is_never_tf32():
    import os

    from tests.standin import cublaslt

    current().cards[0].tflops = 0.01
    cublaslt.ALGORITHMS.insert(0, cublaslt.Algorithm(8.0, always_tensor_cores=True))
    checks.check_product(cublas("fp32"), SMALL, "nt")
    assert "NVIDIA_TF32_OVERRIDE" not in os.environ
    assert "algorithm 0," in cublas("tf32").prepare(Shape(64, 64, 64), "nt", 0).kernel


@on_standin(Machine([Card.numbered(0, l2_bytes=2**20)], compute=False))
def test_every_product_meets_a_cold_cache_and_only_products_are_timed():
    backend, now = cublas(), context.active()
    # One set; several; and too many, so that the cache must be emptied between passes.
    for shape, sets in (Shape(640, 640, 640), 1), (Shape(128, 128, 128), 22), (Shape(8, 8, 8), 128):
        product = backend.prepare(shape, "nt", 0)
        assert product.sets == sets
        now.trace = []
        for passes in (1, 3, 140):
            each_s = product.run(passes * sets) / (passes * sets)
            expected_s = min(work.seconds for work in now.trace if work.name == "cublas")
            assert each_s == pytest.approx(expected_s, rel=0.02)
        timing, moved, last_use, products = False, 0, {}, 0
        for each in now.trace:
            timing ^= each.name == "event"
            assert each.name == "event" or timing == (each.name == "cublas"), each.name
            products += each.name == "cublas"
            moved += sum(size for _, size in each.spans)
            for address, _ in each.spans if timing else ():
                assert moved - last_use.get(address, -np.inf) >= 2 * 2**20
                last_use[address] = moved
        assert products == 144 * sets
        now.trace = None
    batches = (Gemm(Shape(128, 128, 128), batch=batch) for batch in (2, 22))
    assert [backend.prepare_gemm(gemm, 0).sets for gemm in batches] == [11, 1]


@pytest.mark.exhaustive
@on_standin(Machine(compute=False))
def test_a_slow_host_does_not_show_in_the_time():
    product = cublas().prepare(Shape(128, 128, 128), "nt", 0)
    quick_s = product.run(1)
    current().host_call_s = 300e-6
    assert product.run(1) == pytest.approx(quick_s, rel=1e-3)


@pytest.mark.exhaustive
@on_standin(Machine(compute=False))
def test_a_product_can_be_run_from_another_thread():
    product, seconds = cublas().prepare(SMALL, "nt", 0), []
    thread = threading.Thread(target=lambda: seconds.append(product.run(product.sets)))
    thread.start()
    thread.join()
    assert seconds


@pytest.mark.exhaustive
@on_standin()
def test_fp8_limits_are_stated_and_refused_as_infeasible():
    session = Session(Setup("cublas", "fp8"), 0)
    assert session.run(work.describe).alignment == (16, 16, 16)
    assert trial(session, Shape(16, 17, 16)).kind == FaultKind.INFEASIBLE
    assert trial(session, Shape(16, 16, 16), layout="nn").kind == FaultKind.INFEASIBLE
    assert trial(session, Shape(16, 16, 16)).checked


@pytest.mark.exhaustive
@on_standin(Machine([Card.numbered(0, name="Tesla T4", capability=(7, 5))], compute=False))
def test_a_type_that_the_card_lacks_is_a_setup_fault():
    assert CublasBackend(Setup("cublas"), 0).describe().dtype == "fp16"
    for dtype in ("bf16", "tf32", "fp8"):
        fault = Session(Setup("cublas", dtype), 0).run(work.describe)
        assert fault.kind == FaultKind.SETUP
        assert f"{dtype} on Tesla T4" in fault.message


@pytest.mark.exhaustive
@on_standin(Machine(compute=False))
def test_a_type_that_the_library_lacks_is_a_setup_fault():
    from tests.standin import cublaslt

    del cublaslt.SUPPORTED[cublaslt.COMPUTE_32I, cublaslt.I32, cublaslt.I8, cublaslt.I32]
    fault = Session(Setup("cublas", "int8"), 0).run(work.describe)
    assert (fault.kind, "cannot multiply int8" in fault.message) == (FaultKind.SETUP, True)


@pytest.mark.exhaustive
@on_standin(Machine([Card.numbered(0, memory_bytes=2**34)], compute=False))
def test_an_output_past_2_to_the_32_is_poisoned_whole_or_refused():
    backend, now = cublas(), context.active()
    product = backend.prepare(Shape(32768, 131072, 16), "nt", 0)
    now.trace = []
    product.poison()
    assert now.trace[0].spans == [(backend.operands.sets[0][2].address, 2**33)]
    c = product.matrices()[2]  # the stand-in refuses a grid that the driver would
    assert c.times(np.ones(131072)).shape == (32768,)
    assert c.transposed_times(np.ones(32768)).shape == (131072,)
    c.digest()
    for shape in Shape(2**24, 16, 16), Shape(1, 1, 2**24):
        for view, side in zip(backend.prepare(shape, "nt", 0).matrices(), "kkn", strict=True):
            view.transposed_times(view.times(np.ones(getattr(shape, side))))
    with pytest.raises(DeviceError, match=r"infeasible.*does not fit"):
        backend.prepare(Shape(65536, 131072, 16), "nt", 0)


THREE_AND_ONE = [Card.numbered(i, clock_mhz=1500 + i) for i in range(4)]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("mask", "card"), [("3,1", 3), (THREE_AND_ONE[1].uuid, 1)])
@on_standin(Machine(THREE_AND_ONE, nvml_reversed=True))
def test_timings_and_clocks_come_from_the_same_card(mask, card):
    session = Session(Setup("cublas"), 0)
    device, result = session.run(work.describe), trial(session)
    assert (device.uuid, device.index) == (THREE_AND_ONE[card].uuid, 3 - card)
    assert (result.card, result.reading.sm_clock_mhz) == (device.uuid, 1500 + card)
    assert isinstance(trial(Session(Setup("cublas"), 0, uuid=THREE_AND_ONE[0].uuid)), Fault)


SLICE = Card(
    "MIG-000000aa-00ff-4000-8000-0123456789ab",
    "NVIDIA H100 80GB HBM3 MIG 1g.10gb",
    sm_count=1,
    nvml_errors={"*": 3},
)


@pytest.mark.exhaustive
@on_standin(Machine([Card.numbered(0, mig_mode=True), SLICE]), CUDA_VISIBLE_DEVICES=SLICE.uuid)
def test_a_mig_slice_is_a_model_of_its_own_with_unknown_sensors():
    session = Session(Setup("cublas"), 0)
    device, result = session.run(work.describe), trial(session)
    assert (device.uuid, device.model, device.sm_count) == (SLICE.uuid, SLICE.name, 1)
    assert "MIG" in device.notes[0]
    assert (result.checked, result.reading.nvml_clock_mhz) == (True, None)
    assert session.health().ecc_uncorrected is None


@pytest.mark.parametrize("backend", ["cublas", pytest.param("numba", marks=pytest.mark.exhaustive)])
@on_standin()
def test_faults_in_a_product(backend):
    session = Session(Setup(backend), 0, shapes=[SMALL])
    assert trial(session).checked
    current().failures = [Failure(0)]  # C still holds the right answer from before
    assert trial(session).kind == FaultKind.WRONG_ANSWER

    current().failures = [Failure(2, "cuMemAlloc")]
    fault = trial(session, Shape(2048, 2048, 16))
    assert (fault.kind, fault.code) == (FaultKind.INFEASIBLE, 2)
    current().failures = []
    assert trial(session).checked

    current().failures = [Failure(700, once=True)]
    for _ in range(2):
        fault = trial(session)
        assert (fault.kind, fault.code) == (FaultKind.POISONED, 700)


@pytest.mark.exhaustive
@on_standin(Machine(compute=False))
def test_a_refusal_during_capture_leaves_the_stream_usable():
    from fleetsearch_kernels.diagnostics.probes import DeviceProbe
    from fleetsearch_kernels.runtime.driver import CudaError

    backend = cublas()
    probe = DeviceProbe(backend.gpu, "copy", 1)
    current().failures = [Failure(701, "cuLaunchKernelEx", once=True)]
    with pytest.raises(CudaError, match="701"):
        probe.run(1)
    assert probe.run(1) > 0


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("machine", "kind", "words"),
    [
        (Machine(failures=[Failure(214)]), "hardware", ["ECC_UNCORRECTABLE"]),
        (
            Machine(driver="580.1", failures=[Failure(222, "cuModuleLoadData")]),
            "setup",
            ["driver 580.1", "CUDA 13.0", "toolkit 1", 'pip install ".[cu13]"'],
        ),
        (Machine(failures=[Failure(802, "cuInit")]), "setup", ["fabricmanager"]),
        (Machine(failures=[Failure(46, "cuDevicePrimaryCtxRetain")]), "busy", ["exclusive"]),
        (Machine([]), "busy", ["NO_DEVICE"]),
    ],
    ids=["214", "222", "802", "46", "100"],
)
@on_standin()
def test_faults_at_the_start_are_named(machine, kind, words):
    fault = trial(Session(Setup("cublas"), 0))
    assert fault.kind == kind, fault
    assert all(word in fault.message for word in words), fault
    assert "\n" not in fault.message


@pytest.mark.exhaustive
@pytest.mark.parametrize("package", ["cuda.bindings", "nvmath"])
@on_standin(Machine(cuda=13000))
def test_a_missing_package_names_the_extra(package):
    users = package, "fleetsearch_kernels.runtime.device", "fleetsearch_kernels.runtime.driver"
    for name in [name for name in sys.modules if name.startswith(users)]:
        del sys.modules[name]
    sys.modules[package] = None
    fault = trial(Session(Setup("cublas"), 0))
    assert fault.kind == FaultKind.SETUP
    assert 'pip install ".[cu13]"' in fault.message
