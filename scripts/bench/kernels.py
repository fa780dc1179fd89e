"""The numba kernels beside cuBLASLt on the first visible GPU, and the sweep of their knobs.

Every figure is a burst rate on random operands whose answer was checked, and what is compared is
interleaved. The exit status is 1 if a target is missed on an H100, for which they are set.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import fleetsearch
from fleetsearch.backends.cublas import CublasBackend
from fleetsearch.backends.cuda import Bind, CudaBackend
from fleetsearch.backends.numba import Forced, NumbaBackend
from fleetsearch.model.results import Gemm, Measurement, combine
from fleetsearch.model.setup import Setup
from fleetsearch.model.shape import Layout, Shape
from fleetsearch.worker.timing import Timer
from fleetsearch_kernels.build import Kernel
from fleetsearch_kernels.device import open_gpu
from fleetsearch_kernels.driver import Launch
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.arguments import OPERANDS, OUTPUT, Operands, Output
from fleetsearch_kernels.gemm.variants import Plan
from fleetsearch_kernels.matrix import DeviceMatrix

BEST_TARGETS = {"bf16": 1.03, "fp16": 1.03, "fp8": 1.0, "int8": 1.0, "tf32": 1.0, "fp32": 0.9}
FINALISTS = 3
TEXTBOOK_SIDE = 16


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
    def plan(
        self, shape: Shape, layout: Layout, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix
    ) -> tuple[str, Bind]:
        side, name = TEXTBOOK_SIDE, f"textbook_{self.dtype}"
        kernel = Kernel(name, "textbook:make", (self.dtype, side), OPERANDS + OUTPUT, side**2)

        def bind(a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> Launch:
            grid = -(-c.columns // side), -(-c.rows // side)
            return self.gpu.function(kernel).bind(grid, *Operands.of(a, b), *Output.of(c))

        return name, bind


@cache
def numba(dtype: str, family: str | None = None) -> NumbaBackend:
    return NumbaBackend(Setup("numba", dtype, family), 0)


@cache
def cublas(dtype: str) -> CublasBackend:
    return CublasBackend(Setup("cublas", dtype), 0)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.gpu = options, open_gpu()
        self.rng = np.random.default_rng(options.seed)

    def dtypes(self, *usual: str) -> list[str]:
        return [each for each in self.options.dtype or usual if self.families_of(each)]

    def families_of(self, dtype: str) -> list[str]:
        usable = catalog.families(dtype, self.gpu.capability)
        return [each for each in usable if self.options.kernel in (None, each)]

    def shape(self, *sides: int) -> Shape:
        return Shape(*(max(16, side // self.options.shrink // 16 * 16) for side in sides))

    def draw(self, skinny: bool) -> Shape:
        sides = 16 * self.rng.integers(2048 // 16, 16384 // 16 + 1, 3)
        if skinny:
            sides[self.rng.integers(3)] = 16 * self.rng.integers(1, 512 // 16 + 1)
        return self.shape(*sides.tolist())

    def race(self, entries: list[tuple[CudaBackend, Shape]]) -> list[Measurement]:
        """Each entry's burst rate. The order turns round each round, so that drift favours none."""
        self.gpu.load(kernel for backend, shape in entries for kernel in backend.kernels([shape]))
        devices = [backend.describe() for backend, _ in entries]
        parts: list[list[Measurement]] = [[] for _ in entries]
        for turn in range(self.options.rounds):
            for i in range(len(entries))[:: -1 if turn % 2 else 1]:
                backend, shape = entries[i]
                parts[i].append(Timer(backend, devices[i], Gemm(shape)).burst())
        return [combine(each) for each in parts]

    def best(self) -> Iterator[Row]:
        """The best shapes that a default search finds for each backend, raced."""
        for dtype in self.dtypes(*BEST_TARGETS):
            backends = numba(dtype, self.options.kernel), cublas(dtype)
            results = self.race([(each, x) for each in backends for x in self._search(each.setup)])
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
        largest = self.shape(20480, 1, 1).m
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
        """Random large shapes, and random shapes with one side from 16 to 512."""
        for dtype in self.dtypes("bf16", "fp16"):
            backends = numba(dtype, self.options.kernel), cublas(dtype)
            for name, mean, worst in ("large", 1.0, 0.9), ("skinny", 0.85, None):
                ratios = []
                for _ in range(self.options.count):
                    shape = self.draw(skinny=name == "skinny")
                    ours, theirs = self.race([(backend, shape) for backend in backends])
                    ratios.append(ours.tflops / theirs.tflops)
                    yield Row(f"{dtype} / cuBLASLt", ratios[-1], note=_describe(ours))
                if dtype not in ("bf16", "fp16"):
                    mean = worst = None
                yield Row(f"{dtype} {name} shapes, geometric mean", geometric_mean(ratios), mean)
                yield Row(f"{dtype} {name} shapes, worst", min(ratios), worst)

    def families(self) -> Iterator[Row]:
        """Every family and type on whole waves, between cuBLASLt and the textbook kernel."""
        shape = self.shape(32 * self.gpu.sm_count, 4096, 8192)
        for dtype in self.dtypes(*DTYPES):
            backends = {"cuBLASLt": cublas(dtype)}
            backends |= {family: numba(dtype, family) for family in self.families_of(dtype)}
            if dtype in ("bf16", "fp16", "fp32"):
                backends["textbook"] = Textbook(Setup("textbook", dtype), 0)
            results = self.race([(backend, shape) for backend in backends.values()])
            for name, result in zip(backends, results, strict=True):
                least = 500 if (dtype, name) == ("bf16", "mma") else None
                share = f"{result.tflops / results[0].tflops:.3f} of cuBLASLt, "
                yield Row(f"{dtype} {name}", result.tflops, least, share + _describe(result))

    def sweep(self) -> Iterator[Row]:
        """Each tile's own speed, each knob of the best, and what the wave model's choices lose."""
        for dtype in self.dtypes("bf16", "fp8", "fp32"):
            for family in self.families_of(dtype):
                backend = numba(dtype, family)
                self.gpu.load(backend.kernels(None))
                yield from self._tiles(backend)
                yield from self._knobs(backend)
            yield from self._choices(numba(dtype, self.families_of(dtype)[0]))

    def _tiles(self, backend: NumbaBackend) -> Iterator[Row]:
        tiles = backend.chooser.variants
        # Whole waves for every tile on 132 SMs, so that only the inner loops differ.
        shape = self.shape(64 * self.gpu.sm_count, 3072, 8192)
        results = self.race([(Forced(Plan(variant)), shape) for variant in tiles.values()])
        for tile, result in zip(tiles, results, strict=True):
            share = result.tflops / max(each.tflops for each in results)
            yield Row(f"{tile.name} / best tile", share, note=f"the catalog has {tile.speed}")

    def _knobs(self, backend: NumbaBackend) -> Iterator[Row]:
        usual = Plan(next(iter(backend.chooser.variants.values())))
        plans = [usual, *map(Plan, catalog.neighbours(usual.variant, self.gpu.capability))]
        plans += [replace(usual, band_rows=rows) for rows in (256, 1024, 4096)]
        plans += [replace(usual, early=False)] * usual.variant.kernel.early_start
        plans = [plan for plan in plans if plan.variant.kernel.cluster <= self.gpu.sm_count]
        for depth in 1024, 8192:
            shape = self.shape(64 * self.gpu.sm_count, 8192, depth)
            results = self.race([(Forced(plan), shape) for plan in plans])
            for result in results:
                yield Row("/ default", result.tflops / results[0].tflops, note=_describe(result))

    def _choices(self, backend: NumbaBackend) -> Iterator[Row]:
        shares = []
        for number in range(max(1, self.options.count // 5)):
            shape = self.draw(skinny=number % 3 > 0)
            plans = [backend.choose(shape)]
            plans += [backend.chooser.plan(shape, tile) for tile in backend.chooser.variants]
            plans.append(replace(plans[0], splits=1))
            results = self.race([(Forced(plan), shape) for plan in dict.fromkeys(plans)])
            fastest = max(results, key=lambda each: each.tflops)
            shares.append(results[0].tflops / fastest.tflops)
            yield Row(f"{results[0].kernel} / fastest", shares[-1], note=_describe(fastest))
        yield Row(f"{backend.dtype} chosen / fastest, geometric mean", geometric_mean(shares))


def _describe(result: Measurement) -> str:
    return f"{result.shape} at {result.tflops:.1f} ±{result.error or 0:.1%}, {result.kernel}"


def main(arguments: list[str] | None = None) -> int:
    parts = "families", "shapes", "best", "sweep"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all but sweep")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES)
    parser.add_argument("--kernel", choices=catalog.FAMILIES, help="only this family")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(2**31)))
    parser.add_argument("--count", type=int, default=30, help="random shapes of each kind")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divide every side by this")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(unknown)}")
    if min(options.count, options.rounds, options.shrink) < 1:
        parser.error("--count, --rounds and --shrink must be at least 1")

    bench, rows = Bench(options), []
    judged = "H100" in bench.gpu.name and options.shrink == 1 and not options.kernel
    print(f"{bench.gpu.name}, seed {options.seed}; rates in TFLOP/s")
    for part in options.parts or parts[:3]:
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
