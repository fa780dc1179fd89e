"""An audit against an earlier one."""

import json
import sqlite3
from pathlib import Path

import pytest

import fleetsearch
from fleetsearch.commands.audit.baselines import read_baseline
from fleetsearch.storage.names import DEFAULT_STORAGE
from tests.commands.audit.fleets import Traits, audit_of, codes, last_of, verdicts
from tests.conftest import ROOT
from tests.modelled import BACKEND

GOOD = Traits()


def remarks(card):
    return {each.code: each.text for each in card.findings if each.grade == "pass"}


def test_each_card_is_held_to_its_own_past():
    before = audit_of([Traits(speed=1.1), GOOD, Traits(speed=0.96)])
    audit = audit_of(
        [Traits(speed=0.978), Traits(bandwidth=0.955), Traits(speed=0.96)], baseline=before
    )
    assert verdicts(audit) == ["fail", "warn", "pass"]
    assert audit.cards[0].reasons == [
        "the rate is 11.1% below its own 0.02510 TFLOP/s in the baseline"
    ]


def test_a_fleet_with_no_floor_that_is_slow_all_over_needs_a_baseline_or_a_minimum():
    before, slow = audit_of([GOOD] * 3), [Traits(speed=0.85)] * 3
    assert "not judged against a floor" in audit_of(slow).summary
    assert verdicts(audit_of(slow, baseline=before)) == ["fail"] * 3
    assert audit_of([GOOD] * 3, baseline=before).summary == "The audit passed: 3 pass."
    floor = 0.9 * before.cards[0].tflops
    assert verdicts(audit_of(slow, min_tflops=floor)) == ["fail"] * 3
    assert verdicts(audit_of([GOOD], min_tflops=floor)) == ["pass"]


def test_a_lone_card_whose_bits_are_not_those_of_its_past_fails():
    card = last_of(Traits(flip=[3, 0]), baseline=audit_of([GOOD]))
    assert (card.verdict, "its own in the baseline" in card.reasons[0]) == ("fail", True)


def test_a_missing_card_is_named_even_if_it_had_failed_but_not_if_it_was_not_asked_for():
    before = audit_of([GOOD, GOOD, Traits(speed=0.5)])
    audit = audit_of([GOOD] * 2, baseline=before)
    assert (audit.passed, audit.summary) == (False, "The audit did not pass: 1 missing, 2 pass.")
    assert "host0:2 (GPU-modelled-2), serial number S2," in audit.findings[0]
    assert audit_of([GOOD] * 2, baseline=before, devices="1").passed
    assert codes(audit_of([GOOD] * 2, baseline=before, devices="1,2")) == {"card_missing"}


def test_new_and_moved_cards_and_changed_drivers_are_named():
    old, new = ({"versions": {"driver": version}} for version in ("570", "580"))
    before = audit_of([Traits(device=old)] * 3)
    cards = [
        Traits(device=new, history={"vbios": "2"}),
        Traits(device=old, history={"pci_address": "0000:99:00.0"}),
        Traits(device=old | {"index": 5}),  # only its number has changed
        Traits(device=old, speed=0.85),
        Traits(device=old | {"model": "Newer"}),
    ]
    upgraded, moved, slow, newer, renumbered = audit_of(cards, baseline=before).cards
    assert remarks(upgraded)["driver_changed"] == "since the baseline, driver 570 is now 580"
    assert "VBIOS 1 is now 2" in remarks(upgraded)["versions_changed"]
    assert "from host0:1, PCI address 0000:01:00.0" in remarks(moved)["card_moved"]
    assert remarks(renumbered) == {}
    assert "card_new" in remarks(slow)
    assert "15.0% below the baseline's median" in slow.reasons[1]
    assert codes(newer) == {"baseline_unlike"}


def test_last_is_the_newest_audit_of_its_kind_that_passed(folder):
    def nightly(cards, name, **options):
        return audit_of(
            cards, name=name, storage="sqlite:///n.db", **{"baseline": "last"} | options
        )

    first = nightly([GOOD] * 2, "first")
    assert (first.passed, first.fleet_findings[-1].code) == (True, "no_baseline")
    assert nightly([GOOD] * 2, "second").settings["baseline"] == "first"
    assert nightly([GOOD] * 2, "one card", devices=0).passed
    assert nightly([GOOD] * 2, "damaged").passed
    with sqlite3.connect("n.db") as database:
        spoil = "update study_user_attributes set value_json = '[' where key = 'sections'"
        database.execute(f"{spoil} and study_id = (select max(study_id) from studies)")
    for name in "third", "fourth":
        short = nightly([GOOD], name)
        assert (short.settings["baseline"], codes(short)) == ("second", {"card_missing"})


@pytest.mark.parametrize("source", ["old-audit", "old.json"])
def test_an_audit_of_format_1_serves_as_a_baseline(model, source):
    with sqlite3.connect("fleetsearch.db") as database:
        database.executescript((ROOT / "tests/storage/released/format-1.sql").read_text())
        rows = database.execute("select value_json from study_user_attributes").fetchall()
    (old,) = [json.loads(text)["audit"] for (text,) in rows if text.startswith('{"audit"')]
    Path("old.json").write_text(json.dumps(old))
    model(speeds=[1, 0.85])
    audit = fleetsearch.audit(backend=BACKEND, slots=2, local=True, time=0.3, baseline=source)
    assert (verdicts(audit), len(audit.missing)) == (["pass", "fail"], 1)
    assert "15.0% below its own 98.09 TFLOP/s" in audit.cards[1].reasons[1]
    assert read_baseline(source, DEFAULT_STORAGE).cards[0].reading.sm_clock_mhz is None
    with pytest.raises(fleetsearch.InputError, match=r"old\.json is from an earlier release"):
        fleetsearch.audit(merge="old.json")
