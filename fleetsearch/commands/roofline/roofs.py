"""Measuring one card's ceilings: the compute roof for each type, and the bandwidths."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import get_args

import numpy as np

from fleetsearch.backends.base import ProbeName
from fleetsearch.hardware.figures import flags
from fleetsearch.hardware.roofline import intensity, reason, roof_tflops
from fleetsearch.hardware.workloads import (
    BEYOND_CACHE,
    COPY_BYTES,
    heavy_shapes,
    streaming_bytes,
    sweep_bytes,
    typical_shapes,
    whole_waves,
)
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.results import Gemm, Measurement, combine
from fleetsearch.records.roofline import LARGEST_SIZES, Explained, Roofline, Transfer
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card
from fleetsearch.worker.bandwidth import transfer

CHOOSING_BURSTS, BURSTS = 2, 5
SWEEP_S, OPERATOR_S = 0.03, 0.15
# A smaller copy is held back by its launch on a GPU, and fits a nearer cache on a CPU.
LEAST_CACHE_SHARE = 1 / 16
TRANSFER_SET_UP_S = 20.0  # a processor takes long to fill and check gigabytes


def bandwidths(sweep: Sequence[Transfer], cache_bytes: int | None) -> tuple[float | None, ...]:
    """The bandwidth of the memory and of the cache, each from sizes that show it alone."""
    if not sweep:
        return None, None
    if not cache_bytes:
        return sweep[-1].gbs, None
    beyond = [each.gbs for each in sweep if each.bytes_moved >= BEYOND_CACHE * cache_bytes]
    least_bytes = LEAST_CACHE_SHARE * cache_bytes
    within = [each.gbs for each in sweep if least_bytes <= each.bytes_moved <= cache_bytes]
    return median(beyond[-LARGEST_SIZES:]) if beyond else None, max(within, default=None)


class RoofFinder:
    """Measures one card's roofline, filling it in so that an interruption keeps what there is."""

    def __init__(self, bench: Bench, card: Card) -> None:
        self.bench, self.card, self.device = bench, card, card.device
        self.roofline = Roofline(card.device, notes=list(card.device.notes))
        self.measurements: list[Measurement] = []

    @property
    def trusted(self) -> bool:
        return any(card is self.card for card in self.bench.fleet.trusted(self.device.model))

    def run(self, shapes: Sequence[Shape], table: np.ndarray | None) -> None:
        own, found = self.device.dtype, self.roofline
        self._memory()
        placed = self._bursts(shapes or typical_shapes(self.device), own, BURSTS, "the shapes")
        fastest = [each.shape for each in sorted(placed, key=lambda each: -each.tflops)[:1]]
        self._compute_roof(own, fastest, table)
        found.shapes = [self._explained(each) for each in placed]
        self.measurements = [*placed, *found.compute.values()]
        if self.bench.fleet.setup.dtype is None:
            for dtype in self.device.can.dtypes:
                if dtype != own:
                    self._compute_roof(dtype, [], table)

    def _compute_roof(self, dtype: str, also: list[Shape], table: np.ndarray | None) -> None:
        device, what = replace(self.device, dtype=dtype), f"the {dtype} roof"
        heavy = heavy_shapes(device, table)
        shapes = [*heavy, *whole_waves(device, heavy[0].m), *also]
        if tried := self._bursts(shapes, dtype, CHOOSING_BURSTS, what):
            best = max(tried, key=lambda each: each.tflops).shape
            for fresh in self._bursts([best], dtype, BURSTS, what):
                self.roofline.compute[dtype] = fresh
                for flag in flags(fresh, device).values():
                    self._note(f"{dtype}: {flag}")

    def _explained(self, measured: Measurement) -> Explained:
        best, gbs = self.roofline.compute.get(measured.dtype), self.roofline.memory_gbs
        peak, each = best.tflops if best else None, intensity(measured.shape, measured.dtype)
        roof = roof_tflops(each, peak, gbs) if peak and gbs else None
        return Explained(measured, each, roof, reason(measured, self.device, peak, gbs))

    def _memory(self) -> None:
        found, status = self.roofline, self.bench.fleet.watcher.status
        status(f"sweeping the memory of {self.device.name}")
        for size in sweep_bytes(self.device):
            if not (point := self._transfer("copy", size, SWEEP_S)):
                break
            if not found.sweep or point.bytes_moved > found.sweep[-1].bytes_moved:
                found.sweep.append(point)
        else:
            found.memory_gbs, found.cache_gbs = bandwidths(found.sweep, self.device.cache_bytes)
        if not found.memory_gbs:
            self._note("the memory bandwidth could not be measured with this backend and device")
            return
        for name in get_args(ProbeName):
            status(f"timing {name} on {self.device.name}")
            if point := self._transfer(name, streaming_bytes(self.device), OPERATOR_S):
                found.operators.append(replace(point, share_of_roof=point.gbs / found.memory_gbs))

    def _transfer(self, name: ProbeName, size_bytes: int, seconds: float) -> Transfer | None:
        if not self.trusted:
            return None
        task = partial(transfer, name=name, elements=size_bytes // COPY_BYTES, seconds=seconds)
        (job,) = self.bench.fleet.run([self.bench.jobs.task(task, self.device, TRANSFER_SET_UP_S)])
        if not job.passed:
            self._note(f"{name} could not be measured: {job.reason}")
        return job.value

    def _bursts(
        self, shapes: Sequence[Shape], dtype: str, rounds: int, what: str
    ) -> list[Measurement]:
        if not self.trusted:
            return []
        layout = self.device.can.usual_layout
        gemms = tuple(dict.fromkeys(Gemm(shape, layout, dtype=dtype) for shape in shapes))
        turns = Turns(self.device.model, gemms, rounds, only_on=self.card)
        self.bench.run([turns], f"timing {what} on {self.device.name}")
        for gemm, why in turns.refused.items():
            self._note(f"{dtype} at {gemm.shape}: {why}" if turns.samples else f"{dtype}: {why}")
        return [combine(samples) for samples in turns.believed().values()]

    def _note(self, text: str) -> None:
        if text not in self.roofline.notes:
            self.roofline.notes.append(text)
