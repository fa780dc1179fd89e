"""Timing products across a fleet, on warm cards whose answers can be trusted."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

from fleetsearch.backends.registry import BUILT_IN
from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.fleet.jobs import Job
from fleetsearch.measuring.like_cards import like_cards
from fleetsearch.measuring.turns import Turns
from fleetsearch.measuring.warm_up import busy_shapes, warmed
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, combine
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Verdict
from fleetsearch.statistics.turns import in_turns
from fleetsearch.worker import work
from fleetsearch.worker.session import Session
from fleetsearch.worker.work import BURST, Method

BUILD_S = 150.0  # a backend or type that is new to a worker may have kernels to compile
BUILT_AHEAD = 500  # products, whose kernels serve most of the others too
RATING_ROUNDS = 3

Variety = tuple[str, str, str]  # a device model, a backend and a type


@dataclass
class Bench:
    fleet: Fleet
    peak_tflops: float | None = None  # the user's, for the fleet's own type
    devices: dict[str, Device] = field(default_factory=dict)  # one card of each model
    _varieties: dict[Variety, Device | str] = field(default_factory=dict)  # or why it cannot be had
    _opened: set[tuple[str, Variety]] = field(default_factory=set)  # by UUID
    _rates: dict[str, dict[str, float]] = field(default_factory=dict)  # by model and UUID
    _like: dict[str, set[str]] = field(default_factory=dict)  # by model
    _cold: list[str] = field(default_factory=list)

    def open(self) -> list[Card]:
        """Wait for every device, and return those in service."""
        cards = self.fleet.open_all()
        self.devices = {card.device.model: card.device for card in reversed(cards)}
        return cards

    def warm_up(self, cards: Sequence[Card]) -> None:
        """Also rate them on one product, so that later turns go to like cards."""
        heats = [
            Turns(d.model, (Gemm(next(busy_shapes(d)), scouting=True),), 1, warmed(BURST, d), card)
            for card in cards
            if not (d := self.devices[card.device.model]).can.self_timed
        ]
        self.run(heats, "warming up")
        for heat in heats:
            if heat.only_on and isinstance(why := heat.outcome(heat.gemms[0]), str):
                name, shape = heat.only_on.device.name, heat.gemms[0].shape
                self._cold.append(f"{name} was not warmed up: {shape}: {why}")
        for model, gemm in {h.model: h.gemms[0] for h in heats if h.samples}.items():
            self._rate([card for card in cards if card.device.model == model], gemm)

    # ---- Single jobs ----

    def job(
        self,
        task: Callable[..., Any],
        device: Device,
        gemms: Sequence[Gemm] = (),
        busy_s: float = 0.0,
        *,
        pinned: bool = True,
        tag: Any = None,
    ) -> Job:
        """Work that times each of `gemms` once, and keeps the device busy for `busy_s` besides."""
        sizes = [
            gemm.shape._replace(m=gemm.batch * max(1, rows))
            for gemm in gemms
            for rows in gemm.groups or [gemm.shape.m]
        ]
        sizes = sizes[: len(gemms)] if self.fleet.options.trial_timeout else sizes
        deadline_s = self.fleet.deadline_s(sizes or [Shape(1, 1, 1)], device, busy_s)
        shape, card = gemms[0].shape if gemms else None, device.uuid if pinned else None
        return Job(task, device.model, deadline_s, shape, card, tag)

    def trial(self, gemm: Gemm, method: Method, device: Device) -> Job:
        """One Measurement from any card of the model, without the time that slow sensors take."""
        return self._timing(work.trial, gemm, method, device, 1, pinned=False)

    def sampling(
        self, gemm: Gemm, method: Method, device: Device, count: int = 1, *, pinned: bool = True
    ) -> Job:
        """A list of Measurements, or why another backend or type declines the product."""
        return self._timing(partial(work.samples, count=count), gemm, method, device, count, pinned)

    def _timing(
        self, task: Callable, gemm: Gemm, method: Method, device: Device, count: int, pinned: bool
    ) -> Job:
        typed = replace(device, dtype=gemm.dtype or device.dtype)
        peak = self.peak_tflops if typed == device else None
        task = partial(task, gemm=gemm, method=method, peak_tflops=peak)
        job = self.job(task, typed, [gemm] * count, count * method.busy_s(device), pinned=pinned)
        job.users_code = (gemm.backend or self.fleet.setup.backend) not in BUILT_IN
        return job

    # ---- Taking turns ----

    def run(self, all_turns: Sequence[Turns], doing: str) -> None:
        """Fill the turns in as they go, so that an interruption keeps what there is.

        What came from a card that then gave a wrong answer, went, or is unlike the others, is
        measured again where it can be.
        """
        self._open_varieties(all_turns)
        self._build_ahead(all_turns)
        self._rate_programs(all_turns)
        tried: set[tuple[Turns, str | None]] = set()
        left: list[tuple[Turns, Card | None]] = [(each, each.only_on) for each in all_turns]
        while left:
            cut_short = self._take(left, doing)
            peers = {model: self._peers(model) for model in {each.model for each in all_turns}}
            left = []
            for each in all_turns:
                if each.only_on or not (cards := peers[each.model]):
                    continue
                ran_on, like = each.card and each.card.device.uuid, self._like.get(each.model)
                each.unlike = bool(each.samples and like and ran_on not in like)
                untried = [card for card in cards if (each, card.device.uuid) not in tried]
                if untried and (each.doubted or each.unlike or each in cut_short):
                    card = untried[len(left) % len(untried)]
                    tried.add((each, card.device.uuid))
                    left.append((each, card))

    def _take(self, placed: Sequence[tuple[Turns, Card | None]], doing: str) -> set[Turns]:
        """One job at a time for each, on the card that ran its first. Returns those cut short."""
        running: dict[Job, tuple[Turns, Gemm, deque[tuple[Gemm, int]]]] = {}
        cut_short, ended = set(), 0

        def advance(turns: Turns, steps: deque[tuple[Gemm, int]]) -> bool:
            while steps:
                gemm, count = steps.popleft()
                if gemm not in turns.refused:
                    device = turns.card.device if turns.card else self.devices[turns.model]
                    job = self.sampling(gemm, turns.method, device, count, pinned=bool(turns.card))
                    running[self.fleet.submit(job)] = turns, gemm, steps
                    return True
            return False

        for turns, card in placed:
            turns.card, turns.samples, turns.unlike = card, {}, False
            turns.refused = {g: why for g in turns.gemms if (why := self._refusal(turns, g))}
            if not advance(turns, self._steps(turns)):
                ended += 1
        while running or self.fleet.recovering:
            self.fleet.watcher.status(f"{doing}: {ended}/{len(placed)}")
            for job in self.fleet.poll():
                turns, gemm, steps = running.pop(job)
                _collect(turns, gemm, job)
                if job.verdict == Verdict.NO_CARD:
                    cut_short.add(turns)
                if not advance(turns, steps):
                    ended += 1
        return cut_short

    def _steps(self, turns: Turns) -> deque[tuple[Gemm, int]]:
        """A job holds one product, so that a fault names the right one. A program runs once."""
        order = in_turns(turns.gemms, turns.rounds)
        if self.devices[turns.model].can.runs_apart:
            return deque((gemm, 1) for gemm in order)
        return deque((gemm, len(list(same))) for gemm, same in groupby(order))

    # ---- Other backends and types ----

    def device(self, model: str, backend: str | None = None, dtype: str | None = None) -> Device:
        """The model as that backend sees it with that type, once turns have used them."""
        own = self.devices[model]
        found = self._varieties.get(
            (model, backend or self.fleet.setup.backend, dtype or own.dtype)
        )
        return found if isinstance(found, Device) else replace(own, dtype=dtype or own.dtype)

    def _variety(self, turns: Turns, gemm: Gemm) -> Variety:
        dtype = gemm.dtype or self.devices[turns.model].dtype
        return turns.model, gemm.backend or self.fleet.setup.backend, dtype

    def _open_varieties(self, all_turns: Iterable[Turns]) -> None:
        wanted = {
            (self._variety(each, gemm), each.only_on and each.only_on.device.uuid): None
            for each in all_turns
            for gemm in each.gemms
        }
        jobs = []
        for variety, only_on in wanted:
            model, backend, dtype = variety
            if (backend, dtype) == (self.fleet.setup.backend, self.devices[model].dtype):
                continue
            own = self.devices[model]
            if own.can.self_timed and dtype not in (own.dtype, *own.can.dtypes):
                self._varieties[variety] = f"the backend cannot be asked for {dtype}"
                continue
            task = partial(work.describe_other, backend=backend, dtype=dtype)
            for device in (card.device for card in self.fleet.in_service(model)):
                if only_on in (None, device.uuid) and (device.uuid, variety) not in self._opened:
                    self._opened.add((device.uuid, variety))
                    jobs.append(self.job(task, device, busy_s=BUILD_S, tag=variety))
        for job in self.fleet.run(jobs):
            found, own = job.value if job.passed else job.reason, self.devices[job.model]
            if not isinstance(found, Device):
                self._varieties.setdefault(job.tag, found)
            elif found.kind != own.kind and "other" not in (found.kind, own.kind):
                self._varieties.setdefault(job.tag, f"it drives {found.model}, not {own.model}")
            elif found.dtype != job.tag[2]:
                self._varieties.setdefault(job.tag, f"it multiplies {found.dtype} only")
            else:
                self._varieties[job.tag] = found

    def _build_ahead(self, all_turns: Sequence[Turns]) -> None:
        """Kernels compile side by side if they are asked for together. A host shares its cache."""
        wanted: dict[str, dict[Gemm, None]] = {}
        for each in all_turns:
            usable = (g for g in each.gemms if not self._refusal(each, g))
            wanted.setdefault(each.model, {}).update(dict.fromkeys(usable))
        hosts = {
            (card.device.host, model): card.device
            for model, gemms in wanted.items()
            for card in self.fleet.in_service(model)
            if len(gemms) > 1 and card.device.kind == "gpu"
        }
        jobs = [
            self.job(
                partial(Session.require, gemms=[*wanted[d.model]][:BUILT_AHEAD]), d, (), BUILD_S
            )
            for d in hosts.values()
        ]
        list(self.fleet.run(jobs))

    def _refusal(self, turns: Turns, gemm: Gemm) -> str | None:
        found = self._varieties.get(self._variety(turns, gemm))
        return found if isinstance(found, str) else None

    # ---- Which cards supply figures ----

    def _rate(self, cards: Sequence[Card], gemm: Gemm) -> None:
        if len(cards) > 1:
            model = cards[0].device.model
            races = {c.device.uuid: Turns(model, (gemm,), RATING_ROUNDS, only_on=c) for c in cards}
            self.run(list(races.values()), "comparing the cards")
            rated = {uuid: each.believed().get(gemm) for uuid, each in races.items()}
            self._rates[model] = {uuid: combine(s).tflops for uuid, s in rated.items() if s}
            self._peers(model)

    def _rate_programs(self, all_turns: Sequence[Turns]) -> None:
        """A program may run only the user's own sizes, so its cards are rated on the first."""
        for each in all_turns:
            can, model = self.devices[each.model].can, each.model
            if each.only_on or not can.self_timed or can.recorded or self._rates.get(model):
                continue
            if len(cards := self.fleet.trusted(model)) > 1:
                probe = Turns(model, each.gemms[:1], 1)
                self._take([(probe, None)], "comparing the cards")
                if probe.samples:
                    self._rate(cards, each.gemms[0])

    def _peers(self, model: str) -> list[Card]:
        """The trusted cards that are alike. Once they are all gone, others take their place."""
        trusted = {card.device.uuid: card for card in self.fleet.trusted(model)}
        if not trusted.keys() & self._like.get(model, ()):
            rates = {u: rate for u, rate in self._rates.get(model, {}).items() if u in trusted}
            if like := like_cards(rates):
                self._like[model] = like
                self.fleet.set_aside([card.device.uuid for card in self._unlike()])
        return [card for uuid, card in trusted.items() if uuid in self._like.get(model, trusted)]

    def _unlike(self) -> list[Card]:
        cards = (card for model in self._like for card in self.fleet.in_service(model))
        return [card for card in cards if card.device.uuid not in self._like[card.device.model]]

    # ---- What a reader must know ----

    def notes(self) -> list[str]:
        notes = [note for device in self.devices.values() for note in device.notes]
        notes += [*self.fleet.unserved, *self._cold, *self._left_out()]
        notes += [f"{host} did not join in time" for host in self.fleet.missing_hosts]
        for card in self.fleet.cards:
            if card.wrong_answers or card.state != CardState.READY:
                notes.append(why_no_figure(card))
        return notes

    def _left_out(self) -> list[str]:
        shares = []
        for card in self._unlike():
            rates, like = self._rates[card.device.model], self._like[card.device.model]
            if (rate := rates.get(card.device.uuid)) and not card.wrong_answers:
                shares.append(f"{card.device.name} ({rate / max(rates[u] for u in like) - 1:+.0%})")
        so_that = "So that rows can be compared, these cards of another speed were not used"
        return [f"{so_that}: {', '.join(shares)}"] if shares else []

    def faults(self) -> list[str]:
        """Without the shapes that were merely declined, whose results say so."""
        return [str(i) for i in self.fleet.incidents if i.verdict != Verdict.INFEASIBLE]


def why_no_figure(card: Card) -> str:
    if card.wrong_answers:
        return f"{card.device} gave a wrong answer, so it supplies no figure"
    return f"{card.device} is {card.state}: {card.reason or 'not in use'}"


def _collect(turns: Turns, gemm: Gemm, job: Job) -> None:
    turns.card = turns.card or job.ran_on
    if job.verdict == Verdict.INFEASIBLE:
        turns.refused[gemm] = str(job.failures[-1].incident.fault)
    elif not job.passed:
        turns.refused[gemm] = job.reason
    elif isinstance(job.value, str):
        turns.refused[gemm] = job.value
    else:
        turns.samples.setdefault(gemm, []).extend(job.value)
