"""One worker process's hold on one device."""

import signal
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fleetsearch.backends.base import Backend
from fleetsearch.backends.host import oom_kills
from fleetsearch.backends.registry import backend_class
from fleetsearch.records.device import Device
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.records.health import Health
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.worker import causes
from fleetsearch.worker.timing import Timer, timer_for

T = TypeVar("T")
BackendKey = tuple[str, str | None]  # a backend and a type
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # a program's status, and that of its shell


class Unbuilt(Exception):
    """The sign that a job needs `Session.build_pending` first, under a deadline of its own."""


class Session:
    """A worker's backends, each opened on first use. It refuses any device but `uuid`'s."""

    def __init__(
        self,
        setup: Setup,
        index: int,
        uuid: str | None = None,
        shapes: list[Shape] | None = None,
        defer_builds: bool = False,
    ) -> None:
        self.setup, self.index, self.uuid, self.shapes = setup, index, uuid, shapes
        self.defer_builds = defer_builds
        self._pending: list[Callable[[], None]] = []
        self._opened: dict[BackendKey, tuple[Backend, Device]] = {}
        self._tried: set[BackendKey] = set()
        self._classify = Backend.classify  # of the backend in use

    def open(self, backend: str | None = None, dtype: str | None = None) -> tuple[Backend, Device]:
        """A backend on this device, built and ready. The defaults are the session's own."""
        if not self._opened:
            kind = backend_class(self.setup.backend, self.setup.code)
            self._classify = kind.classify
            self.setup = kind.suited(self.setup)
        key = self._key(backend, dtype)
        if key not in self._opened:
            kind = backend_class(key[0], self.setup.code)
            self._classify = kind.classify
            opened = kind(replace(self.setup, backend=key[0], dtype=key[1]), self.index)
            device = opened.describe()
            device = replace(device, host=device.host or socket.gethostname(), backend=key[0])
            if not self._opened:
                if self.uuid not in (None, device.uuid):
                    message = f"the worker for {self.uuid} was given {device.uuid}"
                    raise DeviceError(FaultKind.BUSY, message)
                self.uuid, self.setup = device.uuid, replace(self.setup, dtype=device.dtype)
            opened.build(self.shapes)
            key = key[0], key[1] or device.dtype
            self._opened[key] = opened, replace(device, uuid=self.uuid or device.uuid)
        self._classify = type(self._opened[key][0]).classify
        return self._opened[key]

    def _key(self, backend: str | None, dtype: str | None) -> BackendKey:
        return backend or self.setup.backend, dtype or self.setup.dtype

    def require_open(self, gemms: Sequence[Gemm]) -> None:
        """Have any further backend that these products need opened outside the job's deadline."""
        keys = dict.fromkeys(self._key(gemm.backend, gemm.dtype) for gemm in gemms)
        new = [key for key in keys if key not in self._opened and key not in self._tried]
        if new and self._opened and self.defer_builds:
            self._pending = [partial(self._try_open, key) for key in new]
            raise Unbuilt

    def _try_open(self, key: BackendKey) -> None:
        self._tried.add(key)
        try:
            self.open(*key)
        except Exception as error:
            if not self.classify(error).is_refusal:  # a refusal comes again, in the job itself
                raise

    def require(self, gemms: Sequence[Gemm]) -> None:
        """Have these products' kernels compiled, all at once, before any of them is timed."""
        self.require_open(gemms)
        self._pending = []
        for key in dict.fromkeys((gemm.backend, gemm.dtype) for gemm in gemms):
            try:
                own = [gemm for gemm in gemms if (gemm.backend, gemm.dtype) == key]
                build = self.open(*key)[0].unbuilt(own)
            except Exception as error:
                if not self.classify(error).is_refusal:
                    raise
                continue  # it is declined again when its turn comes, and spoils no other
            if build:
                self._pending.append(build)
        if self._pending and self.defer_builds:
            raise Unbuilt
        self.build_pending()

    def build_pending(self) -> None:
        while self._pending:
            self._pending.pop()()

    def timer(self, gemm: Gemm) -> Timer:
        self.require([gemm])
        return timer_for(*self.open(gemm.backend, gemm.dtype), gemm)

    def health(self) -> Health:
        """Read the slow sensors, and raise a HARDWARE fault if they show a broken card."""
        health = next(iter(self._opened.values()))[0].health() if self._opened else Health()
        if health.broken:
            signs = {
                "the card is lost or needs a reset": health.lost,
                f"{health.ecc_uncorrected} uncorrectable ECC errors": health.ecc_uncorrected,
                "a row remap failed": health.remap_failed,
                f"Xid {', '.join(map(str, health.xids or ()))}": health.xids,
            }
            raise DeviceError(FaultKind.HARDWARE, ", ".join(s for s, seen in signs.items() if seen))
        return health

    def classify(self, error: Exception) -> Fault:
        if isinstance(error, MemoryError):
            return Fault(FaultKind.HOST_MEMORY, str(error) or "Python could not allocate")
        if isinstance(error, DeviceError):
            return causes.blaming_host(error.fault)
        fault = self._classify(error)
        if fault == Backend.classify(error) and not causes.is_from_device(error):
            fault = causes.python_error(error)
        return causes.blaming_host(fault)

    def run(self, work: Callable[["Session"], T]) -> T | Fault | Unbuilt:
        """Do the work, and return any fault as a value."""
        kills = oom_kills()
        try:
            return work(self)
        except Unbuilt:
            return Unbuilt()
        except Exception as error:
            fault = self.classify(error)
        if fault.code in KILLED and oom_kills() > kills:
            fault = replace(fault, kind=FaultKind.HOST_MEMORY)
        try:
            self.health()  # a dying card can pass for out of memory, or for a bad shape
        except DeviceError as broken:
            return replace(broken.fault, message=f"{broken.fault.message}, after {fault.message}")
        except Exception as error:  # it would end the task, and be taken for a broken install
            return replace(fault, message=f"{fault.message}; health() then raised {error!r}")
        return fault
