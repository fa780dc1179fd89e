"""The backend protocol. A backend makes operands and runs products; the worker times and checks."""

import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from fleetsearch.hardware.rests import Rests
from fleetsearch.records.card_tests import LinkTest, MemoryTest, SmTest
from fleetsearch.records.device import Device
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.records.health import Health
from fleetsearch.records.history import History
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Layout, Shape

Vector = NDArray[np.float64]
ProbeName = Literal["copy", "add", "row_sum", "to_fp16", "to_bf16", "to_int8"]


class Matrix(Protocol):
    """A matrix that stays on its device, as the answer check uses it. Sums are in float64.

    For a batch or groups it is block-diagonal, with a block for each product: see array_matrix.py.
    """

    def times(self, vector: Vector) -> Vector:
        """matrix @ vector. A NaN anywhere in a row makes that row's result NaN."""

    def transposed_times(self, vector: Vector) -> Vector:
        """matrix.T @ vector."""

    def rows(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        """matrix[indices]."""

    def digest(self) -> int:
        """A checksum of the elements' bits and places. Any one flipped bit changes it."""


class Product(ABC):
    """One shape, ready to run on random operands."""

    sets: int = 1  # copies of the operands that `run` rotates through
    kernel: str = ""  # which kernel or algorithm was chosen
    warm: bool = False  # its first run is as fast as later ones, so a long one can be a sample

    @abstractmethod
    def run(self, count: int) -> float:
        """Run `count` products back to back, a multiple of `sets`; return their total seconds.

        Each product meets a cold cache. Launch gaps, allocation and compilation are left out.
        """

    def poison(self) -> None:  # noqa: B027
        """Fill C with NaN, or with the most negative integer, so that unwritten elements show."""

    def matrices(self) -> tuple[Matrix | np.ndarray, ...] | None:
        """A[M,K], B[N,K] and C[M,N] of the last set, whatever the layout. None: cannot be shown.

        A batch has a first axis more on each array; groups, on B alone.
        """
        return None


class Probe(Protocol):
    """A memory-bound operator on random fp32 input. Every run uses the same memory."""

    bytes_moved: int  # read and written by one run

    def run(self, count: int) -> float:
        """Run `count` times back to back and return the total seconds."""

    def correct(self) -> bool:
        """Whether the output agrees with NumPy."""


class CardTests:
    """The audit's tests beyond products. A backend overrides those that it has.

    Each test ends the life of the latest Product or Probe.
    """

    def history(self) -> History | None:
        return None

    def memory(self, seconds: float) -> MemoryTest | None:
        return None

    def sms(self, seconds: float, *, every_type: bool) -> SmTest | None:
        return None

    def host_link(self, seconds: float) -> LinkTest | None:
        return None


class Backend(ABC):
    """A way to multiply on one device, in one process.

    Only the latest Product or Probe in a process is usable.
    """

    # The Ray resource of which each device is one unit. None: a host is one device.
    resource: ClassVar[str | None] = None
    # False: choose kernels without timing them, so that like devices give like bits.
    autotune: bool = True
    # All backends in a process drive the same device, so they owe it the same rest.
    rests: Rests = Rests(lambda: time.monotonic())

    def __init__(self, setup: Setup, index: int) -> None:
        """Open the device. Keep this quick, and leave compilation to `build`."""
        self.setup, self.index = setup, index

    @classmethod
    def suited(cls, setup: Setup) -> Setup:
        """The Setup to open this process's device with, which may name another backend or type."""
        return setup

    def describe(self) -> Device:
        """The device's facts, with the type that will be multiplied. The worker adds the host."""
        uuid = f"{socket.gethostname()}-{self.index}"
        return Device(uuid, type(self).__name__, self.setup.dtype or "fp32", index=self.index)

    def build(self, shapes: list[Shape] | None) -> None:  # noqa: B027
        """Compile what these shapes need (None: any shape), outside every trial's deadline."""

    def unbuilt(self, gemms: Sequence[Gemm]) -> Callable[[], None] | None:
        """A function that compiles the code these products lack, or None if they lack none."""
        return None

    def plans(self, gemm: Gemm) -> list[str]:
        """The names of our own plans that may run this product. Other backends have none."""
        return []

    @abstractmethod
    def prepare(self, shape: Shape, layout: Layout, seed: int) -> Product:
        """Make operands of mean zero. One seed gives the same values on every like device.

        Raise DeviceError(INFEASIBLE) for a shape or layout that is too big or not supported.
        """

    def prepare_gemm(self, gemm: Gemm, seed: int) -> Product:
        """Make a Gemm's operands, as `prepare` does. Override it for batches or groups."""
        if gemm.batch > 1 or gemm.groups:
            what = "grouped" if gemm.groups else "batched"
            message = f"the {self.setup.backend} backend has no {what} products"
            raise DeviceError(FaultKind.INFEASIBLE, message)
        return self.prepare(gemm.shape, gemm.layout, seed)

    def probe(self, name: ProbeName, elements: int) -> Probe | None:
        """The operator on about `elements` inputs, or None if this backend has none."""
        return None

    def card_tests(self) -> CardTests:
        """The audit's tests of memory, SMs and links, and the card's history."""
        return CardTests()

    def read(self) -> Reading:
        """The sensors, just after a run. `sm_clock_mhz` is the clock at which that run went."""
        return Reading()

    def health(self) -> Health:
        return Health()

    def rest(self, seconds: float) -> None:
        """Leave the device idle."""
        time.sleep(seconds)

    @classmethod
    def classify(cls, error: Exception) -> Fault:
        """The fault behind any exception but a DeviceError."""
        return Fault(FaultKind.POISONED, f"{type(error).__name__}: {error}")


class BatchingBackend(Backend):
    """A backend that implements `prepare_gemm`, and treats one product as a batch of one."""

    def prepare(self, shape: Shape, layout: Layout, seed: int) -> Product:
        return self.prepare_gemm(Gemm(shape, layout), seed)

    @abstractmethod
    def prepare_gemm(self, gemm: Gemm, seed: int) -> Product: ...
