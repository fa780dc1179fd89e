"""A search over a whole fleet: one study for each device model, side by side."""

from dataclasses import replace

import numpy as np

from fleetsearch.commands.search.confirm import FINALISTS, Confirmation
from fleetsearch.commands.search.continuing import check_same, continued
from fleetsearch.commands.search.loop import Loop, control_guesses
from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.provenance import study_info
from fleetsearch.measuring.recording import sibling_name
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.study import Card, CardState, Incident, Study, StudyInfo
from fleetsearch.samplers.space import Space
from fleetsearch.storage.studies import Storage


class Campaign:
    def __init__(
        self,
        fleet: Fleet,
        storage: Storage,
        name: str,
        earlier: Study | None,
        request: SearchRequest,
        rows: np.ndarray | None,
    ) -> None:
        self.fleet, self.storage, self.name, self.earlier = fleet, storage, name, earlier
        self.request, self.rows = request, rows
        self.loops: dict[str, Loop] = {}
        # Of other models, until one shows that the study is this fleet's.
        self._held: list[Card] = []
        self._unfiled: dict[Incident, None] = {}  # met before there was a study to hold them
        fleet.on_card = self._add_card
        fleet.on_incident = self._record
        fleet.control_guesses = lambda device: control_guesses(
            self.loops[device.model].space, device
        )

    @property
    def studies(self) -> list[Study]:
        return [loop.study for loop in self.loops.values()]

    def run(self) -> None:
        reason = "it was interrupted"
        try:
            self._search()
            for loop in list(self.loops.values()):
                self._confirm(loop)
        except Exception as error:
            reason = str(error)
            raise
        finally:
            for loop in self.loops.values():
                loop.close(reason)
            self._file_unopened()

    def _search(self) -> None:
        fleet, loops = self.fleet, self.loops.values()
        while (
            not (loops and all(loop.done for loop in loops)) or fleet.recovering or self._coming()
        ):
            for job in fleet.poll():
                job.tag.collect(job)
            for loop in loops:
                loop.step()
            if loops:
                fleet.watcher.status("; ".join(loop.status() for loop in loops))
            elif not fleet.starting:
                if self.earlier and self._held:
                    check_same(self.earlier, model=self._held[0].device.model)
                raise fleet.no_device()

    def _coming(self) -> bool:
        """A card that is still opening may be of another model, or be the fastest."""
        return self.fleet.starting and not self.request.time

    def _confirm(self, loop: Loop) -> None:
        if self.request.confirm and (shapes := loop.finalists(FINALISTS)):
            confirmation = Confirmation(loop.bench, loop.study.info, loop.device)
            headline = confirmation.headline(shapes, loop.layout)
            if headline.burst or not loop.study.headline:
                loop.study.headline = headline
                loop.writer.save("headline")

    def _add_card(self, card: Card) -> None:
        device = card.device
        awaited = self.earlier and not self.loops and not self._renamed(device)
        if self.earlier and awaited and device.model != self.earlier.info.model:
            self._held.append(card)
            return
        if device.model not in self.loops:
            self.loops[device.model] = self._open(device)
            for note in device.notes:
                self.fleet.watcher.note(note)
        self.loops[device.model].add_card(card)
        held, self._held = self._held, []
        for each in held:
            self._add_card(each)
        unfiled, self._unfiled = self._unfiled, {}
        for incident in unfiled:
            self._record(incident)

    def _renamed(self, device: Device) -> bool:
        """A program's device is named after it, so the same program may come under a new name."""
        return self.request.same_program and device.can.runs_apart

    def _open(self, device: Device) -> Loop:
        name = sibling_name(self.name, device.model) if self.loops else self.name
        self.storage.hold(name)
        study = self.storage.load(name) if self.loops else self.earlier
        request = self.request.completed(study.info if study else None)
        if request.objective == "sustained" and device.can.self_timed:
            raise InputError(f"the {device.kind} backend cannot measure a sustained rate")
        if request.layout not in device.can.layouts:
            has = " or ".join(device.can.layouts)
            raise InputError(f"--layout {request.layout}: this backend and type have only {has}")
        space = Space(request.axes, device, self.rows)
        info = _with_request(study_info("search", self.fleet.setup, device), request)
        if study:
            model = None if self._renamed(device) else info.model
            check_same(study, backend=info.backend, dtype=info.dtype, model=model)
            check_same(study, objective=request.objective, layout=request.layout)
            check_same(study, **{name: info.versions.get(name) for name in ("table", "function")})
            study.info = continued(study.info, info)
        study = study or self.storage.create(name, info)
        self.fleet.watcher.note(f"study {name}: {info.label}")
        bench = Bench(self.fleet, study.info.peak_tflops, {device.model: device})
        return Loop(bench, study, self.storage.writer(study), request, space)

    def _record(self, incident: Incident) -> None:
        owners = [loop for loop in self.loops.values() if incident.card in loop.study.cards]
        if loop := next(iter(owners or self.loops.values()), None):
            loop.record(incident)
        else:
            self._unfiled[incident] = None

    def _file_unopened(self) -> None:
        """Cards that never opened have no model, so the first study accounts for them."""
        for loop in list(self.loops.values())[:1]:
            cards = loop.study.cards
            for stale in [key for key, card in cards.items() if card.device.model == "unknown"]:
                del cards[stale]
            for card in self.fleet.cards:
                if card.device.model == "unknown" and card.state != CardState.STARTING:
                    cards.setdefault(card.key, card)
            loop.writer.save("cards")


def _with_request(info: StudyInfo, request: SearchRequest) -> StudyInfo:
    return replace(
        info,
        peak_tflops=request.peak or info.peak_tflops,
        bandwidth_gbs=request.bandwidth or info.bandwidth_gbs,
        sm_count=request.sm_count or info.sm_count,
        settings=info.settings | request.settings(),
    )
