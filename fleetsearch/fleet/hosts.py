"""All that the dispatcher needs of the machines: where workers live, and how a call is awaited.

Ray implements this in `ray/pinned.py`. A worker's methods are coroutines for the dispatcher: they
yield a Wait, and are sent what came of it.
"""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.worker.session import Session

START_S = 300.0  # many workers may be starting on few cores
NODE_GONE = Fault(FaultKind.LOST_NODE, "the host left the cluster")


@dataclass(frozen=True)
class Node:
    """One Ray node."""

    id: str  # a host that comes back has a new one
    host: str
    address: str
    resources: Mapping[str, float]


@dataclass(frozen=True)
class Place:
    """One device of one node: a unit of `resource` or, with none, just a number."""

    node: Node
    number: int
    resource: str | None
    environment: dict[str, str]
    gpu: str | None = None  # its CUDA mask, where the choice is not left to Ray


@dataclass
class Wait:
    """A wait for a task's result, or with no task for time to pass. A late task is a HANG fault."""

    task: Any
    seconds: float

    def __post_init__(self) -> None:
        self.deadline = time.monotonic() + self.seconds


T = TypeVar("T")
Steps = Generator[Wait, Any, T]


class Worker(Protocol):
    """The hold on one place, and the one process at a time that works there."""

    place: Place

    def reserve(self) -> Steps[object]:
        """Return once no other job holds the device."""

    def start(self) -> Steps[str | Fault | None]:
        """Start a process, and return the index or UUID of the accelerator that it was given."""

    def run(
        self, seconds: float, work: Callable[[Session], Any], new_session: Session | None = None
    ) -> Steps[Any]:
        """Do the work in the process's session, and return its result or a Fault."""

    def retire(self, *, confirm: bool = False) -> Steps[Any]:
        """End the process. Return None, or the task that says whether all of it is gone."""

    def reset(self, words: list[str]) -> Steps[Any]:
        """Run a program on the host, and return what went wrong, if anything."""

    def release(self) -> None:
        """Let other jobs have the device."""


class Hosts(Protocol):
    """The machines of a fleet. Any method may raise ConnectionError."""

    def nodes(self) -> list[Node]:
        """The nodes that are alive."""

    def worker(self, place: Place) -> Worker: ...

    def ask(self, node: Node, question: Callable[[], Any]) -> Any:
        """Return the task that calls this on the node, outside any worker."""

    def wait(self, tasks: Sequence[Any], seconds: float) -> dict[Any, Any]:
        """Wait at most so long for a task to end. Return the result of each that has."""


def hung(result: object) -> bool:
    """Whether a Wait ran out of time."""
    return isinstance(result, Fault) and result.kind == FaultKind.HANG
