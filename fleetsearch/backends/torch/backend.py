"""torch.mm, on the accelerator that torch drives or else on the processor."""

import os
import socket
from contextlib import suppress
from dataclasses import replace

import torch

from fleetsearch.backends.admission import admit
from fleetsearch.backends.base import BatchingBackend, CardTests, Product
from fleetsearch.backends.host import cpu_device
from fleetsearch.backends.nvidia import nvml
from fleetsearch.backends.nvidia.cublas import FIRST_CAPABILITY, TYPE_OVERRIDES
from fleetsearch.backends.nvidia.error_codes import CudaStatus, cuda_fault_kind
from fleetsearch.backends.nvidia.nvml_history import NvmlCardTests
from fleetsearch.backends.nvidia.nvml_sensors import Sensors
from fleetsearch.backends.nvidia.stream_clock import StreamClock
from fleetsearch.backends.torch.product import TYPES, GraphProduct, NamedOperator, TorchProduct
from fleetsearch.hardware.memory import cold_sets
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.errors import RunError
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.records.health import Health
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape

MOST_SETS = 4096
KEPT_MESSAGE_CHARS = 300
CAPTURE_ERRORS = range(900, 909)  # from cudaErrorStreamCaptureUnsupported to ...WrongThread
_GROUPED_KERNEL_MAJORS = 9, 10  # Hopper and the data-centre Blackwells
ASSUMED_CACHE_BYTES = 256 * 2**20  # torch names the L2, and some cards have a larger cache behind
USABLE_MEMORY = 0.8
_OVERRIDES = (*TYPE_OVERRIDES, "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
_NVIDIA_ALIGNMENT = {"fp8": (1, 16, 16), "int8": (32, 8, 8)}


class TorchBackend(BatchingBackend):
    """The `torch` backend."""

    operator: NamedOperator | None = None  # in place of torch's own

    def __init__(self, setup: Setup, index: int) -> None:
        for name in (*_OVERRIDES, "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"):
            os.environ.pop(name, None)
        super().__init__(setup, index)
        self.sensors: Sensors | None = None
        self.clock = StreamClock()
        self._graphs_allocated = False  # whether the last product's graphs made their own outputs
        self._refusal = ""  # why the operator can run no product
        if torch.accelerator.is_available():
            # Ray shows a worker only its own device, where the accelerator's maker allows that.
            number = index if torch.accelerator.device_count() > 1 else 0
            self.place = torch.device(str(torch.accelerator.current_accelerator()), number)
            self.device = self._accelerator()
        else:
            self.place = torch.device("cpu")
            self.device = replace(cpu_device(setup.dtype or "fp32", {}), notes=_unused_gpus())
        versions = {"torch": str(torch.__version__)}
        self.device = replace(self.device, versions=versions, can=self._abilities())
        if self.device.dtype == "tf32" and "tf32" not in self.device.can.dtypes:
            raise self._unsupported("it would run as fp32")

    def _abilities(self) -> Abilities:
        dtype, capability = self.device.dtype, self.device.capability
        narrow, in_graphs = dtype in ("fp8", "int8"), self.place.type == "cuda"
        first = FIRST_CAPABILITY if capability else {"tf32": FIRST_CAPABILITY["tf32"]}
        dtypes = tuple(each for each in TYPES if (capability or (0, 0)) >= first.get(each, (0, 0)))
        if in_graphs:  # all but this kernel are loops that wait for the host, which no graph can
            groups = (
                dtype == "bf16"
                and capability is not None
                and capability[0] in _GROUPED_KERNEL_MAJORS
            )
        else:
            groups = dtype in ("bf16", "fp16", "fp32")
        can = Abilities(
            dtypes=dtypes, batches=not narrow, groups=groups and torch.__version__ >= "2.9"
        )
        return replace(can, layouts=("nt",)) if narrow and in_graphs else can

    def _accelerator(self) -> Device:
        kind, module = self.place.type, torch.get_device_module(self.place)
        if torch.accelerator.device_count() > 1:
            module.set_device(self.place)
        ask = getattr(module, "get_device_properties", None)
        facts = ask(self.place.index) if ask else None
        free = module.mem_get_info()[0] if hasattr(module, "mem_get_info") else None
        device = Device(
            f"{kind}-{socket.gethostname()}-{self.index}",
            getattr(facts, "name", f"torch's {kind} device"),
            self.setup.dtype or "bf16",
            "gpu" if kind in ("cuda", "xpu", "mps") else "other",
            index=self.index,
            memory_bytes=free and int(USABLE_MEMORY * free),
            cache_bytes=ASSUMED_CACHE_BYTES,
        )
        if kind != "cuda":
            note = "torch is timed by the host's clock here, so short products read too slow."
            return replace(device, notes=(note,))
        torch.cuda.set_stream(torch.cuda.Stream())  # the default one cannot be captured
        # Partial sums stay in fp32, as the datasheets and the other backends have them.
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        return device if torch.version.hip else self._nvidia(device)

    def _nvidia(self, device: Device) -> Device:
        facts = torch.cuda.get_device_properties(self.place)
        uuid = f"{'MIG' if 'MIG' in facts.name else 'GPU'}-{facts.uuid}"
        self.sensors = Sensors(uuid, attached=True)
        has_bf16 = (facts.major, facts.minor) >= FIRST_CAPABILITY["bf16"]
        dtype = self.setup.dtype or ("bf16" if has_bf16 else "fp16")
        if dtype == "bf16" and not has_bf16:
            raise DeviceError(FaultKind.SETUP, f"{facts.name} has no bf16: use another --dtype")
        return replace(
            device,
            uuid=uuid,
            dtype=dtype,
            index=self.index if self.sensors.index is None else self.sensors.index,
            sm_count=facts.multi_processor_count,
            capability=(facts.major, facts.minor),
            cache_bytes=facts.L2_cache_size,
            max_clock_mhz=self.sensors.max_clock_mhz,
            alignment=_NVIDIA_ALIGNMENT.get(dtype, (1, 1, 1)),
        )

    def describe(self) -> Device:
        return self.device

    def build(self, shapes: list[Shape] | None) -> None:
        """Multiply once: that loads the library's kernels, and shows if torch has the type."""
        try:
            self.prepare(Shape(256, 256, 256), "nt", seed=0)
        except DeviceError as error:
            raise self._unsupported(error.fault.message) from error
        self.clock.open(self.device)

    def prepare_gemm(self, gemm: Gemm, seed: int) -> Product:
        device = self.device
        admit(gemm, self.setup.backend, device.dtype, device.can, device.memory_bytes)
        torch.set_float32_matmul_precision("high" if device.dtype == "tf32" else "highest")
        cold = cold_sets(gemm, device.dtype, device.cache_bytes)
        how = self.place, gemm, device.dtype, min(cold, MOST_SETS), seed, self.operator
        if self._refusal:
            raise DeviceError(FaultKind.INFEASIBLE, self._refusal)
        in_graphs = self.place.type == "cuda"
        if in_graphs and self._graphs_allocated:
            torch.cuda.empty_cache()  # nothing else frees the private pools of dead graphs
        self._graphs_allocated = bool(self.operator or gemm.groups)
        product = GraphProduct(self.clock, *how) if in_graphs else TorchProduct(*how)
        try:
            product.multiply_once()  # a library sets itself up on first use, which no graph allows
        except RuntimeError as error:
            product.synchronize()  # raises if it was the device that failed
            if "CUBLAS_STATUS_EXECUTION_FAILED" in str(error):
                raise
            raise DeviceError(FaultKind.INFEASIBLE, _first_line(error)) from error
        if isinstance(product, GraphProduct) and self.operator:
            self._capture(product)
        if cold > MOST_SETS:
            product.kernel += " (too small to keep the cache cold)"
        return product

    def _capture(self, product: GraphProduct) -> None:
        """Refuse a function that no graph can hold. Torch may capture nothing more after that."""
        try:
            product.graph(1)
        except RuntimeError as error:
            if not _is_capture_error(error):
                raise
            self._refusal = (
                f"{product.kernel} cannot run in a CUDA graph: it must not wait for the GPU, as "
                f".item(), .cpu() and print do ({_first_line(error.__context__ or error)})"
            )
            raise DeviceError(FaultKind.INFEASIBLE, self._refusal) from error

    def read(self) -> Reading:
        if not self.sensors:
            return Reading()
        return replace(self.sensors.read(), sm_clock_mhz=self.clock.mhz)

    def health(self) -> Health:
        return self.sensors.health() if self.sensors else Health()

    def card_tests(self) -> CardTests:
        return NvmlCardTests(self.sensors) if self.sensors else CardTests()

    def _unsupported(self, why: str) -> DeviceError:
        what = f"torch cannot multiply {self.device.dtype} on {self.device.model}"
        return DeviceError(FaultKind.SETUP, f"{what} ({why}): use another --dtype")

    @classmethod
    def classify(cls, error: Exception) -> Fault:
        message, code = _first_line(error), getattr(error, "error_code", None)
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in message:
            return Fault(FaultKind.INFEASIBLE, message, int(CudaStatus.OUT_OF_MEMORY))
        if isinstance(code, int) and torch.version.cuda:  # the runtime's codes are the driver's
            return Fault(cuda_fault_kind(code), message, code)
        return Fault(FaultKind.POISONED, f"{type(error).__name__}: {message}")


def _is_capture_error(error: RuntimeError) -> bool:
    """Whether the error is about graph capture. Older releases of torch give only its text."""
    return getattr(error, "error_code", None) in CAPTURE_ERRORS or "captur" in _first_line(error)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:KEPT_MESSAGE_CHARS]


def _unused_gpus() -> tuple[str, ...]:
    with suppress(RunError):
        if not nvml.local_gpus():
            return ()
    return (f"torch {torch.__version__} cannot use this host's GPU, so the CPU is measured.",)
