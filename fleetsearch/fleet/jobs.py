"""A piece of work for the fleet, and what became of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fleetsearch.fleet.blame import Failure
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, Verdict

if TYPE_CHECKING:
    from fleetsearch.worker.session import Session


@dataclass(eq=False)
class Job:
    """`work` runs in a worker. It must pickle: a module's function, or a partial of one."""

    work: Callable[["Session"], Any]
    model: str  # of the cards that may run it
    deadline_s: float
    shape: Shape | None = None  # named in faults and progress
    card: str | None = None  # the UUID of the only card that may run it
    tag: Any = None  # the caller's own
    users_code: bool = False  # it runs a user's kernel, which may well be wrong on one shape

    done: bool = False
    value: Any = None  # what `work` returned, unless there is a verdict
    ran_on: Card | None = None
    verdict: Verdict | None = None  # why it never passed
    failures: list[Failure] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.done and self.verdict is None

    @property
    def reason(self) -> str:
        """Why it never passed, in words."""
        last = "".join(f" ({failure.incident.fault})" for failure in self.failures[-1:])
        return f"{self.verdict}{last}"
