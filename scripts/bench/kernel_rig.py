"""Times several of our plans, and cuBLASLt's suggestions, in turns on one set of operands."""

import time
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from statistics import median
from typing import TypeVar

from fleetsearch.backends.nvidia.cublas import CublasBackend
from fleetsearch.backends.nvidia.numba import NumbaBackend
from fleetsearch.backends.nvidia.operands import Bind, OperandSets
from fleetsearch.hardware.memory import ROW_PADDING_BYTES
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.statistics.turns import in_turns
from fleetsearch.worker.check import check_answer
from fleetsearch_kernels.gemm.variants import Plan

Name = TypeVar("Name", bound=Hashable)
REST_FOR_WORK = 2  # which keeps the power limiter away


@cache
def numba(dtype: str, family: str | None = None) -> NumbaBackend:
    backend = NumbaBackend(Setup("numba", dtype, family), 0)
    backend.build([])
    return backend


@cache
def cublas(dtype: str) -> CublasBackend:
    return CublasBackend(Setup("cublas", dtype), 0)


class Rig:
    """Usable until the next Rig or product is made."""

    def __init__(self, backend: NumbaBackend, gemm: Gemm) -> None:
        self.backend, self.gemm = backend, gemm
        self.operands = OperandSets(backend.gpu, gemm, backend.dtype, ROW_PADDING_BYTES)
        self.operands.fill(0)

    def plans(self, plans: Iterable[Plan]) -> dict[Plan, Bind]:
        return {plan: self.backend.bind(plan, self.gemm) for plan in plans}

    def race(self, binds: Mapping[Name, Bind], rounds: int, sample_s: float) -> dict[Name, float]:
        """Each entry's seconds for one product, on a cold cache. A wrong answer raises."""
        operands, entries, passes = self.operands, {}, {}
        for name, bind in binds.items():
            entries[name] = operands.rotation(bind)
            operands.poison()
            first_s = entries[name].time(1)
            a, b, c = operands.last_views()
            check_answer(a, b, c, self.gemm, self.backend.dtype)
            passes[name] = max(1, round(sample_s / first_s))
            time.sleep(REST_FOR_WORK * first_s)
        times: dict[Name, list[float]] = {name: [] for name in binds}
        for name in in_turns(list(binds), rounds):
            total_s = entries[name].time(passes[name])
            times[name].append(total_s / passes[name] / len(operands.sets))
            time.sleep(REST_FOR_WORK * total_s)
        return {name: median(each) for name, each in times.items()}
