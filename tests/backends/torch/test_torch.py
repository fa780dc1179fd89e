"""What the torch backend does beyond the contract."""

import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from fleetsearch.backends.nvidia.stream_clock import StreamClock  # noqa: E402
from fleetsearch.backends.torch import product  # noqa: E402
from fleetsearch.backends.torch.backend import TorchBackend  # noqa: E402
from fleetsearch.backends.torch.function import as_backend  # noqa: E402
from fleetsearch.backends.torch.product import GraphProduct, TorchMatrix  # noqa: E402
from fleetsearch.hardware.memory import traffic_bytes  # noqa: E402
from fleetsearch.records.faults import DeviceError, FaultKind  # noqa: E402
from fleetsearch.records.results import Gemm  # noqa: E402
from fleetsearch.records.setup import Setup  # noqa: E402
from fleetsearch.records.shape import Shape  # noqa: E402
from fleetsearch.worker.timing import Timer  # noqa: E402

SHAPE = Shape(64, 48, 1024)


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp8", "int8", "fp32", "fp64"])
def test_every_type_passes_the_check(dtype):
    backend = TorchBackend(Setup("torch", dtype), 0)
    try:
        assert Timer(backend, backend.describe(), Gemm(SHAPE)).burst().checked
    except DeviceError as error:
        if error.fault.kind != FaultKind.INFEASIBLE or dtype not in ("fp8", "int8"):
            raise
        pytest.skip(str(error))


def test_fp32_is_never_tf32_and_tf32_never_fp32():
    torch.set_float32_matmul_precision("high")
    backend = TorchBackend(Setup("torch", "fp32"), 0)
    backend.prepare(SHAPE, "nt", 0)
    assert torch.get_float32_matmul_precision() == "highest"
    if backend.describe().kind == "cpu":
        with pytest.raises(DeviceError, match=r"setup: .*would run as fp32"):
            TorchBackend(Setup("torch", "tf32"), 0)


def test_operands_lie_as_the_layout_says_and_outgrow_the_cache():
    backend = TorchBackend(Setup("torch", "fp32"), 0)
    m, n, k = shape = Shape(333, 222, 111)
    strides = {"nt": [(k, 1), (k, 1)], "nn": [(k, 1), (1, n)], "tn": [(1, m), (1, n)]}
    for layout, wanted in strides.items():
        product = backend.prepare(shape, layout, 0)
        assert [product.a[0].stride(), product.b[0].stride()] == wanted
    assert product.sets * traffic_bytes(shape, "fp32") >= 2 * backend.describe().cache_bytes
    assert (product.a[1].data_ptr() - product.a[0].data_ptr()) % 256 == 0
    assert "cold" not in product.kernel
    assert "cold" in backend.prepare(Shape(2, 2, 2), "nt", 0).kernel


@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_is_read_in_chunks_and_any_flipped_bit_shows(monkeypatch, transposed):
    monkeypatch.setattr(TorchMatrix, "chunk_elements", 8)
    values = np.random.default_rng(0).standard_normal((5, 3))
    values = values.T if transposed else values
    matrix, x, y = TorchMatrix(torch.from_numpy(values)), values[0], values[:, 0]
    assert np.allclose(matrix.times(x), values @ x)
    assert np.allclose(matrix.transposed_times(y), y @ values)
    digests = {matrix.digest()}
    for bit in range(64):
        values.view(np.uint64)[-1, -1] ^= np.uint64(1 << bit)
        digests.add(matrix.digest())
        values.view(np.uint64)[-1, -1] ^= np.uint64(1 << bit)
    assert len(digests) == 65


@pytest.mark.parametrize(
    ("hip", "architecture", "element"),
    [
        ("6.3", "gfx942:sramecc+:xnack-", torch.float8_e4m3fnuz),
        ("7.0", "gfx950:sramecc+:xnack-", torch.float8_e4m3fn),
        (None, "NVIDIA H100", torch.float8_e4m3fn),
    ],
)
def test_fp8_is_the_kind_that_the_card_multiplies(monkeypatch, hip, architecture, element):
    facts = SimpleNamespace(gcnArchName=architecture)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: facts)
    assert product.operand_type("fp8", torch.device("cuda", 0)) == element
    assert product.operand_type("bf16", torch.device("cuda", 0)) == torch.bfloat16


def test_amds_fp8_is_drawn_and_read():
    sets = torch.empty(2, 30, 40, dtype=torch.float8_e4m3fnuz)
    product._fill(sets, torch.Generator().manual_seed(0))
    assert TorchMatrix(sets[1]).rows(np.arange(30)).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("kind", "has_fp64", "checked_on"),
    [("cuda", None, "cuda"), ("xpu", True, "xpu")]
    + [(kind, False, "cpu") for kind in ("xpu", "mps", "hpu", "xla")],
)
def test_float64_is_used_only_where_a_device_has_it(monkeypatch, kind, has_fp64, checked_on):
    facts = SimpleNamespace(has_fp64=has_fp64)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda _: facts)
    assert product.checking_place(torch.device(kind)).type == checked_on


def test_errors_are_classified():
    assert TorchBackend.classify(torch.OutOfMemoryError("full")).kind == FaultKind.INFEASIBLE
    fault = TorchBackend.classify(RuntimeError("illegal address\nadvice on debugging"))
    assert (fault.kind, fault.message) == (FaultKind.POISONED, "RuntimeError: illegal address")


@pytest.mark.parametrize("groups", [(), (1, 1)])
@pytest.mark.parametrize(("sets", "passes"), [(1, 1), (1, 300), (3, 100), (200, 2)])
def test_graphs_time_exactly_the_products_asked_for(monkeypatch, sets, passes, groups):
    """On stand-ins for graphs and events, under which a product takes a millisecond."""
    clock = SimpleNamespace(now_ms=0, capturing=None)

    class Graph:
        def capture_begin(self):
            clock.capturing, self.outputs = self, []

        def capture_end(self):
            clock.capturing = None

        def replay(self):
            clock.now_ms += len(self.outputs)
            for output in self.outputs:
                output.zero_()

    class Event(SimpleNamespace):
        def record(self):
            self.at_ms, self.synchronize = clock.now_ms, lambda: None

        def elapsed_time(self, end):
            return end.at_ms - self.at_ms

    def multiply(a, b, out=None, offs=None):
        clock.capturing.outputs.append(torch.ones(2, 2) if out is None else out)
        return clock.capturing.outputs[-1]

    for name, standin in {"CUDAGraph": Graph, "Event": Event, "_sleep": lambda _: None}.items():
        monkeypatch.setattr(torch.cuda, name, standin)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(torch, "mm", multiply)
    monkeypatch.setattr(torch, "_grouped_mm", multiply, raising=False)
    gemm = Gemm(Shape(2, 2, 2), groups=groups)
    product = GraphProduct(StreamClock(), torch.device("cpu"), gemm, "fp32", sets, 0)
    assert product.run(sets * passes) == product.run(sets * passes) == sets * passes / 1e3
    # The output that is shown is the one that the latest run wrote, whichever graph that was.
    for count in sets, sets * passes, sets:
        product.poison()
        assert np.isnan(product.matrices()[2].rows(np.arange(2))).all()
        product.run(count)
        assert not product.matrices()[2].rows(np.arange(2)).any()


@pytest.fixture
def function_on_a_gpu(monkeypatch):
    """Makes a function's backend whose graphs are stand-ins, each with a pool of its own."""
    cuda = SimpleNamespace(capturing=False, pools=[])

    class Graph:
        def capture_begin(self):
            cuda.capturing, cuda.spoilt = True, False
            cuda.pools.append(weakref.ref(self))

        def capture_end(self):
            cuda.capturing = False
            if cuda.spoilt:
                raise RuntimeError("CUDA error: a previous error during capture")

        def replay(self):
            """It runs nothing."""

    def empty_cache():
        cuda.pools[:] = [graph for graph in cuda.pools if graph()]

    class OnTheCpu(GraphProduct):
        def __init__(self, clock, _place, *product):
            super().__init__(clock, torch.device("cpu"), *product)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    monkeypatch.setattr("fleetsearch.backends.torch.backend.GraphProduct", OnTheCpu)

    def make(function):
        backend = as_backend(function)(Setup("mine:matmul"), 0)
        backend.place, backend.device = torch.device("cuda"), replace(backend.device, cache_bytes=1)
        return backend

    cuda.make = make
    return cuda


def test_the_pools_of_dead_graphs_are_given_back(function_on_a_gpu):
    backend = function_on_a_gpu.make(lambda a, b: a @ b)
    for m in range(1, 20):
        backend.prepare(Shape(m, 2, 2), "nt", 0)
        assert len(function_on_a_gpu.pools) == 1


def test_a_function_that_waits_for_the_gpu_is_refused_by_name(function_on_a_gpu):
    def waits(a, b):
        if function_on_a_gpu.capturing:
            function_on_a_gpu.spoilt = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        return a @ b

    backend = function_on_a_gpu.make(waits)
    for m in 2, 3:
        with pytest.raises(DeviceError, match=r"matmul cannot run in a CUDA graph.*item") as error:
            backend.prepare(Shape(m, 2, 2), "nt", 0)
        assert (error.value.fault.kind, error.value.fault.code) == (FaultKind.INFEASIBLE, None)


def test_a_function_opens_the_clock_as_torch_does(function_on_a_gpu, monkeypatch):
    backend, opened = function_on_a_gpu.make(lambda a, b: a @ b), []
    monkeypatch.setattr(backend.clock, "open", opened.append)
    backend.build(None)
    assert opened == [backend.device]
