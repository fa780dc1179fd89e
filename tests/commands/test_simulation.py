"""Every measuring command, on random fleets with random faults, time limits and signals.

Whatever happens, a run ends in a result or a clear error, no trial is lost or counted twice, every
figure is true of its card, and no healthy card is blamed. A failure is repeated by its seed.
"""

import random
import signal
from collections import Counter
from dataclasses import dataclass

import pytest

import fleetsearch
from fleetsearch.fleet.interrupt import SIGNALS
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import CardState
from tests.commands.audit.fleets import BACKEND, VARIABLE
from tests.modelled import Model

SEEDS = [
    *range(2),
    *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 40)),
]
ALL_M = range(40, 168, 8)
SIZES = {"m": list(ALL_M), "n": 32, "k": 32}
CRASHES = [700, 719, "exit", "segfault"]


@dataclass
class World:
    """One random fleet, and what is known to be true of it."""

    rng: random.Random
    device: Model
    healthy: set  # the indexes of the cards with no fault of their own
    bad_m: list  # a product of these fails on every card
    signalled: bool = False

    @property
    def undisturbed(self):
        """Whether nothing excuses a command from giving its whole result."""
        return bool(self.healthy) and not self.signalled

    def run(self, command, **options):
        """The command's results, also those that a signal or an error cut short."""
        try:
            return command(backend=BACKEND, slots=len(self.device.speeds), local=True, **options)
        except KeyboardInterrupt as stop:
            assert self.signalled
            return stop.results
        except fleetsearch.RunError as error:
            assert not self.undisturbed, error  # noqa: PT017
            assert len(str(error).splitlines()) == 1  # noqa: PT017
            return error.results

    def check_figure(self, shape, tflops, uuid):
        index = int(uuid.rpartition("-")[2])
        assert tflops == pytest.approx(self.device.rate(shape, index))

    def check_stored(self, name):
        """What holds for a study of any kind."""
        study = fleetsearch.load_study(name)
        assert [trial.number for trial in study.trials] == list(range(len(study.trials)))
        assert all(trial.finished for trial in study.trials)
        assert all(bool(trial.measurement) != bool(trial.verdict) for trial in study.trials)
        for card in study.cards.values():
            if card.device.index in self.healthy and card.device.model != "unknown":
                assert card.trusted
                assert card.state not in (CardState.QUARANTINED, CardState.UNTESTED), card.reason
        for each in study.measurements:
            self.check_figure(each.shape, each.tflops, each.card)
        return study


@pytest.fixture(params=SEEDS)
def world(request, model, hosts, monkeypatch):
    rng = random.Random(f"{request.node.originalname} {request.param}")
    cards = range(rng.choice([1, 2, 3, 5, 8]))
    faulty = [card for card in cards if rng.random() < 0.25]
    bad_m = rng.sample(ALL_M, rng.choice([0, 0, 1, 3]))
    faults = [{"do": rng.choice(CRASHES), "m": bad_m}]
    for card in faulty:
        when = rng.choice([{}, {"times": 1}, {"times": 3}, {"shapes": 0.3}, {"open": True}])
        action = rng.choice(CRASHES if "open" in when else [*CRASHES, 214, "hang", "wrong", "ecc"])
        faults.append({"do": action, "card": [card]} | when)
    device = model(
        tflops=0.05,
        speeds=[rng.uniform(0.99, 1.01) for _ in cards],
        open_s=[rng.choice([0, 0, rng.uniform(0, 1), rng.uniform(0, 12)]) for _ in cards],
        faults=faults,
    )
    monkeypatch.setenv(VARIABLE, "{}")
    world = World(rng, device, set(cards) - set(faulty), bad_m)

    steps_left, wait = rng.choice([-1, -1, rng.randrange(30), rng.randrange(300)]), hosts.wait

    def wait_and_signal(tasks, seconds):
        nonlocal steps_left
        if steps_left == 0:
            world.signalled = True
            signal.raise_signal(rng.choice(SIGNALS))
        steps_left -= 1
        return wait(tasks, seconds)

    monkeypatch.setattr(hosts, "wait", wait_and_signal)
    before = {number: signal.signal(number, signal.default_int_handler) for number in SIGNALS}
    yield world
    for number, handler in before.items():
        signal.signal(number, handler)


def test_search(world):
    limit = world.rng.choice([{}, {"trials": 6}, {"time": 1}, {"time": 5}])
    sampler = world.rng.choice(["grid", "random", "guided"])
    studies = world.run(fleetsearch.search, **SIZES, **limit, sampler=sampler, study="s")
    if not studies:
        assert not world.undisturbed
        return
    study = world.check_stored("s")
    assert study.trials == studies[0].trials
    assert len(study.incidents) == len(studies[0].incidents)
    assert max(Counter(each.shape for each in study.measurements).values(), default=1) == 1
    ran = {(Shape(*run["shape"]), run["card"]) for run in world.device.log() if run["shape"]}
    for each in study.measurements:
        assert (each.shape, study.cards[each.card].device.index) in ran
    if world.undisturbed and "trials" in limit:
        assert len(study.measurements) == 6
    if world.undisturbed:
        burst = study.headline.burst
        assert study.trusts(burst.measurement.card)
        world.check_figure(burst.measurement.shape, burst.tflops, burst.measurement.card)


def test_measure(world):
    objective = world.rng.choice(["burst", "burst", "sustained"])
    all_m = sorted(world.rng.sample(ALL_M, 8 if objective == "burst" else 2))
    all_m.append(8)  # at least one row can be measured
    rows = world.run(fleetsearch.measure, **SIZES | {"m": all_m}, objective=objective)
    if rows is None:
        assert not world.undisturbed
        return
    assert sorted(rows.m) == sorted(all_m)
    measured = rows[rows.tflops.notna()]
    for row in measured.itertuples():
        world.check_figure((row.m, row.n, row.k), row.tflops, row.card)
    if world.undisturbed:
        assert set(measured.m) == set(all_m) - set(world.bad_m)


def test_audit(world):
    time = world.rng.choice([0.1, 0.5, 2])
    audit = world.run(fleetsearch.audit, m=32, n=32, k=32, time=time, name="a")
    if audit is None:
        assert world.signalled
        return
    verdicts = {card.device.index: card.verdict for card in audit.cards}
    allowed = {"pass", "untested"} if world.signalled else {"pass"}
    assert {verdicts.get(index, "untested") for index in world.healthy} <= allowed
    assert not (audit.passed and world.signalled)
    if not world.signalled:
        world.check_stored("a")


def test_roofline(world):
    rooflines = world.run(fleetsearch.roofline, **SIZES | {"m": [8, *ALL_M[:3]]}, name="r")
    if not rooflines:
        assert not world.undisturbed
        return
    study = world.check_stored("r")
    explained = [each.measurement for each in rooflines[0].shapes]
    assert all(study.trusts(each.card) for each in [*explained, *rooflines[0].compute.values()])
    if world.undisturbed:
        absent = {8, *ALL_M[:3]} - {each.shape.m for each in explained}
        assert all(f"{m}x32x32" in " ".join(rooflines[0].notes) or not explained for m in absent)
        assert absent <= set(world.bad_m) or rooflines[0].device.index not in world.healthy


def test_advise(world):
    advice = world.run(fleetsearch.advise, m=136, n=32, k=32, tolerance="10%")
    assert advice or not world.undisturbed
    for note in advice[0].notes if advice else ():
        accuses = "quarantined" in note or "wrong answer" in note
        assert not (accuses and any(f"GPU-modelled-{card})" in note for card in world.healthy))
