"""Timing products across a fleet, on warm cards whose figures can be set side by side."""

from collections.abc import Sequence

from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.fleet.jobs import Job
from fleetsearch.measuring.backend_views import BackendViews
from fleetsearch.measuring.card_choice import CardChoice
from fleetsearch.measuring.jobs import JobMaker
from fleetsearch.measuring.turns import Turns, TurnTaker
from fleetsearch.measuring.warm_up import busy_shapes, warm_up_jobs, warm_up_s
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, combine
from fleetsearch.records.study import Card
from fleetsearch.worker.work import BURST, Method

RATING_ROUNDS = 3
RATING = "comparing the cards"

Placement = tuple[Turns, Card | None]  # None: on whichever card is free first


class Bench:
    """What a command measures with: a fleet, and the rules that make its figures trustworthy."""

    def __init__(self, fleet: Fleet, peak_tflops: float | None = None) -> None:
        self.fleet = fleet
        self.devices: dict[str, Device] = {}  # one card of each model
        self.jobs = JobMaker(fleet, peak_tflops)
        self.views = BackendViews(self.jobs, self.devices)
        self.choice = CardChoice(fleet)
        self.failed_warm_ups: list[tuple[Device, Job]] = []

    def open(self) -> list[Card]:
        """Wait for every device, and return those in service."""
        cards = self.fleet.open_all()
        for card in cards:
            self.devices.setdefault(card.device.model, card.device)
        return cards

    def warm_up(self) -> None:
        """Warm every card, and rate it on the same product."""
        self.fleet.watcher.status("warming up")
        started = []
        for model, usual in self.devices.items():
            gemm = Gemm(next(busy_shapes(usual)), usual.can.usual_layout, stock_only=True)
            for device in (card.device for card in self.fleet.in_service(model)):
                jobs = warm_up_jobs(self.jobs, device, [gemm], warm_up_s(device), None)
                started += [(device, job) for job in jobs]
        self.fleet.run(job for _, job in started)
        self.failed_warm_ups = [(device, job) for device, job in started if not job.passed]
        for model, passed in {job.model: job.gemm for _, job in started if job.passed}.items():
            assert passed
            self._rate(model, passed)

    def suppliers(self, model: str, gemm: Gemm) -> list[Card]:
        """The cards that may supply the model's figures, the median one first.

        Cards that no warm-up has rated are rated on this product, if one of them can run it.
        """
        count, source = len(self.fleet.trusted(model)), self.devices[model].source
        if count > 1 and source.needs_reference(count) and not self.choice.is_rated(model):
            probe = Turns(model, (gemm,), 1)
            self._take([(probe, None)], RATING)
            if probe.samples:
                self._rate(model, gemm)
        return self.choice.suppliers(model)

    def run(self, all_turns: Sequence[Turns], doing: str) -> None:
        """Take the turns, and fill them in as they go, so that an interruption keeps what there is.

        What came from a card that then gave a wrong answer, left, or does not match the others,
        is measured again where it can be.
        """
        self.views.prepare(all_turns)
        movable = [turns for turns in all_turns if not turns.only_on]
        for turns in movable:
            if not self.choice.is_rated(turns.model) and turns.gemms:
                self.suppliers(turns.model, turns.gemms[0])
        tried: set[tuple[Turns, str]] = set()
        placements = [(turns, turns.only_on) for turns in all_turns]
        while placements:
            self._take(placements, doing)
            placements = self._to_repeat(movable, tried)

    def run_on_each_card(
        self, model: str, gemms: Sequence[Gemm], rounds: int, doing: str, method: Method = BURST
    ) -> dict[str, Turns]:
        """Have every trusted card of the model take the same turns at once. By UUID."""
        by_card = {
            card.device.uuid: Turns(model, tuple(gemms), rounds, method, only_on=card)
            for card in self.fleet.trusted(model)
        }
        self.run(list(by_card.values()), doing)
        return by_card

    def _rate(self, model: str, gemm: Gemm) -> None:
        if len(self.fleet.trusted(model)) > 1:
            by_card = self.run_on_each_card(model, [gemm], RATING_ROUNDS, RATING)
            samples = {uuid: turns.believed().get(gemm) for uuid, turns in by_card.items()}
            self.choice.rate(model, {u: combine(own).tflops for u, own in samples.items() if own})

    def _take(self, placements: Sequence[Placement], doing: str) -> None:
        done = 0

        def count_one() -> None:
            nonlocal done
            done += 1

        def all_done() -> bool:
            self.fleet.watcher.status(f"{doing}: {done}/{len(placements)}")
            return done == len(placements)

        for turns, card in placements:
            refusals = {gemm: self.views.refusal(turns.model, gemm) for gemm in turns.gemms}
            turns.refused = {gemm: why for gemm, why in refusals.items() if why}
            turns.card, turns.samples = card, {}
            turns.card_left = turns.unmatched = False
            TurnTaker(turns, self.jobs, self.devices[turns.model], count_one).submit_next()
        self.fleet.run_until(all_done)

    def _to_repeat(
        self, movable: Sequence[Turns], tried: set[tuple[Turns, str]]
    ) -> list[Placement]:
        """The turns that need another card, each with one that it has not been sent to."""
        suppliers = {model: self.choice.suppliers(model) for model in self.devices}
        placements: list[Placement] = []
        for turns in movable:
            if not (cards := suppliers[turns.model]):
                continue
            if turns.samples and turns.card:
                turns.unmatched = not self.choice.is_matched(turns.card)
            untried = [card for card in cards if (turns, card.device.uuid) not in tried]
            if untried and (turns.doubted or turns.unmatched or turns.card_left):
                card = untried[len(placements) % len(untried)]  # so that they spread out
                tried.add((turns, card.device.uuid))
                placements.append((turns, card))
        return placements
