"""Making the jobs that measure: each with its task, its deadline and what follows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.fleet.jobs import Job
from fleetsearch.hardware.deadlines import job_deadline_s
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm
from fleetsearch.worker import work
from fleetsearch.worker.load import load
from fleetsearch.worker.work import Method

OnEnd = Callable[[Job], None] | None


@dataclass(frozen=True)
class JobMaker:
    """Makes jobs for one fleet. Each is for the given device alone, unless it is `shared`."""

    fleet: Fleet
    peak_tflops: float | None = None  # the user's, for the fleet's own type

    def task(
        self, task: Callable[..., Any], device: Device, busy_s: float = 0.0, on_end: OnEnd = None
    ) -> Job:
        """A job that runs no product, and may keep the device busy for `busy_s`."""
        deadline_s = self._deadline_s([], device, busy_s)
        return Job(task, device.model, deadline_s, card=device.uuid, on_end=on_end)

    def trial(self, gemm: Gemm, method: Method, device: Device, on_end: OnEnd = None) -> Job:
        """A shared job for one Measurement, which skips the slow sensors."""
        task = partial(work.trial, method=method)
        return self._product(task, gemm, device, 1, method.busy_s(device), on_end, shared=True)

    def samples(
        self,
        gemm: Gemm,
        method: Method,
        device: Device,
        count: int = 1,
        on_end: OnEnd = None,
        *,
        shared: bool = False,
    ) -> Job:
        """A job for a list of Measurements. A second backend or type may return Declined."""
        task = partial(work.samples, method=method, count=count)
        busy_s = count * method.busy_s(device)
        return self._product(task, gemm, device, count, busy_s, on_end, shared=shared)

    def load(self, gemm: Gemm, seconds: float, device: Device, on_end: OnEnd = None) -> Job:
        """A job for a Load. With no seconds, the product is run once."""
        task = partial(load, seconds=seconds)
        return self._product(task, gemm, device, 1, seconds, on_end, shared=False)

    def _product(
        self,
        task: Callable[..., Any],
        gemm: Gemm,
        device: Device,
        count: int,
        busy_s: float,
        on_end: OnEnd,
        *,
        shared: bool,
    ) -> Job:
        peak_tflops = self.peak_tflops if gemm.dtype in (None, device.dtype) else None
        return Job(
            partial(task, gemm=gemm, peak_tflops=peak_tflops),
            device.model,
            self._deadline_s([gemm] * count, device, busy_s),
            gemm,
            card=None if shared else device.uuid,
            on_end=on_end,
            users_code=not traits_of(gemm.backend or device.backend).built_in,
        )

    def _deadline_s(self, gemms: Sequence[Gemm], device: Device, busy_s: float) -> float:
        return job_deadline_s(gemms, device, busy_s, self.fleet.options.trial_timeout)
