"""Whether a fault in one of our own kernels was the kernel's, or may be the card's or the shape's.

The vendor's library is the referee. If it fails the same job, our plan is cleared. If it passes,
another card of the model is asked to run the plan. A plan that fails there too, or that no other
card can try, is dropped, and the job runs again with the next one.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fleetsearch.fleet.blame import Failure
from fleetsearch.fleet.board import Board
from fleetsearch.fleet.hosts import START_S
from fleetsearch.fleet.jobs import Job
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.card_tests import SmTest
from fleetsearch.records.device import Device
from fleetsearch.records.faults import Declined, Fault, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.study import Card, Incident, Verdict
from fleetsearch.worker import card_tests, work

# So many tiles dropped with no plan passing in between show that the whole family is at fault.
FAMILY_FAILS_AT = 3
_KERNELS_CAN_CAUSE = (
    FaultKind.POISONED,
    FaultKind.WRONG_ANSWER,
    FaultKind.HANG,
    FaultKind.LOST_WORKER,
)

# An inquiry yields each probe, and is sent that job again once it has ended.
Probes = Generator[Job, Job, Any]


def referee_of(gemm: Gemm | None, device: Device) -> str | None:
    """The vendor's backend, if our own kernels would run this product on the device."""
    return traits_of((gemm and gemm.backend) or device.backend).vendor_rival


@dataclass
class DroppedPlans:
    """What has been found of our kernels for one type and layout, on one device model."""

    model: str
    form: str  # the type and the layout, in words
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by the plan's name
    faults: dict[str, Fault] = field(default_factory=dict)  # the same
    in_a_row: int = 0
    family_failed: bool = False

    def drop(self, plan: str, fault: Fault, verdict: Verdict) -> None:
        if plan not in self.verdicts:
            self.verdicts[plan], self.faults[plan] = verdict, fault
            self.in_a_row += 1

    def why_dropped(self, plan: str) -> str:
        text = f"Our plan {plan} was dropped on {self.model}, where cuBLASLt is right"
        text += f" ({self.faults[plan]})."
        if self.verdicts[plan] == Verdict.PLAN:
            return f"{text} It fails on two cards, so the fault is ours."
        return f"{text} No second card could try it, so the fault may be ours or the card's."

    @property
    def doubts_answers(self) -> bool:
        """Whether a wrong answer may have been a card's, which only our kernels bring out."""
        undecided = (plan for plan, each in self.verdicts.items() if each == Verdict.UNDECIDED)
        return any(self.faults[plan].kind == FaultKind.WRONG_ANSWER for plan in undecided)


class PlanInquiries:
    """The inquiries of one fleet, and the plans that they have dropped."""

    def __init__(self, board: Board, note: Callable[[str], None], *, falls_back: bool) -> None:
        """With `falls_back`, the referee takes the place of a family that fails as a whole."""
        self._board, self._note, self._falls_back = board, note, falls_back
        self._dropped: dict[tuple[str, str], DroppedPlans] = {}
        self.under_way = 0

    def dropped(self, gemm: Gemm, device: Device) -> DroppedPlans:
        """What has been found of the kernels that run such a product on such a device."""
        key = device.model, f"{gemm.dtype or device.dtype} in layout {gemm.layout}"
        return self._dropped.setdefault(key, DroppedPlans(*key))

    def as_sent(self, gemm: Gemm, device: Device) -> Gemm:
        """The product as a worker must run it, given what has been dropped."""
        found, referee = self.dropped(gemm, device), referee_of(gemm, device)
        if not (referee and found.verdicts):
            return gemm
        if found.family_failed and self._falls_back and not gemm.backend:
            return replace(gemm, backend=referee)
        return replace(gemm, dropped=tuple(found.verdicts), no_plans=found.family_failed)

    def passed(self, sent: Gemm, device: Device) -> None:
        if referee_of(sent, device):
            self.dropped(sent, device).in_a_row = 0

    def suspects(self, job: Job, sent: Gemm | None, device: Device, fault: Fault) -> bool:
        """Whether the fault needs an inquiry. A job that the referee has failed needs no other."""
        cleared = any(failure.referee_failed for failure in job.failures)
        ours = sent and referee_of(sent, device)
        return bool(ours and fault.kind in _KERNELS_CAN_CAUSE and not cleared)

    def open(self, job: Job, sent: Gemm, card: Card, failure: Failure) -> None:
        """Begin an inquiry. Its probes run once the card has passed the control."""
        self.under_way += 1
        self._advance(self._inquire(_Case(job, sent, card, failure)), None)

    def notes(self, model: str | None = None) -> list[str]:
        """The warnings about the plans that were dropped on this model, or on any."""
        notes: list[str] = []
        for found in self._dropped.values():
            if model in (None, found.model):
                notes += map(found.why_dropped, found.verdicts)
                notes += [self._why_none(found)] if found.family_failed else []
        return notes

    def _advance(self, probes: Probes, ended: Any) -> None:
        try:
            probe = probes.send(ended)
        except StopIteration:
            self.under_way -= 1
            return
        probe.on_end = partial(self._advance, probes)
        self._board.add(probe)

    def _inquire(self, case: "_Case") -> Probes:
        found, verdict = self.dropped(case.sent, case.card.device), None
        suspects = yield from self._failing_plans(case)
        for plan, fault in suspects.items():
            if its_verdict := found.verdicts.get(plan) or (yield from self._ask_others(case, plan)):
                verdict = its_verdict
                is_new = plan not in found.verdicts
                found.drop(plan, fault, verdict)
                if is_new:
                    self._note(found.why_dropped(plan))
        if found.in_a_row >= FAMILY_FAILS_AT and not found.family_failed:
            found.family_failed = True
            self._note(self._why_none(found))
        if suspects:
            incident = case.failure.incident
            incident.fault = replace(incident.fault, kernel=next(iter(suspects)))
        self._board.close_inquiry(case.job, case.failure, verdict)

    def _failing_plans(self, case: "_Case") -> Probes:
        """The plans that fail the job alone on its card, though the referee passes it."""
        card, fault = case.card, case.failure.incident.fault
        referee = replace(case.sent, backend=referee_of(case.sent, card.device), dropped=())
        by_referee = yield from case.rerun(card, referee)
        case.failure.referee_failed = bool(_kernel_fault(by_referee))
        if not by_referee.passed or isinstance(by_referee.value, Incident):
            return {}
        if fault.kernel:  # a wrong answer names its plan, and need not come again
            return {fault.kernel: fault}
        listed = yield from case.probe(card, partial(work.plans, gemm=case.sent), START_S)
        failing = {}
        for plan in listed.value if isinstance(listed.value, list) else ():
            if plan in self.dropped(case.sent, card.device).verdicts:
                failing[plan] = fault
                continue
            alone = yield from case.rerun(card, replace(case.sent, only_plan=plan))
            if its_fault := _kernel_fault(alone):
                failing[plan] = its_fault
            elif _ran_well(alone):
                self.passed(case.sent, card.device)
        return failing

    def _ask_others(self, case: "_Case", plan: str) -> Probes:
        """The verdict on a plan that fails on the case's card. None: it is the card's fault."""
        for other in self._board.trusted(case.card.device.model):
            if other is not case.card:
                asked = yield from case.rerun(other, replace(case.sent, only_plan=plan))
                if _kernel_fault(asked):
                    return Verdict.PLAN
                if _ran_well(asked):
                    return None
        if case.failure.incident.fault.kind == FaultKind.WRONG_ANSWER:
            tested = yield from case.probe(case.card, card_tests.sms, START_S)
            if isinstance(tested.value, SmTest) and tested.value.wrong_sms:
                return None
        return Verdict.UNDECIDED

    def _why_none(self, found: DroppedPlans) -> str:
        then = "cuBLASLt takes their place" if self._falls_back else "they are not used"
        return f"Our kernels for {found.form} fail one after another on {found.model}, so {then}."


def _kernel_fault(probe: Job) -> Fault | None:
    """The probe's fault, if it met one that a kernel can cause."""
    met = isinstance(probe.value, Incident) and probe.value.fault.kind in _KERNELS_CAN_CAUSE
    return probe.value.fault if met else None


def _ran_well(probe: Job) -> bool:
    return probe.passed and not isinstance(probe.value, Incident | Declined)


@dataclass
class _Case:
    """The fault that one inquiry is about."""

    job: Job
    sent: Gemm  # as the worker got it
    card: Card
    failure: Failure

    def rerun(self, card: Card, gemm: Gemm) -> Probes:
        """Repeat the job's work on a card, with another backend or with one plan."""
        return (yield from self.probe(card, self.job.work_on(gemm), self.job.deadline_s, gemm))

    def probe(
        self, card: Card, task: Callable[..., Any], deadline_s: float, gemm: Gemm | None = None
    ) -> Probes:
        """Run a task, and return the ended job. Its value is an Incident if it met a fault."""
        task = partial(work.or_declined, action=task)
        device = card.device
        ended = yield Job(task, device.model, deadline_s, gemm, device.uuid, is_probe=True)
        if isinstance(ended.value, Incident):
            self.failure.probes.append(ended.value)
        return ended
