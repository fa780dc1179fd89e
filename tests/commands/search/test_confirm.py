"""The headline's statistics, with the real jobs run in this process on modelled cards."""

import itertools
from statistics import fmean

import numpy as np
import pytest

from fleetsearch.cli.summary import print_study
from fleetsearch.commands.search.confirm import Confirmation, rank
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.offsets import Offsets
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Study, StudyInfo, Trial
from tests.modelled import BACKEND, VARIABLE, Model, Modelled

EQUALS = [Shape(1024 * m, 2048, 2048) for m in range(1, 7)]


def headline(cards=1, shapes=EQUALS, backend=BACKEND, **settings):
    with Connection(FleetOptions(BACKEND, slots=cards)).open() as fleet:
        bench = Bench(fleet)
        device = bench.open()[0].device
        info = StudyInfo("search", backend, "bf16", device.model, "gpu", settings=settings)
        return Confirmation(bench, info).headline(shapes)


def use(monkeypatch, model):
    monkeypatch.setenv(VARIABLE, model.environment()[VARIABLE])
    return model


def test_the_headline_has_no_upward_bias_though_its_winner_was_lucky(monkeypatch):
    truth = use(monkeypatch, Model(noise=0.015)).rate(EQUALS[0])
    seeds, draw = itertools.count(), np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed=None: draw(seed or next(seeds)))
    headlines = [headline(2) for _ in range(60)]
    assert fmean(each.finalists[0].tflops for each in headlines) > 1.005 * truth
    assert fmean(each.burst.tflops for each in headlines) == pytest.approx(truth, rel=0.0015)
    assert fmean(each.sustained.tflops for each in headlines) == pytest.approx(truth, rel=0.001)
    intervals = [each.burst.interval for each in headlines]
    assert fmean(low <= truth <= high for low, high in intervals) >= 0.88


@pytest.mark.parametrize("period_s", [1.0, 1.6])
@pytest.mark.parametrize(("gain", "winner"), [(1.0, 0), (1.025, 1)])
def test_finalists_are_not_ranked_by_the_limiters_phase(monkeypatch, period_s, gain, winner):
    """The second is 0.9% slower in a burst, and under load either as much slower, or faster."""
    shapes, load = [Shape(2048, 2048, 4096), Shape(2048, 2048, 2560)], Modelled.load

    def frugal(card, operations, shape):
        loaded = shape == shapes[1] and operations > 50e-3 * card.model.tflops * 1e12
        return load(card, operations / gain if loaded else operations, shape)

    monkeypatch.setattr(Modelled, "load", frugal)
    rates = []
    for phase in range(10):
        limiter = {"name": "h200-b-minute", "skip_s": phase / 10, "slowed": period_s}
        use(monkeypatch, Model(limiter=limiter))
        found = headline(shapes=shapes)
        assert found.burst.measurement.shape == shapes[0]
        assert found.sustained.measurement.shape == shapes[winner]
        assert found.sustained.measurement.error <= 0.007
        rates.append(found.sustained.tflops)
    assert max(rates) / min(rates) < 1.005


def test_a_search_for_the_sustained_rate_tries_its_own_winner_under_load(monkeypatch):
    sought, load = Shape(2048, 2048, 1024), Modelled.load

    def cool(card, operations, shape):
        seconds = load(card, operations, shape)
        return seconds * card.run_share if shape == sought else seconds

    use(monkeypatch, Model(power_loss=0.15))
    monkeypatch.setattr(Modelled, "load", cool)
    found = headline(shapes=[sought, *EQUALS], objective="sustained")
    assert (found.burst.measurement.shape.k, found.sustained.measurement.shape) == (2048, sought)


@pytest.mark.parametrize(("ours", "theirs"), [(90, 100), (100, 90)])
def test_our_kernel_is_measured_afresh_when_cublas_supplies_the_headline(
    monkeypatch, capsys, ours, theirs
):
    class Either(Modelled):
        def __init__(self, setup, index):
            super().__init__(setup, index, Model(ours if setup.backend == "numba" else theirs))

    monkeypatch.setattr("fleetsearch.worker.session.backend_class", lambda *_: Either)
    found = headline(shapes=EQUALS[:2], backend="numba")
    info = StudyInfo("search", "numba", "bf16", "Modelled GPU", "gpu")
    print_study(Study("s", info, headline=found), "sqlite:///s.db")
    printed = capsys.readouterr().out
    if ours > theirs:
        assert (found.own_burst, "Our kernel" in printed) == (None, False)
    else:
        own = found.own_burst.measurement
        assert (found.burst.measurement.backend, own.backend, own.samples) == (
            "cublas",
            "numba",
            10,
        )
        assert "Our kernel: 87.27 TFLOP/s at " in printed
        assert "90.0% of the burst rate" in printed


def measured(shape, card, tflops):
    return Measurement(shape, "b", "bf16", card, shape.operations / tflops / 1e12)


def test_finalists_are_compared_on_the_same_cards():
    good, poor = map(Gemm, EQUALS[:2])
    table = {
        good: {"slow": measured(good.shape, "slow", 60)},
        poor: {c: measured(poor.shape, c, rate) for c, rate in (("slow", 50), ("fast", 100))},
    }
    rates, cards = rank(table)
    assert (list(rates), list(cards)) == ([good, poor], ["slow"])


def test_drift_does_not_favour_early_trials():
    offsets, trials = Offsets([]), []
    for number in range(300):
        speed, shape = 1 - number / 3000, Shape(number + 1, 8, 8)  # a tenth is lost by the end
        if offsets.due("card", now_s=number * 0.1):
            offsets.record("card", 100 * speed)
        result = measured(shape, "card", (103 if number == 290 else 100) * speed)
        trials.append(Trial(number, shape, 0, 1, result, offsets.current("card")))
    scores = offsets.scores(trials)
    assert next(iter(scores)).m == 291
    assert scores[trials[-1].shape] == pytest.approx(scores[trials[0].shape], rel=0.02)
