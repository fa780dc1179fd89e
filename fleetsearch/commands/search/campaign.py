"""A search over a whole fleet: one study for each device model, side by side."""

from dataclasses import replace

from fleetsearch.commands.search.confirm import FINALISTS, Confirmation
from fleetsearch.commands.search.continuing import check_same, continued, keep_first_versions
from fleetsearch.commands.search.model_search import ModelSearch
from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.fleet.observer import Observer
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.provenance import study_info
from fleetsearch.measuring.recording import sibling_name
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.study import Card, CardState, Incident, Stop, Study, StudyInfo
from fleetsearch.samplers.shape_arrays import ShapeArray
from fleetsearch.samplers.space import search_space
from fleetsearch.storage.studies import Storage


class Campaign(Observer):
    """The searches of one run. Each begins when the first card of its model has opened."""

    def __init__(
        self,
        fleet: Fleet,
        storage: Storage,
        name: str,
        earlier: Study | None,
        request: SearchRequest,
        rows: ShapeArray | None,
    ) -> None:
        """`earlier` is the study to continue, and `rows` are a replay table's shapes."""
        self._fleet, self._storage, self._name, self._earlier = fleet, storage, name, earlier
        self._request, self._rows = request, rows
        self._searches: dict[str, ModelSearch] = {}  # by model
        self._unconfirmed: list[ModelSearch] = []
        # Cards of other models, until one shows that the earlier study is this fleet's.
        self._held: list[Card] = []
        self._unfiled: dict[Incident, None] = {}  # met before there was a study to hold them

    @property
    def studies(self) -> list[Study]:
        return [search.study for search in self._searches.values()]

    def run(self) -> None:
        reason: str = Stop.INTERRUPTED
        try:
            with self._fleet.observed_by(self):
                self._fleet.run_until(self._searched)
                while self._unconfirmed:
                    self._confirm(self._unconfirmed.pop(0))
                    self._fleet.run_until(self._searched)  # a new model may have opened meanwhile
        except Exception as error:
            reason = str(error)
            raise
        finally:
            for search in self._searches.values():
                search.close(reason)
            self._file_unopened()

    def _searched(self) -> bool:
        """Whether every search that has yet to be confirmed has ended."""
        fleet = self._fleet
        if not self._searches:
            if fleet.starting:
                return False
            if self._earlier and self._held:
                check_same(self._earlier, model=self._held[0].device.model)
            raise fleet.no_device()
        if self._unconfirmed:
            fleet.watcher.status("; ".join(search.status() for search in self._unconfirmed))
        # A card that is still opening may be of another model, and is awaited if there is time.
        awaited = fleet.starting and not self._request.time
        return not awaited and all(search.done for search in self._unconfirmed)

    def _confirm(self, search: ModelSearch) -> None:
        search.end_time_limit()
        if self._request.confirm and (shapes := search.finalists(FINALISTS)):
            confirmation = Confirmation(search.bench, search.study.info)
            headline = confirmation.headline(shapes, search.layout)
            headline.notes[:0] = search.notes()
            if headline.burst or not search.study.headline:
                search.set_headline(headline)

    def heed_wrong_answers(self) -> None:
        """Distrust the cards that have given a wrong answer since, in another type."""
        latest = {card.device.uuid: card.wrong_answers for card in self._fleet.cards}
        for search in self._searches.values():
            for uuid, card in search.study.cards.items():
                card.wrong_answers = max(card.wrong_answers, latest.get(uuid, 0))
            search.writer.save("cards")

    # ---- Following the fleet ----

    def step(self) -> None:
        for search in self._searches.values():
            search.step()

    def card_opened(self, card: Card) -> None:
        device = card.device
        if self._earlier and not self._searches and not self._is_earlier_model(device):
            self._held.append(card)
            return
        if device.model not in self._searches:
            self._searches[device.model] = search = self._begin(device)
            self._unconfirmed.append(search)
            for note in device.notes:
                self._fleet.watcher.note(note)
        self._searches[device.model].add_card(card)
        held, self._held = self._held, []
        for each in held:
            self.card_opened(each)
        unfiled, self._unfiled = self._unfiled, {}
        for incident in unfiled:
            self.fault_changed(incident)

    def fault_changed(self, incident: Incident) -> None:
        searches = list(self._searches.values())
        owners = [search for search in searches if incident.card in search.study.cards]
        if searches:
            (owners or searches)[0].record(incident)
        else:
            self._unfiled[incident] = None

    # ---- The studies ----

    def _is_earlier_model(self, device: Device) -> bool:
        """Whether the device belongs to the study that is being continued.

        A program's device is named after the program, so the same one may come under a new name.
        """
        assert self._earlier
        return self._request.same_program or device.model == self._earlier.info.model

    def _begin(self, device: Device) -> ModelSearch:
        storage, is_first = self._storage, not self._searches
        name = self._name if is_first else sibling_name(self._name, device.model)
        storage.hold(name)
        study = self._earlier if is_first else storage.load(name)
        request = self._request.completed(study.info if study else None)
        if request.objective not in device.source.objectives:
            raise InputError(f"the {device.kind} backend cannot measure a {request.objective} rate")
        if request.layout not in device.can.layouts:
            has = " or ".join(device.can.layouts)
            raise InputError(f"--layout {request.layout}: this backend and type have only {has}")
        space = search_space(request.axes, device, self._rows)
        info = _with_request(study_info("search", self._fleet.setup, device), request)
        if study:
            model = None if request.same_program else info.model
            check_same(study, backend=info.backend, dtype=info.dtype, model=model)
            check_same(study, objective=request.objective, layout=request.layout)
            check_same(study, **{name: info.versions.get(name) for name in ("table", "function")})
            keep_first_versions(study)
            study.info = continued(study.info, info)
        study = study or storage.create(name, info)
        self._fleet.watcher.note(f"study {name}: {info.label}")
        bench = Bench(self._fleet, study.info.peak_tflops)
        bench.devices[device.model] = device
        return ModelSearch(bench, device, study, storage.writer(study), request, space)

    def _file_unopened(self) -> None:
        """Put each card that did not open into its model's study, or else into the first."""
        if not (first := next(iter(self._searches.values()), None)):
            return
        cards = first.study.cards
        for stale in [key for key, card in cards.items() if card.device.model == "unknown"]:
            del cards[stale]
        for card in self._fleet.cards:
            if card.state != CardState.STARTING:
                self._searches.get(card.device.model, first).study.cards.setdefault(card.key, card)
        for search in self._searches.values():
            search.writer.save("cards")


def _with_request(info: StudyInfo, request: SearchRequest) -> StudyInfo:
    return replace(
        info,
        peak_tflops=request.peak or info.peak_tflops,
        bandwidth_gbs=request.bandwidth or info.bandwidth_gbs,
        sm_count=request.sm_count or info.sm_count,
        settings=info.settings | request.settings(),
        group=request.group,
    )
