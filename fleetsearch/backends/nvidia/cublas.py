"""The vendor baseline: cuBLASLt, with the fastest of the algorithms that its heuristics suggest."""

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fleetsearch.backends.nvidia.cuda import CudaBackend, setup_fault
from fleetsearch.backends.nvidia.error_codes import cublas_fault_kind
from fleetsearch.backends.nvidia.race import fastest
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.dtypes import DTYPES

if TYPE_CHECKING:
    from fleetsearch.backends.nvidia.cublaslt import Algorithm, Matmul
    from fleetsearch.backends.nvidia.operands import Bind, OperandSets

CANDIDATES = 8
FIRST_PRODUCT = Shape(64, 64, 64)
# The library has groups on Hopper too, from 13.4. But its release notes warn that launches which
# share a workspace may hang there, and a hang is held against the card.
_GROUPS_FROM_VERSION, _GROUPS_ON_MAJORS, _GROUPS_IN = (13, 3), (10, 11), ("bf16", "fp16")
_GROUP_SIDE_MULTIPLE = 8  # 16 bytes
FIRST_CAPABILITY = {"int8": (6, 1), "bf16": (8, 0), "tf32": (8, 0), "fp8": (8, 9)}
_ALIGNMENT = {"fp8": (16, 16, 16), "int8": (1, 4, 4)}
# Each of these makes cuBLAS compute in another type than the one asked for.
TYPE_OVERRIDES = (
    "NVIDIA_TF32_OVERRIDE",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
)


class CublasBackend(CudaBackend):
    """The `cublas` backend."""

    row_alignment_bytes = 1  # as in a user's model, where an odd width costs what it costs

    def __init__(self, setup: Setup, index: int) -> None:
        for name in TYPE_OVERRIDES:
            os.environ.pop(name, None)
        super().__init__(setup, index)
        if self.gpu.capability < FIRST_CAPABILITY.get(self.dtype, (0, 0)):
            raise self._unsupported()
        self._chosen: dict[tuple[Gemm, bool], Algorithm] = {}
        self.can = self._abilities()

    def _abilities(self) -> Abilities:
        from fleetsearch.backends.nvidia import cublaslt

        capability = self.gpu.capability
        dtypes = tuple(each for each in DTYPES if capability >= FIRST_CAPABILITY.get(each, (0, 0)))
        groups = (
            self.dtype in _GROUPS_IN
            and capability[0] in _GROUPS_ON_MAJORS
            and cublaslt.version() >= _GROUPS_FROM_VERSION
        )
        can = Abilities(dtypes=dtypes, batches=True, groups=groups)
        return replace(can, layouts=("nt",)) if self.dtype in ("fp8", "int8") else can

    def describe(self) -> Device:
        from fleetsearch.backends.nvidia import cublaslt

        device = super().describe()
        return replace(
            device,
            alignment=_ALIGNMENT.get(self.dtype, (1, 1, 1)),
            versions=device.versions | {"cuBLASLt": ".".join(map(str, cublaslt.version()))},
        )

    def build(self, shapes: list[Shape] | None) -> None:
        """Compile, and multiply once to load the library's kernels and see that it has the type."""
        super().build(shapes)
        try:
            self.prepare(FIRST_PRODUCT, "nt", seed=0)
        except DeviceError as error:
            if error.fault.kind is FaultKind.INFEASIBLE:
                raise self._unsupported() from error
            raise

    def plan(self, operands: "OperandSets") -> tuple[str, "Bind"]:
        matmul, key = self._matmul(operands), (operands.gemm, self.autotune)
        if key not in self._chosen:
            usable = self._usable(matmul, operands)
            binds = [partial(matmul.bind, each) for each in usable]
            self._chosen[key] = usable[fastest(operands, binds) if self.autotune else 0]
        algorithm = self._chosen[key]
        return algorithm.name, partial(matmul.bind, algorithm)

    def suggestions(self, operands: "OperandSets") -> dict[str, "Bind"]:
        """The algorithms that the heuristics suggest and that run, by name, best first."""
        matmul = self._matmul(operands)
        return {each.name: partial(matmul.bind, each) for each in self._usable(matmul, operands)}

    def _matmul(self, operands: "OperandSets") -> "Matmul":
        from fleetsearch.backends.nvidia.cublaslt import GroupedMatmul, Matmul

        if not operands.gemm.groups:
            return Matmul(operands)
        _, n, k = operands.gemm.shape  # which the library cannot check, as they lie on the device
        if n % _GROUP_SIDE_MULTIPLE or k % _GROUP_SIDE_MULTIPLE:
            message = f"cuBLASLt's groups need N and K in multiples of {_GROUP_SIDE_MULTIPLE}"
            raise DeviceError(FaultKind.INFEASIBLE, message)
        return GroupedMatmul(operands)

    def _usable(self, matmul: "Matmul", operands: "OperandSets") -> list["Algorithm"]:
        first, gemm = operands.sets[0], operands.gemm
        if usable := [each for each in matmul.algorithms(CANDIDATES) if matmul.runs(each, *first)]:
            return usable
        message = f"cuBLASLt has no {self.dtype} kernel for {gemm.shape} in layout {gemm.layout}"
        raise DeviceError(FaultKind.INFEASIBLE, message)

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
        from fleetsearch_kernels.runtime.device import open_gpu
        from fleetsearch_kernels.runtime.driver import CudaError

        try:  # cuBLAS has one status for all device errors, and the driver can say which it was
            open_gpu().synchronize()
        except CudaError as cause:
            return super().classify(cause)
        return Fault(cublas_fault_kind(status), f"cuBLASLt: {error}", int(status))
