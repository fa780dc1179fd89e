"""What every backend must do, through the worker's own session, timing loop and answer check."""

import math
import re
import shlex
import sys
from functools import partial

import numpy as np
import pytest

from fleetsearch.backends.base import Backend
from fleetsearch.records.device import Device
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.records.health import Health
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import MAX_SIDE, Shape
from fleetsearch.worker import work
from fleetsearch.worker.check import check_product, shown_matrices
from fleetsearch.worker.session import Session
from tests.conftest import ROOT
from tests.standin import Card, Machine
from tests.standin.child import on_standin

SHAPE = Shape(40, 24, 56)  # three different sides, none of which fills a tile
GEMMS = [
    *(Gemm(SHAPE, layout, batch=batch) for layout in ("nt", "nn", "tn") for batch in (1, 3)),
    *(Gemm(SHAPE, layout, groups=(7, 0, 32, 1)) for layout in ("nt", "nn")),
]
HUGE = Shape(MAX_SIDE, MAX_SIDE, 64)
PROGRAM = """
import sys
print('{"unsupported": true}' if int(sys.argv[1]) > 1e6 else '{"seconds": 0.002}')
"""
SETUPS = {
    "cpu": Setup("cpu"),
    "torch": Setup("torch"),
    "command": Setup("command", command=shlex.join([sys.executable, "-c", PROGRAM, "{m}"])),
    "replay": Setup("replay", table="t.csv", table_rows=np.array([*SHAPE, 0.002]).tobytes()),
    "example": Setup("mine:MyBackend"),
}


def it_describes_its_device(session):
    backend, device = session.open()
    assert isinstance(backend, Backend)
    assert isinstance(device, Device)
    assert all([device.uuid, device.model, device.host, device.dtype])
    assert backend.describe().uuid == device.uuid
    assert device.source.holds_load != (device.kind in ("command", "replay"))
    assert isinstance(backend.read(), Reading)
    assert isinstance(session.health(), Health)


def a_trial_has_a_time_and_says_if_it_was_checked(session):
    backend, device = session.open()
    result = work.trial(session, Gemm(SHAPE))
    assert (result.shape, result.card, result.dtype) == (SHAPE, device.uuid, device.dtype)
    assert 0 < result.seconds < math.inf
    assert result.checked == device.source.holds_load
    if not device.source.holds_load:
        assert result.seconds == 0.002
        assert backend.prepare(SHAPE, "nt", 0).run(3) == pytest.approx(0.006)


def a_shape_that_cannot_run_is_declined_and_does_no_harm(session):
    fault = session.run(partial(work.trial, gemm=Gemm(HUGE)))
    assert isinstance(fault, Fault)
    assert fault.kind == FaultKind.INFEASIBLE
    assert work.trial(session, Gemm(SHAPE)).seconds > 0


def what_is_declared_is_right_and_the_rest_is_declined(session):
    backend, device = session.open()
    for gemm in GEMMS:
        can = device.can
        layouts = ["nt"] if session.setup.backend == "mine:MyBackend" else can.layouts
        lacking = (gemm.batch > 1 and not can.batches) or (gemm.groups and not can.groups)
        if lacking or gemm.layout not in layouts:
            with pytest.raises(DeviceError, match=r"infeasible: .*(only layout nt|no \w+ed prod)"):
                backend.prepare_gemm(gemm, 0)
            continue
        product = backend.prepare_gemm(gemm, 0)
        product.poison()
        product.run(product.sets)
        for a, b, c in _each_product(product, gemm):
            assert np.allclose(c, a @ b.T, rtol=0.01, atol=0.01 * math.sqrt(SHAPE.k) * b.var())
            assert abs(b.mean()) < b.std() / 5
        assert check_product(product, gemm, device.dtype)
        product.poison()
        with pytest.raises(DeviceError, match="unwritten"):
            check_product(product, gemm, device.dtype)


def a_batch_that_does_not_fit_is_declined(session):
    shape = Shape(4096, 4096, 4096)
    for gemm in Gemm(shape, batch=2**20), Gemm(shape, groups=(4096, *[0] * 2**16)):
        assert session.run(partial(work.trial, gemm=gemm)).kind == FaultKind.INFEASIBLE


def the_seed_alone_decides_the_bits(session):
    backend, digests = session.open()[0], []
    for seed in 1, 2, 1:
        product = backend.prepare(SHAPE, "nt", seed)
        product.run(product.sets)
        digests.append([each.digest() for each in shown_matrices(product)])
    assert digests[0] == digests[2]
    assert not set(digests[0]) & set(digests[1])


def _each_product(product, gemm):
    heights = gemm.groups or [SHAPE.m] * gemm.batch
    parts = []
    for matrix, rows in zip(
        shown_matrices(product), (heights, [SHAPE.n] * len(heights), heights), strict=True
    ):
        parts.append(np.split(matrix.rows(np.arange(sum(rows))), np.cumsum(rows)[:-1]))
    assert len({b.tobytes() for b in parts[1]}) == len(heights), "products share their operands"
    return zip(*parts, strict=True)


OF_ALL = [
    it_describes_its_device,
    a_trial_has_a_time_and_says_if_it_was_checked,
    a_shape_that_cannot_run_is_declined_and_does_no_harm,
]
OF_CHECKED = [
    what_is_declared_is_right_and_the_rest_is_declined,
    a_batch_that_does_not_fit_is_declined,
    the_seed_alone_decides_the_bits,
]


@pytest.fixture
def example(folder, monkeypatch):
    """The backend in the manual, saved as it says."""
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.S)
    (folder / "mine.py").write_text(code)
    monkeypatch.syspath_prepend(folder)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("name", "clause"),
    [
        (name, clause)
        for name in SETUPS
        for clause in OF_ALL + ([] if name in ("command", "replay") else OF_CHECKED)
    ],
)
def test_on_this_host(example, name, clause):
    if name == "torch":
        pytest.importorskip("torch")
    clause(Session(SETUPS[name], 0))


def _all_clauses(name, autotune=True):
    session = Session(Setup(name), 0, shapes=[])
    session.open()[0].autotune = autotune
    for clause in OF_ALL + OF_CHECKED:
        clause(session)


@pytest.mark.parametrize("name", [pytest.param("numba", marks=pytest.mark.exhaustive), "cublas"])
@on_standin(Machine([Card.numbered(0, l2_bytes=1024, tflops=0.005)]))
def test_on_the_standin_driver(name):
    _all_clauses(name, autotune=False)  # a race would build and emulate four kernels for each


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["numba", "cublas", "torch"])
def test_on_a_gpu(name):
    if name == "torch" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this torch cannot use the GPU")
    _all_clauses(name)


def test_the_manuals_backend_runs_as_the_manual_says(example, cli):
    (line,) = re.findall(r"\$ fleetsearch (.*mine:.*)", (ROOT / "docs/backends.md").read_text())
    printed = cli(*shlex.split(line)).stdout
    assert "einsum (CPU, not a GPU), fp32, mine:MyBackend backend" in printed
    assert re.search(r"64x64x128 +\S+:0 +\d", printed)
    assert "not checked" not in printed
