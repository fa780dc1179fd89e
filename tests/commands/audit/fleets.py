"""Modelled cards with real output bits, for the in-process fleet."""

import json
import math
import os
from collections import Counter
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

import msgspec
import numpy as np

import fleetsearch
from fleetsearch.backends.base import CardTests
from fleetsearch.records.card_tests import LinkTest, MemoryTest, SmTest
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.health import Health
from fleetsearch.records.history import History
from fleetsearch.records.reading import Throttle
from fleetsearch.records.shape import Shape
from tests.inprocess import in_process
from tests.modelled import Model, Modelled, ModelledProduct

BACKEND = "tests.commands.audit.fleets:Audited"
VARIABLE = "AUDITED_CARDS"
SHAPES = [Shape(32, 32, 32), Shape(32, 64, 16)]
TFLOPS = 1.0  # of a perfect shape; these small ones reach about 2% of it
PCIE = {"generation": 5, "width": 16, "max_generation": 5, "max_width": 16}


@dataclass
class Traits:
    """How one card differs from a perfect one. Moments are seconds of its own load."""

    speed: float = 1.0
    bandwidth: float = 1.0
    noise: float = 0.0  # drawn once for each job, so that sampling cannot average it away
    swing: float = 0.0  # of its power limiter, either way, with a period of a second
    slow: list = field(default_factory=list)  # from, until, and the share of its speed
    stutter: list | None = None  # every so often, for so long, the share of its speed
    throttled: list = field(default_factory=list)  # from, until, and the bits
    faults: dict = field(default_factory=dict)  # a FaultKind, by the number of the audit's product
    flip: list | None = None  # an element of C, and a bit of it
    flip_runs: list | None = None  # in which of the audit's runs; None: in all
    nan_runs: list = field(default_factory=list)
    idle_runs: list = field(default_factory=list)  # these write nothing
    hides_output: bool = False
    wrong_copy: bool = False
    kernel: str = "modelled"
    seed: int = 0
    # Fields of the records that it gives.
    health: dict = field(default_factory=dict)
    device: dict = field(default_factory=dict)
    history: dict = field(default_factory=dict)
    history_after: dict = field(default_factory=dict)
    memory: dict = field(default_factory=dict)
    sms: dict = field(default_factory=dict)
    link: dict = field(default_factory=dict)
    model: dict | None = None  # settings of tests.modelled.Model, in place of the environment's


_counts = Counter()  # of each card's products and runs, which outlive its workers
_traits = cache(json.loads)


@cache
def _matrices(shape, seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.standard_normal((rows, shape.k), "f") for rows in shape[:2])
    return a, b, (a.astype(float) @ b.T).astype("f")


class AuditedProduct(ModelledProduct):
    def __init__(self, card, shape, wrong, seed):
        super().__init__(card, shape, wrong)
        self.a, self.b, self.right = _matrices(shape, seed)
        self.c, self.kernel = np.zeros_like(self.right), card.traits.kernel
        self.speed = card.traits.speed * card.jitter()

    def poison(self):
        self.c.fill(np.nan)

    def run(self, count):
        traits, number = self.card.traits, self.card.count("runs")
        if number not in traits.idle_runs:
            self.c[...] = self.right
        if traits.flip and (traits.flip_runs is None or number in traits.flip_runs):
            element, bit = traits.flip
            self.c.reshape(-1).view(np.uint32)[element % self.c.size] ^= np.uint32(1 << bit)
        if number in traits.nan_runs:
            self.c[-1, -1] = np.nan
        count /= self.speed * self.card.pace()
        return super().run(count) if count else 0.0

    def matrices(self):
        super().matrices()
        return None if self.card.traits.hides_output else (self.a, self.b, self.c)


class AuditedTests(CardTests):
    """They take as long as they are asked to."""

    def __init__(self, card):
        self.card, self.traits = card, card.traits

    def history(self):
        index = self.card.index
        facts = {"serial": f"S{index}", "pci_address": f"0000:{index % 8:02x}:00.0", "vbios": "1"}
        facts |= {"power_limit_w": 700, "default_power_limit_w": 700} | self.traits.history
        return msgspec.convert(
            facts | (self.traits.history_after if self.card.now_s else {}), History
        )

    def memory(self, seconds):
        self.card.rest(seconds)
        facts = {"tested_bytes": 2**30, "total_bytes": 2**30}
        return msgspec.convert(facts | self.traits.memory, MemoryTest)

    def sms(self, seconds, *, every_type):
        self.card.rest(seconds)
        facts = {"sm_count": 132, "covered": list(range(132)), "tiles": 1320}
        return msgspec.convert(facts | self.traits.sms, SmTest)

    def host_link(self, seconds):
        self.card.rest(seconds)
        facts = {"to_device_gbs": 50, "to_host_gbs": 50, "pcie": PCIE}
        return msgspec.convert(facts | self.traits.link, LinkTest)


class Audited(Modelled):
    def __init__(self, setup, index):
        self.traits = traits = Traits(**_traits(os.environ.get(VARIABLE, "{}")).get(str(index), {}))
        model = None if traits.model is None else Model(**{"tflops": TFLOPS} | traits.model)
        super().__init__(replace(setup, dtype="fp32"), index, model, [traits.seed, index])
        self.phase = self.rng.random()

    def count(self, what):
        """The number of this one. Controls, which leave `autotune` on, have none."""
        if self.autotune:
            return None
        _counts[self.index, what] += 1
        return _counts[self.index, what] - 1

    def jitter(self):
        return 1 + self.traits.noise * self.rng.standard_normal()

    def pace(self):
        traits, now_s = self.traits, self.now_s
        pace = 1 + traits.swing * math.sin(2 * math.pi * (now_s + self.phase))
        if traits.stutter and now_s % traits.stutter[0] < traits.stutter[1]:
            pace *= traits.stutter[2]
        return pace * math.prod(share for start, end, share in traits.slow if start <= now_s < end)

    def describe(self):
        return replace(super().describe(), **{"cache_bytes": 2**20} | self.traits.device)

    def prepare(self, shape, layout, seed):
        if kind := self.traits.faults.get(str(self.count("products"))):
            raise DeviceError(FaultKind(kind), "modelled")
        return AuditedProduct(self, shape, super().prepare(shape, layout, seed).wrong, seed)

    def probe(self, name, elements):
        moved = 8 * elements
        gbs = 1000 * self.traits.bandwidth * self.jitter() * (3 if moved <= 2**20 else 1)
        return SimpleNamespace(
            bytes_moved=moved,
            run=lambda count: count * moved / gbs / 1e9,
            correct=lambda: not self.traits.wrong_copy,
        )

    def card_tests(self):
        return AuditedTests(self)

    def read(self):
        reading = super().read()
        for start, end, bits in self.traits.throttled:
            if start <= self.now_s < end:
                reading = replace(reading, throttle=reading.throttle | bits)
        return reading

    def health(self):
        clean = {"ecc_corrected": 0, "xids": (), "remap_pending": False}
        return Health(**clean | {"ecc_uncorrected": self.ecc_errors} | self.traits.health)


@contextmanager
def installed(cards, first=0):
    """These Traits are the fleet, eight to a host. `first` is the first one's number."""
    described = {}
    for index, card in enumerate(cards):
        number = first + index
        place = {"host": f"host{number // 8}", "index": number % 8}
        device = place | {"uuid": f"GPU-modelled-{number}"} | card.device
        described[index] = asdict(replace(card, device=device, model=card.model or {}))
    _counts.clear()
    with mock.patch.dict(os.environ, {VARIABLE: json.dumps(described)}):
        yield {"backend": BACKEND, "slots": len(cards), "local": True}


@cache
def _folder():
    return TemporaryDirectory(prefix="audits-")


def audit_of(cards, *, first=0, **options):
    """A short audit of these Traits. The fleet must be the in-process one."""
    usual = {"time": 0.3, "shapes": SHAPES, "storage": f"sqlite:///{_folder().name}/audits.db"}
    usual["name"] = f"audit-{os.urandom(8).hex()}"
    with installed(cards, first) as fleet:
        return fleetsearch.audit(**usual | fleet | options)


def healthy(rng, count=64, spread=0.015, noise=0.01):
    """Cards whose rates and bandwidths have this standard deviation, and whose limiters swing.

    Two are 3% apart, as two H200s were, and one shows a stray hardware slowdown for 100 ms.
    """
    seed = int(rng.integers(2**31))
    cards = [
        Traits(*(1 + spread * rng.standard_normal(2)).tolist(), noise, swing=0.02, seed=seed)
        for _ in range(count)
    ]
    cards[0].speed, cards[1].speed = 1.0, 0.97
    stray_s = rng.uniform(0, 9)
    cards[rng.integers(count)].throttled = [[stray_s, stray_s + 0.1, Throttle.HARDWARE_SLOWDOWN]]
    return cards


def verdicts(audit):
    return [card.verdict for card in audit.cards]


def codes(audit_or_card):
    """Of its findings, but for remarks."""
    found = getattr(audit_or_card, "fleet_findings", audit_or_card.findings)
    return {each.code for each in found if each.grade != "pass"}


def last_of(*cards, **options):
    """The last card's record, once all the others have passed."""
    audit = audit_of(list(cards), **options)
    *others, last = audit.cards
    assert {card.verdict for card in others} <= {"pass"}, [card.reasons for card in others]
    assert audit.passed == (last.verdict in ("pass", "warn")), audit.findings
    return last


def reported(traits):
    """The record of a lone card whose other parts are sound."""
    return last_of(traits, time=0.03)


def side_by_side(groups, **options):
    """The cards of each group, from one audit in which it is a model and a host of its own."""
    cards = [
        replace(
            card, device={"model": f"Model {n}", "host": f"host{n:03}", "index": i} | card.device
        )
        for n, group in enumerate(groups)
        for i, card in enumerate(group)
    ]
    with in_process():
        records = iter(audit_of(cards, **options).cards)
    return [[next(records) for _ in group] for group in groups]
