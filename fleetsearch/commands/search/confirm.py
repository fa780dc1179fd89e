"""From finalists to a headline. What chooses the winner is never what is reported of it."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from fleetsearch.hardware.figures import figure
from fleetsearch.measuring.bench import Bench, why_no_figure
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, Measurement, combine
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.records.study import Card, Figure, Finalist, Headline, StudyInfo
from fleetsearch.statistics.intervals import known_median
from fleetsearch.statistics.steady import BLOCK_S, whole_periods_s
from fleetsearch.worker.work import BURST, SUSTAINED, Method

FINALISTS = 6
SOUGHT_RIVALS = 3  # for the burst's winner, in a search for the sustained rate
NEAR_BURST = 0.98  # on an H200 the order by burst predicts the sustained order to about 1%
UPSET = 1.005  # one period's rate is known to about this
TURN_SETTLE_S = 0.1

Row = dict[str, Measurement]  # by card
Table = dict[Gemm, Row]


def rank(table: Table) -> tuple[dict[Gemm, float], list[str]]:
    """The products' rates and the cards, best first, over the cards that ran every product."""
    most = max(map(len, table.values()), default=0)
    rows = {gemm: row for gemm, row in table.items() if row}
    if not rows:
        return {}, []
    cards = set.intersection(*map(set, rows.values()))
    if not cards:  # each card failed something: compare what the most cards have in common
        cards = set(next(row for row in rows.values() if len(row) == most))
        rows = {gemm: row for gemm, row in rows.items() if cards <= row.keys()}
    rates = {gemm: geometric_mean(row[c].tflops for c in cards) for gemm, row in rows.items()}
    speed = {card: geometric_mean(row[card].tflops for row in rows.values()) for card in cards}
    best_first = sorted(rates.items(), key=lambda item: -item[1])
    return dict(best_first), sorted(sorted(cards), key=lambda card: -speed[card])


class Confirmation:
    def __init__(self, bench: Bench, info: StudyInfo, device: Device) -> None:
        self.bench, self.info, self.device = bench, info, device
        self.notes: dict[str, None] = {}

    def headline(self, shapes: Sequence[Shape], layout: Layout = "nt") -> Headline:
        backends = ["numba", "cublas"] if self.info.backend == "numba" else [self.info.backend]
        gemms = [Gemm(shape, layout, backend) for shape in shapes for backend in backends]
        comparing, final = self._burst_rounds()
        rates, burst_cards = rank(self._time(gemms, comparing, BURST, "comparing the finalists"))
        burst = self._first(rates, final, BURST, "measuring the burst rate")
        own = self._own_burst(rates, burst, final)
        sustained: Row = {}
        sustained_cards: list[str] = []
        if not self.device.can.self_timed:
            sustained, sustained_cards = self._sustained(rates, shapes[0])
        for card in self.bench.fleet.in_service(self.device.model):
            if card.wrong_answers:
                self.notes[why_no_figure(card)] = None
        return Headline(
            self._figure(burst, burst_cards),
            self._figure(sustained, [*sustained_cards, *burst_cards]),
            [Finalist(gemm.shape, str(gemm.backend), rate) for gemm, rate in rates.items()],
            [*burst.values(), *sustained.values()],
            list(self.notes),
            own_burst=self._figure(own, burst_cards),
        )

    def _burst_rounds(self) -> tuple[int, int]:
        """To compare, and for the figure."""
        if self.device.can.recorded:  # the same time each time would make an interval of no width
            return 1, 1
        return (2, 5) if self.device.can.runs_apart else (3, 10)

    def _cards(self) -> list[Card]:
        return self.bench.fleet.trusted(self.device.model)

    def _own_burst(self, ranked: Iterable[Gemm], burst: Row, rounds: int) -> Row:
        """The best of the study's own backend, if another supplied the burst rate."""
        backend = self.info.backend
        if all(each.backend == backend for each in burst.values()):
            return {}
        own = [gemm for gemm in ranked if gemm.backend == backend]
        return self._first(own, rounds, BURST, f"measuring the {backend} kernel's best")

    def _sustained(self, bursts: dict[Gemm, float], searched_best: Shape) -> tuple[Row, list[str]]:
        """The winner's results, and the cards in the order that the comparison gave them.

        The burst's winner goes first. Its run heats the cards and shows the limiter's period,
        so that the finalists can then be compared over whole periods. It usually wins again.
        """
        doing = "waiting for the sustained rate to settle"
        if not (held := self._first(bursts, 1, SUSTAINED, doing)):
            return {}, []
        ran = next(iter(held.values()))
        leader = next(g for g in bursts if (g.shape, g.backend) == (ran.shape, ran.backend))
        to_beat = UPSET * geometric_mean(each.tflops for each in held.values())
        hopeful = [gemm for gemm, rate in bursts.items() if gemm != leader and rate > to_beat]
        if not (rivals := self._rivals(hopeful, bursts, leader, searched_best)):
            return held, []
        period_s = known_median([each.period_s for each in held.values()])
        turn_s = whole_periods_s(BLOCK_S, period_s)
        turn = Method("sustained", settle_s=TURN_SETTLE_S, measure_s=turn_s, period_s=period_s)
        rates, cards = rank(self._time([leader, *rivals], 1, turn, "comparing them under load"))
        winners = [gemm for gemm, rate in rates.items() if rate > UPSET * rates.get(leader, 0)]
        return self._first(winners, 1, SUSTAINED, doing) or held, cards

    def _rivals(
        self, ranked: list[Gemm], bursts: dict[Gemm, float], leader: Gemm, searched_best: Shape
    ) -> list[Gemm]:
        if self.info.settings.get("objective") == "sustained":
            return sorted(ranked, key=lambda gemm: gemm.shape != searched_best)[:SOUGHT_RIVALS]
        # Another backend's kernel is the likeliest to use its energy differently.
        near = [gemm for gemm in ranked if bursts[gemm] > NEAR_BURST * bursts[leader]]
        return sorted(near, key=lambda gemm: gemm.backend == leader.backend)[:1]

    def _time(self, gemms: Sequence[Gemm], rounds: int, method: Method, doing: str) -> Table:
        """Every card takes the same turns. A product that fails is left out."""
        cards = {
            card.device.uuid: Turns(self.device.model, tuple(gemms), rounds, method, card)
            for card in self._cards()
        }
        self.bench.run(list(cards.values()), f"{doing} on {self.info.label}")
        table: Table = {gemm: {} for gemm in gemms}
        trusted = {card.device.uuid for card in self._cards()}
        for uuid, turns in cards.items():
            for gemm, why in turns.refused.items():
                self.notes[f"{gemm.backend} was left out of a comparison: {why}"] = None
            for gemm, samples in turns.believed().items() if uuid in trusted else ():
                table[gemm][uuid] = combine(samples)
        return table

    def _first(self, ranked: Iterable[Gemm], rounds: int, method: Method, doing: str) -> Row:
        """The fresh results of the best product that still runs."""
        rows = (self._time([gemm], rounds, method, doing)[gemm] for gemm in ranked)
        return next(filter(None, rows), {})

    def _figure(self, results: Row, cards: list[str]) -> Figure | None:
        devices = {card.device.uuid: card.device for card in self._cards()}
        for card in cards:
            if card in results and card in devices:
                return figure(results[card], devices[card], self.info.peak_tflops)
        return None
