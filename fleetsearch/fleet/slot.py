"""The life of one device: open it, run jobs on it, and after a fault find out whose it was."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from fleetsearch.backends.external.command import fill_in
from fleetsearch.backends.nvidia.nvml import LocalGpu
from fleetsearch.fleet import blame
from fleetsearch.fleet.board import Board
from fleetsearch.fleet.controls import Controls
from fleetsearch.fleet.discovery.census import Opened, open_device
from fleetsearch.fleet.hosts import START_S, Steps, Wait, Worker, hung
from fleetsearch.fleet.jobs import Job
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.fleet.plan_inquiry import PlanInquiries, referee_of
from fleetsearch.hardware.deadlines import job_deadline_s
from fleetsearch.records.device import Device
from fleetsearch.records.faults import Declined, Fault, FaultKind
from fleetsearch.records.progress import Watcher
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Incident, Verdict
from fleetsearch.worker import work
from fleetsearch.worker.session import Session, Unbuilt

IDLE = Wait(None, math.inf)
OPEN_TRIES = 3
BUSY_TRIES = 3
BUSY_PAUSE_S = 2.0
MAX_RESETS = 2
REAP_S = 45.0  # for a worker and its children to be killed
PASS_AWAITED_S = 0.05  # between looks at whether another card has passed a product
MOST_BUILDS = 1000  # for one job

VERDICTS = {
    CardState.QUARANTINED: Verdict.CARD,
    CardState.STOPPED: Verdict.SETUP,
    CardState.UNTESTED: Verdict.UNTESTED,
    CardState.LOST: Verdict.NODE,
}
_MAY_PASS = (FaultKind.BUSY, FaultKind.DISK_FULL, FaultKind.HOST_MEMORY)  # worth a pause
_ENDS_SERVICE = {
    FaultKind.HARDWARE: CardState.QUARANTINED,
    FaultKind.SETUP: CardState.STOPPED,
    FaultKind.LOST_NODE: CardState.LOST,
}


class OutOfService(Exception):
    """The order for a card to leave service, with its new state and the reason."""

    def __init__(self, state: CardState, reason: str, *, final: bool = False) -> None:
        self.state, self.reason = state, reason
        self.resettable = state == CardState.QUARANTINED and not final


class Unwanted(Exception):
    """The order to give up a device that is not among --devices, or that another slot has."""


class Dispatcher(Protocol):
    """What a slot needs of its Fleet."""

    setup: Setup
    options: FleetOptions
    watcher: Watcher
    shapes: list[Shape] | None
    local_gpus: dict[str, LocalGpu]
    controls: Controls
    plans: PlanInquiries

    def admit(self, slot: "Slot", in_sight: int) -> None: ...
    def reason_to_leave(self, slot: "Slot") -> OutOfService | None: ...
    def left_service(self, slot: "Slot") -> None: ...
    def running(self, model: str) -> bool: ...
    def review(self) -> None: ...


class Slot:
    """One device and its worker. Its life is a coroutine, which the dispatcher's loop resumes."""

    def __init__(
        self, fleet: Dispatcher, board: Board, worker: Worker, before: "Slot | None" = None
    ) -> None:
        """`before` is the slot that had this worker and its device, with another Setup."""
        self.fleet, self.board, self.worker = fleet, board, worker
        place = worker.place
        unknown = Device("unknown", "unknown", "unknown", host=place.node.host, index=place.number)
        self.card = Card(unknown, CardState.WAITING)
        self._accelerator: str | None = None  # what Ray gave the worker's process
        self._is_reserved = bool(before)
        self._is_warm = bool(before and before.card.state == CardState.READY)
        if before:
            self.card = Card(before.card.device, wrong_answers=before.card.wrong_answers)
            self._accelerator = before._accelerator
        self.opened = self.unwanted = False
        self.needs_control = False  # before its first job
        self.job: Job | None = None
        self._failure: blame.Failure | None = None  # the one that is being looked into
        self._incidents: list[Incident] = []  # since the card last passed anything
        self._busy_in_a_row = 0
        self.steps = self._life()
        self.wait: Wait | None = next(self.steps)  # None once the slot has ended

    @property
    def is_at_rest(self) -> bool:
        """Whether it is idle, has ended, or waits for something that may never come."""
        waits_on_others = self.card.state in (CardState.WAITING, CardState.LOST)
        return self.wait is None or self.wait is IDLE or waits_on_others

    def _life(self) -> Steps[None]:
        try:
            if not self._is_reserved:
                self._check((yield from self.worker.reserve()))
            self.card.state = CardState.STARTING
        except OutOfService as out:
            self._leave_service(out)
            return
        for resets in range(MAX_RESETS + 1):
            try:
                if resets:
                    yield from self._reset()
                yield from self._open()
                if resets or self.needs_control:
                    yield from self._prove_itself()
                if resets:
                    self.fleet.watcher.note(f"{self.card.device} is back after its reset")
                yield from self._serve()
            except Unwanted:
                self.unwanted = True
                yield from self.worker.retire()
                self.worker.release()
                return
            except OutOfService as out:
                may_reset = self.fleet.options.reset_command and resets < MAX_RESETS
                self._leave_service(out, reset=bool(may_reset and out.resettable))
            if self.card.state != CardState.RESETTING:
                break
        # The placement group stays, so that Ray gives a bad card to nobody else.
        yield from self.worker.retire()

    def _prove_itself(self) -> Steps[None]:
        if out := self.fleet.reason_to_leave(self):
            raise out
        if self.card.state == CardState.READY:
            self.card.state = CardState.RECOVERING
        yield from self._control(None)

    def _serve(self) -> Steps[None]:
        while True:
            self.card.state, self.card.reason = CardState.READY, ""
            job = yield IDLE
            if isinstance(job, OutOfService):
                raise job
            yield from self._probe(job) if job.is_probe else self._run(job)

    def _run(self, job: Job) -> Steps[None]:
        device, plans = self.card.device, self.fleet.plans
        sent = job.gemm and plans.as_sent(job.gemm, device)
        self.job = job
        result = yield from self._perform(job.deadline_s, job.work_on(sent) if sent else job.work)
        self.job = None
        if not isinstance(result, Fault):
            self._busy_in_a_row = 0
            if job.gemm and sent and not job.done and not isinstance(result, Declined):
                self.fleet.controls.passed(job.gemm, device)
                plans.passed(sent, device)
            self.board.passed(job, self.card, result)
            return
        self.card.state = CardState.RECOVERING
        if job.done:  # withdrawn while it ran
            yield from self._recover(result)
            return
        suspected = plans.suspects(job, sent, device, result)
        self._failure = failure = self.board.failed(job, self.card, result, suspected)
        self._incidents = [failure.incident]
        if sent and suspected:
            plans.open(job, sent, self.card, failure)
        yield from self._recover(result)
        if result.kind == FaultKind.BUSY:
            self.board.settle(failure.incident, Verdict.BUSY)
        # With no code it is the backend that declined the shape, and the device ran nothing.
        elif result.kind != FaultKind.INFEASIBLE or result.code is not None:
            yield from self._control(job.gemm)
        self._report_health(healthy=result.kind != FaultKind.BUSY)

    def _probe(self, job: Job) -> Steps[None]:
        """Run a job for an inquiry, which judges any fault itself."""
        self.job = job
        result = yield from self._perform(job.deadline_s, job.work)
        self.job = None
        if incident := self.board.probed(job, self.card, result):
            self.card.state, self._incidents = CardState.RECOVERING, [incident]
            yield from self._recover(incident.fault)
            self._incidents = []

    def _perform(self, seconds: float, task: Callable[[Session], Any]) -> Steps[Any]:
        """Run a task. Any compiling gets a deadline of its own, and the task then starts afresh."""
        for _ in range(MOST_BUILDS):
            result = yield from self.worker.run(seconds, task)
            if not isinstance(result, Unbuilt):
                return result
            self.fleet.watcher.status("compiling kernels")
            if fault := (yield from self.worker.run(START_S, Session.build_pending)):
                return fault
            if self.job and self.job.done:  # withdrawn meanwhile
                return None
        return Fault(FaultKind.SETUP, "the backend still lacks kernels that it has built")

    def _report_health(self, healthy: bool) -> None:
        """Say what became of the card after its fault, so that the job can be judged."""
        if self._failure:
            self._failure.card_healthy = healthy
        self._failure, self._incidents = None, []
        self.fleet.review()

    def _check(self, result: Any) -> None:
        if isinstance(result, Fault) and result.kind in _ENDS_SERVICE:
            raise OutOfService(_ENDS_SERVICE[result.kind], str(result))

    def _recover(self, fault: Fault) -> Steps[None]:
        """Get a usable worker again."""
        self._check(fault)
        if fault.kind == FaultKind.BUSY:
            self._busy_in_a_row += 1
            if self._busy_in_a_row >= BUSY_TRIES:
                raise OutOfService(CardState.UNTESTED, str(fault))
        if self.card.device.source.spoils_worker(fault.kind):
            yield from self._end_worker(fault)
            yield from self._open()

    def _end_worker(self, fault: Fault | None, confirm: bool = False) -> Steps[None]:
        if (reaping := (yield from self.worker.retire(confirm=confirm))) is not None:
            gone = yield Wait(reaping, REAP_S)
            if hung(gone):
                # Ray takes a minute to notice a host that was cut off, which may also come back.
                before = self.card.state, self.card.reason
                self._leave_service(OutOfService(CardState.LOST, "the host does not answer"))
                gone = yield Wait(reaping, math.inf)
                self.card.state, self.card.reason = before
            self._check(gone)
            if gone is False:
                reason = "hung, and its process cannot be killed"
                raise OutOfService(CardState.QUARANTINED, reason, final=True)
        if fault and fault.kind in _MAY_PASS:
            yield Wait(None, BUSY_PAUSE_S)

    def _open(self) -> Steps[None]:
        """Start a worker, and have it open the device and check its UUID."""
        for attempt in range(1, OPEN_TRIES + 1):
            result: Any = self._accelerator if self._is_warm else (yield from self.worker.start())
            self._is_warm = False
            if not isinstance(result, Fault):
                self._accelerator, session = result, self._session(result)
                result = yield from self.worker.run(START_S, open_device, session)
            if isinstance(result, Opened):
                break
            self._incidents.append(self.board.record(self.card, None, result))
            self._check(result)
            if attempt == OPEN_TRIES or result.kind == FaultKind.HANG:
                declined = result.kind in (FaultKind.BUSY, FaultKind.INFEASIBLE)
                broke = self.opened and result.kind.accuses_card and not declined
                state = CardState.QUARANTINED if broke else CardState.UNTESTED
                raise OutOfService(state, f"it cannot be opened: {result}")
            yield from self._end_worker(result)
        for incident in self._incidents:
            if incident.shape is None:
                self.board.settle(incident, Verdict.TRANSIENT)
        if not self.opened:
            self.card.device, self.opened = result.device, True
            self.fleet.admit(self, result.in_sight)

    def _session(self, accelerator: str | None) -> Session:
        index, uuid = self.worker.place.number, self.card.device.uuid
        if accelerator and accelerator.isdecimal():
            index = int(accelerator)
        if not (self.opened or self._is_reserved):
            # Name the card as well as possible, in case it never opens.
            gpu = self.fleet.local_gpus.get(accelerator or "")
            index, uuid = (gpu.index, gpu.uuid) if gpu else (index, "unknown")
            self.card.device = replace(self.card.device, index=index, uuid=uuid)
        known = None if uuid == "unknown" else uuid
        return Session(self.fleet.setup, index, known, self.fleet.shapes, defer_builds=True)

    def _control(self, failed: Gemm | None) -> Steps[None]:
        """Return once the card passes a control, and take it out of service if it cannot."""
        device, controls = self.card.device, self.fleet.controls
        guesses = controls.guesses(device, failed)[: blame.MOST_CONTROL_GUESSES]
        tally, guessed, referee = blame.ControlTally(), 0, referee_of(None, device)
        while True:
            while not controls.reliable(device, failed) and self.fleet.running(device.model):
                yield Wait(None, PASS_AWAITED_S)
            reliable = controls.reliable(device, failed)
            if not reliable and not guesses:
                return
            if not reliable and guessed == len(guesses):
                reason = f"no shape ran on it: {self._incidents[-1].fault}"
                raise OutOfService(CardState.UNTESTED, reason)
            control = reliable or guesses[guessed]
            seconds = job_deadline_s(
                [control], device, trial_timeout=self.fleet.options.trial_timeout
            )
            task = partial(work.control, gemm=control, referee=referee)
            result = yield from self._perform(seconds, task)
            if not isinstance(result, Fault):
                break
            self._incidents.append(
                self.board.record(self.card, control.shape, result, control=True)
            )
            self._check(result)
            if not reliable:
                guessed += 1
            elif out := tally.failed(result):
                raise OutOfService(*out)
            yield from self._recover(result)
        controls.passed(control, device)
        for incident in self._incidents:
            if incident.control:
                self.board.settle(incident, Verdict.TRANSIENT)

    def _leave_service(self, out: OutOfService, reset: bool = False) -> None:
        self.card.state, self.card.reason = out.state, out.reason
        for incident in self._incidents:
            self.board.settle(incident, VERDICTS[out.state])
        self.fleet.left_service(self)
        if reset:  # the jobs that no other card can run wait for it
            self.card.state = CardState.RESETTING
        self._report_health(healthy=False)

    def _reset(self) -> Steps[None]:
        """Run the user's reset on the card's host, once the worker is gone."""
        yield from self._end_worker(None, confirm=True)
        template, device = self.fleet.options.reset_command or "", self.card.device
        words = fill_in(template, device=device.index, uuid=device.uuid)
        if problem := (yield from self.worker.reset(words)):
            reason = f"{self.card.reason}; its reset failed: {problem}"
            raise OutOfService(CardState.QUARANTINED, reason, final=True)
