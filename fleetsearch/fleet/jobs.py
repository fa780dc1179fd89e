"""A piece of work for the fleet, and what became of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from fleetsearch.fleet.blame import Failure
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, Verdict

if TYPE_CHECKING:
    from fleetsearch.worker.session import Session


@dataclass(eq=False)
class Job:
    """One task for one card, with what is to happen when it ends.

    `work` runs in a worker, so it must pickle: use a module's function, or a partial of one.
    `on_end` runs in the driver, after every retry, and may submit further jobs.
    """

    work: Callable[["Session"], Any]
    model: str  # of the cards that may run it
    deadline_s: float
    gemm: Gemm | None = None  # the product that it runs, if it runs one
    card: str | None = None  # the UUID of the only card that may run it
    on_end: Callable[["Job"], None] | None = None  # called once, however it ends
    users_code: bool = False  # it runs a user's kernel, which may well be wrong on one shape
    is_probe: bool = False  # of an inquiry: it is not retried, and a fault becomes its value

    # What became of it.
    done: bool = False
    value: Any = None  # what `work` returned, unless there is a verdict
    ran_on: Card | None = None
    verdict: Verdict | None = None  # why it never passed
    failures: list[Failure] = field(default_factory=list)

    def work_on(self, gemm: Gemm) -> Callable[["Session"], Any]:
        """The same work for another form of its product, which it takes by the keyword `gemm`."""
        return self.work if gemm == self.gemm else partial(self.work, gemm=gemm)  # type: ignore[call-arg]

    @property
    def shape(self) -> Shape | None:
        return self.gemm.shape if self.gemm else None

    @property
    def passed(self) -> bool:
        return self.done and self.verdict is None

    @property
    def reason(self) -> str:
        """Why it never passed, in words."""
        last = "".join(f" ({failure.incident.fault})" for failure in self.failures[-1:])
        return f"{self.verdict}{last}"
