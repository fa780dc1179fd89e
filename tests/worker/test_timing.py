"""The timing loop on a modelled device."""

import math
from dataclasses import replace
from functools import partial
from statistics import fmean, median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.backends.cpu.backend import CpuBackend, CpuProduct
from fleetsearch.hardware.figures import figure, limit
from fleetsearch.hardware.rests import Rests
from fleetsearch.records.device import Device
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.reading import Reading, Throttle
from fleetsearch.records.results import Gemm, Measurement, Window, combine
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.statistics.steady import LoadedRun
from fleetsearch.worker import work
from fleetsearch.worker.session import Session
from fleetsearch.worker.timing import Timer
from tests.limiter import BURST_TFLOPS, long_run_share
from tests.modelled import BACKEND, Model, Modelled

SHAPE = Shape(2048, 2048, 2048)
MINUTE = "h200-b-minute"


def timer(model, seed=0):
    card = Modelled(Setup(BACKEND), 0, model, seed)
    return Timer(card, card.describe(), Gemm(SHAPE))


def covers(measurement, tflops):
    low, high = measurement.interval
    return low <= tflops <= high


def test_a_burst_interval_covers_the_true_rate_95_times_in_100():
    model = Model(noise=0.02, power_loss=0.15)
    quiet = timer(replace(model, noise=0))
    truth = combine([quiet.burst() for _ in range(10)]).tflops
    timers = [timer(model, seed) for seed in range(600)]
    results = [combine([each.burst() for _ in range(10)]) for each in timers]
    assert 0.925 < fmean(covers(each, truth) for each in results) < 0.975
    assert fmean(each.tflops for each in results) == pytest.approx(truth, rel=0.001)


def sustained_runs(models):
    return [timer(model, seed).sustain() for seed, model in enumerate(models)]


def assert_tight_and_true(results, truth):
    assert max(each.error for each in results) <= 0.007
    assert fmean(covers(each, truth) for each in results) >= 0.95
    assert all(each.settled for each in results)


@pytest.mark.parametrize("name", BURST_TFLOPS)
def test_the_sustained_interval_covers_a_recorded_h200s_long_run_at_every_phase(name):
    results = sustained_runs(Model(limiter={"name": name, "skip_s": i / 20}) for i in range(20))
    assert_tight_and_true(results, Model().rate(SHAPE) * long_run_share(name))
    assert median(each.period_s for each in results) == pytest.approx(1.0, abs=0.03)


def test_a_recorded_h200_is_done_in_seconds_wherever_in_its_minute_it_starts():
    starts = [1.37 * i for i in range(40)]
    results = sustained_runs(Model(limiter={"name": MINUTE, "skip_s": s}) for s in starts)
    assert_tight_and_true(results, Model().rate(SHAPE) * long_run_share(MINUTE))
    took_s = [each.series[-1].at_s for each in results]
    assert (median(took_s) < 5.5, max(took_s) < 10) == (True, True)


@pytest.mark.parametrize("period_s", [0.6, 1.4, 2.3])
def test_another_period_is_found_and_averaged_over(period_s):
    limiters = [{"name": MINUTE, "skip_s": i / 20, "slowed": period_s} for i in range(20)]
    results = sustained_runs(Model(limiter=each) for each in limiters)
    assert_tight_and_true(results, Model().rate(SHAPE) * long_run_share(MINUTE))
    assert median(each.period_s for each in results) == pytest.approx(period_s, rel=0.04)


@pytest.mark.parametrize(("heat_loss", "heat_s"), [(0.01, 30), (0.05, 10), (0.08, 20), (0.03, 45)])
def test_an_air_cooled_card_is_waited_for(heat_loss, heat_s):
    air, burst = Model(heat_loss=heat_loss, heat_s=heat_s), Model().rate(SHAPE)
    swinging = [replace(air, limiter={"name": MINUTE, "skip_s": i / 8}) for i in range(8)]
    truth = burst * (1 - heat_loss) * long_run_share(MINUTE)
    assert_tight_and_true(sustained_runs(swinging), truth)
    noisy = [replace(air, noise=0.003, power_loss=0.15)] * 8
    assert_tight_and_true(sustained_runs(noisy), burst * (0.85 - heat_loss))


def test_a_card_with_no_thermometer_is_judged_by_its_rate(monkeypatch):
    monkeypatch.setattr(Modelled, "read", lambda self: Reading())
    model = Model(noise=0.003, heat_loss=0.05, heat_s=15)
    results = sustained_runs([model] * 10)
    assert all(covers(each, 0.95 * model.rate(SHAPE)) and each.error < 0.016 for each in results)


def test_a_card_on_its_way_to_throttling_is_waited_for_though_its_rate_is_level(monkeypatch):
    monkeypatch.setattr(Modelled, "read", lambda self: Reading(temperature_c=45 + 45 * self.heat))
    assert timer(Model()).sustain().series[-1].at_s > 45


def test_a_noisy_card_gets_a_wide_interval_not_an_endless_wait():
    results = sustained_runs([Model(noise=0.02)] * 20)
    assert fmean(covers(each, Model().rate(SHAPE)) for each in results) >= 0.9
    assert median(each.series[-1].at_s for each in results) < 40


def test_a_product_that_outlasts_a_block_is_its_own_sample():
    result = timer(Model(tflops=0.005, noise=0.02)).sustain(0, 2)  # 3.5 s each
    assert (result.samples, result.settled) == (2, False)
    assert result.error > 0.03


@given(
    st.lists(st.tuples(st.floats(1e-4, 5), st.floats(0.5, 2)), min_size=2, max_size=60),
    st.floats(-5, 100),
    st.none() | st.floats(20, 95),
)
def test_any_run_gets_a_rate_among_its_windows_and_an_interval(windows, latest_start_s, celsius):
    run = LoadedRun(
        [Window(each, total, Reading(temperature_c=celsius)) for total, each in windows]
    )
    found, times = run.steady(min(latest_start_s, run.end_s / 2)), [each for _, each in windows]
    assert 0.999 * min(times) <= found.each_s <= 1.001 * max(times)
    assert 0.004 <= found.error < math.inf
    assert found.samples >= 2


def test_the_series_is_small_and_runs_from_the_burst_to_the_figure():
    result = timer(Model(heat_loss=0.08, limiter={"name": MINUTE})).sustain()
    first, last = result.series[0], result.series[-1]
    assert 60 <= len(result.series) <= 120
    assert first.tflops > 1.05 * result.tflops
    assert last.tflops == pytest.approx(result.tflops, rel=0.015)
    assert first.sm_clock_mhz / last.sm_clock_mhz == pytest.approx(first.tflops / last.tflops, 0.01)


@pytest.mark.parametrize("product_ms", [0.2, 2, 5, 12])
@pytest.mark.parametrize("method", [Timer.quick, Timer.burst])
def test_a_trial_does_not_depend_on_the_work_before_it(method, product_ms):
    model = Model(tflops=SHAPE.operations / product_ms / 1e9, limiter={"name": MINUTE})
    card = Modelled(Setup(BACKEND), 0, model)
    fresh = partial(Timer, card, card.describe(), Gemm(SHAPE))
    fresh().sustain(0, 1)
    rates = [method(fresh()).tflops for _ in range(30)]
    assert rates == pytest.approx([model.rate(SHAPE)] * 30, rel=0.002)
    assert fresh().window(0.1).each_s > 1.03 * fresh().burst().seconds  # the limiter is there


def test_a_rest_is_twice_the_work_less_the_time_already_idle():
    now, taken = [0.0], []
    rests = Rests(lambda: now[0])
    for work_s, idle_s in (0.004, 0), (0.004, 0.005), (0.004, 1), (30, 0):
        now[0] += work_s
        rests.worked(work_s)
        now[0] += idle_s
        rests.take(taken.append)
    assert taken == pytest.approx([0.008, 0.003, 0.16])


def test_a_timer_does_no_work_until_it_is_asked():
    each = timer(Model())
    assert each.backend.now_s == 0
    assert each.window(0.01).total_s < each.backend.now_s


def test_burst_and_sustained_are_apart_and_each_has_its_clock():
    each = timer(Model(power_loss=0.15))
    burst, sustained = each.burst(), each.sustain()
    assert sustained.tflops / burst.tflops == pytest.approx(0.85, abs=0.005)
    assert burst.reading.sm_clock_mhz == pytest.approx(2000, abs=10)
    assert sustained.reading.sm_clock_mhz == pytest.approx(1700, abs=5)
    assert figure(burst, each.device, None).tflops_per_watt is None
    assert figure(sustained, each.device, None).tflops_per_watt == pytest.approx(
        sustained.tflops / 700, rel=0.001
    )


def test_no_power_is_given_for_a_load_that_the_sensor_cannot_see():
    each = timer(Model(limiter={"name": MINUTE}))
    assert each.sustain().reading.power_w == pytest.approx(695, abs=15)
    assert [each.burst().reading.power_w, each.quick().reading.power_w] == [None, None]


def test_a_rate_that_never_settles_is_flagged():
    each = timer(Model(heat_loss=0.6, heat_s=200))
    assert "the rate had not settled" in figure(each.sustain(), each.device, None).flags


def test_a_throttled_card_still_gets_a_figure_with_its_reasons():
    model = Model(clock_share=0.55, throttle=Throttle.HARDWARE_THERMAL)
    each = timer(model)
    shown = figure(each.quick(), each.device, None)
    assert shown.tflops == pytest.approx(model.rate(SHAPE))
    assert {"throttled: hardware thermal", "slow: the clock was 55% of its maximum"} < {
        *shown.flags
    }
    assert shown.share_of_peak is None


@pytest.mark.parametrize(("tflops", "error"), [(1020, False), (1120, True)])
def test_a_rate_may_beat_the_datasheet_but_not_the_ceiling(tflops, error):
    h100 = Device("GPU-1", "NVIDIA H100 80GB HBM3", "bf16", "gpu", sm_count=132, capability=(9, 0))
    seconds = SHAPE.operations / tflops / 1e12
    measured = Measurement(SHAPE, "numba", "bf16", "GPU-1", seconds, checked=True)
    shown = figure(replace(measured, reading=Reading(1980), top_clock_mhz=1980), h100, 989)
    assert shown.tflops == pytest.approx(tflops)
    assert shown.share_of_peak > 1
    assert shown.ceiling_tflops == pytest.approx(1070.5, abs=0.1)
    assert [flag.startswith("ERROR") for flag in shown.flags] == [True] * error


@pytest.mark.parametrize(
    ("reading", "settled", "words"),
    [
        (Reading(1617, throttle=0, nvml_clock_mhz=1980), None, "power holds the clock at 1,617"),
        (Reading(1329, throttle=4, nvml_clock_mhz=1340), True, "power holds the clock at 1,329"),
        (Reading(1100, throttle=0x24, nvml_clock_mhz=1200), True, "throttling holds the clock"),
        (Reading(1410, throttle=0x2, nvml_clock_mhz=1410), None, "the clock is 1,410"),  # locked
        (Reading(1980, throttle=4, nvml_clock_mhz=1440), None, "the clock is 1,980"),  # stale
    ],
)
def test_what_holds_the_clock(reading, settled, words):
    measured = Measurement(SHAPE, "numba", "bf16", "GPU-1", 1.0, reading=reading, settled=settled)
    assert limit(measured, 0.98).startswith(
        f"the tensor cores are busy in 98% of cycles, and {words}"
    )


def test_nvmls_clock_makes_no_ceiling_and_no_flag():
    h200 = Device("GPU-1", "NVIDIA H200", "bf16", "gpu", sm_count=132, max_clock_mhz=1980)
    stale = Reading(nvml_clock_mhz=1000)
    measured = Measurement(SHAPE, "torch", "bf16", "", SHAPE.operations / 831e12, checked=True)
    shown = figure(replace(measured, reading=stale), h200, 989)
    assert (shown.flags, shown.ceiling_tflops, limit(shown.measurement, None)) == ((), None, None)
    (error,) = figure(replace(measured, seconds=SHAPE.operations / 1100e12), h200, 989).flags
    assert error.startswith("ERROR: above the ceiling of 1070.5 at 1980 MHz")


def test_sampling_stops_when_the_interval_is_tight_or_the_shape_cannot_win():
    assert timer(Model(noise=0.001)).quick().samples == 3
    assert timer(Model(noise=0.03)).quick().samples > 8
    hopeless = timer(Model(noise=0.03)).quick(to_beat_tflops=200)
    assert (hopeless.samples, hopeless.dropped) == (3, True)


def test_the_cpus_operands_are_random_and_total_twice_the_cache():
    backend = CpuBackend(Setup("cpu"), 0)
    product = backend.prepare(Shape(64, 48, 32), "nt", 0)
    total = product.a.nbytes + product.b.nbytes + product.c.nbytes
    assert total >= 2 * backend.describe().cache_bytes
    assert product.a.std() > 0.2


def test_a_product_that_writes_nothing_is_a_fault_even_after_a_right_one(monkeypatch):
    session, gemm = Session(Setup("cpu"), 0), Gemm(Shape(64, 48, 32))
    assert session.run(lambda s: work.trial(s, gemm)).checked
    monkeypatch.setattr(CpuProduct, "run", lambda self, count: 1e-9)
    assert session.run(lambda s: work.trial(s, gemm)).kind == FaultKind.WRONG_ANSWER


def test_a_worker_on_another_card_refuses_to_measure(model):
    settings = model()
    result = Session(Setup(BACKEND), 1, "GPU-modelled-0").run(lambda s: work.trial(s, Gemm(SHAPE)))
    assert isinstance(result, Fault)
    assert "GPU-modelled-1" in result.message
    assert [run["shape"] for run in settings.log()] == [None]


@pytest.mark.parametrize(("settle_s", "measure_s"), [(0.5, 0.5), (8, 2)])
def test_a_run_that_never_settles_ends_when_the_deadline_expects(settle_s, measure_s):
    method = work.Method("sustained", settle_s=settle_s, measure_s=measure_s)
    heating = timer(Model(heat_loss=0.5, heat_s=60))
    result = heating.sustain(settle_s, measure_s)
    assert result.series[-1].at_s == pytest.approx(method.busy_s(heating.device), abs=0.06)
    assert not result.settled


def test_a_kernel_with_no_tensor_cores_is_not_said_to_keep_them_busy():
    measured = Measurement(SHAPE, "numba", "fp16", "a", 1.0, reading=Reading(1500.0))
    assert "no tensor cores" in limit(replace(measured, kernel="fma_fp16_128x256x8"), 0.14)
    assert "tensor cores are busy" in limit(replace(measured, kernel="mma_fp16_128x256x32"), 0.9)
