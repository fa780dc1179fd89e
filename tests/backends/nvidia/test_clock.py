"""The measured clock: its kernel in the emulator, and the backends on a stand-in H200."""

import itertools
import sys

import numpy as np
import pytest

from fleetsearch.backends.nvidia.stream_clock import StreamClock
from fleetsearch.hardware.figures import figure, limit
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.worker import timing, work
from fleetsearch.worker.session import Session
from fleetsearch_kernels.runtime.build import build_all
from fleetsearch_kernels.timing.cycle_counter import PATIENCE_CYCLES, RECORD, STAMP, mean_clock_mhz
from tests import emulator
from tests.limiter import long_run_share
from tests.standin import Card, Failure, Machine, context
from tests.standin.child import on_standin
from tests.standin.machine import current

H200 = Machine([Card.h200()], compute=False)
SHAPE = Shape(1536, 5632, 20480)
GEMM = Gemm(SHAPE, stock_only=True)  # which builds no fitted tile


def stamps(at_ns, tick_ns, first_sm, step_ns=20):
    """The kernel's records, on four SMs at 1,600 MHz whose counters started far apart."""
    clocks = {sm: itertools.count(at_ns, step_ns) for sm in range(4)}
    chip = emulator.Chip(
        sm_count=4,
        place=lambda block: (block + first_sm) % 4,
        clock64=lambda sm: sm * 10**12 + int(1.6 * next(clocks[sm])),
        globaltimer=lambda sm: 10**18 + next(clocks[sm]) // tick_ns * tick_ns,
    )
    records, (build,) = np.zeros(3, RECORD), build_all([STAMP], "sm_90a")
    address = records.ctypes.data
    launch = build.ptx.read_text(), (3, 1, 1), (1, 1, 1), 0, [address.to_bytes(8, "little")]
    emulator.launch(*launch, allocations=[(address, records.nbytes)], chip=chip)
    return records


@pytest.mark.parametrize("tick_ns", [32, 1024])
def test_the_clock_is_exact_however_coarse_the_timer(tick_ns):
    before, after = stamps(10, tick_ns, first_sm=0), stamps(101_300, tick_ns, first_sm=2)
    assert (before["sm"].tolist(), after["sm"].tolist()) == ([0, 1, 2], [2, 3, 0])
    assert mean_clock_mhz(before, after, 100e-6) == pytest.approx(1600, rel=0.001)


def test_a_timer_that_does_not_tick_gives_no_clock_and_no_hang():
    stuck = stamps(0, 10**9, first_sm=0, step_ns=PATIENCE_CYCLES // 20)
    assert stuck["ns"].tolist() == [0, 0, 0]
    assert mean_clock_mhz(stuck, stamps(10**6, 32, first_sm=0), 1e-3) is None


def test_counters_that_stood_still_or_saw_more_than_the_run_are_left_out():
    before = np.array([(sm, 0, 1) for sm in (0, 1, 5, 9)], RECORD)
    cycles = {0: 1_600_000, 1: 1_620_000, 5: 90_000, 9: -7}
    after = np.array([(sm, count, 1_000_001) for sm, count in cycles.items()], RECORD)
    assert mean_clock_mhz(before, after, 0.99e-3) == 1610
    assert mean_clock_mhz(before, after, 0.5e-3) is None


def h200_session(backend):
    timing.check_product = lambda *_: True  # this machine computes nothing
    return Session(Setup(backend), 0, shapes=[SHAPE])


@pytest.mark.parametrize("backend", ["numba", "cublas"])
@on_standin(H200)
def test_an_h200_shows_its_real_clock_in_a_burst_and_under_load(backend):
    session = h200_session(backend)
    device, burst = work.describe(session), work.trial(session, GEMM, work.BURST)
    assert burst.tflops == pytest.approx(862, rel=0.01)
    assert burst.reading.sm_clock_mhz == pytest.approx(1635, rel=0.003)
    assert (burst.reading.nvml_clock_mhz, burst.reading.power_w) == (1980, None)
    words = limit(burst, figure(burst, device, None).share_of_ceiling)
    assert "busy in 97% of cycles, and power holds the clock at 1,63" in words

    held, share = work.trial(session, GEMM, work.SUSTAINED), long_run_share("h200-b-minute")
    assert held.interval[0] < burst.tflops * share < held.interval[1]
    assert held.reading.sm_clock_mhz == pytest.approx(1635 * share, rel=0.01)
    assert held.reading.nvml_clock_mhz == pytest.approx(1500, abs=20)
    assert held.reading.power_w == pytest.approx(695, abs=15)
    assert held.period_s == pytest.approx(1.0, abs=0.05)
    assert figure(held, device, None).flags == ()
    assert work.trial(session, GEMM).tflops == pytest.approx(burst.tflops, rel=0.002)


@on_standin(H200)
def test_a_long_product_runs_once_for_its_check_and_its_burst():
    session, long = h200_session("cublas"), Gemm(Shape(16384, 16384, 16384))
    work.trial(session, long, work.Method("sustained", settle_s=0, measure_s=0.5))
    context.active().trace = []
    burst = work.trial(session, long, work.BURST)
    assert [each.name for each in context.active().trace].count("cublas") == 1
    assert (burst.checked, burst.tflops) == (True, pytest.approx(862, rel=0.002))
    assert burst.reading.sm_clock_mhz == pytest.approx(1635, abs=1)


@on_standin(H200)
def test_a_stale_clock_from_nvml_raises_no_false_error():
    session = h200_session("cublas")
    timer, bursts = session.timer(GEMM), []
    for _ in range(8):
        timer.window(0.33)
        timer.backend.rest(0.07)
        bursts.append(timer.summarise([timer.window(0.004)]))
    stale = [each for each in bursts if each.reading.nvml_clock_mhz < 1570]
    assert stale
    for each in stale:
        assert each.tflops > 1.01 * 132 * 4096e-6 * each.reading.nvml_clock_mhz
        assert figure(each, timer.device, None).flags == ()


@on_standin(H200)
def test_the_counters_are_read_outside_the_timed_events_and_the_sensors_under_load():
    timer, now = h200_session("cublas").timer(GEMM), context.active
    timer.window(0.1)
    read, busy = timer.product._read, []
    timer.product._read = lambda: busy.append(now().device_s > now().host_s) or read()
    now().trace = []
    timer.window(0.1)
    order = [name for name, _ in itertools.groupby(each.name for each in now().trace)]
    assert order == ["delay", "stamp", "event", "cublas", "event", "stamp", "download"]
    assert busy == [True]


@on_standin(H200)
def test_another_librarys_stream_gets_the_clock_if_the_cuda_extra_works():
    timer = h200_session("cublas").timer(GEMM)
    stream = int(timer.backend.gpu.stream)

    def measured_mhz():
        clock, now = StreamClock(), context.active()
        clock.open(timer.device)
        now.enqueue(stream, context.Work("head start", lambda: None, 200e-6))
        clock.start(stream)
        now.enqueue(stream, context.Work("theirs", lambda: None, 0.004, shape=SHAPE))
        clock.stop(stream)
        clock.finish(stream, 0.004)
        return clock.mhz

    assert measured_mhz() == pytest.approx(1635, abs=1)
    current().failures = [Failure(222, "cuModuleLoadData")]
    assert measured_mhz() is None
    current().failures, sys.modules["fleetsearch_kernels.timing.cycle_counter"] = [], None
    assert measured_mhz() is None
