"""The steps of gpu_check.py. Each runs in its own process and yields its checks."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from gpu_card_steps import CARD_STEPS
from gpu_command_steps import (
    advise,
    audit,
    fall_back,
    grid,
    long_range,
    recovery,
    repeat,
    roofline,
    search,
    sustained,
    types,
)
from gpu_run import ROOT, Check, Checks, Run, Skipped, Step, burst_rates, bursts

import fleetsearch
from fleetsearch.hardware.figures import CLOCK_READING_ERROR, share_of_ceiling
from fleetsearch.measuring.warm_up import WAKE_S
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.worker import work
from fleetsearch.worker.load import load
from fleetsearch.worker.session import Session

PROBES = "copy", "add", "row_sum", "to_fp16", "to_bf16", "to_int8"
PROBE_RUNS = 20


def _probe_gbs(backend: fleetsearch.Backend, name: Any, elements: int) -> tuple[float, int]:
    probe = backend.probe(name, elements)
    assert probe is not None
    seconds = statistics.median(probe.run(PROBE_RUNS) for _ in range(5)) / PROBE_RUNS
    if not probe.correct():
        raise RuntimeError(f"{name} disagrees with NumPy")
    return probe.bytes_moved / seconds / 1e9, probe.bytes_moved


def build(run: Run) -> Checks:
    """Compile what a default search needs, from an empty cache."""
    from fleetsearch_kernels.runtime.build import cache_folder

    usual = cache_folder()
    os.environ["FLEETSEARCH_CACHE"] = str(Path("cache").absolute())
    os.environ.pop("FLEETSEARCH_CUBINS", None)
    start = time.monotonic()
    work.describe(Session(Setup("numba"), 0, shapes=[run.shape(1, 1, 1)] if run.small else None))
    yield Check("seconds to the first trial", time.monotonic() - start, most=15)
    shutil.copytree(cache_folder(), usual, dirs_exist_ok=True)


def versus(run: Run) -> Checks:
    """The numba kernel beside cuBLASLt, interleaved."""
    shapes = [run.shape(side, side, side) for side in (4096, 8192)]
    session = Session(Setup("numba"), 0, shapes=shapes)
    for shape in shapes:
        ours, theirs = burst_rates(session, [Gemm(shape), Gemm(shape, backend="cublas")])
        yield Check(f"cuBLASLt at {shape}, TFLOP/s", theirs)
        yield Check(f"numba / cuBLASLt at {shape}", ours / theirs, least=0.95)


def clock(run: Run) -> Checks:
    """The clock that the cycle counters measure, and that measuring it costs no time."""
    from fleetsearch_kernels.runtime.device import open_gpu

    heavy, light = Gemm(run.shape(1536, 5632, 20480)), Gemm(run.shape(128, 128, 128))
    session = Session(Setup("cublas"), 0)
    device, (burst, idle) = work.describe(session), bursts(session, [heavy, light])
    stampless = {"start": lambda _stream: None, "stop": lambda _stream: None}
    with mock.patch.multiple(open_gpu().cycle_counter, **stampless):
        (without,) = burst_rates(session, [heavy])
    yield Check("burst with / without the counters", burst.tflops / without, 0.997, 1.003)

    held = work.trial(session, heavy, work.SUSTAINED)
    for name, result in ("light load", idle), ("burst", burst), ("sustained", held):
        yield _measured_clock(name, result, device.max_clock_mhz)
    if requested := idle.reading.nvml_clock_mhz:
        share = (idle.reading.sm_clock_mhz or 0) / requested
        yield Check("light load: measured / NVML's", share, 0.95, 1.03)
    for name, result in ("burst", burst), ("sustained", held):
        if busy := share_of_ceiling(result, device):
            most = 1 + CLOCK_READING_ERROR
            yield Check(f"{name}: rate / ceiling", busy, most=most, is_speed=False)
            yield Check(f"{name}: tensor cores busy", busy, least=0.95)
    yield Check("the power limiter's period, s (0: none)", held.period_s or 0)
    yield Check("seconds under load", held.series[-1].at_s)


def _measured_clock(name: str, result: Measurement, max_clock_mhz: float | None) -> Check:
    most = max_clock_mhz and round(1.02 * max_clock_mhz)
    mhz = result.reading.sm_clock_mhz or 0
    return Check(f"{name}: measured MHz", mhz, least=100, most=most, is_speed=False)


def trials(run: Run) -> Checks:
    """What a trial costs, and whether a shape times the same first, last and after a long one."""
    sides = [(128, 128, 128), (1024, 1024, 1024), (4096, 4096, 4096), (16384, 16384, 512)]
    shapes = [run.shape(*each) for each in [*sides, (64, 16384, 16384), (6144, 8192, 6144)]]
    session = Session(Setup("numba"), 0, shapes=shapes)
    reference = partial(work.trial, session, Gemm(shapes[2], stock_only=True))
    load(session, Gemm(shapes[2], stock_only=True), WAKE_S)
    first = statistics.median(reference().tflops for _ in range(3))
    costs_ms: dict[Shape, list[float]] = {shape: [] for shape in shapes}
    for shape in shapes * (1 if run.small else 15):
        start = time.perf_counter()
        work.trial(session, Gemm(shape, stock_only=True))
        costs_ms[shape].append(1e3 * (time.perf_counter() - start))
    last = statistics.median(reference().tflops for _ in range(3))
    for shape, costs in costs_ms.items():
        yield Check(f"ms for a trial of {shape}", statistics.median(costs), most=30)
    yield Check(f"{shapes[2]} last / first", last / first, 0.99, 1.01)
    after_long = []
    for _ in range(1 if run.small else 7):
        work.trial(session, Gemm(run.shape(16384, 16384, 16384), stock_only=True))
        after_long.append(reference().tflops)
    share = statistics.median(after_long) / first
    yield Check(f"{shapes[2]} after a long trial / first", share, 0.99, 1.01)


def probes(run: Run) -> Checks:
    """Each memory-bound operator beside the faster of our copy and the driver's."""
    from fleetsearch_kernels.runtime.device import open_gpu

    backend, gpu = Session(Setup("cublas"), 0).open()[0], open_gpu()
    rates = {name: _probe_gbs(backend, name, run.probe_elements())[0] for name in PROBES}
    drivers = _driver_copy_gbs(gpu, 4 * run.probe_elements())
    yield Check("the driver's copy, GB/s", drivers)
    for name, rate in rates.items():
        yield Check(f"{name} ({rate:.0f} GB/s) / copy", rate / max(drivers, rates["copy"]), 0.9)


def _driver_copy_gbs(gpu: Any, size_bytes: int) -> float:
    from fleetsearch_kernels.timing.rotation import Rotation

    start = gpu.claim(2 * size_bytes)
    copies = Rotation(gpu, [lambda _stream: gpu.copy(start + size_bytes, start, size_bytes)])
    return 2 * size_bytes * PROBE_RUNS / min(copies.time(PROBE_RUNS) for _ in range(3)) / 1e9


def torch(run: Run) -> Checks:
    """cuBLASLt beside torch.mm under the same loop, and the probes beside torch's operators."""
    try:
        import torch as t
    except ImportError:
        raise Skipped("torch is not installed") from None
    if not t.cuda.is_available():
        raise Skipped("this torch cannot use the GPU")
    session = Session(Setup("cublas"), 0)
    for shape in run.shape(4096, 4096, 4096), run.shape(2048, 2048, 13312):
        ours, theirs = bursts(session, [Gemm(shape), Gemm(shape, backend="torch")])
        # The two often run the same kernel, so a tie within the noise passes.
        yield Check(f"cuBLASLt / torch.mm at {shape}", ours.tflops / theirs.tflops, least=0.99)
        yield _measured_clock(f"torch at {shape}", theirs, work.describe(session).max_clock_mhz)

    x, y, out = 50 * t.randn(3, run.probe_elements() // 1024, 1024, device="cuda")
    narrow = {"to_fp16": t.float16, "to_bf16": t.bfloat16, "to_int8": t.int8}
    operators = {
        "copy": partial(out.copy_, x),
        "add": partial(t.add, x, y, out=out),
        "row_sum": partial(t.sum, x, dim=1),
    } | {name: partial(t.empty_like(x, dtype=kind).copy_, x) for name, kind in narrow.items()}
    for name, operator in operators.items():
        start, end = (t.cuda.Event(enable_timing=True) for _ in range(2))
        for number in range(-5, PROBE_RUNS):  # the first few fill the queue
            if number == 0:
                start.record()
            operator()
        end.record()
        end.synchronize()
        gbs, bytes_moved = _probe_gbs(session.open()[0], name, x.numel())
        torch_gbs = bytes_moved * PROBE_RUNS / start.elapsed_time(end) / 1e6
        yield Check(f"{name} / torch's", gbs / torch_gbs, least=0.99)


def tests(_run: Run) -> Checks:
    """The tests marked `gpu`."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu and not exhaustive"]
    status = subprocess.run(command, cwd=ROOT, check=False).returncode
    yield Check("pytest's exit status", status, most=0, is_speed=False)


def kernels(run: Run) -> Checks:
    """Every kernel family and type beside cuBLASLt: scripts/bench/kernels.py."""
    command = [sys.executable, str(ROOT / "scripts/bench/kernels.py")]
    command += ["--json", str(run.out.with_suffix(".kernels.json"))]
    if run.small:
        command += ["shapes", "--count=1", "--rounds=1", "--shrink=256", "--dtype=bf16"]
    status = subprocess.run(command, check=False).returncode
    yield Check("exit status", status, most=0, is_speed=False)


def plans(run: Run) -> Checks:
    """Record many tiles' times, and see whether the model that chooses among them still fits."""
    table, bench = run.out.with_suffix(".plans.csv"), ROOT / "scripts/bench"
    command = [sys.executable, str(bench / "plan_record.py"), str(table)]
    if run.small:
        command += ["--shrink=1024", "--count=2", "--plans=1", "--kinds", "large"]
    status = subprocess.run(command, check=False).returncode
    yield Check("the recording's exit status", status, most=0, is_speed=False)
    if not (status or run.small):
        fit = subprocess.run([sys.executable, bench / "plan_fit.py", table], check=False)
        yield Check("the fit's exit status", fit.returncode, most=0)


STEPS = {
    step.function.__name__: step
    for step in (
        Step(build, 60),
        Step(versus, 30),
        Step(clock, 160),
        Step(search, 200),
        Step(recovery, 45),
        Step(fall_back, 120),
        Step(long_range, 120),
        Step(trials, 25),
        Step(probes, 20),
        Step(torch, 40),
        *CARD_STEPS.values(),
        Step(audit, 120, every_gpu=True),
        Step(roofline, 60),
        Step(advise, 120),
        Step(tests, 240),
        Step(types, 300, default=False),
        Step(repeat, 900, default=False),
        Step(sustained, 300, default=False),
        Step(grid, 900, default=False),
        Step(kernels, 3600, default=False),
        Step(plans, 3600, default=False),
    )
}
