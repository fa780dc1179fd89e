"""What can go wrong in a trial, and which error codes mean which."""

from dataclasses import dataclass
from enum import StrEnum


class FaultKind(StrEnum):
    INFEASIBLE = "infeasible"  # this shape is too big or not supported
    POISONED = "poisoned"  # a device error, after which the process is of no use
    HARDWARE = "hardware"
    SETUP = "setup"  # the node's software cannot run this backend or type at all
    BUSY = "busy"
    WRONG_ANSWER = "wrong answer"
    HANG = "hang"
    LOST_WORKER = "lost worker"
    LOST_NODE = "lost node"
    # These three say nothing about the card.
    DISK_FULL = "full disk"
    HOST_MEMORY = "out of host memory"
    PYTHON_ERROR = "Python error"  # in a backend

    @property
    def accuses_card(self) -> bool:
        return self not in (FaultKind.DISK_FULL, FaultKind.HOST_MEMORY, FaultKind.PYTHON_ERROR)


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    code: int | None = None
    traceback: str = ""  # of a Python error

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    @property
    def is_refusal(self) -> bool:
        """The backend cannot do this, on any card of the model."""
        return self.kind in (FaultKind.INFEASIBLE, FaultKind.SETUP)


class DeviceError(Exception):
    """Raised by a backend that knows what kind of fault it met."""

    def __init__(self, kind: FaultKind, message: str, code: int | None = None) -> None:
        super().__init__(kind, message, code)
        self.fault = Fault(kind, message, code)

    def __str__(self) -> str:
        return str(self.fault)


_CUDA_KINDS = {
    **dict.fromkeys((1, 2, 701, 801), FaultKind.INFEASIBLE),
    **dict.fromkeys((214, 220), FaultKind.HARDWARE),
    **dict.fromkeys(
        (3, 34, 36, 200, 209, 218, 221, 222, 227, *range(802, 810), 919), FaultKind.SETUP
    ),
    **dict.fromkeys((46, 100, 101), FaultKind.BUSY),
}
_CUBLAS_KINDS = dict.fromkeys((3, 7, 8, 15), FaultKind.INFEASIBLE)


def cuda_fault_kind(code: int) -> FaultKind:
    """Classify a CUresult. The sticky errors and the unknown ones poison the process."""
    return _CUDA_KINDS.get(code, FaultKind.POISONED)


def cublas_fault_kind(status: int) -> FaultKind:
    return _CUBLAS_KINDS.get(status, FaultKind.POISONED)
