"""Real products on the processor, through NumPy's BLAS."""

import time
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from threadpoolctl import threadpool_info

from fleetsearch.backends.admission import admit
from fleetsearch.backends.base import BatchingBackend, Probe, ProbeName, Product
from fleetsearch.backends.cpu.probes import CpuProbe
from fleetsearch.backends.host import cpu_device
from fleetsearch.backends.nvidia.nvml import local_gpus
from fleetsearch.hardware.memory import cold_sets
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.errors import RunError
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch_kernels.dtypes import DTYPES

CPU_DTYPES = ("fp32", "fp64")


class CpuProduct(Product):
    """A product in NumPy. Its sets are stacked, so that one call runs a whole rotation.

    Each array's axes are the set, the product, and the matrix's two. BLAS has no grouped product,
    so each group takes a call for each rotation.
    """

    def __init__(
        self, a: np.ndarray, b: np.ndarray, c: np.ndarray, groups: tuple[int, ...]
    ) -> None:
        self.a, self.b, self.c, self.sets = a, b, c, len(c)
        self.kernel = "numpy.matmul, a call for each group" if groups else "numpy.matmul"
        cuts = enumerate(pairwise(accumulate(groups, initial=0)))
        self._calls = [
            (a[:, 0, top:end], b[:, i].mT, c[:, 0, top:end]) for i, (top, end) in cuts if top < end
        ] or [(a, b.mT, c)]

    def run(self, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count // self.sets):
            for a, b, c in self._calls:
                np.matmul(a, b, out=c)
        return time.perf_counter() - start

    def poison(self) -> None:
        self.c.fill(np.nan)

    def matrices(self) -> tuple[np.ndarray, ...]:
        return self.a[-1], self.b[-1], self.c[-1]


class CpuBackend(BatchingBackend):
    """The `cpu` backend."""

    def __init__(self, setup: Setup, index: int) -> None:
        super().__init__(setup, index)
        dtype = setup.dtype or "fp32"
        if dtype not in CPU_DTYPES:
            raise DeviceError(FaultKind.SETUP, f"BLAS has no {dtype}; use --dtype fp32 or fp64")
        if setup.no_gpu_seen:
            _refuse_unseen_gpu()
        versions = {"numpy": np.__version__}
        self.threads = 1
        for library in threadpool_info():
            if library["user_api"] == "blas":
                self.threads = max(self.threads, library["num_threads"])
                kernels = f" ({library['architecture']})" if "architecture" in library else ""
                versions.setdefault(
                    "blas", f"{library['internal_api']} {library['version']}{kernels}"
                )
        can = Abilities(dtypes=CPU_DTYPES, batches=True, groups=True)
        self.device = replace(cpu_device(dtype, versions), can=can)
        self.seed = 0
        self.random = self.output = np.empty(0, DTYPES[dtype].operand)

    def describe(self) -> Device:
        return self.device

    def prepare_gemm(self, gemm: Gemm, seed: int) -> Product:
        (m, n, k), layout, device = gemm.shape, gemm.layout, self.device
        admit(gemm, "cpu", device.dtype, device.can, device.memory_bytes)
        sets = cold_sets(gemm, device.dtype, device.cache_bytes)
        a_count, b_count = sets * gemm.batch, sets * (len(gemm.groups) or gemm.batch)
        a_size, b_size, c_size = a_count * m * k, b_count * n * k, a_count * m * n
        if seed != self.seed or len(self.random) < a_size + b_size:
            rng = np.random.default_rng(seed)
            self.seed, self.random = seed, rng.random(a_size + b_size, self.random.dtype)
            self.random -= 0.5
        if len(self.output) < c_size:
            self.output = np.empty(c_size, self.output.dtype)
        a, b = self.random[:a_size], self.random[a_size : a_size + b_size]
        return CpuProduct(
            a.reshape(sets, -1, k, m).mT if layout == "tn" else a.reshape(sets, -1, m, k),
            b.reshape(sets, -1, n, k) if layout == "nt" else b.reshape(sets, -1, k, n).mT,
            self.output[:c_size].reshape(sets, -1, m, n),
            gemm.groups,
        )

    def probe(self, name: ProbeName, elements: int) -> Probe:
        return CpuProbe(name, elements, self.threads)


def _refuse_unseen_gpu() -> None:
    """Raise if this host has a GPU that Ray missed, so that no CPU figure passes for its."""
    try:
        if not local_gpus():
            return
        message = "this host has a GPU that Ray was not given; start Ray with --num-gpus"
    except RunError as error:
        message = str(error)
    raise DeviceError(FaultKind.SETUP, f"{message}, or ask for --backend cpu")
