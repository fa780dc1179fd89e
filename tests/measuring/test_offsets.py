"""Correcting trials by a reference shape."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.measuring.offsets import Offsets, top_trials
from fleetsearch.records.device import Device
from fleetsearch.records.results import Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, Study, StudyInfo, Trial


def trial(m, card, tflops, reference):
    shape = Shape(m, 1, 1)
    measured = Measurement(shape, "b", "bf16", card, shape.operations / tflops / 1e12)
    return Trial(m, shape, 0.0, 0.0, measured, reference)


@given(st.lists(st.tuples(st.floats(1, 100), st.floats(0.5, 2)), min_size=1, max_size=9))
def test_a_continued_studys_scores_do_not_depend_on_the_cards_or_their_drift(runs):
    trials = [trial(m, "a", rate * speed, 50 * speed) for m, (rate, speed) in enumerate(runs, 1)]
    scores, first_speed = Offsets(trials).scores(trials), runs[0][1]
    assert [scores[each.shape] for each in trials] == pytest.approx(
        [rate * first_speed for rate, _ in runs]
    )
    assert list(scores.values()) == sorted(scores.values(), reverse=True)


def test_a_trial_before_its_cards_first_reference_is_corrected_by_that_one():
    trials = [trial(1, "a", 10, 50), trial(2, "b", 6, None), trial(3, "b", 4, 25)]
    trials.append(trial(4, "never rated", 7, None))
    scores = {shape.m: score for shape, score in Offsets(trials).scores(trials).items()}
    assert scores == pytest.approx({1: 10, 2: 12, 3: 8, 4: 7})


def test_the_top_trials_are_ranked_as_corrected_and_come_from_trusted_cards():
    trials = [trial(1, "a", 10, 50), trial(2, "b", 6, 25), trial(3, "wrong", 99, 50)]
    cards = {"wrong": Card(Device("wrong", "GPU", "bf16"), wrong_answers=1)}
    study = Study("s", StudyInfo("search", "b", "bf16", "GPU", "gpu"), trials, cards)
    assert [each.shape.m for each in top_trials(study)] == [2, 1]


def test_one_odd_reference_moves_nothing_and_two_do():
    offsets, seen = Offsets([]), []
    for tflops in 50, 50, 50, 40, 40:
        offsets.record("a", tflops)
        seen.append(offsets.current("a"))
    assert seen == [50, 50, 50, 50, 40]


@pytest.mark.parametrize(("trial_s", "every"), [(0.01, 200), (0.25, 26), (5, 6), (100, 3)], ids=str)
def test_the_reference_is_due_every_25_trials_but_between_2_and_30_seconds_apart(trial_s, every):
    offsets = Offsets([])
    due = [number for number in range(2 * every + 1) if offsets.due("a", number * trial_s)]
    assert due == [0, every, 2 * every]
