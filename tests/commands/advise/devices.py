"""Backends for the in-process fleet whose rate is any function of the product."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

import fleetsearch
from fleetsearch.backends.admission import admit
from fleetsearch.backends.base import Backend, Product
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm


def flat(gemm):
    return 400.0


def aligned(gemm):
    return 398.0 if all(side % 64 == 0 for side in gemm.shape) else 273.0


def like_an_h200(gemm):
    """cuBLASLt's rates there, roughly: any multiple of 8 is as good as another."""
    if all(side % 8 == 0 for side in gemm.shape):
        return 820.0
    return 270.0 if all(side % 2 == 0 for side in gemm.shape) else 135.0


@dataclass
class Truth:
    tflops: object = flat  # of a Gemm; None declines it
    noise: float = 0.0
    speeds: tuple = (1.0,)
    rng: object = field(default_factory=lambda: np.random.default_rng(0))
    prepared: list = field(default_factory=list)


class KnownProduct(Product):
    def __init__(self, card, seconds):
        self.card, self.seconds = card, seconds

    def run(self, count):
        truth = self.card.truth
        total_s = count * self.seconds * (1 + truth.noise * truth.rng.standard_normal())
        self.card.now_s += total_s
        return total_s


class Known(Backend):
    """It launches one product at a time."""

    truth: ClassVar = Truth()
    can = Abilities()
    now_s = 0.0

    def describe(self):
        uuid = f"GPU-known-{self.index}"
        return Device(uuid, "Known GPU", "bf16", "gpu", index=self.index, can=self.can)

    def prepare(self, shape, layout, seed):
        return self.prepare_gemm(Gemm(shape, layout), seed)

    def prepare_gemm(self, gemm, seed):
        admit(gemm, "known", "bf16", self.can, None)
        self.truth.prepared.append(gemm)
        if not (tflops := self.truth.tflops(gemm)):
            raise DeviceError(FaultKind.INFEASIBLE, "unsupported")
        return KnownProduct(self, gemm.operations / (tflops * self.truth.speeds[self.index] * 1e12))

    def rest(self, seconds):
        self.now_s += seconds


class Batching(Known):
    can = Abilities(batches=True)


class Grouping(Known):
    can = Abilities(batches=True, groups=True)


def named(backend):
    return f"{backend.__module__}:{backend.__name__}"


def advise(options, tflops, noise=0.0, speeds=(1.0,), seed=0, backend=Known):
    Known.truth = Truth(tflops, noise, speeds, np.random.default_rng(seed))
    (advice,) = fleetsearch.advise(**options, backend=named(backend), slots=len(speeds))
    return advice
