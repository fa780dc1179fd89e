"""The dispatcher: one thread that moves every slot along, so that none waits on another."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fleetsearch.backends.registry import is_function
from fleetsearch.fleet.board import IN_SERVICE, RETURNING, Board
from fleetsearch.fleet.discovery.census import Census, take_census
from fleetsearch.fleet.discovery.places import Places
from fleetsearch.fleet.hosts import NODE_GONE, Hosts, Node, Place, Wait
from fleetsearch.fleet.jobs import Job
from fleetsearch.fleet.options import FleetOptions, names_device
from fleetsearch.fleet.slot import IDLE, OutOfService, Slot, Unwanted
from fleetsearch.hardware.deadlines import trial_deadline_s
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError, RunError
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.progress import Activity, Watcher
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Incident, Verdict

CONTROL = Shape(256, 256, 256)
POLL_S = 0.1
SURVEY_S = 1.0
CENSUS_S = 60.0
RESERVE_S = 3.0  # a GPU that is free is granted well within this


class Fleet:
    """Submit jobs and poll for them. Faults are retried and blamed before a job comes back."""

    def __init__(
        self,
        setup: Setup,
        options: FleetOptions,
        hosts: Hosts,
        places: Places,
        watcher: Watcher,
        shapes: Sequence[Shape] | None,
    ) -> None:
        self.setup, self.options, self.watcher, self._places = setup, options, watcher, places
        self.shapes = None if shapes is None else list(shapes)
        self.local_gpus = {gpu.uuid: gpu for gpu in places.machine.gpus} if places.machine else {}
        self._board = Board()
        self.missing_hosts: list[str] = []  # expected, and absent when the fleet was opened
        self.unserved: list[str] = []  # in words, the GPUs that were seen and got no slot
        self.interrupted = threading.Event()
        # Called when a card has opened, before it takes any job.
        self.on_card: Callable[[Card], None] = lambda _: None
        # Called for each fault, and again when it gets its verdict.
        self.on_incident: Callable[[Incident], None] = lambda _: None
        self._board.on_incident = self._tell
        # Shapes to try as a control, on a backend of which no shape is known to work.
        self.control_guesses: Callable[[Device], Sequence[Shape]] = lambda _: self.shapes or ()
        self._slots: list[Slot] = []
        self._traced: set[str] = set()  # the lines of code whose tracebacks have been shown
        self._censuses: list[tuple[Node, Wait]] = []
        self._nodes: set[str] = set()
        self._stopped: dict[tuple[str, str], str] = {}  # reasons, by node and model
        self._hosts = hosts
        self._started = self._shown = time.monotonic()
        self._surveyed = -math.inf

    # ---- For the commands ----

    @property
    def cards(self) -> list[Card]:
        """Every device found, also those that never opened: their model is "unknown"."""
        cards = [slot.card for slot in self._slots if not slot.unwanted]
        return sorted(cards, key=lambda card: (card.device.host, card.device.index))

    def deadline_s(self, shapes: Sequence[Shape], device: Device, busy_s: float = 0.0) -> float:
        """For a job that times each of `shapes` once, and loads the device for `busy_s` besides."""
        timeout = self.options.trial_timeout
        return 2 * busy_s + (timeout * len(shapes) if timeout else trial_deadline_s(shapes, device))

    def submit(self, job: Job) -> Job:
        self._board.add(job)
        self._hand_out()
        return job

    def queue(self, job: Job) -> None:
        """Submit from within `on_card`, when the card cannot take a job yet."""
        self._board.add(job)

    def queued(self, model: str) -> int:
        return self._board.queued(model)

    def in_service(self, model: str | None = None) -> list[Card]:
        return self._board.in_service(model)

    def trusted(self, model: str) -> list[Card]:
        return self._board.trusted(model)

    @property
    def incidents(self) -> list[Incident]:
        return self._board.incidents

    def condemn(self, uuid: str, reason: str) -> None:
        """Quarantine the card at its next step."""
        self._board.condemned[uuid] = reason

    def probation(self, uuid: str) -> None:
        """From within `on_card`: the card must pass the control before it serves."""
        for slot in self._slots:
            if slot.card.device.uuid == uuid:
                slot.on_probation = True

    def set_aside(self, uuids: Collection[str]) -> None:
        """These cards, in place of any before, leave the shared jobs to their model's others."""
        self._board.set_aside = frozenset(uuids)

    def withdraw(self, job: Job) -> None:
        """Give a job up. If it is running, its worker is replaced and nobody is blamed."""
        self._board.finish(job, Verdict.INTERRUPTED)
        for slot in self._slots:
            if slot.job is job and slot.wait:
                slot.wait.deadline = -math.inf

    def idle(self, model: str) -> bool:
        return any(s.wait is IDLE and s.card.device.model == model for s in self._slots)

    def running(self, model: str) -> bool:
        return any(slot.job and slot.job.model == model for slot in self._slots)

    @property
    def starting(self) -> bool:
        """Whether a device may still open. One that others hold counts if there is no other."""
        states = {slot.card.state for slot in self._slots if not slot.unwanted}
        patient = not self._places.machine and not self._board.in_service()
        waited_s = time.monotonic() - self._started
        if patient and (CardState.WAITING in states or (self.missing_hosts and not self._slots)):
            return CardState.STARTING in states or waited_s < self.options.wait
        reserving = CardState.WAITING in states and (self._places.machine or waited_s < RESERVE_S)
        return not self._nodes or CardState.STARTING in states or bool(reserving)

    def open_all(self) -> list[Card]:
        """Wait until every device has opened or failed to. Return those in service, or raise."""
        while self.starting or self.recovering or self._censuses:
            self.poll()
        if not self._board.in_service():
            raise self.no_device()
        return [card for card in self.cards if card.state in IN_SERVICE]

    @property
    def recovering(self) -> bool:
        return any(slot.card.state in RETURNING for slot in self._slots)

    def run(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Submit the jobs, and yield each as it ends. Every fault has its verdict afterwards."""
        left = {self.submit(job) for job in jobs}
        while left or self.recovering:
            for job in self.poll():
                if job in left:
                    left.remove(job)
                    yield job

    def no_device(self) -> Exception:
        """The error for a fleet with no device in service."""
        if self._slots and not self.cards:
            return InputError(
                f"--devices {','.join(self.options.wanted_devices or ())}: none found"
            )
        reasons: dict[str, list[str]] = {}
        for card in self.cards:
            reason = f"{card.state}: {card.reason or 'another job holds it'}"
            reasons.setdefault(reason, []).append(card.device.name)
        whys = [f"{', '.join(names)} {reason}" for reason, names in reasons.items()]
        why = "; ".join(whys + self.unserved)
        error = RunError(
            f"no device is left: {why}" if why else "Ray has no device for this backend"
        )
        for traceback in [i.fault.traceback for i in self.incidents if i.fault.traceback][-1:]:
            error.add_note(traceback)
        return error

    def poll(self) -> list[Job]:
        """Wait briefly for something to happen, and return the jobs that have ended."""
        self._heed_interrupt()
        try:
            self._survey()
            self._hand_out()
            self._await(0.0 if self._board.finished else POLL_S)
        except ConnectionError as error:
            self._heed_interrupt()
            raise RunError(f"the connection to the cluster was lost: {error}") from error
        if time.monotonic() - self._shown > POLL_S:
            self._shown = time.monotonic()
            self.review()
            shown = [slot for slot in self._slots if not slot.unwanted]
            self.watcher.devices([Activity(s.card, s.job.shape if s.job else None) for s in shown])
        finished, self._board.finished = self._board.finished, []
        return finished

    # ---- For the slots ----

    def admit(self, slot: Slot, in_sight: int) -> None:
        place = slot.worker.place
        if place.resource is None and place.number == 0:
            self._add_slots(replace(place, number=number) for number in range(1, in_sight))
        device, wanted = slot.card.device, self.options.wanted_devices
        if wanted and not any(names_device(item, device.index, device.uuid) for item in wanted):
            raise Unwanted
        if known := self._board.cards.get(device.uuid):
            if known.state != CardState.LOST:
                if device.kind != "cpu":
                    self._name_unserved(
                        f"{place.node.host}: slot {place.number} is not used, "
                        f"since it opened {known.device} again"
                    )
                raise Unwanted
            for earlier in self._slots:  # its host has come back as a new node
                if earlier.card is known:
                    earlier.unwanted = True
            slot.card.wrong_answers = known.wrong_answers
        self._board.cards[device.uuid] = slot.card
        slot.card.state = CardState.READY
        self.on_card(slot.card)

    def sentence(self, card: Card) -> OutOfService:
        """Why an idle slot was woken with no job."""
        slot = next(slot for slot in self._slots if slot.card is card)
        if slot.worker.place.node.id not in self._nodes:
            return OutOfService(CardState.LOST, NODE_GONE.message)
        if reason := self._board.condemned.pop(card.device.uuid, None):
            return OutOfService(CardState.QUARANTINED, reason)
        return OutOfService(CardState.STOPPED, self._stopped[self._kind(slot)])

    def left_service(self, slot: Slot) -> None:
        card = slot.card
        if card.state == CardState.STOPPED and slot.opened:
            self._stopped[self._kind(slot)] = card.reason
        if card.state == CardState.QUARANTINED:
            self._board.quarantined(card)
        if card.state != CardState.STOPPED:  # every card of a node would say the same
            self.watcher.note(f"{card.device} is {card.state}: {card.reason}")

    def control(self, device: Device) -> Shape | None:
        """A small shape that a healthy device is known to pass."""
        if device.can.self_timed or is_function(self.setup.backend, self.setup.code):
            return self._board.smallest_passed.get(device.model)
        return CONTROL

    def review(self) -> None:
        self._board.review(cards_may_come=self.starting)

    # ---- The loop ----

    def _tell(self, incident: Incident) -> None:
        fault = incident.fault
        if fault.traceback and (origin := fault.message.rpartition(" (")[2]) not in self._traced:
            self._traced.add(origin)
            self.watcher.note(f"a Python error in the backend, on {incident.card_name}:")
            for line in fault.traceback.splitlines():
                self.watcher.note(f"  {line}")
        self.on_incident(incident)

    def _heed_interrupt(self) -> None:
        """The same signal may have ended the workers, which is no fault of their cards."""
        if self.interrupted.is_set():
            self.interrupted.clear()
            raise KeyboardInterrupt

    @staticmethod
    def _kind(slot: Slot) -> tuple[str, str]:
        return slot.worker.place.node.id, slot.card.device.model

    def _resume(self, slot: Slot, value: Any) -> None:
        try:
            slot.wait = slot.steps.send(value)
        except StopIteration:
            slot.wait = None
        self._offer(slot)

    def _offer(self, slot: Slot) -> None:
        if slot.wait is not IDLE:
            return
        gone = slot.worker.place.node.id not in self._nodes
        if (
            gone
            or slot.card.device.uuid in self._board.condemned
            or self._kind(slot) in self._stopped
        ):
            self._resume(slot, None)
        elif job := self._board.take(slot.card):
            self._resume(slot, job)

    def _hand_out(self) -> None:
        for slot in self._slots:
            self._offer(slot)

    def _await(self, seconds: float) -> None:
        waits = [(slot, slot.wait) for slot in self._slots if slot.wait]
        pending = [wait.task for _, wait in waits if wait.task is not None]
        ready = self._hosts.wait(pending + [wait.task for _, wait in self._censuses], seconds)
        self._heed_interrupt()
        now = time.monotonic()
        for node, wait in list(self._censuses):
            if wait.task in ready or now > wait.deadline:
                self._censuses.remove((node, wait))
                if isinstance(census := ready.get(wait.task), Census):
                    self._compare(node, census)
        for slot, wait in waits:
            if wait.task is not None and wait.task in ready:
                self._resume(slot, ready[wait.task])
            elif wait.task is not None and slot.worker.place.node.id not in self._nodes:
                self._resume(slot, NODE_GONE)
            elif now > wait.deadline:
                self._resume(slot, Fault(FaultKind.HANG, f"no answer in {wait.seconds:.3g} s"))

    def _survey(self) -> None:
        """Take in the nodes that have joined, and notice those that have gone."""
        if time.monotonic() - self._surveyed < SURVEY_S:
            return
        nodes = self._hosts.nodes()
        places = self._places.survey(nodes)
        joined = [node for node in nodes if node.id not in self._nodes]
        self._nodes, self._surveyed = set(places), time.monotonic()
        for node in joined:
            self._add_slots(places[node.id])
            if self._places.needs_census and self._places.machine:
                self._compare(node, take_census())
            elif self._places.needs_census:
                self._censuses.append((node, Wait(self._hosts.ask(node, take_census), CENSUS_S)))

    def _add_slots(self, places: Iterable[Place]) -> None:
        self._slots += [Slot(self, self._board, self._hosts.worker(place)) for place in places]

    def _compare(self, node: Node, census: Census) -> None:
        places = [slot.worker.place for slot in self._slots if slot.worker.place.node == node]
        if problem := self._places.unserved(node, census, places):
            self._name_unserved(problem)

    def _name_unserved(self, problem: str) -> None:
        if problem not in self.unserved:
            self.unserved.append(problem)
            self.watcher.note(problem)
