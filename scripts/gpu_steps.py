"""The steps of gpu_check.py. Each runs in its own process and yields its checks."""

import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import fleetsearch
from fleetsearch.model.faults import Fault
from fleetsearch.model.results import Gemm
from fleetsearch.model.setup import Setup
from fleetsearch.model.shape import Shape
from fleetsearch.worker import work
from fleetsearch.worker.session import Session

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED_BURST_TFLOPS = 794.5  # the best bf16 figure that mamf-finder lists for an H100 SXM
PROBES = "copy", "add", "row_sum", "to_fp16", "to_bf16", "to_int8"
PROBE_RUNS = 20


class Skipped(Exception):
    """The step does not apply to this machine."""


@dataclass(frozen=True)
class Check:
    what: str
    value: float
    least: float | None = None
    most: float | None = None
    is_speed: bool = True  # a target for an H100; the others hold on any GPU

    @property
    def met(self) -> bool | None:
        if self.least is None and self.most is None:
            return None
        high_enough = self.least is None or self.value >= self.least
        return bool(high_enough and (self.most is None or self.value <= self.most))


@dataclass(frozen=True)
class Run:
    uuid: str
    small: bool
    out: Path

    def shape(self, m: int, n: int, k: int) -> Shape:
        return Shape(*(max(16, side // 128) if self.small else side for side in (m, n, k)))

    @property
    def space(self) -> list[str]:
        return ["--m=16:32:16", "--n=16:32:16", "--k=16:32:16", "--trials=2"] * self.small

    def probe_elements(self) -> int:
        return 2**13 if self.small else 2**28


Checks = Iterator[Check]


@dataclass(frozen=True)
class Step:
    function: Callable[[Run], Checks]
    limit_s: float
    default: bool = True
    every_gpu: bool = False


def _command(*arguments: str) -> tuple[Any, float, int]:
    """A command's JSON document, its wall time and its exit status."""
    start = time.monotonic()
    command = [sys.executable, "-m", "fleetsearch", *arguments, "--local", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if not done.stdout:
        raise RuntimeError(f"`fleetsearch {arguments[0]}` ended with status {done.returncode}")
    return json.loads(done.stdout), time.monotonic() - start, done.returncode


def _search(*arguments: str) -> tuple[dict[str, Any], float]:
    document, seconds, status = _command("search", *arguments)
    if status:
        raise RuntimeError(f"the search ended with status {status}")
    return document["studies"][0], seconds


def _burst_rates(session: Session, gemms: list[Gemm]) -> list[float]:
    results = work.bursts(session, gemms, rounds=7)
    if faults := [each for each in results if isinstance(each, Fault)]:
        raise RuntimeError(str(faults[0]))
    return [each.tflops for each in results if not isinstance(each, Fault)]


def _probe_gbs(backend: fleetsearch.Backend, name: Any, elements: int) -> tuple[float, int]:
    probe = backend.probe(name, elements)
    assert probe is not None
    seconds = statistics.median(probe.run(PROBE_RUNS) for _ in range(5)) / PROBE_RUNS
    if not probe.correct():
        raise RuntimeError(f"{name} disagrees with NumPy")
    return probe.bytes_moved / seconds / 1e9, probe.bytes_moved


def build(run: Run) -> Checks:
    """Compile what a default search needs, from an empty cache."""
    from fleetsearch_kernels.build import cache_folder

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
        ours, theirs = _burst_rates(session, [Gemm(shape), Gemm(shape, backend="cublas")])
        yield Check(f"cuBLASLt at {shape}, TFLOP/s", theirs)
        yield Check(f"numba / cuBLASLt at {shape}", ours / theirs, least=0.95)


def search(run: Run) -> Checks:
    """A default search through Ray, to both confirmed figures."""
    study, seconds = _search(*run.space)
    yield Check("faults", len(study["faults"]), most=0, is_speed=False)
    yield Check("seconds", seconds, most=20)
    yield Check("trials", study["trials"])
    for name, least in ("burst", PUBLISHED_BURST_TFLOPS), ("sustained", None):
        figure = study["headline"][name]
        shape, backend = Shape(*figure["measurement"]["shape"]), figure["measurement"]["backend"]
        yield Check(f"{name} TFLOP/s, {backend} at {shape}", figure["tflops"], least)
        if share := figure["share_of_ceiling"]:
            yield Check(f"{name} / ceiling at its clock", share, most=1, is_speed=False)


def recovery(run: Run) -> Checks:
    """A search in which one kernel writes to an illegal address."""
    log = Path("products.txt").absolute()
    os.environ["WILD_LOG"] = str(log)
    space = [f"--{side}=16:{run.shape(4096, 4096, 4096).m}:16" for side in "mnk"]
    backend = "--backend=tests.cuda.wild:WildBackend"
    study, _ = _search(backend, *space, "--trials=8", "--no-confirm")
    exactly = partial(Check, is_speed=False)
    retried = [each for each in study["faults"] if each["verdict"] == "passed on retry"]
    illegal = sum(each["fault"]["code"] == 700 for each in retried)
    yield exactly("times that error 700 was met and retried", illegal, 1, 1)
    yield exactly("worker processes", len(set(log.read_text().split())), 2, 2)
    yield exactly("completed trials", study["trials"], 8, 8)


def trials(run: Run) -> Checks:
    """What a trial costs, and whether a shape times the same first and last."""
    sides = [(128, 128, 128), (1024, 1024, 1024), (4096, 4096, 4096), (16384, 16384, 512)]
    shapes = [run.shape(*each) for each in [*sides, (64, 16384, 16384), (6144, 8192, 6144)]]
    session = Session(Setup("numba"), 0, shapes=shapes)
    reference = partial(work.reference, session, Gemm(shapes[2]))
    reference(warm_s=1.0)
    first = statistics.median(reference().tflops for _ in range(3))
    costs_ms: dict[Shape, list[float]] = {shape: [] for shape in shapes}
    for shape in shapes * (1 if run.small else 15):
        start = time.perf_counter()
        work.trial(session, Gemm(shape))
        costs_ms[shape].append(1e3 * (time.perf_counter() - start))
    last = statistics.median(reference().tflops for _ in range(3))
    for shape, costs in costs_ms.items():
        yield Check(f"ms for a trial of {shape}", statistics.median(costs), most=30)
    yield Check(f"{shapes[2]} last / first", last / first, 0.98, 1.02)


def probes(run: Run) -> Checks:
    """Each memory-bound operator beside the faster of our copy and the driver's."""
    from fleetsearch_kernels.device import open_gpu

    backend, gpu = Session(Setup("cublas"), 0).open()[0], open_gpu()
    rates = {name: _probe_gbs(backend, name, run.probe_elements())[0] for name in PROBES}
    drivers = _driver_copy_gbs(gpu, 4 * run.probe_elements())
    yield Check("the driver's copy, GB/s", drivers)
    for name, rate in rates.items():
        yield Check(f"{name} ({rate:.0f} GB/s) / copy", rate / max(drivers, rates["copy"]), 0.9)


def _driver_copy_gbs(gpu: Any, size_bytes: int) -> float:
    from fleetsearch_kernels.timing import Rotation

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
        ours, theirs = _burst_rates(session, [Gemm(shape), Gemm(shape, backend="torch")])
        # The two often run the same kernel, so a tie within the noise passes.
        yield Check(f"cuBLASLt / torch.mm at {shape}", ours / theirs, least=0.99)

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
        ours, bytes_moved = _probe_gbs(session.open()[0], name, x.numel())
        theirs = bytes_moved * PROBE_RUNS / start.elapsed_time(end) / 1e6
        yield Check(f"{name} / torch's", ours / theirs, least=0.99)


def audit(run: Run) -> Checks:
    """The default audit of every GPU in this machine."""
    _, seconds, status = _command("audit", *["--m=32", "--n=32", "--k=32"] * run.small)
    yield Check("exit status", status, most=0, is_speed=False)
    yield Check("seconds", seconds, most=30)


def tests(_run: Run) -> Checks:
    """The tests marked `gpu`."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu and not exhaustive"]
    status = subprocess.run(command, cwd=ROOT, check=False).returncode
    yield Check("pytest's exit status", status, most=0, is_speed=False)


def repeat(run: Run) -> Checks:
    """Five default searches, whose figures should agree."""
    seeds = range(2 if run.small else 5)
    headlines = [_search(*run.space, f"--seed={seed}")[0]["headline"] for seed in seeds]
    for name in "burst", "sustained":
        rates = [headline[name]["tflops"] for headline in headlines]
        yield Check(f"{name}: highest / lowest", max(rates) / min(rates), most=1.01)


def sustained(run: Run) -> Checks:
    """A search's sustained figure beside a 60 s run of its shape."""
    figure = _search(*run.space)[0]["headline"]["sustained"]
    shape = Shape(*figure["measurement"]["shape"])
    session = Session(Setup(figure["measurement"]["backend"]), 0, shapes=[shape])
    held = work.sustain(session, Gemm(shape), settle_s=0, measure_s=1 if run.small else 60)
    yield Check(f"headline / 60 s run at {shape}", figure["tflops"] / held.tflops, 0.98, 1.02)


def grid(run: Run) -> Checks:
    """A default search beside a grid of 4,096 shapes, whose table is kept."""
    sizes = "16:32:16" if run.small else "1024:16384:1024"
    (study,) = fleetsearch.search(m=sizes, n=sizes, k=sizes, sampler="grid", local=True)
    with run.out.with_suffix(".grid.csv").open("w", newline="") as file:
        rows = [(*each.shape, each.seconds, each.tflops) for each in study.measurements]
        csv.writer(file).writerows([("m", "n", "k", "seconds", "tflops"), *rows])
    yield Check("shapes in the grid", len(rows), least=8 if run.small else 4096)
    found = _search(*run.space)[0]["headline"]["burst"]["tflops"]
    # Both are confirmed figures, so a tie within their repeatability passes.
    yield Check("search's burst / grid's", found / study.headline.burst.tflops, least=0.99)


def kernels(run: Run) -> Checks:
    """Every kernel family and type beside cuBLASLt: scripts/bench/kernels.py."""
    command = [sys.executable, str(ROOT / "scripts/bench/kernels.py")]
    command += ["--json", str(run.out.with_suffix(".kernels.json"))]
    if run.small:
        command += ["shapes", "--count=1", "--rounds=1", "--shrink=256", "--dtype=bf16"]
    status = subprocess.run(command, check=False).returncode
    yield Check("exit status", status, most=0, is_speed=False)


STEPS = {
    step.function.__name__: step
    for step in (
        Step(build, 60),
        Step(versus, 30),
        Step(search, 100),
        Step(recovery, 45),
        Step(trials, 25),
        Step(probes, 20),
        Step(torch, 40),
        Step(audit, 60, every_gpu=True),
        Step(tests, 240),
        Step(repeat, 500, default=False),
        Step(sustained, 180, default=False),
        Step(grid, 900, default=False),
        Step(kernels, 1800, default=False),
    )
}
