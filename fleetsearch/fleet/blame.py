"""Whether a fault was the shape's or the card's. Pure: it only looks at what happened."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.study import CardState, Incident, Verdict

MAX_FAILURES = 6  # of one job
# A card that fails one run in ten by chance fails this many controls once in 10,000 faults.
CONTROL_TRIES = 4
# Until some shape has passed somewhere, a failed control may be the control's own fault.
MOST_CONTROL_GUESSES = 12
BLAMELESS_TRIES = 3  # of a control that fails for the host's or the backend's reasons
UNLIKELY = 1e-5  # the chance below which a card's strikes are not bad luck
# What is believed of the rate of strikes before any is seen: half a strike in about ten runs.
PRIOR_STRIKES, PRIOR_PASSES = 0.5, 10.0
MOST_TERMS = 200  # of the sum of chances: the later ones are negligible


@dataclass(eq=False)
class Failure:
    """One fault of a job, and whether its card then passed the control."""

    incident: Incident
    card_healthy: bool | None = None  # None until the card's control has run
    # If one of our kernels met it: see plan_inquiry.py.
    under_inquiry: bool = False
    referee_failed: bool = False  # the vendor's library failed the job on that card too
    probes: list[Incident] = field(default_factory=list)  # the faults that the inquiry met


def judge(failures: Sequence[Failure], cards: Collection[str]) -> Verdict | None:
    """Settle a job that has only failed, given the cards that could still run it.

    None means that it should run again, and OPEN that a control or an inquiry must end first.
    """
    if any(failure.under_inquiry for failure in failures):
        return Verdict.OPEN
    suspect = [f.incident for f in failures if f.card_healthy is not False]
    proven = [f.incident for f in failures if f.card_healthy]
    for incidents, verdict in ((proven, Verdict.SHAPE), (suspect, Verdict.OPEN)):
        failed_on = {incident.card for incident in incidents}
        if any(incident.fault.kind == FaultKind.INFEASIBLE for incident in incidents):
            return Verdict.INFEASIBLE if verdict == Verdict.SHAPE else verdict
        if len(failed_on) >= 2 or (len(incidents) >= 2 and failed_on >= set(cards)):
            too_big = all(each.fault.kind == FaultKind.HOST_MEMORY for each in incidents)
            return Verdict.INFEASIBLE if too_big and verdict == Verdict.SHAPE else verdict
    if len(failures) >= MAX_FAILURES:
        return Verdict.GAVE_UP
    return None if cards else Verdict.NO_CARD


def may_run(card: str, failures: Sequence[Failure], cards: Collection[str]) -> bool:
    """Whether a card may take a retry. One on which the job has not failed is preferred."""
    failed_on = {failure.incident.card for failure in failures}
    return card not in failed_on or failed_on >= set(cards)


def wrong_everywhere(failures: Sequence[Failure]) -> bool:
    """Whether a failing shape's wrong answers were its own, and say nothing against a card."""
    wrong = [f for f in failures if f.incident.fault.kind == FaultKind.WRONG_ANSWER]
    return len({failure.incident.card for failure in wrong if failure.card_healthy}) >= 2


@dataclass
class ControlTally:
    """The times that one card has failed a reliable control since its last fault."""

    against_card: int = 0
    blameless: int = 0

    def failed(self, fault: Fault) -> tuple[CardState, str] | None:
        """Count a failure. Return the card's new state and the reason, if it must leave service."""
        if not fault.kind.accuses_card:
            self.blameless += 1
        elif fault.kind == FaultKind.HANG:
            self.against_card += 2  # each costs a whole deadline
        elif fault.kind != FaultKind.BUSY:
            self.against_card += 1
        if self.blameless >= BLAMELESS_TRIES:
            return CardState.UNTESTED, f"through no fault of the card, {fault}"
        if self.against_card >= CONTROL_TRIES:
            return CardState.QUARANTINED, f"it fails the control shape: {fault}"
        return None


class Strikes:
    """Counts, for the cards of one model, the jobs that each failed and another then passed."""

    def __init__(self) -> None:
        self.passes: Counter[str] = Counter()
        self.strikes: Counter[str] = Counter()

    def passed(self, card: str, failures: Sequence[Failure]) -> list[str]:
        """Record a pass, and return the cards that it shows to fail far more than the others."""
        self.passes[card] += 1
        accused = {f.incident.card for f in failures if f.incident.fault.kind.accuses_card}
        struck = sorted(accused - {card})
        self.strikes.update(struck)
        return [each for each in struck if self._chance(each) < UNLIKELY]

    def forget(self, card: str) -> None:
        """Drop a quarantined card's record, which no longer says what is usual."""
        del self.passes[card], self.strikes[card]

    def _chance(self, card: str) -> float:
        """The chance of so many strikes at the other cards' rate, by the beta-binomial law."""
        strikes, runs = self.strikes[card], self.strikes[card] + self.passes[card]
        a = self.strikes.total() - strikes + PRIOR_STRIKES
        b = self.passes.total() - self.passes[card] + PRIOR_PASSES
        return sum(
            math.exp(
                _log_beta(x + a, runs - x + b) - _log_beta(a, b) - _log_beta(x + 1, runs - x + 1)
            )
            for x in range(strikes, min(runs, strikes + MOST_TERMS) + 1)
        ) / (runs + 1)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
