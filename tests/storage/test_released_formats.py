"""What each released format stored still opens whole, and can be continued."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import fleetsearch
from fleetsearch.records.study import FORMAT, CardState, Verdict
from tests.modelled import BACKEND

RELEASED = Path(__file__).with_name("released")
AUDIT_FILE = RELEASED / "format-2-audit.json"


def restore(name):
    with closing(sqlite3.connect("fleetsearch.db")) as database:
        database.executescript((RELEASED / name).read_text())


@pytest.fixture
def format_2(folder):
    restore("format-2.sql")


def test_a_search_of_format_2_opens_with_its_faults(format_2):
    study = fleetsearch.load_study("faulty")
    assert (len(study.trials), len(study.measurements)) == (8, 7)
    verdicts = [Verdict.SHAPE, Verdict.SHAPE, Verdict.TRANSIENT, Verdict.CARD]
    assert [each.verdict for each in study.incidents] == verdicts
    assert study.cards["GPU-modelled-1"].state == CardState.QUARANTINED
    assert study.cards["GPU-modelled-2"].wrong_answers == 1
    assert study.headline.burst.tflops == pytest.approx(88.45, abs=0.005)
    assert study.headline.sustained.tflops == pytest.approx(75.59, abs=0.005)
    assert study.headline.burst.flags == ("answers not checked",)
    assert len(fleetsearch.export("faulty", rows="faults")) == 4
    assert "CUDA error 214" in fleetsearch.report("faulty").read_text()


def test_a_search_of_format_2_continues(format_2, model):
    model()
    before = fleetsearch.load_study("faulty")
    fleetsearch.search(backend=BACKEND, slots=3, study="faulty", m="384:2560:128", trials=10)
    after = fleetsearch.load_study("faulty")
    assert (after.info.format, after.trials[:8]) == (FORMAT, before.trials)
    assert list(map(vars, after.incidents)) == list(map(vars, before.incidents))
    assert after.headline.burst.measurement.card == "GPU-modelled-0"


@pytest.mark.parametrize(
    ("name", "banner"),
    [("replayed", "Replay, not a measurement"), ("program", "Reported by another program")],
)
def test_times_that_format_2_did_not_measure_still_say_so(format_2, name, banner):
    assert set(fleetsearch.export(name).timing) == {"reported"}
    assert banner in fleetsearch.report(name).read_text()


def test_an_audit_of_format_2_opens_and_is_a_baseline(format_2, model):
    assert list(fleetsearch.export("night").verdict) == ["warn", "pass", "fail"]
    assert "20.0% below the median" in fleetsearch.report("night").read_text()
    model(speeds=[1, 1])
    for baseline in "night", AUDIT_FILE:
        audit = fleetsearch.audit(backend=BACKEND, slots=2, baseline=baseline, time=0.6)
        assert [each.device.uuid for each in audit.missing] == ["GPU-modelled-2"]


def test_an_audits_file_of_format_2_can_be_merged(folder):
    merged = fleetsearch.audit(merge=[AUDIT_FILE])
    assert [card.verdict for card in merged.cards] == ["warn", "pass", "fail"]
