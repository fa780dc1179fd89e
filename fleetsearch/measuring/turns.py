"""Products that are timed in turns on one card, so that a drift favours none of them."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from fleetsearch.fleet.jobs import Job
from fleetsearch.measuring.jobs import JobMaker
from fleetsearch.records.device import Device
from fleetsearch.records.faults import Declined
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.study import Card, Verdict
from fleetsearch.statistics.turns import in_turns
from fleetsearch.worker.work import BURST, Method


@dataclass(eq=False)
class Turns:
    """A request to time some products in turns on one card, and what came of it."""

    model: str  # of the cards that may run it
    gemms: tuple[Gemm, ...]
    rounds: int  # each takes one sample of each product
    method: Method = BURST
    only_on: Card | None = None  # None: on any one of the model's matched cards

    # What came of it.
    card: Card | None = None  # where it ran
    samples: dict[Gemm, list[Measurement]] = field(default_factory=dict)
    refused: dict[Gemm, str] = field(default_factory=dict)  # why, for those that did not run
    card_left: bool = False  # the card left service before the last round
    unmatched: bool = False  # the card's speed is not that of the others which supply figures

    @property
    def pinned_uuid(self) -> str | None:
        return self.only_on.device.uuid if self.only_on else None

    @property
    def doubted(self) -> bool:
        """Whether its samples are from a card that is no longer trusted."""
        return bool(self.samples and self.card and not self.card.trusted)

    def why_none(self, gemm: Gemm) -> str | None:
        """Why the product has no samples that can be believed. None if it has some."""
        if gemm in self.refused:
            return self.refused[gemm]
        if self.card and self.doubted:
            return f"withheld: {self.card.device.name} gave a wrong answer"
        if self.card and self.unmatched:
            return f"withheld: it ran only on {self.card.device.name}, whose speed differs"
        return None if gemm in self.samples else "interrupted"

    def believed(self) -> dict[Gemm, list[Measurement]]:
        return {gemm: self.samples[gemm] for gemm in self.gemms if not self.why_none(gemm)}


class TurnTaker:
    """Runs one Turns as a chain of jobs: each that ends submits the next, on the same card.

    A job holds one product, so that a fault names the right one.
    """

    def __init__(
        self, turns: Turns, jobs: JobMaker, device: Device, on_done: Callable[[], None]
    ) -> None:
        """`device` is any of the model. The first job goes to `turns.card`, if that is set."""
        self._turns, self._jobs, self._device, self._on_done = turns, jobs, device, on_done
        self._steps = deque(_steps(turns, device))

    def submit_next(self) -> None:
        turns = self._turns
        while self._steps:
            gemm, count = self._steps.popleft()
            if gemm not in turns.refused:
                device = turns.card.device if turns.card else self._device
                job = self._jobs.samples(
                    gemm, turns.method, device, count, self._collect, shared=turns.card is None
                )
                self._jobs.fleet.submit(job)
                return
        self._on_done()

    def _collect(self, job: Job) -> None:
        turns, gemm = self._turns, job.gemm
        assert gemm
        turns.card = turns.card or job.ran_on
        if job.verdict == Verdict.INFEASIBLE:
            turns.refused[gemm] = str(job.failures[-1].incident.fault)
        elif not job.passed:
            turns.refused[gemm] = job.reason
            turns.card_left |= job.verdict == Verdict.NO_CARD
        elif isinstance(job.value, Declined):
            turns.refused[gemm] = job.value.reason
        else:
            turns.samples.setdefault(gemm, []).extend(job.value)
        self.submit_next()


def _steps(turns: Turns, device: Device) -> Iterator[tuple[Gemm, int]]:
    """Each job's product and number of samples. Samples that follow each other share a job."""
    source = device.source
    for gemm, same in groupby(in_turns(turns.gemms, min(turns.rounds, source.most_samples))):
        count = len(list(same))
        for done in range(0, count, source.samples_per_job):
            yield gemm, min(count - done, source.samples_per_job)
