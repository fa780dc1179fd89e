"""Modelled cards on which `numba` races named plans and `cublas` is the referee.

They take the place of the two built-in backends, so that every command meets failing plans on the
in-process fleet. tests/backends/nvidia/test_whose_fault.py has the real backends on the stand-in.
"""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatch

import pytest

from fleetsearch.backends.cpu import backend as home
from fleetsearch.records.backend_traits import BUILT_IN
from fleetsearch.records.faults import DeviceError, FaultKind
from tests.commands.audit.fleets import Audited

PLANS = ["wgmma_a", "wgmma_b", "wgmma_c", "wgmma_d", "wgmma_e"]  # the fastest first
RACERS, VENDOR_KERNEL = 2, "cublasLt"


@dataclass
class Break:
    """How the kernels whose names match fail: "crash", "hang", "wrong" or "skip" their work."""

    kernel: str
    how: str = "crash"
    cards: list | None = None
    m: int | None = None
    times: float = float("inf")
    layout: str | None = None


@dataclass
class Kernels:
    breaks: list = field(default_factory=list)
    ran: list = field(default_factory=list)  # each kernel's name, as it was prepared


class Vendor(Audited):
    kernels: Kernels
    speed = 0.98

    def prepare_gemm(self, gemm, seed):
        return self.prepared(VENDOR_KERNEL, gemm, seed)

    def prepared(self, kernel, gemm, seed):
        self.kernels.ran.append(kernel)
        product = self.prepare(gemm.shape, gemm.layout, seed)
        product.kernel, product.speed = kernel, product.speed * self.speed
        for each in self.kernels.breaks:
            here = self.index in (each.cards or [self.index]) and each.m in (None, gemm.shape.m)
            here &= each.layout in (None, gemm.layout)
            if here and each.times > 0 and fnmatch(kernel, each.kernel):
                each.times -= 1
                if each.how == "crash":
                    raise DeviceError(FaultKind.POISONED, "CUDA error 700", 700)
                if each.how == "hang":
                    self._hang()
                product.wrong = True
                product.speed *= 1.2 if each.how == "skip" else 1
        return product


class Ours(Vendor):
    speed = 1.0

    def plans(self, gemm):
        left = [] if gemm.no_plans else [plan for plan in PLANS if plan not in gemm.dropped]
        if gemm.only_plan:
            return [gemm.only_plan]
        return left[: RACERS if self.autotune and not gemm.stock_only else 1]

    def prepare_gemm(self, gemm, seed):
        racers = [self.prepared(plan, gemm, seed) for plan in self.plans(gemm)]
        if not racers:
            raise DeviceError(FaultKind.INFEASIBLE, "our wgmma kernels have failed")
        return max(racers, key=lambda product: product.speed)


@pytest.fixture
def kernels(model, monkeypatch):
    """Append to its `breaks`, and run any command with `--backend numba --slots N`."""
    model(tflops=1)
    monkeypatch.setattr(Vendor, "kernels", Kernels(), raising=False)
    for name, kind in ("numba", Ours), ("cublas", Vendor):
        monkeypatch.setattr(home, kind.__name__, kind, raising=False)
        place = {"location": f"cpu.backend:{kind.__name__}", "runs_on": "anything"}
        monkeypatch.setitem(BUILT_IN, name, replace(BUILT_IN[name], **place))
    return Vendor.kernels
