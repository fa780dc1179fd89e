import errno
import fcntl
import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
import sqlalchemy as sql

import fleetsearch
from fleetsearch.records.device import Device
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import FORMAT, Card, Incident, StudyInfo, Trial, Verdict
from fleetsearch.storage.studies import Storage
from tests.modelled import BACKEND

INFO = StudyInfo("search", "numba", "bf16", "card", "gpu")
NAME = 'it\'s; a "name" %s {0} <b>é'


def test_optuna_reads_what_was_written_and_so_do_we(url):
    with Storage(url) as storage:
        study = storage.create(NAME, INFO)
        writer = storage.writer(study)
        writer.set_axes([range(8, 65, 8), (8, 9, 64), range(16, 17)])
        study.cards["GPU-1"] = Card(Device("GPU-1", "card", "bf16", host="h"))
        study.trials = [Trial(n, Shape(8 * n + 8, 9, 16), 1e9) for n in range(3)]
        for trial in study.trials:
            writer.save_trial(trial)
        good, bad, _ = study.trials
        good.measurement = Measurement(
            good.shape, "numba", "bf16", "GPU-1", 1e-9, reading=Reading(1410)
        )
        incident = Incident("GPU-1", "h:0", bad.shape, Fault(FaultKind.POISONED, "700", 700), 1e9)
        writer.save_incident(incident)
        incident.verdict = bad.verdict = Verdict.SHAPE
        bad.fault, bad.failed_on = str(incident), ("GPU-1",)
        writer.save_incident(incident)
        for trial in good, bad:
            trial.finished = 1e9 + 2
            writer.save_trial(trial)
        writer.save("cards")

    loaded = fleetsearch.load_study(NAME, url)
    assert (loaded.trials, loaded.cards, loaded.info) == (study.trials, study.cards, study.info)
    assert list(map(vars, loaded.incidents)) == [vars(incident)]
    theirs = optuna.load_study(study_name=NAME, storage=url)
    assert [(t.state.name, t.value) for t in theirs.trials] == [
        ("COMPLETE", pytest.approx(2.304)),
        ("FAIL", None),
        ("RUNNING", None),
    ]
    assert theirs.best_params == {"m": 8, "n": 9, "k": 16}
    assert theirs.best_trial.duration.total_seconds() == 2
    assert theirs.best_trial.datetime_start.timestamp() == 1e9
    assert theirs.best_trial.user_attrs["sm_clock_mhz"] == 1410
    assert "failing shape" in theirs.trials[1].user_attrs["fault"]
    assert theirs.trials[1].user_attrs["card"] == "h:0 (GPU-1)"
    assert theirs.metric_names == ["TFLOP/s"]
    assert theirs.ask().number == 3


def test_a_live_study_has_one_driver(url):
    with Storage(url) as first, Storage(url) as second:
        first.hold("live")
        second.hold("another")
        with pytest.raises(fleetsearch.InputError, match="another process"):
            second.hold("live")
        assert first.new_name("search") != second.new_name("search")
    with Storage(url) as third:
        third.hold("live")


def test_other_peoples_studies_and_newer_formats_are_refused_untouched(folder):
    url = "sqlite:///x.db"
    optuna.create_study(study_name="theirs", storage=url)
    with Storage(url) as storage:
        storage.create("future", replace(INFO, format=99))
        assert storage.names() == ["future"]
        with pytest.raises(fleetsearch.InputError, match="not made by fleetsearch"):
            storage.load("theirs")
        with pytest.raises(fleetsearch.InputError, match="upgrade"):
            storage.load("future")


def test_reading_creates_no_file(folder):
    with pytest.raises(fleetsearch.InputError, match="no database"):
        fleetsearch.load_study()
    assert list(folder.iterdir()) == []


@pytest.fixture
def format_1(folder):
    with closing(sqlite3.connect("fleetsearch.db")) as database:
        database.executescript(
            (Path(__file__).parent.parent / "storage/released/format-1.sql").read_text()
        )


def test_studies_of_format_1_still_open_whole(format_1):
    study = fleetsearch.load_study("old")
    assert (len(study.trials), len(study.measurements), len(study.incidents)) == (4, 3, 2)
    assert study.trials[2].verdict == Verdict.SHAPE
    assert study.headline.burst.tflops == pytest.approx(88.8, abs=0.1)
    assert study.headline.sustained.measurement.reading.nvml_clock_mhz == pytest.approx(1700, abs=1)
    assert study.cards["GPU-modelled-0"].device.model == "Modelled GPU"
    assert sorted(fleetsearch.export("old-audit").verdict) == ["fail", "pass", "pass"]
    assert list(fleetsearch.export("old-roofline").dtype) == ["bf16"]
    for name in "old", "old-audit", "old-roofline":
        assert "Modelled GPU" in fleetsearch.report(name).read_text()


def test_a_clock_of_format_1_never_passes_for_a_measured_one(format_1, model):
    model()
    old = fleetsearch.load_study("old")
    assert old.headline.burst.share_of_ceiling is None
    fleetsearch.search(backend=BACKEND, study="old", m="8:64:8", trials=5, confirm=False)
    mixed = fleetsearch.load_study("old")
    assert (mixed.info.format, mixed.measurements[:3]) == (FORMAT, old.measurements)
    assert [bool(m.reading.sm_clock_mhz) for m in mixed.measurements] == [False] * 3 + [True] * 2
    assert all(m.reading.nvml_clock_mhz for m in old.measurements)


@pytest.mark.parametrize("table", ["accounts", "studies", "alembic_version"])
def test_another_programs_database_is_refused_untouched(folder, cli, table):
    with closing(sqlite3.connect("theirs.db")) as database:
        database.execute(f"create table {table} (id integer)")
    before, storage = Path("theirs.db").read_bytes(), ("--storage", "sqlite:///theirs.db")
    assert "another program" in cli("search", "--backend", "cpu", *storage, status=2).stderr
    assert "holds no studies" in cli("report", *storage, status=2).stderr
    assert [path.read_bytes() for path in folder.iterdir()] == [before]


@pytest.mark.parametrize("key", ["fleetsearch", "cards", "sections"])
@pytest.mark.parametrize("value", ['{"format": 1, "kin', "[]", None, '{"roofline": 3}'])
def test_a_damaged_study_is_named_and_spoils_no_other(format_1, cli, key, value):
    with closing(sqlite3.connect("fleetsearch.db")) as database, database:
        database.execute(
            "update study_user_attributes set value_json = ? where key = ? and study_id = "
            "(select study_id from studies where study_name = 'old-roofline')",
            (value, key),
        )
    assert "'old-roofline' is damaged" in cli("export", "--study", "old-roofline", status=2).stderr
    assert len(fleetsearch.export("old")) == 4
    if value is None:
        assert "Modelled GPU" in fleetsearch.report("old").read_text()


def test_nothing_is_asked_of_sqlite_that_it_lacked_before_3_35(model, monkeypatch):
    def record(connection, cursor, statement, *_):
        statements.append(statement.upper())

    model()
    statements = []
    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 26, 0))  # as on RHEL 8
    sql.event.listen(sql.Engine, "before_cursor_execute", record)
    try:
        fleetsearch.search(backend=BACKEND, trials=3, confirm=False)
    finally:
        sql.event.remove(sql.Engine, "before_cursor_execute", record)
    assert any(each.startswith("INSERT INTO TRIALS") for each in statements)
    assert not any("RETURNING" in each for each in statements)
    assert len(fleetsearch.load_study().measurements) == 3


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_a_file_system_without_locks_is_named(folder, cli, monkeypatch, call):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, call, refuse)
    error = cli("search", "--backend", "cpu", status=2).stderr
    assert "has no locks (No locks available)" in error
    assert "--storage" in error
