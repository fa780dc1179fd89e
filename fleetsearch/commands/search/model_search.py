"""The search on one device model: it feeds that model's cards, and stores what they return."""

import math
import time
from dataclasses import replace
from itertools import islice

import numpy as np

from fleetsearch.commands.search.calibration import Calibration
from fleetsearch.commands.search.continuing import stays_quarantined
from fleetsearch.commands.search.proposer import Proposer
from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.jobs import Job
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.notes import absence_notes
from fleetsearch.records.device import Device
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import (
    BAD_SHAPE,
    NEVER_RAN,
    Card,
    CardState,
    Headline,
    Incident,
    Stop,
    Study,
    Trial,
    Verdict,
    unit,
)
from fleetsearch.samplers.space import Space
from fleetsearch.storage.writer import Writer

DEFAULT_CPU_S = 20.0  # a processor's timings are too noisy to promise convergence
GRACE_S = 5.0  # for the trials that are running when the time is up
CARDS_PER_SPARE_TRIAL = 4  # one trial waits for so many cards, so that none idles for the sampler
# A search in which nothing passes must end. A refusal is cheap, so a crash counts for more.
MOST_MISSES, MISSES_PER_CRASH = 1000, 10
CONTROL_GUESSES = 16


class ModelSearch:
    """One study's ask and tell. Call `step` on each turn of the fleet's loop, until `done`."""

    def __init__(
        self,
        bench: Bench,
        device: Device,
        study: Study,
        writer: Writer,
        request: SearchRequest,
        space: Space,
    ) -> None:
        self.bench, self.device, self.study, self.writer = bench, device, study, writer
        self.layout = request.layout or "nt"
        self._fleet, self._request, self._space = bench.fleet, request, space
        self._running: dict[Job, Trial] = {}
        self._dropped = self._fleet.plans.dropped(self._gemm(space.smallest), device)
        self._completed, self._misses, self._to_beat_tflops = len(study.measurements), 0, 0.0
        self._ends_s = time.monotonic() + _time_limit_s(request, device)
        self._saved_cards: list[tuple[object, ...]] = []
        self._calibration = Calibration(
            bench.jobs, study, writer, self.layout, str(request.objective), self._ban
        )
        self._offsets = self._calibration.offsets
        study.stop_reason = ""
        writer.set_axes([axis.sizes for axis in space.axes])
        self._end_open_trials()
        self._proposer = self._new_proposer()
        self._calibration.choose_reference(space, device)
        writer.save("info", "stop_reason")

    def _end_open_trials(self) -> None:
        """End the trials that an earlier run left open."""
        for trial in self.study.trials:
            if trial.finished is None:
                self._end(trial, Verdict.INTERRUPTED)

    def _new_proposer(self) -> Proposer:
        """A sampler that has been told all that is known."""
        trials, incidents = self.study.trials, self.study.incidents
        bad = [each.shape for each in incidents if each.verdict in BAD_SHAPE and each.shape]
        scores = self._offsets.scores(trials)
        past: dict[Shape, float | None] = dict.fromkeys(bad)
        past |= {trial.shape: scores[trial.shape] for trial in trials if trial.measurement}
        never_ran = dict.fromkeys(trial.shape for trial in trials if trial.verdict in NEVER_RAN)
        owed = [shape for shape in never_ran if shape not in past]
        sampler, seed = str(self._request.sampler), self._request.seed
        proposer = Proposer(self._space, self.device, sampler, seed, self.study.info, past, owed)
        proposer.reserve(trial.shape for trial in self._running.values())
        return proposer

    def _ban(self, shape: Shape) -> None:
        self._proposer.ban(shape)

    # ---- Cards ----

    def add_card(self, card: Card) -> None:
        """Take on a card that has just opened, with whatever the study holds against it."""
        device = card.device
        if earlier := self.study.cards.get(device.uuid):
            card.wrong_answers = max(card.wrong_answers, earlier.wrong_answers)
            card.first_versions = earlier.first_versions
            if earlier.state in (CardState.QUARANTINED, CardState.RESETTING):
                if stays_quarantined(self.study, earlier):
                    self._fleet.quarantine(card, earlier.reason)
                else:
                    self._fleet.require_control(card)
        self.study.cards[device.uuid] = card
        self._fleet.controls.suggest(device, self._control_guesses(device))
        if card.state != CardState.QUARANTINED:
            self._calibration.start(device)

    def _control_guesses(self, device: Device) -> list[Gemm]:
        """The smallest shape, then others from all over the space."""
        rng, shapes = np.random.default_rng(device.index), [self._space.smallest]
        while len(shapes) < CONTROL_GUESSES and (shape := self._space.draw(rng, shapes)):
            shapes.append(shape)
        return [self._gemm(shape) for shape in shapes]

    def record(self, incident: Incident) -> None:
        self.writer.save_incident(incident)
        self._save_cards()
        if incident.fault.kind == FaultKind.WRONG_ANSWER and not self.study.trusts(incident.card):
            self.set_headline(None)

    def _save_cards(self) -> None:
        """Save the cards if anything has changed that outlasts a recovery."""
        lasting: list[tuple[object, ...]] = [
            (uuid, card.reason and card.state, card.wrong_answers)
            for uuid, card in self.study.cards.items()
        ]
        if lasting != self._saved_cards:
            self._saved_cards = lasting
            self.writer.save("cards")

    # ---- Asking ----

    @property
    def done(self) -> bool:
        return bool(self.study.stop_reason) and not self._running and not self._calibration.running

    def step(self) -> None:
        """Give every idle card a shape, and keep a few ready for the next to finish."""
        self.writer.check()
        self._save_cards()
        if self.device.tiles and self._dropped.family_failed:
            self.device = replace(self.device, tiles=())  # they are not cuBLASLt's
            self._proposer = self._new_proposer()
        if self._completed and time.monotonic() > self._ends_s + GRACE_S:
            self._withdraw_all()
        while not self.study.stop_reason:
            self.study.stop_reason = self._why_stop()
            if self.study.stop_reason or not self._wants_shape():
                return
            if self._has_converged():
                self.study.stop_reason = Stop.CONVERGED
            elif shape := self._proposer.ask():
                self._submit(shape)
            else:
                self.study.stop_reason = Stop.EXHAUSTED

    def _why_stop(self) -> str:
        """The limit that has been reached, if any. Time is not up until one trial had its grace."""
        late_s = time.monotonic() - self._ends_s
        if late_s > (0 if self._completed else GRACE_S):
            return Stop.TIME_UP
        if not self._fleet.in_service(self.device.model) and not self._fleet.starting:
            return Stop.NO_DEVICE
        if self._completed >= (self._request.trials or math.inf):
            return f"it holds {self._completed} trials"
        return Stop.ALL_FAILING if self._misses >= MOST_MISSES else ""

    def _wants_shape(self) -> bool:
        if self._completed + len(self._running) >= (self._request.trials or math.inf):
            return False
        model = self.device.model
        cards = len(self._fleet.in_service(model))
        # With one card, a shape chosen ahead would only be chosen knowing less.
        spare = 0 if cards == 1 else math.ceil(cards / CARDS_PER_SPARE_TRIAL)
        return self._fleet.idle(model) or self._fleet.queued(model) < spare

    def _has_converged(self) -> bool:
        limited = self._request.trials or self._request.time
        return not limited and not self._proposer.owes and self._proposer.converged()

    def _submit(self, shape: Shape) -> None:
        trial = Trial(self.writer.next_number, shape, time.time())
        self.writer.next_number += 1
        self.study.trials.append(trial)
        self.writer.save_trial(trial)
        method = replace(self._calibration.method, to_beat_tflops=self._to_beat_tflops)
        job = self.bench.jobs.trial(self._gemm(shape), method, self.device, self._collect)
        self._running[job] = trial
        self._fleet.submit(job)

    def _gemm(self, shape: Shape) -> Gemm:
        return Gemm(shape, self.layout, stock_only=True)

    # ---- Telling ----

    def _collect(self, job: Job) -> None:
        trial = self._running.pop(job)
        trial.fault = "; ".join(str(failure.incident) for failure in job.failures)
        trial.failed_on = tuple(dict.fromkeys(each.incident.card for each in job.failures))
        if job.passed:
            trial.measurement = measured = job.value
            trial.reference_tflops = self._offsets.current(measured.card)
            self._completed, self._misses = self._completed + 1, 0
            self._to_beat_tflops = max(self._to_beat_tflops, measured.tflops)
            self.set_headline(None)  # an earlier run's no longer speaks for the study
            self._calibration.after_trial(measured)
        else:
            self._misses += 1 if job.verdict == Verdict.INFEASIBLE else MISSES_PER_CRASH
        self._end(trial, job.verdict)
        if job.verdict not in NEVER_RAN:
            self._proposer.tell(trial.shape, self._offsets.score(trial))

    def _end(self, trial: Trial, verdict: Verdict | None) -> None:
        trial.finished, trial.verdict = time.time(), verdict
        self.writer.save_trial(trial)

    # ---- Ending ----

    def set_headline(self, headline: Headline | None) -> None:
        """Replace the headline. One from other versions is kept among the earlier ones."""
        study, old = self.study, self.study.headline
        versions = self.device.versions
        if old and old.burst and not study.was_measured_with(old.burst.measurement, versions):
            study.earlier_headlines.append(old)
        if old or headline:
            study.headline = headline
            self.writer.save("headline", "earlier_headlines")

    def notes(self) -> list[str]:
        """The warnings of this run that bear on its figures."""
        fleet = self._fleet
        return [*self.device.notes, *fleet.plans.notes(self.device.model), *absence_notes(fleet)]

    def end_time_limit(self) -> None:
        """Let a card that opens from now on finish its warm-up, as it may yet confirm a figure."""
        self._ends_s = math.inf

    def finalists(self, count: int) -> list[Shape]:
        """The best shapes within the present ranges, corrected for their cards.

        A card that is no longer trusted may still propose one, since each is measured afresh.
        """
        ranked = self._offsets.scores(self.study.trials)
        return list(islice((shape for shape in ranked if shape in self._space), count))

    def close(self, reason: str) -> None:
        """Leave no trial running, whatever ended the search."""
        self.study.stop_reason = self.study.stop_reason or reason
        self._withdraw_all()
        self.study.notes = self.notes()
        self.writer.save("cards", "stop_reason", "notes")

    def _withdraw_all(self) -> None:
        while unfinished := self._running or self._calibration.running:
            self._fleet.withdraw(next(iter(unfinished)))

    def status(self) -> str:
        total = f"/{self._request.trials}" if self._request.trials else ""
        text = f"{self.writer.stored}{total} trials"
        if best := self.writer.best:
            text += f", best so far {best.tflops:.4g} {unit(best.dtype)} at {best.shape}"
        return f"{text} on {self.study.info.label}"


def _time_limit_s(request: SearchRequest, device: Device) -> float:
    if request.time or request.trials or any(request.axes) or device.kind != "cpu":
        return request.time or math.inf
    return DEFAULT_CPU_S
