"""The jobs that wait, the cards that could run them, and the record of faults. No Ray here."""

import time
from collections import defaultdict, deque
from collections.abc import Callable

from fleetsearch.fleet import blame
from fleetsearch.fleet.jobs import Job
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Incident, Verdict

RETURNING = (CardState.RECOVERING, CardState.RESETTING)
IN_SERVICE = (CardState.READY, *RETURNING)


class Board:
    """The queues of jobs, and the verdicts on their faults."""

    def __init__(self, on_incident: Callable[[Incident], None]) -> None:
        """`on_incident` is told of each new fault, and of each new verdict."""
        self._on_incident = on_incident
        self.cards: dict[str, Card] = {}  # those that have opened, by UUID
        self.incidents: list[Incident] = []
        self.ended: deque[Job] = deque()  # those whose `on_end` is yet to be called
        self.to_quarantine: dict[str, str] = {}  # at their next step, and why; by UUID
        self.set_aside: frozenset[str] = frozenset()
        self._strikes: defaultdict[str, blame.Strikes] = defaultdict(blame.Strikes)
        self._queues: defaultdict[str, deque[Job]] = defaultdict(deque)  # by UUID or by model
        self._retries: list[Job] = []
        self._undecided: list[Job] = []

    def in_service(self, model: str | None = None) -> list[Card]:
        cards = self.cards.values()
        return [c for c in cards if c.state in IN_SERVICE and model in (None, c.device.model)]

    def trusted(self, model: str) -> list[Card]:
        """The cards in service that may supply a figure."""
        return [card for card in self.in_service(model) if card.trusted]

    def _candidates(self, job: Job) -> list[str]:
        uuids = [card.device.uuid for card in self.in_service(job.model)]
        return [uuid for uuid in uuids if job.card in (None, uuid)]

    def add(self, job: Job) -> None:
        self._queues[job.card or job.model].append(job)

    def queued(self, model: str) -> int:
        return len(self._queues[model])

    def take(self, card: Card) -> Job | None:
        """The card's next job: its own before shared ones, and retries before new ones."""
        uuid = card.device.uuid
        if job := self._take_retry(card, uuid) or self._take_queued(uuid):
            return job
        if any(job.card == uuid for job in self.ended):
            return None  # its `on_end` may have a sequel for this card
        if job := self._take_retry(card, None):
            return job
        if self._queues[card.device.model] and not self._stands_aside(card):
            return self._take_queued(card.device.model)
        return None

    def _take_retry(self, card: Card, pinned_to: str | None) -> Job | None:
        for job in self._retries:
            if job.card == pinned_to and not job.done:
                uuid, cards = card.device.uuid, self._candidates(job)
                if uuid in cards and blame.may_run(uuid, job.failures, cards):
                    self._retries.remove(job)
                    return job
        return None

    def _take_queued(self, key: str) -> Job | None:
        queue = self._queues[key]
        while queue:
            if not (job := queue.popleft()).done:
                return job
        return None

    def _stands_aside(self, card: Card) -> bool:
        return card.device.uuid in self.set_aside and any(
            other.device.uuid not in self.set_aside for other in self.in_service(card.device.model)
        )

    def record(
        self,
        card: Card,
        shape: Shape | None,
        fault: Fault,
        *,
        control: bool = False,
        under_inquiry: bool = False,
    ) -> Incident:
        """Record a fault. A wrong answer counts against the card at once, unless under inquiry."""
        incident = Incident(card.device.uuid, card.device.name, shape, fault, time.time())
        incident.control = control
        self.incidents.append(incident)
        if fault.kind == FaultKind.WRONG_ANSWER and not under_inquiry:
            card.wrong_answers += 1
        self._on_incident(incident)
        return incident

    def settle(self, incident: Incident, verdict: Verdict) -> None:
        """Give a fault its verdict. One against the card or its host overrules the job's own."""
        if incident.verdict in (Verdict.OPEN, Verdict.TRANSIENT, Verdict.NO_CARD):
            incident.verdict = verdict
            self._on_incident(incident)

    def passed(self, job: Job, card: Card, value: object) -> None:
        if job.done:
            return
        job.value, job.ran_on = value, card
        self.finish(job, None)
        for uuid in self._strikes[job.model].passed(card.device.uuid, job.failures):
            self.to_quarantine[uuid] = "it keeps failing shapes that other cards pass"

    def failed(self, job: Job, card: Card, fault: Fault, under_inquiry: bool) -> blame.Failure:
        """Record the fault. The job can move to another card while this one recovers."""
        incident = self.record(card, job.shape, fault, under_inquiry=under_inquiry)
        failure = blame.Failure(incident, under_inquiry=under_inquiry)
        job.failures.append(failure)
        self._undecided.append(job)
        self.review()
        return failure

    def probed(self, job: Job, card: Card, result: object) -> Incident | None:
        """End a probe with its result, and return the Incident if that is a fault."""
        incident = None
        if isinstance(result, Fault):
            incident = self.record(card, job.shape, result, under_inquiry=True)
        job.value, job.ran_on = incident or result, card
        self.finish(job, None)
        return incident

    def close_inquiry(self, job: Job, failure: blame.Failure, verdict: Verdict | None) -> None:
        """End an inquiry. If a plan was dropped, the failure no longer counts against the job.

        With no verdict, the failure is judged like any other, and a wrong answer counts against the
        card.
        """
        failure.under_inquiry = False
        incidents = [failure.incident, *failure.probes]
        if verdict:
            job.failures.remove(failure)
        else:
            card = failure.incident.card
            kinds = {each.fault.kind for each in incidents if each.card == card}
            self.cards[card].wrong_answers += FaultKind.WRONG_ANSWER in kinds
        for incident in incidents:
            if verdict and incident.verdict == Verdict.OPEN:
                incident.verdict = verdict
            self._on_incident(incident)

    def quarantined(self, card: Card) -> None:
        self._strikes[card.device.model].forget(card.device.uuid)

    def review(self, cards_may_come: bool = True) -> None:
        """Judge the jobs that have failed, now that a control has run or a card has gone."""
        waiting, self._retries, self._undecided = self._retries + self._undecided, [], []
        for job in waiting:
            if job.done:
                continue
            verdict = blame.judge(job.failures, self._candidates(job))
            if verdict == Verdict.SHAPE and job.card and len(self.in_service(job.model)) > 1:
                verdict = Verdict.GAVE_UP  # one card of several cannot convict a shape
            if verdict is None or (verdict == Verdict.NO_CARD and cards_may_come):
                self._retries.append(job)
            elif verdict == Verdict.OPEN:
                self._undecided.append(job)
            else:
                self.finish(job, verdict)
        for queue in filter(None, self._queues.values()):
            may_wait = cards_may_come and queue[0].card is None
            if not may_wait and not self._candidates(queue[0]):
                while queue:
                    self.finish(queue.popleft(), Verdict.NO_CARD)

    def finish(self, job: Job, verdict: Verdict | None) -> None:
        if job.done:
            return
        job.done, job.verdict = True, verdict
        self.ended.append(job)
        if verdict == Verdict.INTERRUPTED:
            return
        if job.users_code:
            excused = verdict in (Verdict.SHAPE, Verdict.GAVE_UP)
        else:
            excused = verdict == Verdict.SHAPE and blame.wrong_everywhere(job.failures)
        for failure in job.failures:
            incident = failure.incident
            if excused and failure.card_healthy and incident.fault.kind == FaultKind.WRONG_ANSWER:
                self.cards[incident.card].wrong_answers -= 1
            for each in incident, *failure.probes:
                self.settle(each, verdict or Verdict.TRANSIENT)
