"""What can go wrong in a job."""

from dataclasses import dataclass
from enum import StrEnum


class FaultKind(StrEnum):
    """The kinds of fault. The kind decides how a card recovers, and who may be blamed."""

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
    """One failure of a job, as a value that a worker can return."""

    kind: FaultKind
    message: str
    code: int | None = None
    traceback: str = ""  # of a Python error
    origin: str = ""  # the file and line at which that was raised
    kernel: str = ""  # the plan or algorithm that failed, where that is known

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    @property
    def is_refusal(self) -> bool:
        """Whether the backend cannot do this on any card of the model."""
        return self.kind in (FaultKind.INFEASIBLE, FaultKind.SETUP)


@dataclass(frozen=True)
class Declined:
    """A job's result where a second backend or type cannot run it. It counts against no card."""

    reason: str


class DeviceError(Exception):
    """The exception that a backend raises when it knows what kind of fault it met."""

    def __init__(self, kind: FaultKind, message: str, code: int | None = None) -> None:
        super().__init__(kind, message, code)
        self.fault = Fault(kind, message, code)

    def __str__(self) -> str:
        return str(self.fault)
