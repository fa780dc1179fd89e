"""The numba kernels beside cuBLASLt and torch on the first visible GPU, and a sweep of their knobs.

Every figure is a burst rate on random operands whose answer was checked, and what is compared
takes turns. The exit status is 1 if a target is missed on an H100 or H200, for which they are set.
"""

import argparse
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from kernel_rig import Rig, cublas, numba
from kernel_shapes import Draw

import fleetsearch
from fleetsearch.backends.base import Backend
from fleetsearch.backends.nvidia.cuda import CudaBackend
from fleetsearch.backends.nvidia.numba import NumbaBackend
from fleetsearch.backends.nvidia.operands import Bind, OperandSets
from fleetsearch.records.results import Gemm, Measurement, combine
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.statistics.turns import in_turns
from fleetsearch.worker.timing import Timer
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.arguments import OPERANDS, OUTPUT, Operands, Output
from fleetsearch_kernels.gemm.variants import Plan
from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.device import open_gpu
from fleetsearch_kernels.runtime.driver import Launch
from fleetsearch_kernels.runtime.matrix import DeviceMatrix

PARTS = ("families", "shapes", "layouts", "batches", "groups", "best", "sweep")
# In bf16: the least geometric mean, and the least worst, of our rate over the rival's.
TARGETS = {
    "large": (1.00, 0.95),
    "medium": (1.03, 0.85),
    "skinny": (1.03, 0.85),
    "nn": (1.00, 0.85),
    "tn": (1.00, 0.85),
    "batches": (1.00, 0.85),
    "groups": (1.10, 1.00),
}
BEST_TARGETS = {"bf16": 1.0, "fp8": 1.0}
FINALISTS = 3
SAMPLE_S = 1e-3
TEXTBOOK_SIDE = 16

Versus = Callable[[NumbaBackend, Gemm], tuple[float, str]]  # our rate over a rival's, and a note


@dataclass(frozen=True)
class Row:
    what: str
    value: float
    least: float | None = None
    note: str = ""

    @property
    def missed(self) -> bool:
        return self.least is not None and self.value < self.least


class Textbook(CudaBackend):
    def plan(self, operands: OperandSets) -> tuple[str, Bind]:
        side, name = TEXTBOOK_SIDE, f"textbook_{self.dtype}"
        kernel = Kernel(name, "textbook:make", (self.dtype, side), OPERANDS + OUTPUT, side**2)

        def bind(a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> Launch:
            grid = -(-c.columns // side), -(-c.rows // side)
            return self.gpu.function(kernel).bind(grid, *Operands.of(a, b), *Output.of(c))

        return name, bind


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.gpu = options, open_gpu()
        self.draw = Draw(np.random.default_rng(options.seed), options.shrink)

    def dtypes(self, *usual: str) -> list[str]:
        return [each for each in self.options.dtype or usual if self.families_of(each)]

    def families_of(self, dtype: str) -> list[str]:
        usable = catalog.families(dtype, self.gpu.capability)
        return [each for each in usable if self.options.kernel in (None, each)]

    def race(self, entries: list[tuple[Backend, Gemm]]) -> list[Measurement]:
        """Each entry's burst rate, as the product measures it, on operands of its own."""
        devices = [backend.describe() for backend, _ in entries]
        parts: list[list[Measurement]] = [[] for _ in entries]
        for i in in_turns(range(len(entries)), self.options.rounds):
            backend, gemm = entries[i]
            parts[i].append(Timer(backend, devices[i], gemm).burst())
        return [combine(each) for each in parts]

    def best(self) -> Iterator[Row]:
        """The best shapes that a default search finds for each backend, raced."""
        for dtype in self.dtypes(*BEST_TARGETS):
            backends = numba(dtype, self.options.kernel), cublas(dtype)
            leaders = [(each, Gemm(x)) for each in backends for x in self._search(each.setup)]
            results = self.race([*leaders])
            ours, theirs = (
                max((x for x in results if x.backend == name), key=lambda x: x.tflops)
                for name in ("numba", "cublas")
            )
            for each in ours, theirs:
                yield Row(f"{dtype} best, {each.backend}", each.tflops, note=_describe(each))
            yield Row(
                f"{dtype} best / cuBLASLt's", ours.tflops / theirs.tflops, BEST_TARGETS.get(dtype)
            )

    def _search(self, setup: Setup) -> list[Shape]:
        largest = self.draw.shape(20480, 1, 1).m
        space = dict.fromkeys("mnk", f"16:{largest}:16") if self.options.shrink > 1 else {}
        with tempfile.TemporaryDirectory() as folder:
            (study,) = fleetsearch.search(
                backend=setup.backend,
                dtype=setup.dtype,
                kernel=setup.kernel,
                local=True,
                devices=self.gpu.uuid,
                seed=self.options.seed,
                confirm=False,
                storage=f"sqlite:///{folder}/study.db",
                **space,
            )
        ranked = sorted(study.measurements, key=lambda each: each.tflops, reverse=True)
        return list(dict.fromkeys(each.shape for each in ranked))[:FINALISTS]

    def shapes(self) -> Iterator[Row]:
        """Large and medium shapes, and shapes with one side from 16 to 512."""
        yield from self._judge(("large", "medium", "skinny"), self._cublaslt, "bf16", "fp8")

    def layouts(self) -> Iterator[Row]:
        yield from self._judge(("nn", "tn"), self._cublaslt, "bf16")

    def batches(self) -> Iterator[Row]:
        yield from self._judge(("batches",), self._cublaslt, "bf16")

    def groups(self) -> Iterator[Row]:
        """Against torch._grouped_mm. Without it the target counts as missed, not as met."""
        rival = self._torch_with_groups()
        if rival is None:
            note = "it needs torch 2.9 or newer, with CUDA, on a GPU that has its grouped kernel"
            yield Row("bf16 groups: not measured", 0.0, TARGETS["groups"][0], note)
            return

        def versus(backend: NumbaBackend, gemm: Gemm) -> tuple[float, str]:
            ours, theirs = self.race([(backend, gemm), (rival, gemm)])
            return ours.tflops / theirs.tflops, f"{ours.kernel} / {theirs.kernel}"

        if "bf16" in self.dtypes("bf16"):
            yield from self._judge_kind(numba("bf16", self.options.kernel), "groups", versus)

    def _torch_with_groups(self) -> Backend | None:
        if not importlib.util.find_spec("torch"):
            return None
        from fleetsearch.backends.torch.backend import TorchBackend

        device = (backend := TorchBackend(Setup("torch", "bf16"), 0)).describe()
        return backend if device.uuid == self.gpu.uuid and device.can.groups else None

    def _judge(self, kinds: tuple[str, ...], versus: Versus, *dtypes: str) -> Iterator[Row]:
        for dtype in self.dtypes(*dtypes):
            for kind in kinds:
                yield from self._judge_kind(numba(dtype, self.options.kernel), kind, versus)

    def _judge_kind(self, backend: NumbaBackend, kind: str, versus: Versus) -> Iterator[Row]:
        drawn = (self.draw.gemm(kind) for _ in range(self.options.count))
        gemms = [gemm for gemm in drawn if gemm.layout in backend.can.layouts]
        while build := backend.unbuilt(gemms):
            build()
        ratios, name = [], f"{backend.dtype} {kind}"
        for gemm in gemms:
            ratio, note = versus(backend, gemm)
            ratios.append(ratio)
            count = len(gemm.groups) or gemm.batch
            yield Row(name, ratio, note=f"{gemm.shape} {gemm.layout} in {count}, {note}")
        if ratios:
            mean, worst = TARGETS[kind] if backend.dtype == "bf16" else (None, None)
            yield Row(f"{name}, geometric mean", geometric_mean(ratios), mean)
            yield Row(f"{name}, worst", min(ratios), worst)

    def _cublaslt(self, backend: NumbaBackend, gemm: Gemm) -> tuple[float, str]:
        """Our plan is chosen first, and timed afresh. cuBLASLt's is its best in hindsight."""
        rig = Rig(backend, gemm)
        ours, bind = backend.plan(rig.operands)
        suggested = cublas(backend.dtype).suggestions(rig.operands)
        seconds = rig.race({ours: bind, **suggested}, self.options.rounds, SAMPLE_S)
        theirs = min(suggested, key=seconds.__getitem__)
        return seconds[theirs] / seconds[ours], f"{ours} / {theirs}"

    def families(self) -> Iterator[Row]:
        """Every family and type on whole waves, between cuBLASLt and the textbook kernel."""
        shape = self.draw.shape(32 * self.gpu.sm_count, 4096, 8192)
        for dtype in self.dtypes(*DTYPES):
            backends: dict[str, Backend] = {"cuBLASLt": cublas(dtype)}
            backends |= {family: numba(dtype, family) for family in self.families_of(dtype)}
            if dtype in ("bf16", "fp16", "fp32"):
                backends["textbook"] = Textbook(Setup("textbook", dtype), 0)
            results = self.race([(backend, Gemm(shape)) for backend in backends.values()])
            for name, result in zip(backends, results, strict=True):
                least = 500 if (dtype, name) == ("bf16", "mma") else None
                share = f"{result.tflops / results[0].tflops:.3f} of cuBLASLt, "
                yield Row(f"{dtype} {name}", result.tflops, least, share + _describe(result))

    def sweep(self) -> Iterator[Row]:
        """Each knob of each family's first tile. plan_record.py races the tiles themselves."""
        for dtype in self.dtypes("bf16", "fp8", "fp32"):
            for family in self.families_of(dtype):
                yield from self._knobs(numba(dtype, family))

    def _knobs(self, backend: NumbaBackend) -> Iterator[Row]:
        usual = Plan(backend.chooser.stock()[0])
        plans = [usual, *map(Plan, catalog.neighbours(usual.variant, self.gpu.capability))]
        plans += [replace(usual, band_rows=rows) for rows in (256, 1024, 4096)]
        if usual.variant.kernel.early_start:
            plans.append(replace(usual, early=False))
        plans = [plan for plan in plans if plan.variant.kernel.cluster <= self.gpu.sm_count]
        self.gpu.load(plan.variant.kernel for plan in plans)
        for depth in 1024, 8192:
            shape = self.draw.shape(64 * self.gpu.sm_count, 8192, depth)
            rig = Rig(backend, Gemm(shape))
            seconds = rig.race(rig.plans(plans), self.options.rounds, SAMPLE_S)
            for plan in plans:
                note = f"{shape} at {shape.tflops(seconds[plan]):.1f}"
                yield Row(f"{plan.name} / default", seconds[usual] / seconds[plan], note=note)


def _describe(result: Measurement) -> str:
    return f"{result.shape} at {result.tflops:.1f} ±{result.error or 0:.1%}, {result.kernel}"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all but sweep")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES)
    parser.add_argument("--kernel", choices=catalog.FAMILIES, help="only this family")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(2**31)))
    parser.add_argument("--count", type=int, default=30, help="random shapes of each kind")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divide every side by this")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(unknown)}")
    if min(options.count, options.rounds, options.shrink) < 1:
        parser.error("--count, --rounds and --shrink must be at least 1")

    bench, rows = Bench(options), []
    on_hopper = any(name in bench.gpu.name for name in ("H100", "H200"))
    judged = on_hopper and options.shrink == 1 and not options.kernel
    print(f"{bench.gpu.name}, seed {options.seed}; rates in TFLOP/s")
    for part in options.parts or PARTS[:-1]:
        for row in getattr(bench, part)():
            rows.append(row if judged else replace(row, least=None))
            target = f"{'MISSED' if row.missed else 'met'} {row.least}" if rows[-1].least else ""
            print(f"{row.what:<52} {row.value:9.3f} {target:<11} {row.note}", flush=True)
            if options.json:  # after every row, so that a run that is cut short leaves its figures
                facts = {"gpu": bench.gpu.name, "seed": options.seed}
                options.json.write_text(json.dumps(facts | {"rows": [*map(asdict, rows)]}))
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
