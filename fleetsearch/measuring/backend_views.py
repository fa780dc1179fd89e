"""Running further backends and types on a fleet that was opened with one of each."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fleetsearch.fleet.jobs import Job
from fleetsearch.measuring.jobs import JobMaker
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.device import Device
from fleetsearch.records.faults import Declined
from fleetsearch.records.results import Gemm
from fleetsearch.worker import work
from fleetsearch.worker.session import Session

BUILD_S = 150.0  # a backend or type that is new to a worker may have kernels to compile
BUILT_AHEAD = 500  # products, whose kernels serve most of the others too


class ViewKey(NamedTuple):
    """A device model, with the backend and the type through which it is seen."""

    model: str
    backend: str
    dtype: str


class BackendViews:
    """Each model as each backend describes it for each type, or why that backend declines."""

    def __init__(self, jobs: JobMaker, devices: Mapping[str, Device]) -> None:
        """`devices` has one card of each model, as the fleet's own backend sees it."""
        self._jobs, self._fleet, self._devices = jobs, jobs.fleet, devices
        self._views: dict[ViewKey, Device | Declined] = {}
        self._opened: set[tuple[str, ViewKey]] = set()  # with the card's UUID

    def prepare(self, all_turns: Iterable[Turns]) -> None:
        """Open the backends and types that the turns need, and compile their kernels."""
        wanted = [(turns, gemm) for turns in all_turns for gemm in turns.gemms]
        self._open([(turns, gemm) for turns, gemm in wanted if not self.refusal(turns.model, gemm)])
        self._build(
            [(turns, gemm) for turns, gemm in wanted if not self.refusal(turns.model, gemm)]
        )

    def device(self, model: str, backend: str | None = None, dtype: str | None = None) -> Device:
        """The model as that backend sees it with that type, once turns have used them."""
        key = self._key(model, backend, dtype)
        view = self._views.get(key)
        return view if isinstance(view, Device) else replace(self._devices[model], dtype=key.dtype)

    def refusal(self, model: str, gemm: Gemm) -> str | None:
        """Why the product cannot be asked for on this model, as far as is known."""
        own, key = self._devices[model], self._key(model, gemm.backend, gemm.dtype)
        if isinstance(view := self._views.get(key), Declined):
            return view.reason
        dtypes = own.can.dtypes or (own.dtype,)
        return own.source.refusal(key.dtype, gemm.layout, dtypes, own.can.layouts)

    def _key(self, model: str, backend: str | None = None, dtype: str | None = None) -> ViewKey:
        own = self._devices[model]
        return ViewKey(model, backend or own.backend, dtype or own.dtype)

    def _open(self, wanted: Iterable[tuple[Turns, Gemm]]) -> None:
        pinned_keys = {
            (self._key(turns.model, gemm.backend, gemm.dtype), turns.pinned_uuid): None
            for turns, gemm in wanted
        }
        jobs = []
        for key, pinned_uuid in pinned_keys:
            if key == self._key(key.model):
                continue
            task = partial(work.describe_other, backend=key.backend, dtype=key.dtype)
            for card in self._fleet.in_service(key.model):
                uuid = card.device.uuid
                if pinned_uuid in (None, uuid) and (uuid, key) not in self._opened:
                    self._opened.add((uuid, key))
                    jobs.append(
                        self._jobs.task(task, card.device, BUILD_S, partial(self._keep, key))
                    )
        self._fleet.run(jobs)

    def _keep(self, key: ViewKey, job: Job) -> None:
        """One card that opens the view is enough, whatever the others say."""
        view, own = job.value if job.passed else Declined(job.reason), self._devices[key.model]
        if isinstance(view, Device):
            if view.kind != own.kind and "other" not in (view.kind, own.kind):
                view = Declined(f"it drives {view.model}, not {own.model}")
            elif view.dtype != key.dtype:
                view = Declined(f"it multiplies {view.dtype} only")
        if isinstance(view, Device) or key not in self._views:
            self._views[key] = view

    def _build(self, wanted: Iterable[tuple[Turns, Gemm]]) -> None:
        """Ask for the kernels together, so that they compile side by side, once on each host."""
        gemms_by_model: dict[str, dict[Gemm, None]] = {}
        for turns, gemm in wanted:
            gemms_by_model.setdefault(turns.model, {})[gemm] = None
        jobs = []
        for model, gemms in gemms_by_model.items():
            if len(gemms) > 1 and self._devices[model].kind == "gpu":
                task = partial(Session.require, gemms=list(gemms)[:BUILT_AHEAD])
                by_host = {card.device.host: card.device for card in self._fleet.in_service(model)}
                jobs += [self._jobs.task(task, device, BUILD_S) for device in by_host.values()]
        self._fleet.run(jobs)
