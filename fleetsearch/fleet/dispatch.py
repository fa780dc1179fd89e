"""The dispatcher: one loop that moves every slot along, so that none waits on another."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from fleetsearch.fleet.board import IN_SERVICE, RETURNING, Board
from fleetsearch.fleet.controls import Controls
from fleetsearch.fleet.discovery.places import Places
from fleetsearch.fleet.discovery.survey import Survey
from fleetsearch.fleet.hosts import NODE_GONE, Hosts, Place
from fleetsearch.fleet.jobs import Job
from fleetsearch.fleet.observer import Observer
from fleetsearch.fleet.options import FleetOptions, names_device
from fleetsearch.fleet.plan_inquiry import PlanInquiries
from fleetsearch.fleet.slot import IDLE, OutOfService, Slot, Unwanted
from fleetsearch.records.errors import InputError, RunError
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.progress import Activity, Watcher
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Incident, Verdict

STEP_S = 0.1  # the longest that one turn of the loop waits
RESERVE_S = 3.0  # a GPU that is free is granted well within this


class Fleet:
    """The devices of one run, and the loop that gives them jobs.

    Submit jobs, then call `run_until`. A job's faults are retried and blamed before it ends.
    """

    def __init__(
        self,
        setup: Setup,
        options: FleetOptions,
        hosts: Hosts,
        places: Places,
        watcher: Watcher,
        shapes: Sequence[Shape] | None,
        missing_hosts: Sequence[str],
        interrupted: threading.Event,
    ) -> None:
        self.options, self.watcher = options, watcher
        self.shapes = None if shapes is None else list(shapes)
        self.missing_hosts = missing_hosts  # expected, and absent when the fleet was opened
        self.local_gpus = {gpu.uuid: gpu for gpu in places.machine.gpus} if places.machine else {}
        self._hosts, self._interrupted = hosts, interrupted
        self._is_local = places.machine is not None
        self._survey = Survey(hosts, places, watcher)
        self._board = Board(self._report_fault)
        self._use(setup)
        self._observer = Observer()
        self._slots: list[Slot] = []
        self._shown_origins: set[str] = set()  # of the Python errors whose tracebacks were shown
        self._started_s = self._shown_s = time.monotonic()

    def _use(self, setup: Setup) -> None:
        """Take a Setup, and start afresh on all that depends on its backend and type."""
        self.setup, self.controls = setup, Controls(self.shapes or ())
        self.plans = PlanInquiries(self._board, self.watcher.note, falls_back=setup.falls_back)
        self._stopped: dict[tuple[str, str], str] = {}  # why, by node and model

    # ---- Running jobs ----

    def submit(self, job: Job) -> Job:
        self._board.add(job)
        self._hand_out()
        return job

    def withdraw(self, job: Job) -> None:
        """End a job now. If it is running, its worker is replaced and nobody is blamed."""
        self._board.finish(job, Verdict.INTERRUPTED)
        for slot in self._slots:
            if slot.job is job and slot.wait:
                slot.wait.deadline = -math.inf
        self._call_on_end()

    def run_until(self, done: Callable[[], bool]) -> None:
        """Run the loop until `done` says so and every fault has its verdict.

        Any job that ends meanwhile has its `on_end` called, whoever submitted it.
        """
        while not done() or self._board.ended or self._recovering or self.plans.under_way:
            self._heed_interrupt()
            try:
                self._add_slots(self._survey.new_places())
                self._hand_out()
                self._advance_slots()
            except ConnectionError as error:
                self._heed_interrupt()
                raise RunError(f"the connection to the cluster was lost: {error}") from error
            self._review_and_show()
            self._call_on_end()
            self._observer.step()

    def run(self, jobs: Iterable[Job]) -> list[Job]:
        """Submit the jobs, and return them once all have ended."""
        submitted = [self.submit(job) for job in jobs]
        self.run_until(lambda: all(job.done for job in submitted))
        return submitted

    def open_all(self) -> list[Card]:
        """Wait until every device has opened or failed to. Return those in service, or raise."""
        self.run_until(lambda: not self.starting and not self._survey.tasks)
        if not self.in_service():
            raise self.no_device()
        return [card for card in self.cards if card.state in IN_SERVICE]

    def reopen(self, setup: Setup) -> None:
        """Have the cards open again with another type, in the workers that they have.

        A card that lacked the last type tries this one. One that left for a fault stays out.
        """
        self.run_until(lambda: all(slot.is_at_rest for slot in self._slots))
        self._use(setup)
        for number, slot in enumerate(self._slots):
            if slot.card.state in (CardState.READY, CardState.STOPPED) and not slot.unwanted:
                self._board.cards.pop(slot.card.device.uuid, None)
                self._slots[number] = Slot(self, self._board, slot.worker, before=slot)

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        before, self._observer = self._observer, observer
        try:
            yield
        finally:
            self._observer = before

    # ---- The state of the cards ----

    @property
    def cards(self) -> list[Card]:
        """Every device found, also those that never opened: their model is "unknown"."""
        cards = [slot.card for slot in self._slots if not slot.unwanted]
        return sorted(cards, key=lambda card: (card.device.host, card.device.index))

    @property
    def incidents(self) -> list[Incident]:
        return self._board.incidents

    @property
    def unserved(self) -> list[str]:
        """In words, the GPUs that were seen and got no slot."""
        return self._survey.unserved

    @property
    def starting(self) -> bool:
        """Whether a device may still open."""
        states = {slot.card.state for slot in self._slots if not slot.unwanted}
        if not self._survey.node_ids or CardState.STARTING in states:
            return True
        held_by_others = CardState.WAITING in states
        if self._is_local:
            return held_by_others
        waited_s = time.monotonic() - self._started_s
        if self.in_service():
            return held_by_others and waited_s < RESERVE_S
        hosts_to_come = bool(self.missing_hosts) and not self._slots
        return (held_by_others or hosts_to_come) and waited_s < self.options.wait

    def in_service(self, model: str | None = None) -> list[Card]:
        return self._board.in_service(model)

    def trusted(self, model: str) -> list[Card]:
        return self._board.trusted(model)

    def queued(self, model: str) -> int:
        """How many jobs wait for any card of the model."""
        return self._board.queued(model)

    def idle(self, model: str) -> bool:
        return any(slot.wait is IDLE and slot.card.device.model == model for slot in self._slots)

    def running(self, model: str) -> bool:
        return any(slot.job and slot.job.model == model for slot in self._slots)

    def no_device(self) -> Exception:
        """The error for a fleet with no device in service."""
        if self._slots and not self.cards:
            wanted = ",".join(self.options.wanted_devices or ())
            return InputError(f"--devices {wanted}: none found")
        names_by_reason: dict[str, list[str]] = {}
        for card in self.cards:
            reason = f"{card.state}: {card.reason or 'another job holds it'}"
            names_by_reason.setdefault(reason, []).append(card.device.name)
        reasons = [f"{', '.join(names)} {reason}" for reason, names in names_by_reason.items()]
        if why := "; ".join(reasons + self.unserved):
            error = RunError(f"no device is left: {why}")
        else:
            error = RunError("Ray has no device for this backend")
        if tracebacks := [each.fault.traceback for each in self.incidents if each.fault.traceback]:
            error.add_note(tracebacks[-1])
        return error

    # ---- Deciding which cards serve ----

    def quarantine(self, card: Card, reason: str) -> None:
        """Take a card that has just opened out of service, for what an earlier run found."""
        self._board.to_quarantine[card.device.uuid] = reason
        card.state, card.reason = CardState.QUARANTINED, reason

    def require_control(self, card: Card) -> None:
        """Have a card that has just opened pass the control before it serves."""
        self._slot_of(card).needs_control = True

    def set_aside(self, uuids: Collection[str]) -> None:
        """Have these cards, in place of any before, leave shared jobs to their model's others."""
        self._board.set_aside = frozenset(uuids)

    # ---- For the slots ----

    def admit(self, slot: Slot, in_sight: int) -> None:
        """Put a card that has opened into service, or raise Unwanted."""
        place = slot.worker.place
        if place.resource is None and place.number == 0:
            self._add_slots(replace(place, number=number) for number in range(1, in_sight))
        device, wanted = slot.card.device, self.options.wanted_devices
        if wanted and not any(names_device(item, device.index, device.uuid) for item in wanted):
            raise Unwanted
        if known := self._board.cards.get(device.uuid):
            if known.state != CardState.LOST:
                if device.kind != "cpu":
                    self._survey.name_unserved(
                        f"{place.node.host}: slot {place.number} is not used, "
                        f"since it opened {known.device} again"
                    )
                raise Unwanted
            self._slot_of(known).unwanted = True  # its host has come back as a new node
            slot.card.wrong_answers = known.wrong_answers
        self._board.cards[device.uuid] = slot.card
        slot.card.state = CardState.READY
        self._observer.card_opened(slot.card)

    def reason_to_leave(self, slot: Slot) -> OutOfService | None:
        """Why a card that has met no fault of its own must leave service, if it must."""
        if slot.worker.place.node.id not in self._survey.node_ids:
            return OutOfService(CardState.LOST, NODE_GONE.message)
        if reason := self._board.to_quarantine.pop(slot.card.device.uuid, None):
            return OutOfService(CardState.QUARANTINED, reason)
        if reason := self._stopped.get(_node_and_model(slot)):
            return OutOfService(CardState.STOPPED, reason)
        return None

    def left_service(self, slot: Slot) -> None:
        card = slot.card
        if card.state == CardState.STOPPED and slot.opened:
            self._stopped[_node_and_model(slot)] = card.reason
        if card.state == CardState.QUARANTINED:
            self._board.quarantined(card)
        if card.state != CardState.STOPPED:  # every card of a node would say the same
            self.watcher.note(f"{card.device} is {card.state}: {card.reason}")

    def review(self) -> None:
        """Judge the jobs that have failed, and end those that no card is left to run."""
        self._board.review(cards_may_come=self.starting)

    # ---- The parts of the loop ----

    @property
    def _recovering(self) -> bool:
        return any(slot.card.state in RETURNING for slot in self._slots)

    def _heed_interrupt(self) -> None:
        if self._interrupted.is_set():
            self._interrupted.clear()
            raise KeyboardInterrupt

    def _add_slots(self, places: Iterable[Place]) -> None:
        for place in places:
            if all(slot.worker.place != place for slot in self._slots):
                self._slots.append(Slot(self, self._board, self._hosts.worker(place)))

    def _slot_of(self, card: Card) -> Slot:
        return next(slot for slot in self._slots if slot.card is card)

    def _hand_out(self) -> None:
        for slot in self._slots:
            self._offer_work(slot)

    def _offer_work(self, slot: Slot) -> None:
        if slot.wait is IDLE and (
            order := self.reason_to_leave(slot) or self._board.take(slot.card)
        ):
            self._resume(slot, order)

    def _resume(self, slot: Slot, value: Any) -> None:
        slot.wait = None  # so that nothing resumes it while it runs
        try:
            slot.wait = slot.steps.send(value)
        except StopIteration:
            return
        self._offer_work(slot)

    def _advance_slots(self) -> None:
        """Wait briefly for a task to end, and resume each slot whose wait is over."""
        waits = [(slot, slot.wait) for slot in self._slots if slot.wait]
        tasks = [wait.task for _, wait in waits if wait.task is not None]
        results = self._hosts.wait(tasks + self._survey.tasks, 0.0 if self._board.ended else STEP_S)
        self._heed_interrupt()  # the signal may have ended workers, through no fault of their cards
        now_s = time.monotonic()
        self._survey.collect(results)
        for slot, wait in waits:
            if wait.task is not None and wait.task in results:
                self._resume(slot, results[wait.task])
            elif wait.task is not None and slot.worker.place.node.id not in self._survey.node_ids:
                self._resume(slot, NODE_GONE)
            elif now_s > wait.deadline:
                self._resume(slot, Fault(FaultKind.HANG, f"no answer in {wait.seconds:.3g} s"))

    def _review_and_show(self) -> None:
        if time.monotonic() - self._shown_s > STEP_S:
            self._shown_s = time.monotonic()
            self.review()
            shown = [slot for slot in self._slots if not slot.unwanted]
            self.watcher.devices([Activity(s.card, s.job.shape if s.job else None) for s in shown])

    def _call_on_end(self) -> None:
        while self._board.ended:
            job = self._board.ended.popleft()
            if job.on_end:
                job.on_end(job)

    def _report_fault(self, incident: Incident) -> None:
        fault = incident.fault
        if fault.traceback and fault.origin not in self._shown_origins:
            self._shown_origins.add(fault.origin)
            self.watcher.note(f"a Python error in the backend, on {incident.card_name}:")
            for line in fault.traceback.splitlines():
                self.watcher.note(f"  {line}")
        self._observer.fault_changed(incident)


def _node_and_model(slot: Slot) -> tuple[str, str]:
    return slot.worker.place.node.id, slot.card.device.model
