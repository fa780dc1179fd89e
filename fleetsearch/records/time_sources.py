"""Where a device's times come from, and what follows from that for the way it is sampled.

Most backends are timed by fleetsearch. A user's program reports its own times, and a replay looks
them up in a table. Other code asks `Device.source` what to do, and never which of these it is.
"""

import sys
from collections.abc import Collection

from fleetsearch.records.checks import OBJECTIVES
from fleetsearch.records.faults import FaultKind


class TimeSource:
    """Times that fleetsearch measures. The subclasses override what differs for other times."""

    holds_load = True  # whether products can be run back to back for as long as is wanted
    objectives: tuple[str, ...] = OBJECTIVES
    start_s = 20.0  # the part of a job's deadline that does not depend on its shapes
    most_samples = sys.maxsize  # of one product: more would say nothing new
    samples_per_job = sys.maxsize
    comparing_samples = 3  # to choose among finalists
    figure_samples = 10  # for a headline
    row_samples = 5  # for a row of `measure`

    # Words for the reader.
    verb = "measured"
    repeated = "measured afresh"
    banner: tuple[str, str] | None = None  # a report's warning: its title and its text
    method: str | None = None  # in place of the description of our own timing
    why_one_layout = "the backend lacks one"

    def load_s(self, wanted_s: float) -> float:
        """How much of a wanted load can be kept up."""
        return wanted_s if self.holds_load else 0.0

    def timing(self, *, sustained: bool) -> str:
        """The word for how a time came about."""
        return "sustained" if sustained else "burst"

    def needs_reference(self, cards: int) -> bool:
        """Whether so many cards' rates must be set beside those of one common product."""
        return True

    def spoils_worker(self, kind: FaultKind) -> bool:
        """Whether the worker process must be replaced after such a fault."""
        return kind != FaultKind.INFEASIBLE

    def refusal(
        self, dtype: str, layout: str, dtypes: Collection[str], layouts: Collection[str]
    ) -> str | None:
        """Why a product must not even be asked for, given the device's types and layouts.

        A backend that multiplies declines a product itself. A program or a table would answer all
        the same, with the time of another product.
        """
        return None


class _Reported(TimeSource):
    """Times that arrive whole, one for each run, with no answer to check."""

    holds_load = False
    objectives = ("burst",)
    row_samples = 1
    verb = "reported"

    def timing(self, *, sustained: bool) -> str:
        return "reported"


class _Program(_Reported):
    """Times that a user's program prints. Each run is a new process, which is slow to start."""

    start_s = 120.0
    samples_per_job = 1
    comparing_samples = 2
    figure_samples = 5
    banner = (
        "Reported by another program.",
        "fleetsearch neither timed these products nor checked their answers.",
    )
    method = "Times are those that the program printed. Answers were not checked."
    why_one_layout = "--command has no {layout}"

    def needs_reference(self, cards: int) -> bool:
        return cards > 1

    def spoils_worker(self, kind: FaultKind) -> bool:
        """A program that has failed has ended, and has taken its trouble with it."""
        return kind not in (FaultKind.INFEASIBLE, FaultKind.POISONED)

    def refusal(
        self, dtype: str, layout: str, dtypes: Collection[str], layouts: Collection[str]
    ) -> str | None:
        problem = "the program cannot be told of"
        if dtype not in dtypes:
            return f"{problem} {dtype}: put {{dtype}} in --command, or give --dtype"
        if layout not in layouts:
            return f"{problem} layout {layout}: put {{layout}} in --command"
        return None


class _Table(_Reported):
    """Times that are looked up. They are the same on every card, and at every repeat."""

    most_samples = 1
    repeated = "looked up in the table"
    banner = "Replay, not a measurement.", "These times were looked up in a table."
    method = "Times are looked up in {table}. Nothing was measured."
    why_one_layout = "a replay table has only one"

    def needs_reference(self, cards: int) -> bool:
        return False

    def refusal(
        self, dtype: str, layout: str, dtypes: Collection[str], layouts: Collection[str]
    ) -> str | None:
        if dtype in dtypes and layout in layouts:
            return None
        return f"the table's times are for {', '.join(dtypes)} in layout {', '.join(layouts)}"


MEASURED, PROGRAM, TABLE = TimeSource(), _Program(), _Table()


def time_source(device_kind: str) -> TimeSource:
    """The source of the times of a device of this kind."""
    return {"command": PROGRAM, "replay": TABLE}.get(device_kind, MEASURED)
