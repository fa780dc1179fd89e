"""The rules that every command shares, each seen through the commands themselves."""

import shlex
import sys

import pytest

import fleetsearch
from fleetsearch.commands.search.proposer import Proposer
from fleetsearch.records.flags import Flag
from fleetsearch.records.reading import Throttle
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import CardState
from tests.commands.audit import fleets
from tests.modelled import BACKEND

SIZES = {"m": "1024:4096:256", "n": 1024, "k": 1024}
ONE = {"m": 1024, "n": 1024, "k": 1024}
SHAPE = Shape(**ONE)


def search(**options):
    return fleetsearch.search(**SIZES | {"backend": BACKEND, "sampler": "grid"} | options)[0]


def searched_rate(slots):
    return search(**ONE, slots=slots).headline.burst.tflops


def measured_rate(slots):
    return fleetsearch.measure(**ONE, backend=BACKEND, slots=slots).tflops[0]


def roofline_rate(slots):
    (roofline,) = fleetsearch.roofline(**ONE, backend=BACKEND, slots=slots)
    return roofline.shapes[0].measurement.tflops


EVERY_RATE = pytest.mark.parametrize("rate", [searched_rate, measured_rate, roofline_rate])


@EVERY_RATE
def test_a_card_is_woken_before_it_is_timed(model, rate):
    device = model(wake_s=0.2)
    assert rate(slots=1) == pytest.approx(device.rate(SHAPE))


def test_a_searchs_first_trials_run_on_woken_cards(model):
    device = model(wake_s=0.2)
    measured = search(slots=2, confirm=False).measurements
    assert [each.tflops for each in measured] == pytest.approx(
        [device.rate(each.shape) for each in measured]
    )


@EVERY_RATE
@pytest.mark.parametrize("speeds", [[0.6, 1, 1, 1], [1, 1, 1.3, 1]])
def test_the_median_card_supplies_the_figure(model, rate, speeds):
    device = model(speeds=speeds)
    assert rate(slots=4) == pytest.approx(device.rate(SHAPE, 1))


@EVERY_RATE
def test_a_card_that_gave_a_wrong_answer_supplies_no_figure(model, rate):
    device = model(speeds=[1.01, 1], faults=[{"do": "wrong", "card": [0], "times": 1}])
    assert rate(slots=2) == pytest.approx(device.rate(SHAPE, 1))


def test_each_trial_keeps_its_cards_rate_on_the_reference(model):
    device = model(speeds=[1, 0.5])
    study = fleetsearch.load_study(search(slots=2, confirm=False).name)
    indexes = [study.cards[trial.measurement.card].device.index for trial in study.trials]
    assert set(indexes) == {0, 1}
    assert [trial.reference_tflops for trial in study.trials] == pytest.approx(
        [device.rate(study.info.reference, index) for index in indexes]
    )


def test_the_sampler_is_told_rates_that_do_not_depend_on_the_card(model, monkeypatch):
    device, told, tell = model(speeds=[1, 0.5]), {}, Proposer.tell

    def listen(proposer, shape, score):
        told[shape] = score
        tell(proposer, shape, score)

    monkeypatch.setattr(Proposer, "tell", listen)
    study = search(slots=2, confirm=False)
    assert len({each.card for each in study.measurements}) == 2
    ratios = [score / device.rate(shape) for shape, score in told.items()]
    assert ratios == pytest.approx([ratios[0]] * 13)


def test_a_card_that_is_wrong_only_when_hot_gives_no_sustained_figure(model, monkeypatch):
    model(tflops=1)
    multiply = fleets.AuditedProduct.run

    def run(product, count):
        seconds = multiply(product, count)
        product.c[0, 0] += 100 * (product.card.loaded_s > 2)
        return seconds

    monkeypatch.setattr(fleets.AuditedProduct, "run", run)
    options = {"m": 32, "n": 32, "k": 32, "backend": fleets.BACKEND}
    assert fleetsearch.measure(**options).tflops[0] > 0
    with pytest.raises(fleetsearch.RunError) as failure:
        fleetsearch.measure(**options, objective="sustained")
    assert failure.value.results.tflops.isna().all()
    assert "wrong answer" in failure.value.results.attrs["faults"][0]


@pytest.mark.parametrize("source", ["doubted", "doubted.csv", "doubted.json"])
def test_compare_leaves_out_a_card_that_gave_a_wrong_answer(model, source):
    model()
    search(study="sound", confirm=False)
    model(speeds=[1, 3], faults=[{"do": "wrong", "card": [1], "m": [4096, 3840], "times": 1}])
    study = search(study="doubted", slots=2, confirm=False, m="1024:4096:256")
    for name in "doubted.csv", "doubted.json":
        fleetsearch.export("doubted", out=name)
    from_wrong_card = [each for each in study.measurements if not study.trusts(each.card)]
    assert from_wrong_card
    found = fleetsearch.compare("sound", source)
    assert (found.products, len(found.improvements)) == (13 - len(from_wrong_card), 0)


@pytest.mark.parametrize(("throttle", "healthy"), [(Throttle.POWER_CAP, True), (0, False)])
def test_half_the_top_clock_is_healthy_everywhere_if_the_power_cap_explains_it(
    model, throttle, healthy
):
    settings = {"clock_share": 0.5, "throttle": int(throttle)}
    model(**settings)
    headline = search(**ONE).headline
    row = fleetsearch.measure(**ONE, backend=BACKEND, objective="sustained").iloc[0]
    audit = fleets.audit_of([fleets.Traits(model=settings)])
    assert (Flag.SLOW_CLOCK not in headline.sustained.flag_codes) == healthy
    assert (not row.reason.startswith("throttled")) == healthy
    assert (fleets.verdicts(audit) == ["pass"]) == healthy


@pytest.mark.parametrize(("slots", "time"), [(8, 5), (3, 1)])
def test_a_card_that_opens_as_the_time_runs_out_spoils_no_headline(model, slots, time):
    model(open_s=[time * 0.55 * card for card in range(slots)], sleep_s=0.02)
    study = search(m="1024:4096:64", n="1024:2048:64", slots=slots, time=time)
    assert study.headline.burst
    assert study.headline.sustained
    assert not study.incidents


def test_the_control_has_the_layout_of_the_job_that_failed(folder):
    program = """
import sys
print('{"seconds": 1}')
sys.exit(sys.argv[1] == "2" or sys.argv[2] != "nn")
"""
    command = shlex.join([sys.executable, "-c", program, "{m}", "{layout}"])
    rows = fleetsearch.measure(m="1:4:1", n=8, k=8, command=command, layout="nn")
    assert list(rows.m[rows.seconds.isna()]) == [2]
    assert CardState.QUARANTINED not in " ".join(rows.attrs["notes"] + rows.attrs["faults"])
