"""A card is judged on its whole timeline, of which only a bounded record is kept."""

import operator
import re
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.commands.audit.timeline import Thinned, Timeline
from fleetsearch.records.audit import Load
from fleetsearch.records.json_text import to_json
from fleetsearch.records.reading import Reading, Throttle
from fleetsearch.records.results import Measurement, Window
from fleetsearch.records.shape import Shape
from tests.commands.audit.fleets import Traits, audit_of, codes, last_of, side_by_side, verdicts
from tests.inprocess import in_process

GOOD = Traits(hides_output=True)
BETWEEN_JOBS_S = 0.3  # in all. The audit counts it, and a modelled card does not
SLOWDOWN, BRAKE = Throttle.HARDWARE_SLOWDOWN, Throttle.POWER_BRAKE


@contextmanager
def modelled_time_only():
    """So that this machine's load moves no moment."""
    with mock.patch("time.monotonic", float), in_process():
        yield


def card(**traits):
    return Traits(hides_output=True, **traits)


@pytest.mark.parametrize(
    "peers", [[], pytest.param([GOOD], marks=pytest.mark.exhaustive)], ids=["alone", "in a pair"]
)
@pytest.mark.parametrize(
    ("traits", "time", "verdict", "code", "at_s"),
    [
        (card(slow=[[11, 99, 0.5]]), 15, "fail", "turned_slow", 11),
        (card(slow=[[8.4, 99, 0.88]]), 9, "fail", "turned_slow", 8.4),
        (card(stutter=[0.8, 0.1, 0.3]), 9, "fail", "slow_repeatedly", 3.2),
        (card(stutter=[4, 1.2, 0.87]), 15, "fail", "slow_repeatedly", 4),
        (card(slow=[[20, 32, 0.7]]), 45, "fail", "slow_spell", 20),
        (card(slow=[[4, 5, 0.7]]), 9, "warn", "slow_spell", 4),
        (card(slow=[[4, 4.1, 0.5]]), 9, "pass", "slow_spell", 4),
        (card(throttled=[[4, 4.1, SLOWDOWN]]), 9, "pass", "throttled", 4),
        (card(throttled=[[4, 4.1, BRAKE]]), 9, "warn", "throttled", 4),
        (card(throttled=[[4, 4.4, SLOWDOWN]]), 9, "warn", "throttled", 4),
        (card(throttled=[[4, 5.5, SLOWDOWN]]), 9, "fail", "throttled", 4),
    ],
)
def test_the_finding_says_when(peers, traits, time, verdict, code, at_s):
    with modelled_time_only():
        found = last_of(*peers, traits, time=time)
    (finding,) = [each for each in found.findings if each.code == code]
    assert (found.verdict, finding.grade) == (verdict, verdict), found.findings
    assert at_s - 0.1 <= finding.at_s <= at_s + BETWEEN_JOBS_S
    assert pytest.approx(finding.at_s, abs=0.06) in map(
        float, re.findall(r"([\d.]+) s", finding.text)
    )


@pytest.mark.parametrize(("share", "first_s"), [(0.5, 1.4), (0.86, 4.4)])
def test_whenever_a_lone_card_turns_slow_it_is_told_so(share, first_s):
    moments = np.arange(first_s, 8.5, 0.35).tolist()
    with modelled_time_only():
        groups = side_by_side([[card(slow=[[at_s, 99, share]])] for at_s in moments], time=9)
    for at_s, (found,) in zip(moments, groups, strict=True):
        finding = found.findings[0]
        assert (finding.code, finding.grade) == ("turned_slow", "fail"), (at_s, finding)
        late_s = 0.1 if share < 0.8 else 1.6  # a small step may show only on the next shape
        assert -0.1 <= finding.at_s - max(at_s, 3) <= late_s + BETWEEN_JOBS_S, at_s


def test_a_burn_in_finds_short_spells_that_the_mean_hides_and_keeps_little():
    found = last_of(card(stutter=[60, 0.6, 0.5]), time=300)
    assert (found.verdict, codes(found)) == ("fail", {"slow_repeatedly"})
    assert found.tflops > 0.99 * max(found.rounds_tflops)
    assert found.windows == pytest.approx(300 / 0.05, 0.05)
    assert len(to_json(found)) < 16_000


def test_a_card_that_slows_only_when_hot_needs_a_burn_in():
    hot = card(model={"heat_loss": 0.2, "heat_s": 30})
    assert last_of(GOOD, hot, time=1).verdict == "pass"
    assert "turned_slow" in codes(last_of(GOOD, hot, time=60))


def test_a_slow_start_is_seen_beside_like_cards():
    found = last_of(GOOD, card(slow=[[0, 10, 0.7]]), time=45)
    assert (found.verdict, found.findings[0].code) == ("fail", "slow_repeatedly")


@pytest.mark.parametrize(
    ("traits", "verdict"),
    [
        (card(model={"power_loss": 0.15, "heat_loss": 0.08}), "pass"),
        (card(model={"heat_loss": 0.5, "heat_s": 60}), "untested"),
        (card(slow=[[30, 99, 0.8]]), "untested"),
        (card(stutter=[2, 0.2, 0.3]), "untested"),
    ],
)
def test_cards_that_all_slow_down_do_not_pass_unless_it_is_the_usual_warming(traits, verdict):
    assert verdicts(audit_of([traits] * 2, time=60)) == [verdict] * 2


@pytest.mark.parametrize("quick", [False, True])
def test_the_recorded_h200s_pass_side_by_side(quick):
    """With their limiters' swings, and the dip in their first second."""
    traces = "h200-b-minute", "h200-a-cublas", "h200-a-numba"
    for name in traces:
        cards = [card(speed=speed, model={"limiter": {"name": name}}) for speed in (1, 0.965)]
        audit = audit_of(cards, time=None, quick=quick)
        assert [(each.verdict, each.spells.count) for each in audit.cards] == [("pass", 0)] * 2


def test_a_noisy_card_is_not_taken_for_one_that_stutters():
    cards = [card(model={"noise": 0.06}, seed=seed) for seed in range(4)]
    assert audit_of(cards, time=20).passed


@given(st.integers(1, 600), st.integers(2, 40))
def test_thinning_loses_no_item_and_keeps_their_order(count, most):
    kept = Thinned(most, operator.add)
    for number in range(count):
        kept.add([number])
    assert [number for item in kept.items for number in item] == list(range(count))
    assert min(count, most // 2) <= len(kept.items) <= most
    assert len({len(item) for item in kept.items[:-1]}) <= 1


@given(st.sets(st.integers(0, 299), max_size=40), st.floats(0.1, 0.79))
def test_every_deep_dip_is_counted_and_its_depth_survives_thinning(dips, share):
    shape, timeline = Shape(1000, 1000, 500), Timeline(2)
    windows = [Window(1e-3 / (share if i / 2 in dips else 1), 0.05, Reading()) for i in range(600)]
    for job, part in enumerate(np.split(np.arange(600), 5), 1):
        load = Load(Measurement(shape, "", "", "", 1), windows=tuple(windows[i] for i in part))
        timeline.add(load, job * 6.0, warm=True)
    spells, (series,) = timeline.slowdowns(), timeline.series()
    assert (spells.count, len(spells.listed)) == (len(dips), min(len(dips), 8))
    starts = [dip * 0.1 for dip in sorted(dips)]
    assert [each.start_s for each in spells.listed] == pytest.approx(starts[:-1][:7] + starts[-1:])
    assert min(series.lowest_tflops) == pytest.approx(share if dips else 1, 1e-3)
    assert len(series.at_s) <= 64
