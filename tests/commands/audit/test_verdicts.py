"""The audit's jobs, rounds and verdicts, on modelled cards."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleetsearch.commands.audit.verdicts import peers
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.reading import Throttle
from fleetsearch.records.shape import Shape
from tests.commands.audit.fleets import (
    SHAPES,
    Traits,
    audit_of,
    codes,
    healthy,
    last_of,
    side_by_side,
    verdicts,
)

GOOD = Traits()


def failing(**rule):
    return Traits(model={"faults": [rule]})


ODD_CARDS = [
    (Traits(speed=0.96), "pass", None, ""),
    (Traits(speed=0.94), "warn", "rate_below_peers", "6.0% below the median of 3"),
    (Traits(speed=0.905), "warn", "rate_below_peers", "9.5% below"),
    (Traits(speed=0.895), "fail", "rate_below_peers", "10.5% below"),
    (Traits(bandwidth=0.95), "warn", "bandwidth_below_peers", "memory bandwidth"),
    (Traits(bandwidth=0.85), "fail", "bandwidth_below_peers", "memory bandwidth"),
    (Traits(flip=[5, 0]), "fail", "bits_differ", "differ from those of 2 like cards"),
    (Traits(flip=[5, 0], flip_runs=[10]), "fail", "bits_changed", "changed in 1 of"),
    (Traits(nan_runs=[7]), "fail", "wrong_answer", "NaN"),
    (Traits(idle_runs=[7]), "fail", "wrong_answer", "unwritten"),
    (Traits(wrong_copy=True), "fail", "wrong_answer", "copy operator disagrees"),
    (Traits(hides_output=True), "pass", "answers_not_checked", "answers not checked"),
    (Traits(kernel="other"), "pass", None, ""),
    (Traits(kernel="other", flip=[5, 0]), "warn", "bits_differ", "another kernel"),
    (Traits(device={"versions": {"lib": "2"}}, flip=[5, 0]), "warn", "bits_differ", "versions"),
    (Traits(health={"ecc_corrected": 1}), "warn", "ecc_corrected", "corrected ECC"),
    (Traits(health={"ecc_uncorrected": 1}), "fail", "hardware_fault", "uncorrectable ECC"),
    (Traits(health={"xids": (31,)}), "warn", "xid", "Xid 31"),
    (Traits(health={"xids": (79,)}), "fail", "hardware_fault", "Xid 79"),
    (Traits(health={"remap_pending": True}), "fail", "remap_pending", "remap is pending"),
    (Traits(health={"remap_failed": True}), "fail", "hardware_fault", "remap failed"),
    (Traits(health={"xids": None}), "pass", "sensors_unknown", "unknown: Xid"),
    (Traits(model={"throttle": Throttle.POWER_CAP}), "pass", None, ""),
    (Traits(model={"throttle": 0x24}), "warn", "throttled", "software thermal"),
    (Traits(model={"throttle": 0x44}), "fail", "throttled", "hardware thermal"),
    (
        Traits(speed=0.5, health={"other_processes": 1}),
        "untested",
        "rate_below_peers",
        "shared",
    ),
    (Traits(faults={2: FaultKind.HANG}), "untested", "hang", "it hung"),
    (Traits(faults={2: FaultKind.HANG, 3: FaultKind.HANG}), "fail", "hang", "it hung"),
    (Traits(faults={2: FaultKind.POISONED}), "warn", "device_error", "not on the retry"),
    (Traits(faults=dict.fromkeys([2, 5], "poisoned")), "fail", "device_error", "2 faults"),
    (Traits(faults=dict.fromkeys([2, 5], "lost worker")), "warn", "device_error", "lost"),
    (Traits(faults=dict.fromkeys([2, 3], "lost worker")), "untested", "device_error", "lost"),
    (Traits(faults={2: FaultKind.WRONG_ANSWER}), "fail", "wrong_answer", "wrong answer"),
    (failing(do=2, m=[32]), "untested", "unfinished", "infeasible"),
    (failing(do=214), "fail", "hardware_fault", "error 214"),
    (Traits(speed=float("inf")), "fail", "device_error", "measured time was 0.0 s"),
]


@pytest.fixture(scope="module")
def trios():
    return side_by_side([[GOOD, GOOD, traits] for traits, *_ in ODD_CARDS])


@pytest.mark.parametrize("row", range(len(ODD_CARDS)), ids=lambda i: f"{i}-{ODD_CARDS[i][2]}")
def test_one_odd_card_among_good_ones(trios, row):
    (*others, card), (_, verdict, code, words) = trios[row], ODD_CARDS[row]
    assert [each.verdict for each in others] == ["pass"] * 2
    assert card.verdict == verdict, card.findings
    assert [each.code for each in card.findings[:1]] == ([code] if code else [])
    assert words in "; ".join(card.remarks if verdict == "pass" else card.reasons)
    assert bool(card.reasons) == (verdict != "pass")


def test_reasons_hold_only_why():
    card = last_of(GOOD, Traits(speed=0.5, hides_output=True, health={"xids": None}))
    assert card.reasons == ["the rate, 0.01141 TFLOP/s, is 50.0% below the median of 2 like cards"]
    assert card.remarks == ["answers not checked", "unknown: Xid"]


def test_an_impossible_rate_is_a_fault_and_sets_no_standard():
    good = Traits(model={"tflops": 40})  # about 1 on these shapes
    card = last_of(good, Traits(model={"tflops": 4000}), peak=1.2)
    assert (card.verdict, card.tflops, "impossible" in card.reasons[0]) == ("fail", None, True)


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2047), st.integers(0, 31), st.none() | st.integers(0, 17))
def test_any_flipped_bit_in_any_output_names_its_card(element, bit, run):
    odd = Traits(flip=[element, bit], flip_runs=None if run is None else [run])
    assert last_of(GOOD, GOOD, odd).verdict == "fail"


def test_of_two_cards_that_disagree_neither_passes_until_something_breaks_the_tie():
    pair = [GOOD, Traits(flip=[0, 0])]
    assert verdicts(audit_of(pair)) == ["untested", "untested"]
    assert verdicts(audit_of(pair, baseline=audit_of([GOOD]))) == ["pass", "fail"]
    assert verdicts(audit_of([*pair, Traits(kernel="other")])) == ["pass", "fail", "pass"]
    assert verdicts(audit_of([GOOD, Traits(flip=[0, 0], flip_runs=[4])])) == ["pass", "fail"]


def test_what_all_cards_or_a_whole_host_do_alike_is_not_held_against_the_hardware():
    unordered = [Traits(flip=[i, 0], flip_runs=[1, 5]) for i in range(3)]
    assert verdicts(audit_of(unordered)) == ["untested"] * 3
    assert verdicts(audit_of([Traits(speed=float("inf"))] * 3)) == ["untested"] * 3
    other_host = audit_of([GOOD] * 8 + [Traits(flip=[0, 0])] * 2)
    assert verdicts(other_host) == ["pass"] * 8 + ["untested"] * 2


def test_nan_on_every_card_fails_them_all():
    audit = audit_of([Traits(nan_runs=[2])] * 2)
    assert verdicts(audit) == ["fail"] * 2
    assert "suspect the software" in audit.cards[0].reasons[0]


def test_one_of_a_pair_can_be_named_and_a_fast_card_condemns_nobody():
    assert verdicts(audit_of([GOOD, Traits(speed=0.88)])) == ["pass", "fail"]
    assert verdicts(audit_of([GOOD, GOOD, Traits(speed=1.08)])) == ["pass"] * 3
    assert verdicts(audit_of([GOOD] + [Traits(speed=0.8)] * 3)) == ["pass"] + ["warn"] * 3


def test_a_card_within_a_wide_spread_does_not_warn():
    cards = [Traits(speed=speed) for speed in np.linspace(0.94, 1.06, 8).tolist()]
    assert verdicts(audit_of(cards)) == ["pass"] * 8


def test_a_slow_host_is_named_though_it_hides_in_the_spread():
    speeds = np.linspace(0.985, 1.015, 8).tolist()
    audit = audit_of([Traits(speed=s * host) for host in (1, 0.95) for s in speeds])
    assert verdicts(audit) == ["pass"] * 8 + ["warn"] * 8
    assert audit.findings[0] == "On host1, the rate is 5.0% below the median of 2 hosts"


def test_every_card_is_loaded_alike_in_the_confirming_rounds_too():
    calm, doubted = audit_of([GOOD] * 3), audit_of([GOOD, GOOD, Traits(bandwidth=0.8)])
    for audit, rounds, seconds in (calm, 2, 0.3), (doubted, 4, 0.5):
        assert [len(card.rounds_tflops) for card in audit.cards] == [rounds] * 3
        assert [card.loaded_s for card in audit.cards] == pytest.approx([seconds] * 3, 0.01)


@pytest.mark.parametrize(("quick", "load_s", "most_s"), [(False, 9, 3.4), (True, 1.5, 0.3)])
def test_the_cards_time_does_not_grow_with_their_number(quick, load_s, most_s, monkeypatch):
    rests = []
    monkeypatch.setattr("tests.commands.audit.fleets.Audited.rest", lambda card, s: rests.append(s))
    cards = audit_of([GOOD] * 3, time=None, quick=quick).cards
    assert [card.loaded_s for card in cards] == pytest.approx([load_s] * 3, 0.05)
    assert sum(rests) / 3 == pytest.approx(most_s)
    assert cards[0].outputs_compared > 20 * load_s
    tests = cards[0].sm_test, cards[0].link_test, cards[0].memory_test
    assert [each is not None for each in tests] == [True, True, not quick]


def test_too_few_cards_fail_the_audit_and_the_summary_says_so():
    short = audit_of([GOOD] * 3, expect=4, min_tflops=1e-3)
    assert (short.passed, short.findings) == (False, ["Found 3 of the 4 cards expected"])
    assert short.summary == "The audit did not pass: 1 missing, 3 pass."
    assert audit_of([GOOD] * 2, expect=2).passed
    assert codes(audit_of([GOOD] * 2, expect=1)) == {"too_many_cards"}


def test_a_host_that_never_joined_fails_the_audit(monkeypatch):
    monkeypatch.setattr("fleetsearch.fleet.connect._await_hosts", lambda *_: ["host9"])
    audit = audit_of([GOOD])
    assert (audit.passed, codes(audit)) == (False, {"host_missing"})
    assert "a host is missing" in audit.summary


def test_a_card_that_never_opened_does_not_pass():
    card = last_of(GOOD, failing(do=46, open=True))
    assert (card.verdict, "cannot be opened" in card.reasons[0]) == ("untested", True)


def test_strict_counts_a_warning_but_no_remark():
    assert audit_of([GOOD, Traits(hides_output=True)], strict=True).passed
    audit = audit_of([GOOD, Traits(speed=0.93)], strict=True)
    assert (audit.passed, verdicts(audit)) == (False, ["pass", "warn"])
    assert "--strict" in audit.summary


def test_slices_and_other_models_are_not_ranked_against_whole_cards():
    unknown = {"ecc_uncorrected": None, "xids": None, "remap_pending": None}
    slices = [
        Traits(sms / 132, sms / 132, flip=[sms, 0], health=unknown, device=device)
        for i, sms in enumerate([16, 16, 32])
        for device in [{"uuid": f"MIG-{i}", "sm_count": sms}]
    ]
    whole = Traits(device={"sm_count": 132})
    audit = audit_of([whole] * 4 + slices + [Traits(speed=0.3, device={"model": "Older"})])
    assert verdicts(audit) == ["pass"] * 8
    assert audit.cards[4].remarks == ["unknown: ECC, Xid, row remaps"]


def test_a_whole_card_that_lacks_sms_is_still_compared():
    whole = Traits(device={"sm_count": 132})
    card = last_of(whole, whole, Traits(speed=0.86, device={"sm_count": 114}))
    assert (card.verdict, codes(card)) == ("fail", {"rate_below_peers", "sms_missing"})


def test_a_slow_card_with_other_software_says_so():
    new, old = ({"versions": {"driver": version}} for version in ("580", "535"))
    cards = Traits(device=new), Traits(device=new), Traits(speed=0.95, device=old)
    assert last_of(*cards).remarks == ["unlike most like cards, it runs driver 535"]


def test_a_shape_that_no_card_can_run_is_left_out_unless_it_is_the_last():
    cards, big = [failing(do=2, m=[48])] * 2, Shape(48, 32, 32)
    audit = audit_of(cards, shapes=[big, *SHAPES])
    assert (audit.passed, audit.shapes) == (True, {"Modelled GPU": SHAPES})
    assert "48x32x32 was left out: no Modelled GPU can run it" in audit.findings
    assert verdicts(audit_of(cards, shapes=[big])) == ["untested"] * 2


@pytest.mark.exhaustive
def test_a_realistic_fleet_of_64():
    cards = healthy(np.random.default_rng(0))
    cards[5], cards[40] = replace(cards[5], speed=0.88), replace(cards[40], speed=0.93)
    found = verdicts(audit_of(cards, time=3))
    assert (found[5], found[40], found.count("pass")) == ("fail", "warn", 62)


def test_few_healthy_fleets_of_64_get_a_warning():
    """Two quantities a card, as in `healthy`, each in two rounds of two jobs."""
    rng, fleets = np.random.default_rng(0), 300
    tables = rng.normal(1, 0.015, (fleets, 2, 64, 1)) * rng.normal(1, 0.01, (fleets, 2, 64, 4))
    grades = [
        {each.grade for table in pair for each in peers.standings(dict(enumerate(table))).values()}
        for pair in tables.tolist()
    ]
    assert not any("fail" in each for each in grades)
    assert sum(1 for each in grades if "warn" in each) < 0.05 * fleets


def test_noise_alone_fails_no_card():
    rng = np.random.default_rng(0)
    fleets = [dict(enumerate(np.exp(rng.normal(0, 0.1, (8, 4))).tolist())) for _ in range(200)]
    failed = [any(s.grade == "fail" for s in peers.standings(each).values()) for each in fleets]
    assert sum(failed) <= 4


ROUNDS = st.lists(st.floats(0.3, 1.2), min_size=4, max_size=4)


@given(st.lists(ROUNDS, min_size=1, max_size=9))
def test_no_card_is_graded_down_on_one_measurement(table):
    columns = [sorted(column) for column in zip(*table, strict=True)]
    middles = [column[len(column) // 2] for column in columns]
    for card, standing in peers.standings(dict(enumerate(table))).items():
        limit = {"fail": 0.9001, "warn": 0.9501, "pass": np.inf}[standing.grade]
        assert sum(np.divide(table[card], middles) <= limit) >= 2


@given(st.lists(st.tuples(st.floats(0.3, 1.2), st.integers(2, 6)), min_size=1, max_size=12))
def test_a_slower_card_never_gets_a_better_grade_and_half_always_pass(cards):
    """However many rounds each one's host ran."""
    rates = {i: [speed] * rounds for i, (speed, rounds) in enumerate(sorted(cards))}
    grades = [each.grade for each in peers.standings(rates).values()]
    assert grades == sorted(grades, key=["fail", "warn", "pass"].index)
    assert grades.count("pass") >= len(grades) / 2
