"""The steps of gpu_check.py that run whole commands, as a user does."""

import csv
import os
import re
from functools import partial
from pathlib import Path

from gpu_run import Check, Checks, Run, Skipped, burst_rates, command, searched

import fleetsearch
from fleetsearch.backends.nvidia.numba import NumbaBackend
from fleetsearch.hardware.figures import CLOCK_READING_ERROR
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.samplers.space import BOUNDING_SIDE, DEFAULT_SIZES
from fleetsearch.statistics.steady import TARGET_ERROR
from fleetsearch.worker.session import Session
from fleetsearch_kernels.runtime.build import Build, build_all

LLAMA_8B = "--hidden=4096 --heads=32 --kv-heads=8 --layers=32 --mlp=10922 --vocab=50257"
TINY_MODEL = "--hidden=16 --heads=1 --layers=1 --mlp=16 --vocab=16 --tokens=16"
_BEFORE_FIRST_INSTRUCTION = re.compile(r"(?s)\.entry .*?\{.*?\n(?=\s*[a-z]+\.[a-z])")


def search(run: Run) -> Checks:
    """A default search through Ray, to both confirmed figures."""
    study, seconds = searched(*run.space)
    headline = study["headline"]
    yield Check("faults", len(study["faults"]), most=0, is_speed=False)
    yield Check("seconds", seconds, most=20)
    yield Check("trials", study["trials"])
    for name, least_of_peak in ("burst", 0.8), ("sustained", 0.6), ("own_burst", 0.8):
        if name == "own_burst" and not headline[name]:
            continue
        figure = headline[name]
        shape, backend = Shape(*figure["measurement"]["shape"]), figure["measurement"]["backend"]
        yield Check(f"{name} TFLOP/s, {backend} at {shape}", figure["tflops"])
        if share := figure["share_of_peak"]:
            yield Check(f"{name} / datasheet peak", share, least_of_peak)
        if share := figure["share_of_ceiling"]:
            most = 1 + CLOCK_READING_ERROR
            yield Check(f"{name} / ceiling at its clock", share, most=most, is_speed=False)
    error = headline["sustained"]["measurement"]["error"]
    yield Check("half the sustained interval", error, most=TARGET_ERROR)


def recovery(run: Run) -> Checks:
    """A search in which one kernel writes to an illegal address."""
    log = Path("products.txt").absolute()
    os.environ["WILD_LOG"] = str(log)
    space = [f"--{side}=16:{run.shape(4096, 4096, 4096).m}:16" for side in "mnk"]
    backend = "--backend=tests.backends.nvidia.wild:WildBackend"
    study, _ = searched(backend, *space, "--trials=8", "--no-confirm")
    exactly = partial(Check, is_speed=False)
    retried = [each for each in study["faults"] if each["verdict"] == "passed on retry"]
    illegal = sum(each["fault"]["code"] == 700 for each in retried)
    yield exactly("times that error 700 was met and retried", illegal, 1, 1)
    yield exactly("worker processes", len(set(log.read_text().split())), 2, 2)
    yield exactly("completed trials", study["trials"], 8, 8)


def fall_back(run: Run) -> Checks:
    """A search in which every one of our GEMM kernels traps."""
    os.environ["FLEETSEARCH_CUBINS"] = str(_trapping_cubins(Path("trapping").absolute()))
    study, seconds = searched("--backend=numba", *(run.space or ["--trials=8"]))
    exactly = partial(Check, is_speed=False)
    headline = study["headline"]
    backends = [headline[name]["measurement"]["backend"] for name in ("burst", "sustained")]
    yield exactly("figures from cuBLASLt", backends.count("cublas"), 2, 2)
    yield exactly("plans that were named", sum("Our plan" in each for each in study["notes"]), 1)
    blamed = [card for card in study["cards"] if card["state"] != "ready" or card["wrong_answers"]]
    yield exactly("cards that were blamed", len(blamed), most=0)
    yield Check("seconds", seconds)


def _trapping_cubins(folder: Path) -> Path:
    """Write the usual GEMM kernels, each assembled again with a trap as its first instruction."""
    from fleetsearch_kernels.runtime.compiler import assemble  # it loads numba

    backend, _ = Session(Setup("numba"), 0).open()
    assert isinstance(backend, NumbaBackend)
    folder.mkdir()
    arch, kernels = backend.gpu.arch, [variant.kernel for variant in backend.chooser.stock()]
    for build in build_all(kernels, arch):
        code = _BEFORE_FIRST_INSTRUCTION.sub(r"\g<0>trap;\n", build.ptx.read_text(), count=1)
        assemble(code, Build(build.kernel, arch, folder / build.cubin.name))
    return folder


def long_range(run: Run) -> Checks:
    """Products with one side of 65,536, and the default range beside one that ends at 20,480."""
    longest = 2048 if run.small else DEFAULT_SIZES[-1]
    m, n, _ = run.shape(1536, 2816, 0)
    session = Session(Setup("numba"), 0)
    for shape in Shape(m, n, longest), Shape(longest, n, m), Shape(m, longest, n):
        ours, theirs = burst_rates(session, [Gemm(shape), Gemm(shape, backend="cublas")])
        yield Check(f"{shape}: ours / cuBLASLt's", ours / theirs, least=0.95)
    shorter = run.space or [f"--{side}=16:{BOUNDING_SIDE}:16" for side in "mnk"]
    long, short = (
        searched(*each)[0]["headline"]["burst"]["tflops"] for each in (run.space, shorter)
    )
    yield Check("burst: default range / shorter range", long / short, least=0.995)


def types(run: Run) -> Checks:
    """One search of three types."""
    document, seconds, status = command("search", "--dtype=bf16,fp16,int8", *run.space)
    yield Check("exit status", status, most=0, is_speed=False)
    yield Check("studies", len(document["studies"]), 3, 3, is_speed=False)
    yield Check("seconds", seconds, most=45)


def audit(run: Run) -> Checks:
    """The default audit of every GPU in this machine, and the quick one."""
    sizes = ["--m=32", "--n=32", "--k=32"] if run.small else []
    for name, options, most_s, tests in (
        ("default", [], 45, ("memory_test", "sm_test", "link_test")),
        ("quick", ["--quick"], 15, ("sm_test", "link_test")),
    ):
        document, seconds, status = command("audit", *sizes, *options)
        cards, none_of = document["cards"], partial(Check, most=0, is_speed=False)
        yield none_of(f"{name}: exit status", status)
        unrun = [test for card in cards for test in tests if card[test] is None]
        yield none_of(f"{name}: card tests that did not run", len(unrun))
        unnamed = [card for card in cards if not (card["history"] or {}).get("serial")]
        yield Check(f"{name}: cards with no serial number", len(unnamed), most=0)
        yield none_of(f"{name}: slowdowns", sum(card["spells"]["count"] for card in cards))
        yield Check(f"{name}: seconds", seconds, most=most_s)


def roofline(run: Run) -> Checks:
    """The default roofline."""
    if run.small:
        raise Skipped("a roofline chooses its own sizes")
    _, seconds, status = command("roofline")
    yield Check("exit status", status, most=0, is_speed=False)
    yield Check("seconds", seconds, most=20)


def advise(run: Run) -> Checks:
    """Advice on Llama-3.1-8B with two misaligned sizes."""
    document, seconds, status = command("advise", *(TINY_MODEL if run.small else LLAMA_8B).split())
    yield Check("exit status", status, most=0, is_speed=False)
    errors = str(document).count("do not publish")
    yield Check("rates above their ceiling", errors, most=0, is_speed=False)
    yield Check("seconds", seconds, most=30)


def repeat(run: Run) -> Checks:
    """Five default searches, whose figures should agree."""
    seeds = range(2 if run.small else 5)
    headlines = [searched(*run.space, f"--seed={seed}")[0]["headline"] for seed in seeds]
    for name, most in ("burst", 1.005), ("sustained", 1.01):
        rates = [headline[name]["tflops"] for headline in headlines]
        yield Check(f"{name}: highest / lowest", max(rates) / min(rates), most=most)


def sustained(run: Run) -> Checks:
    """A search's sustained interval beside the second half of a minute's run of its shape."""
    figure = searched(*run.space)[0]["headline"]["sustained"]
    shape, error = Shape(*figure["measurement"]["shape"]), figure["measurement"]["error"]
    timer = Session(Setup(figure["measurement"]["backend"]), 0, shapes=[shape]).timer(Gemm(shape))
    half_s = 0.5 if run.small else 30
    timer.sustain(0, half_s)
    share = timer.sustain(0, half_s).tflops / figure["tflops"]
    yield Check(f"long run / headline at {shape}", share, 1 - error, 1 + error)


def grid(run: Run) -> Checks:
    """A default search beside a grid of 4,096 shapes, whose table is kept."""
    sizes = "16:32:16" if run.small else "1024:16384:1024"
    (study,) = fleetsearch.search(m=sizes, n=sizes, k=sizes, sampler="grid", local=True)
    with run.out.with_suffix(".grid.csv").open("w", newline="") as file:
        rows = [(*each.shape, each.seconds, each.tflops) for each in study.measurements]
        csv.writer(file).writerows([("m", "n", "k", "seconds", "tflops"), *rows])
    yield Check("shapes in the grid", len(rows), least=8 if run.small else 4096)
    found = searched(*run.space)[0]["headline"]["burst"]["tflops"]
    # Both are confirmed figures, so a tie within their repeatability passes.
    yield Check("search's burst / grid's", found / study.headline.burst.tflops, least=0.99)
