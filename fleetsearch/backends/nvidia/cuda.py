"""What every backend on an NVIDIA GPU shares: operands, timing, probes, sensors and faults.

CUDA's packages are an extra. This module and its subclasses import without them, so that the
driver process can name a backend, and a worker that lacks them can say how to get them.
"""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from fleetsearch.backends.admission import admit
from fleetsearch.backends.base import BatchingBackend, CardTests, Probe, ProbeName, Product
from fleetsearch.backends.nvidia import nvml, requirements
from fleetsearch.backends.nvidia.error_codes import CudaStatus, cuda_fault_kind
from fleetsearch.backends.nvidia.nvml_sensors import Sensors
from fleetsearch.hardware.memory import ROW_PADDING_BYTES
from fleetsearch.records.backend_traits import VENDOR_BACKEND
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.errors import RunError
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.health import Health
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.toolchain import BuildError

if TYPE_CHECKING:
    from fleetsearch.backends.nvidia.operands import Bind, OperandSets
    from fleetsearch.backends.nvidia.product import CudaProduct

VOLTA_AND_TURING, BLACKWELL = 7, 10  # the major numbers of their compute capabilities
_FIRST_WITH_BF16 = (8, 0)
_MIG_NOTE = "This is a MIG slice: it shares its card's power and clock, and has no known peak."
_NO_DEVICE_NOW = "check `nvidia-smi`, and that no other process holds the GPU in exclusive mode"
_FIXES: dict[int, str] = {
    CudaStatus.STUB_LIBRARY: "take CUDA's stubs folder out of LD_LIBRARY_PATH",
    CudaStatus.DEVICE_UNAVAILABLE: _NO_DEVICE_NOW,
    CudaStatus.NO_DEVICE: _NO_DEVICE_NOW,
    CudaStatus.SYSTEM_NOT_READY: "start nvidia-fabricmanager, of the same version as the driver",
    CudaStatus.SYSTEM_DRIVER_MISMATCH: "reboot, or take an older libcuda.so out of LD_LIBRARY_PATH",
    CudaStatus.COMPAT_NOT_SUPPORTED_ON_DEVICE: (
        "take CUDA's forward-compatibility folder out of LD_LIBRARY_PATH"
    ),
}


class CudaBackend(BatchingBackend):
    """A backend on the one GPU that this process can see. A subclass supplies the kernel."""

    resource = "GPU"
    row_alignment_bytes = ROW_PADDING_BYTES  # 1 keeps rows dense
    operands: "OperandSets"  # of the latest product, from before `plan` is called

    def __init__(self, setup: Setup, index: int) -> None:
        from fleetsearch_kernels.runtime.device import open_gpu

        super().__init__(setup, index)
        self.gpu = open_gpu()
        self.dtype = setup.dtype or ("bf16" if self.gpu.capability >= _FIRST_WITH_BF16 else "fp16")
        self.can = Abilities(dtypes=tuple(DTYPES))
        self._sensors = _sensors(self.gpu.uuid)
        self._product: CudaProduct | None = None

    @classmethod
    def suited(cls, setup: Setup) -> Setup:
        """The model's backend and type in a continued study, or else its fastest backend."""
        from fleetsearch_kernels.runtime.device import open_gpu

        gpu = open_gpu()
        backend, dtype = setup.continued.get(gpu.name, (None, None))
        if not setup.by_default:
            backend = setup.backend
        elif not backend:
            backend = VENDOR_BACKEND if lacks_fastest_kernels(gpu.capability) else setup.backend
        return replace(setup, backend=backend, dtype=setup.dtype or dtype)

    @abstractmethod
    def plan(self, operands: "OperandSets") -> tuple[str, "Bind"]:
        """Choose a kernel for `operands.gemm`, whose matrices are filled: its name and Bind."""

    def kernels(self, shapes: list[Shape] | None) -> list[Kernel]:
        """The subclass's own kernels for these shapes. `build` compiles them with the others."""
        return []

    def describe(self) -> Device:
        return Device(
            uuid=self.gpu.uuid,
            model=self.gpu.name,
            dtype=self.dtype,
            kind="gpu",
            index=self.index if self._sensors.index is None else self._sensors.index,
            sm_count=self.gpu.sm_count,
            capability=self.gpu.capability,
            memory_bytes=self.gpu.arena_limit_bytes,
            cache_bytes=self.gpu.l2_bytes,
            max_clock_mhz=self._sensors.max_clock_mhz,
            versions=_versions(),
            notes=(_MIG_NOTE,) if self.gpu.is_mig_slice else (),
            can=self.can,
        )

    def build(self, shapes: list[Shape] | None) -> None:
        from fleetsearch_kernels.diagnostics import probes
        from fleetsearch_kernels.operands import matrix_ops
        from fleetsearch_kernels.timing import rotation

        self.gpu.load(
            [*self.kernels(shapes), *matrix_ops.KERNELS, *rotation.KERNELS, *probes.KERNELS]
        )

    def prepare_gemm(self, gemm: Gemm, seed: int) -> Product:
        from fleetsearch.backends.nvidia.operands import OperandSets
        from fleetsearch.backends.nvidia.product import CudaProduct

        admit(gemm, self.setup.backend, self.dtype, self.can, self.gpu.arena_limit_bytes)
        self.operands = OperandSets(self.gpu, gemm, self.dtype, self.row_alignment_bytes)
        self.operands.fill(seed)
        timed_s = self.gpu.timed_s
        kernel, bind = self.plan(self.operands)
        self.rests.worked(self.gpu.timed_s - timed_s)  # choosing a kernel may race several
        self._product = CudaProduct(self.operands, kernel, bind, self._sensors.read)
        return self._product

    def probe(self, name: ProbeName, elements: int) -> Probe:
        from fleetsearch_kernels.diagnostics.probes import DeviceProbe

        self._product = None
        return DeviceProbe(self.gpu, name, elements)

    def card_tests(self) -> CardTests:
        from fleetsearch.backends.nvidia.card_tests import CudaCardTests

        self._product = None
        return CudaCardTests(self.gpu, self.dtype, self._sensors)

    def read(self) -> Reading:
        of_run = self._product.take_reading() if self._product else None
        return of_run or self._sensors.read()

    def health(self) -> Health:
        return self._sensors.health()

    @classmethod
    def classify(cls, error: Exception) -> Fault:
        if isinstance(error, ImportError):
            return setup_fault(f"a CUDA package is missing ({error})")
        if isinstance(error, BuildError):
            return setup_fault(str(error))
        with suppress(ImportError):
            from cuda.pathfinder import DynamicLibNotFoundError

            from fleetsearch_kernels.runtime.driver import CudaError

            if isinstance(error, CudaError):
                kind, fix = cuda_fault_kind(error.code), _FIXES.get(error.code)
                if kind is FaultKind.SETUP:
                    return setup_fault(str(error), fix, error.code)
                return Fault(kind, f"{error}: {fix}" if fix else str(error), error.code)
            if any(name in str(error) for name in ("libcuda.so", '"cuda"')):
                return setup_fault(str(error), "install the NVIDIA driver")
            if isinstance(error, DynamicLibNotFoundError):
                return setup_fault(str(error))
        return super().classify(error)


def lacks_fastest_kernels(capability: tuple[int, int]) -> bool:
    """Whether the GPU has matrix instructions that are faster than any which our kernels use."""
    return capability[0] == VOLTA_AND_TURING or capability[0] >= BLACKWELL


def setup_fault(problem: str, fix: str | None = None, code: int | None = None) -> Fault:
    """A fault of the node's software, on one line with its versions and the fix."""
    versions = _versions()
    found = ", ".join(
        f"{name} {versions.get(name, 'unknown')}" for name in ("driver", "CUDA", "toolkit")
    )
    fix = fix or f"run {requirements.install_command()}, or update the NVIDIA driver"
    return Fault(FaultKind.SETUP, f"{' '.join(problem.split())} ({found}): {fix}", code)


@cache
def _sensors(uuid: str) -> Sensors:
    """The card's Sensors. All backends of a process share them, so no event is told twice."""
    return Sensors(uuid, attached=True)


def _versions() -> dict[str, str]:
    versions = {}
    with suppress(RunError):
        driver, (major, minor) = nvml.driver_versions()
        versions = {"driver": driver, "CUDA": f"{major}.{minor}"}
    packages = {
        "toolkit": requirements.toolkit_version(),
        "cublas": requirements.cublas_version(),  # it may supply any backend's headline
        "numba-cuda": requirements.package_version("numba-cuda"),
        "cuda-bindings": requirements.package_version("cuda-bindings"),
    }
    return versions | {name: version for name, version in packages.items() if version}
