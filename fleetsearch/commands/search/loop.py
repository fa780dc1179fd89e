"""One study's ask and tell: it feeds the cards of one model and stores what they return."""

import time
from dataclasses import replace

import numpy as np

from fleetsearch.commands.search.continuing import stays_quarantined
from fleetsearch.commands.search.proposer import Proposer
from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.jobs import Job
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.offsets import Offsets
from fleetsearch.measuring.warm_up import busy_shapes, warmed
from fleetsearch.records.device import Device
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Incident, Study, Trial, Verdict, unit
from fleetsearch.samplers.space import Space
from fleetsearch.statistics.steady import whole_periods_s
from fleetsearch.storage.writer import Writer
from fleetsearch.worker.work import QUICK, Method

DEFAULT_CPU_S = 20.0  # a processor's timings are too noisy to promise convergence
GRACE_S = 5.0  # for the trials that are running when the time is up
# A search in which nothing passes must end. A refusal is cheap, and a crash counts for ten.
MAX_MISSES = 1000
SUSTAINED_TRIAL = Method("sustained", settle_s=0.5, measure_s=0.5)
NEVER_RAN = (Verdict.INTERRUPTED, Verdict.NO_CARD)
BANNED = (Verdict.SHAPE, Verdict.INFEASIBLE)


class Loop:
    def __init__(
        self, bench: Bench, study: Study, writer: Writer, request: SearchRequest, space: Space
    ) -> None:
        self.bench, self.fleet, self.study, self.writer = bench, bench.fleet, study, writer
        self.request, self.space, self.layout = request, space, request.layout or "nt"
        self._method = SUSTAINED_TRIAL if request.objective == "sustained" else QUICK
        self.device, self.model = space.device, space.device.model
        self.offsets = Offsets(study.trials)
        self.complete = len(study.measurements)
        self._running: dict[Job, Trial] = {}
        self._references: set[Job] = set()
        self._misses, self._to_beat, self._started = 0, 0.0, time.monotonic()
        limited = request.trials or request.time or any(request.axes)
        self._limit_s = request.time if limited or self.device.kind != "cpu" else DEFAULT_CPU_S
        self._saved_cards: list[tuple[object, ...]] = []
        study.stop_reason = ""
        writer.set_axes(space.axes)
        self.proposer = self._resume()
        if not self.device.can.self_timed and not study.info.reference:
            study.info = replace(study.info, reference=_reference_shape(space))
        writer.save("info", "stop_reason")

    def _resume(self) -> Proposer:
        trials = self.study.trials
        for trial in trials:
            if trial.finished is None:
                self._end(trial, Verdict.INTERRUPTED)
        banned = [i.shape for i in self.study.incidents if i.verdict in BANNED and i.shape]
        past: dict[Shape, float | None] = dict.fromkeys(banned)
        scores = self.offsets.scores(trials)
        past |= {trial.shape: scores[trial.shape] for trial in trials if trial.measurement}
        owed = dict.fromkeys(
            t.shape for t in trials if t.verdict in NEVER_RAN and t.shape not in past
        )
        sampler, seed = str(self.request.sampler), self.request.seed
        return Proposer(self.space, sampler, seed, self.study.info, past, list(owed))

    def add_card(self, card: Card) -> None:
        uuid = card.device.uuid
        if earlier := self.study.cards.get(uuid):
            card.wrong_answers = earlier.wrong_answers
            if earlier.state in (CardState.QUARANTINED, CardState.RESETTING):
                if stays_quarantined(self.study, earlier):
                    self.fleet.condemn(uuid, earlier.reason)
                    card.state, card.reason = CardState.QUARANTINED, earlier.reason
                else:
                    self.fleet.probation(uuid)
        self.study.cards[uuid] = card
        if card.state != CardState.QUARANTINED and not self.device.can.self_timed:
            self._time_reference(uuid, warmed(self._method, self.device))

    def _time_reference(self, uuid: str, method: Method) -> None:
        if shape := self.study.info.reference:
            self.offsets.due(uuid, time.monotonic())
            job = self.bench.sampling(self._scout(shape), method, self.study.cards[uuid].device)
            job.tag = self
            self._references.add(job)
            self.fleet.queue(job)

    def _scout(self, shape: Shape) -> Gemm:
        return Gemm(shape, self.layout, scouting=True)

    @property
    def done(self) -> bool:
        return bool(self.study.stop_reason) and not self._running and not self._references

    def step(self) -> None:
        """Give every idle card a shape, and keep a few ready for the next to finish."""
        self.writer.check()
        self.save_cards()
        cards = len(self.fleet.in_service(self.model))
        # With one card, a shape chosen ahead would only be chosen knowing less.
        ahead = 0 if cards == 1 else -(-cards // 4)
        late_s = time.monotonic() - self._started - (self._limit_s or np.inf)
        if late_s > 0 and (self.complete or late_s > GRACE_S):
            self.study.stop_reason = self.study.stop_reason or "the time was up"
            if late_s > GRACE_S and self.complete:
                for job in (*self._running, *self._references):
                    self.fleet.withdraw(job)
        elif not cards and not self.fleet.starting:
            self.study.stop_reason = self.study.stop_reason or "no device was left"
        while not self.study.stop_reason and self._may_ask(ahead):
            if (shape := self.proposer.ask()) is None:
                self.study.stop_reason = "every shape was tried"
            else:
                self._submit(shape)

    def _may_ask(self, ahead: int) -> bool:
        wanted = self.request.trials
        if wanted and self.complete >= wanted:
            self.study.stop_reason = f"it holds {self.complete} trials"
        elif self._misses >= MAX_MISSES:
            self.study.stop_reason = "shape after shape failed"
        elif wanted and self.complete + len(self._running) >= wanted:
            pass
        elif self.fleet.idle(self.model) or self.fleet.queued(self.model) < ahead:
            if wanted or self.request.time or self.proposer.owes or not self.proposer.converged():
                return True
            self.study.stop_reason = "more trials were unlikely to gain"
        return False

    def _submit(self, shape: Shape) -> None:
        trial = Trial(self.writer.next_number, shape, time.time())
        self.writer.next_number += 1
        self.study.trials.append(trial)
        self.writer.save_trial(trial)
        method = replace(self._method, to_beat_tflops=self._to_beat)
        job = self.bench.trial(self._scout(shape), method, self.device)
        job.tag, self._running[job] = self, trial
        self.fleet.submit(job)

    def collect(self, job: Job) -> None:
        if job in self._references:
            self._references.remove(job)
            if job.passed and job.shape == self.study.info.reference:
                self._take_reference(job.value[0])
            elif job.verdict in (*BANNED, Verdict.GAVE_UP) and not self.offsets.anchor:
                self._set_reference(None)  # the next shape to pass takes its place
                if job.verdict in BANNED and job.shape:
                    self.proposer.ban(job.shape)
            return
        trial = self._running.pop(job)
        trial.fault = "; ".join(str(failure.incident) for failure in job.failures)
        trial.failed_on = tuple(dict.fromkeys(each.incident.card for each in job.failures))
        if job.passed:
            trial.measurement = job.value
            trial.reference_tflops = self.offsets.current(job.value.card)
            self._drop_headline()
            self.complete, self._misses = self.complete + 1, 0
            self._to_beat = max(self._to_beat, job.value.tflops)
            self._consider_reference(job.value)
        else:
            self._misses += 1 if job.verdict == Verdict.INFEASIBLE else 10
        self._end(trial, job.verdict)
        if job.verdict not in NEVER_RAN:
            self.proposer.tell(trial.shape, self.offsets.score(trial))

    def _take_reference(self, measured: Measurement) -> None:
        """A sustained trial lasts whole periods of the limiter, or it would measure its phase."""
        self.offsets.record(measured.card, measured.tflops)
        if period_s := measured.period_s:
            measure_s = whole_periods_s(SUSTAINED_TRIAL.measure_s, period_s)
            self._method = replace(self._method, measure_s=measure_s, period_s=period_s)

    def _consider_reference(self, measured: Measurement) -> None:
        if self.device.can.recorded or self.study.stop_reason:
            return
        if self.device.can.runs_apart and len(self.study.cards) == 1:
            return
        if not self.study.info.reference:  # a program may support only the user's own sizes
            self._set_reference(measured.shape)
        if self.offsets.due(measured.card, time.monotonic()):
            self._time_reference(measured.card, self._method)

    def _set_reference(self, shape: Shape | None) -> None:
        self.study.info = replace(self.study.info, reference=shape)
        self.writer.save("info")

    def _end(self, trial: Trial, verdict: Verdict | None) -> None:
        trial.finished, trial.verdict = time.time(), verdict
        self.writer.save_trial(trial)

    def record(self, incident: Incident) -> None:
        self.writer.save_incident(incident)
        self.save_cards()
        if incident.fault.kind == FaultKind.WRONG_ANSWER:
            self._drop_headline()

    def _drop_headline(self) -> None:
        """An earlier run's headline no longer speaks for a study that has moved on."""
        if self.study.headline:
            self.study.headline = None
            self.writer.save("headline")

    def save_cards(self) -> None:
        cards = self.study.cards
        lasting = [(u, c.reason and c.state, c.wrong_answers) for u, c in cards.items()]
        if lasting != self._saved_cards:
            self._saved_cards = list(lasting)
            self.writer.save("cards")

    def finalists(self, count: int) -> list[Shape]:
        """The best shapes within the present ranges, corrected for their cards."""
        ranked = self.offsets.scores(self.study.trials)
        return [shape for shape in ranked if shape in self.space][:count]

    def close(self, reason: str) -> None:
        """Leave nothing RUNNING, whatever ended the search."""
        for job in list(self._running):
            self.fleet.withdraw(job)
            self.collect(job)
        self.study.stop_reason = self.study.stop_reason or reason
        self.writer.save("cards", "stop_reason")

    def status(self) -> str:
        total = f"/{self.request.trials}" if self.request.trials else ""
        text = f"{self.writer.stored}{total} trials"
        if best := self.writer.best:
            text += f", best so far {best.tflops:.4g} {unit(best.dtype)} at {best.shape}"
        return f"{text} on {self.study.info.label}"


def _reference_shape(space: Space) -> Shape:
    """A shape of the space that keeps the device busy, and is soon done."""
    for cube in busy_shapes(space.device):
        pairs = zip(space.axes, space.indices(cube), strict=True)
        shape = space.at([max(0, i - 1) if axis[i] > cube.m else i for axis, i in pairs])
        if space.fits(shape):
            return shape
    return space.at((0, 0, 0))


def control_guesses(space: Space, device: Device) -> list[Shape]:
    """The smallest shape, then others from all over the space."""
    rng, shapes = np.random.default_rng(device.index), [space.at((0, 0, 0))]
    while len(shapes) < 16 and (shape := space.draw(rng, shapes)):
        shapes.append(shape)
    return shapes
