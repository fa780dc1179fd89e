"""From finalists to a headline. The winner is measured afresh, so its figure has no luck in it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

from fleetsearch.hardware.figures import figure, flags
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.card_choice import CardRates, median_card
from fleetsearch.measuring.notes import why_no_figure
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, Measurement, combine
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.records.study import Figure, Finalist, Headline, StudyInfo
from fleetsearch.statistics.intervals import known_median
from fleetsearch.statistics.steady import BLOCK_S, whole_periods_s
from fleetsearch.worker.work import BURST, SUSTAINED, Method

FINALISTS = 6
SUSTAINED_RIVALS = 3  # for the burst's winner, in a search for the sustained rate
NEAR_BURST = 0.98  # on an H200 the order by burst predicts the sustained order to about 1%
WINNING_MARGIN = 1.005  # over the leader: one period's rate is known to about this
TURN_SETTLE_S = 0.1

ByCard = dict[str, Measurement]  # one product's results, by UUID


class Ranking(NamedTuple):
    """The outcome of a comparison, over the cards that ran every product."""

    products: dict[Gemm, float]  # their mean rates, the best first
    cards: CardRates


def rank(results: dict[Gemm, ByCard]) -> Ranking:
    """Compare the products on the same cards, so that no card's speed favours one."""
    if not (ran := {gemm: by_card for gemm, by_card in results.items() if by_card}):
        return Ranking({}, {})
    cards = set.intersection(*map(set, ran.values()))
    if not cards:  # each card failed something: compare what the most cards have in common
        fullest = max(ran.values(), key=len)
        cards = set(fullest)
        ran = {gemm: by_card for gemm, by_card in ran.items() if cards <= by_card.keys()}
    products = {gemm: geometric_mean(ran[gemm][card].tflops for card in cards) for gemm in ran}
    speeds = {card: geometric_mean(ran[gemm][card].tflops for gemm in ran) for card in cards}
    return Ranking(dict(sorted(products.items(), key=lambda item: -item[1])), speeds)


class Confirmation:
    """The measurements that turn one study's finalists into its headline."""

    def __init__(self, bench: Bench, info: StudyInfo) -> None:
        self._bench, self._info = bench, info
        self._notes: dict[str, None] = {}

    def headline(self, shapes: Sequence[Shape], layout: Layout = "nt") -> Headline:
        info, source = self._info, self._info.source
        backends = filter(None, (info.backend, traits_of(info.backend).vendor_rival))
        gemms = [Gemm(shape, layout, backend) for shape, backend in product(shapes, backends)]
        bursts = rank(self._time(gemms, source.comparing_samples, BURST, "comparing the finalists"))
        contenders = self._contenders(bursts.products)
        burst = self._first(contenders, source.figure_samples, BURST, "measuring the burst rate")
        own = self._own_burst(bursts.products, burst)
        sustained: ByCard = {}
        speeds_under_load: CardRates = {}
        if "sustained" in source.objectives:
            sustained, speeds_under_load = self._sustained(contenders, shapes[0])
        for card in self._bench.fleet.in_service(info.model):
            if not card.trusted:
                self._notes[why_no_figure(card)] = None
        burst_figure = self._figure(burst, bursts.cards)
        sustained_figure = self._figure(sustained, speeds_under_load or bursts.cards)
        self._note_other_cards(burst, burst_figure)
        self._note_other_cards(sustained, sustained_figure)
        return Headline(
            burst_figure,
            sustained_figure,
            [Finalist(g.shape, str(g.backend), rate) for g, rate in bursts.products.items()],
            [*burst.values(), *sustained.values()],
            list(self._notes),
            own_burst=self._figure(own, bursts.cards),
        )

    def _contenders(self, ranked: dict[Gemm, float]) -> dict[Gemm, float]:
        """The finalists that may win: the vendor's alone, while one of our answers is in doubt."""
        plans, device = self._bench.fleet.plans, self._bench.devices[self._info.model]
        if not any(plans.dropped(gemm, device).doubts_answers for gemm in ranked):
            return ranked
        return {gemm: rate for gemm, rate in ranked.items() if gemm.backend != self._info.backend}

    def _note_other_cards(self, results: ByCard, shown: Figure | None) -> None:
        """Note the warnings on the other cards, whose rates place the median."""
        for uuid, device in self._trusted_devices().items():
            if shown and uuid in results:
                for code, text in flags(results[uuid], device).items():
                    if code not in shown.flag_codes:
                        self._notes[f"On {device.name}, {text}."] = None

    def _own_burst(self, ranked: Iterable[Gemm], burst: ByCard) -> ByCard:
        """The best burst of the study's own backend, if another backend supplied the headline."""
        backend, rounds = self._info.backend, self._info.source.figure_samples
        if all(each.backend == backend for each in burst.values()):
            return {}
        own = [gemm for gemm in ranked if gemm.backend == backend]
        return self._first(own, rounds, BURST, f"measuring the {backend} kernel's best")

    def _sustained(
        self, bursts: dict[Gemm, float], searched_best: Shape
    ) -> tuple[ByCard, CardRates]:
        """The sustained winner's results, and the cards' speeds in the comparison, if one was held.

        The burst's winner goes first. Its run heats the cards and shows the limiter's period,
        so that the finalists can then be compared over whole periods. It usually wins again.
        """
        doing = "waiting for the sustained rate to settle"
        if not (held := self._first(bursts, 1, SUSTAINED, doing)):
            return {}, {}
        ran = next(iter(held.values()))
        leader = next(g for g in bursts if (g.shape, g.backend) == (ran.shape, ran.backend))
        to_beat = WINNING_MARGIN * geometric_mean(each.tflops for each in held.values())
        able = [gemm for gemm, rate in bursts.items() if gemm != leader and rate > to_beat]
        if not (rivals := self._rivals(able, bursts, leader, searched_best)):
            return held, {}
        period_s = known_median([each.period_s for each in held.values()])
        turn_s = whole_periods_s(BLOCK_S, period_s)
        turn = Method("sustained", settle_s=TURN_SETTLE_S, measure_s=turn_s, period_s=period_s)
        rates, speeds = rank(self._time([leader, *rivals], 1, turn, "comparing them under load"))
        winners = [
            gemm for gemm, rate in rates.items() if rate > WINNING_MARGIN * rates.get(leader, 0)
        ]
        return self._first(winners, 1, SUSTAINED, doing) or held, speeds

    def _rivals(
        self, ranked: list[Gemm], bursts: dict[Gemm, float], leader: Gemm, searched_best: Shape
    ) -> list[Gemm]:
        """The finalists that get a turn under load against the leader."""
        if self._info.settings.get("objective") == "sustained":
            return sorted(ranked, key=lambda gemm: gemm.shape != searched_best)[:SUSTAINED_RIVALS]
        # Another backend's kernel is the likeliest to use its energy differently.
        near = [gemm for gemm in ranked if bursts[gemm] > NEAR_BURST * bursts[leader]]
        return sorted(near, key=lambda gemm: gemm.backend == leader.backend)[:1]

    def _time(
        self, gemms: Sequence[Gemm], rounds: int, method: Method, doing: str
    ) -> dict[Gemm, ByCard]:
        """Have every card take the same turns. A product that fails on a card is left out there."""
        doing = f"{doing} on {self._info.label}"
        by_card = self._bench.run_on_each_card(self._info.model, gemms, rounds, doing, method)
        results: dict[Gemm, ByCard] = {gemm: {} for gemm in gemms}
        trusted = self._trusted_devices()
        staying = {uuid: turns for uuid, turns in by_card.items() if uuid in trusted}
        for uuid, turns in staying.items():
            for gemm, samples in turns.believed().items():
                results[gemm][uuid] = combine(samples)
        for uuid, turns in staying.items():  # a card that left is named with its own reason
            for gemm, why in turns.refused.items():
                where = f" on {trusted[uuid].name}" if results[gemm] else ""
                self._notes[f"{gemm.backend} was left out of a comparison{where}: {why}"] = None
        return results

    def _first(self, ranked: Iterable[Gemm], rounds: int, method: Method, doing: str) -> ByCard:
        """The fresh results of the best product that still runs."""
        results = (self._time([gemm], rounds, method, doing)[gemm] for gemm in ranked)
        return next(filter(None, results), {})

    def _trusted_devices(self) -> dict[str, Device]:
        return {
            card.device.uuid: card.device for card in self._bench.fleet.trusted(self._info.model)
        }

    def _figure(self, results: ByCard, earlier: CardRates) -> Figure | None:
        """The median card's figure, with the range of them all."""
        devices = self._trusted_devices()
        if not (rates := {card: each.tflops for card, each in results.items() if card in devices}):
            return None
        card = median_card(rates, earlier)
        found = figure(results[card], devices[card], self._info.peak_tflops)
        if len(rates) == 1:
            return found
        slowest, fastest = min(rates.values()), max(rates.values())
        return replace(found, cards=len(rates), slowest_tflops=slowest, fastest_tflops=fastest)
