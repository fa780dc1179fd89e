"""The vendor baseline: cuBLASLt, with the fastest of the algorithms that its heuristics suggest."""

import os
import statistics
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fleetsearch.backends.cuda import Bind, CudaBackend, setup_fault
from fleetsearch.model.device import Device
from fleetsearch.model.faults import DeviceError, Fault, FaultKind, cublas_fault_kind
from fleetsearch.model.setup import Setup
from fleetsearch.model.shape import Layout, Shape
from fleetsearch_kernels.matrix import DeviceMatrix

if TYPE_CHECKING:
    from fleetsearch.backends.cublaslt import Algorithm, Matmul

CANDIDATES = 8
FINALISTS, FINAL_ROUNDS = 3, 3
FINALIST_MARGIN = 1.05  # how much slower than the leader a finalist may have been
UPSET_MARGIN = 1.01  # how much faster than the heuristics' earlier choice a later one must be
RACE_SETS = 16
RACE_SAMPLE_S = 200e-6

_FIRST_CAPABILITY = {"int8": (6, 1), "bf16": (8, 0), "tf32": (8, 0), "fp8": (8, 9)}
_ALIGNMENT = {"fp8": (16, 16, 16), "int8": (1, 4, 4)}
# Each of these makes cuBLAS compute in another type than the one asked for.
TYPE_OVERRIDES = (
    "NVIDIA_TF32_OVERRIDE",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
)


class CublasBackend(CudaBackend):
    row_alignment_bytes = 1  # as in a user's model, where an odd width costs what it costs

    def __init__(self, setup: Setup, index: int) -> None:
        for name in TYPE_OVERRIDES:
            os.environ.pop(name, None)
        super().__init__(setup, index)
        if self.gpu.capability < _FIRST_CAPABILITY.get(self.dtype, (0, 0)):
            raise self._unsupported()
        self._chosen: dict[tuple[Shape, Layout, bool], Algorithm] = {}

    def describe(self) -> Device:
        from fleetsearch.backends import cublaslt

        device = super().describe()
        return replace(
            device,
            alignment=_ALIGNMENT.get(self.dtype, (1, 1, 1)),
            versions=device.versions | {"cuBLASLt": cublaslt.version()},
        )

    def build(self, shapes: list[Shape] | None) -> None:
        """Also multiply once: that loads the library's kernels, and shows if it has the type."""
        super().build(shapes)
        try:
            self.prepare(Shape(64, 64, 64), "nt", seed=0)
        except DeviceError as error:
            if error.fault.kind is FaultKind.INFEASIBLE:
                raise self._unsupported() from error
            raise

    def plan(
        self, shape: Shape, layout: Layout, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix
    ) -> tuple[str, Bind]:
        from fleetsearch.backends.cublaslt import Matmul

        matmul = Matmul(self.gpu, self.dtype, layout, a, b, c)
        key = shape, layout, self.autotune
        if key not in self._chosen:
            usable = [each for each in matmul.algorithms(CANDIDATES) if matmul.runs(each, a, b, c)]
            if not usable:
                message = f"cuBLASLt has no {self.dtype} kernel for {shape} in layout {layout}"
                raise DeviceError(FaultKind.INFEASIBLE, message)
            self._chosen[key] = self._race(matmul, usable) if self.autotune else usable[0]
        algorithm = self._chosen[key]
        return algorithm.name, partial(matmul.bind, algorithm)

    def _race(self, matmul: "Matmul", algorithms: list["Algorithm"]) -> "Algorithm":
        """Time all on a cold cache, then the leaders in turns, so that drift favours none."""
        if len(algorithms) == 1:
            return algorithms[0]
        entries = [
            self.operands.rotation(partial(matmul.bind, each), RACE_SETS) for each in algorithms
        ]
        heats = [entry.time(1) for entry in entries]
        # The first suggestion is what other programs run, so it always gets a second look.
        ranked = sorted(range(len(entries)), key=heats.__getitem__)[:FINALISTS]
        finalists = sorted({0, *(i for i in ranked if heats[i] <= FINALIST_MARGIN * min(heats))})
        if len(finalists) == 1:
            return algorithms[0]
        passes = max(1, round(RACE_SAMPLE_S / min(heats)))
        times: dict[int, list[float]] = {i: [] for i in finalists}
        for round_number in range(FINAL_ROUNDS):
            for i in finalists[:: 1 if round_number % 2 else -1]:
                times[i].append(entries[i].time(passes))
        medians = {i: statistics.median(times[i]) for i in finalists}
        good_enough = UPSET_MARGIN * min(medians.values())
        return algorithms[next(i for i in finalists if medians[i] <= good_enough)]

    def _unsupported(self) -> DeviceError:
        message = f"cuBLASLt cannot multiply {self.dtype} on {self.gpu.name}: use another --dtype"
        return DeviceError(FaultKind.SETUP, message)

    @classmethod
    def classify(cls, error: Exception) -> Fault:
        if not type(error).__module__.startswith("nvmath."):
            return super().classify(error)
        status = getattr(error, "status", None)
        if status is None:  # the library, the driver or one of their functions was not found
            return setup_fault(str(error))
        from fleetsearch_kernels.device import open_gpu
        from fleetsearch_kernels.driver import CudaError

        try:  # cuBLAS has one status for all device errors, and the driver can say which it was
            open_gpu().synchronize()
        except CudaError as cause:
            return super().classify(cause)
        return Fault(cublas_fault_kind(status), f"cuBLASLt: {error}", int(status))
