"""Keeping a search's trials comparable: each card's warm-up, and its runs of a reference shape."""

import time
from collections.abc import Callable
from dataclasses import replace

from fleetsearch.fleet.jobs import Job
from fleetsearch.measuring.jobs import JobMaker
from fleetsearch.measuring.offsets import Offsets
from fleetsearch.measuring.warm_up import busy_shapes, warm_up_jobs, warm_up_s
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.records.study import BAD_SHAPE, Study, Verdict
from fleetsearch.samplers.space import Space
from fleetsearch.statistics.steady import LoadedRun, whole_periods_s
from fleetsearch.storage.writer import Writer
from fleetsearch.worker.work import QUICK, Method

SUSTAINED_TRIAL = Method("sustained", settle_s=0.5, measure_s=0.5)


class Calibration:
    """One study's warm-ups and reference jobs, and what they show."""

    def __init__(
        self,
        jobs: JobMaker,
        study: Study,
        writer: Writer,
        layout: Layout,
        objective: str,
        on_bad_shape: Callable[[Shape], None],
    ) -> None:
        self.offsets = Offsets(study.trials)
        self.method = SUSTAINED_TRIAL if objective == "sustained" else QUICK  # for trials too
        self.running: set[Job] = set()
        self._jobs, self._study, self._writer = jobs, study, writer
        self._layout, self._objective, self._on_bad_shape = layout, objective, on_bad_shape
        self._warm: set[str] = set()  # UUIDs

    def choose_reference(self, space: Space, device: Device) -> None:
        """Take a shape of the space that keeps the device busy, unless the study has one.

        A program may support only the user's own sizes, so it gets the first shape that passes.
        """
        if device.source.holds_load and not self._study.info.reference:
            near_cubes = (space.at(space.indices(cube)) for cube in busy_shapes(device))
            self._set_reference(next(filter(space.fits, near_cubes), space.smallest))

    def start(self, device: Device) -> None:
        """Have a card that has just opened warm up, and then run the reference."""
        if self._study.info.reference:
            self.offsets.due(device.uuid, time.monotonic())  # starts its count of trials
            self._calibrate(device)

    def after_trial(self, measured: Measurement) -> None:
        """Have the trial's card run the reference again, if that is due."""
        study = self._study
        if study.stop_reason or not study.info.source.needs_reference(len(study.cards)):
            return
        if not study.info.reference:
            self._set_reference(measured.shape)
        if self.offsets.due(measured.card, time.monotonic()):
            self._calibrate(study.cards[measured.card].device)

    def _calibrate(self, device: Device) -> None:
        if not (shape := self._study.info.reference):
            return
        gemm, jobs = Gemm(shape, self._layout, stock_only=True), []
        if device.uuid not in self._warm:
            seconds = warm_up_s(device, self._objective)
            jobs = warm_up_jobs(self._jobs, device, [gemm], seconds, self._warmed)
        for job in jobs or [self._jobs.samples(gemm, self.method, device, on_end=self._timed)]:
            self.running.add(job)
            self._jobs.fleet.submit(job)

    def _warmed(self, job: Job) -> None:
        self.running.remove(job)
        if not (job.passed and job.ran_on):
            self._failed(job)
            return
        self._warm.add(job.ran_on.device.uuid)
        # A sustained trial lasts whole periods of the limiter, or it would measure its phase.
        if self.method.kind == "sustained" and (
            period_s := LoadedRun(job.value.windows).period_s()
        ):
            measure_s = whole_periods_s(SUSTAINED_TRIAL.measure_s, period_s)
            self.method = replace(self.method, measure_s=measure_s, period_s=period_s)
        self._calibrate(job.ran_on.device)

    def _timed(self, job: Job) -> None:
        self.running.remove(job)
        if not job.passed:
            self._failed(job)
        elif job.shape == self._study.info.reference:
            (measured,) = job.value
            self.offsets.record(measured.card, measured.tflops)

    def _failed(self, job: Job) -> None:
        if job.verdict in (*BAD_SHAPE, Verdict.GAVE_UP) and not self.offsets.anchor:
            self._set_reference(None)  # the next shape to pass takes its place
            if job.verdict in BAD_SHAPE and job.shape:
                self._on_bad_shape(job.shape)

    def _set_reference(self, shape: Shape | None) -> None:
        self._study.info = replace(self._study.info, reference=shape)
        self._writer.save("info")
