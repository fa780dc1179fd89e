import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import betabinom

from fleetsearch.backends.nvidia.error_codes import cublas_fault_kind, cuda_fault_kind
from fleetsearch.fleet import blame
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.study import CardState, Incident, Verdict


def failure(card, healthy=True, kind=FaultKind.POISONED):
    return blame.Failure(Incident(card, card, None, Fault(kind, ""), 0.0), healthy)


@pytest.mark.parametrize(
    ("failures", "cards", "verdict"),
    [
        ([failure("a")], "ab", None),
        ([failure("a"), failure("b")], "abc", Verdict.SHAPE),
        ([failure("a"), failure("b", None)], "abc", Verdict.OPEN),
        ([failure("a"), failure("b", False)], "ac", None),
        ([failure("a"), failure("a")], "a", Verdict.SHAPE),
        ([failure("a"), failure("a")], "ab", None),
        ([failure("a", kind=FaultKind.INFEASIBLE)], "ab", Verdict.INFEASIBLE),
        ([failure("a", False, FaultKind.INFEASIBLE)], "b", None),
        ([failure("a", False)], "", Verdict.NO_CARD),
    ],
)
def test_verdicts(failures, cards, verdict):
    assert blame.judge(failures, list(cards)) == verdict


histories = st.lists(
    st.builds(failure, st.sampled_from("abc"), st.booleans(), st.sampled_from(FaultKind)),
    max_size=8,
)


@given(histories, st.sets(st.sampled_from("abc")))
def test_retries_are_bounded_and_only_healthy_cards_convict_a_shape(failures, cards):
    verdict = blame.judge(failures, cards)
    assert verdict != Verdict.OPEN
    if verdict is None:
        assert len(failures) < blame.MAX_FAILURES
        assert any(blame.may_run(card, failures, cards) for card in cards)
    if verdict == Verdict.SHAPE:
        assert sum(each.card_healthy for each in failures) >= 2


def strike_out(rates, runs, seed):
    rng, strikes = np.random.default_rng(seed), blame.Strikes()
    for run in range(runs):
        card = run % len(rates)
        if rng.random() >= rates[card]:
            strikes.passed(str(card), [])
        elif out := strikes.passed(str((card + 1) % len(rates)), [failure(str(card))]):
            return out[0], run // len(rates) + 1
    return None, None


def test_a_card_that_fails_what_others_pass_is_named_and_an_unlucky_one_is_not():
    for seed in range(20):
        assert strike_out([0.1] * 8, 1000, seed)[0] is None
        assert strike_out([0.02, 0.02, 0.5, 0.02], 400, seed)[0] == "2"
    card, attempts = strike_out([0, 1], 100, 0)
    assert card == "1"
    assert attempts <= 6


def test_error_codes():
    kinds = {
        2: "infeasible",
        700: "poisoned",
        999: "poisoned",
        214: "hardware",
        222: "setup",
        46: "busy",
    }
    assert {code: cuda_fault_kind(code) for code in kinds} == kinds
    assert [cublas_fault_kind(15), cublas_fault_kind(13)] == ["infeasible", "poisoned"]


def test_one_card_cannot_excuse_its_own_wrong_answers():
    a, b = (failure(card, kind=FaultKind.WRONG_ANSWER) for card in "ab")
    assert blame.wrong_everywhere([a, b])
    assert not blame.wrong_everywhere([a, a])


@pytest.mark.parametrize(
    ("kinds", "state"),
    [
        ([FaultKind.POISONED] * 4, CardState.QUARANTINED),
        ([FaultKind.HANG] * 2, CardState.QUARANTINED),
        ([FaultKind.POISONED, FaultKind.HANG, FaultKind.WRONG_ANSWER], CardState.QUARANTINED),
        ([FaultKind.BUSY] * 5 + [FaultKind.POISONED] * 4, CardState.QUARANTINED),
        ([FaultKind.HANG] + [FaultKind.DISK_FULL] * 3, CardState.UNTESTED),
    ],
)
def test_a_card_leaves_at_the_last_of_these_failed_controls_and_no_sooner(kinds, state):
    tally = blame.ControlTally()
    *before, last = (tally.failed(Fault(kind, "")) for kind in kinds)
    assert (any(before), last[0]) == (False, state)


def test_a_shape_that_fills_the_memory_of_two_hosts_is_infeasible_not_failing():
    full = [failure(card, kind=FaultKind.HOST_MEMORY) for card in "ab"]
    assert blame.judge(full, "abc") == Verdict.INFEASIBLE
    assert blame.judge([full[0], failure("b")], "abc") == Verdict.SHAPE
    assert blame.judge([full[0], failure("b", None, FaultKind.HOST_MEMORY)], "abc") == Verdict.OPEN


def test_a_job_is_given_up_after_six_failures():
    failures = [failure("a", healthy=False)] * 6
    assert (blame.judge(failures[1:], "b"), blame.judge(failures, "b")) == (None, Verdict.GAVE_UP)


@given(*[st.integers(0, 60)] * 4)
def test_the_chance_of_strikes_is_the_beta_binomial_tail(strikes, passes, others, their_passes):
    record = blame.Strikes()
    record.strikes.update(a=strikes, b=others)
    record.passes.update(a=passes, b=their_passes)
    law = betabinom(
        strikes + passes, others + blame.PRIOR_STRIKES, their_passes + blame.PRIOR_PASSES
    )
    tail = law.pmf(range(strikes, strikes + passes + 1)).sum()
    assert record._chance("a") == pytest.approx(tail, rel=1e-6, abs=0)
