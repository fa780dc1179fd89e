"""A study stays whole when its server restarts, or optuna-dashboard renames it."""

import io
import json
import threading
from wsgiref.util import setup_testing_defaults

import optuna
import pytest

import fleetsearch
from fleetsearch.records.progress import Watcher
from tests.modelled import BACKEND
from tests.storage.test_released_formats import restore

SEARCH = {"backend": BACKEND, "m": "128:5120:128", "n": 256, "k": 256, "sampler": "grid"}
FAULTS = [{"do": 700, "m": [384, 4992]}]


def rename_in_dashboard(url, old, new):
    """Send the dashboard's own application the request that its Rename button sends."""
    storage = optuna.storages.RDBStorage(url)
    body = json.dumps({"study_name": new}).encode()
    request = {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": f"/api/studies/{storage.get_study_id_from_name(old)}/rename",
        "CONTENT_TYPE": "application/json",
        "CONTENT_LENGTH": str(len(body)),
        "wsgi.input": io.BytesIO(body),
    }
    setup_testing_defaults(request)
    statuses = []
    application = pytest.importorskip("optuna_dashboard").wsgi(storage)
    application(request, lambda status, *_: statuses.append(status))
    storage.engine.dispose()
    assert statuses == ["201 Created"]


def contents(study):
    return study.trials, [vars(each) for each in study.incidents], study.cards, study.headline


def test_a_renamed_study_keeps_its_faults_and_continues(model, url):
    model(faults=FAULTS)
    fleetsearch.search(**SEARCH, study="before", storage=url, trials=6)
    before = fleetsearch.load_study("before", storage=url)
    assert before.incidents
    rename_in_dashboard(url, "before", "after")
    assert contents(fleetsearch.load_study("after", storage=url)) == contents(before)
    (continued,) = fleetsearch.search(**SEARCH, study="after", storage=url, trials=9)
    assert len(continued.measurements) == 9
    assert [trial.shape.m for trial in continued.trials].count(384) == 1


def test_a_study_of_format_2_can_be_renamed_once_its_database_has_been_written_to(model):
    restore("format-2.sql")
    before = fleetsearch.load_study("faulty")
    model()
    fleetsearch.search(**SEARCH, study="another", trials=1, confirm=False)
    rename_in_dashboard("sqlite:///fleetsearch.db", "faulty", "renamed")
    assert contents(fleetsearch.load_study("renamed")) == contents(before)


class Restarter(Watcher):
    """Stops the server during the search, and starts it once the run has noticed."""

    def __init__(self, server):
        self.server, self.steps, self.noticed = server, 0, threading.Event()
        self.stopped = threading.Event()

    def status(self, text):
        self.steps += 1
        if self.steps == 20:
            self.server.stop()
            self.stopped.set()

    def note(self, text):
        if "does not answer" in text and not self.noticed.is_set():
            self.noticed.set()
            self.stopped.wait()
            self.server.start()


def test_a_search_waits_for_postgresql_to_restart_and_loses_nothing(model, postgres_server):
    model(faults=FAULTS)
    url, watcher = postgres_server.url, Restarter(postgres_server)
    try:
        (study,) = fleetsearch.search(**SEARCH, study="restarted", storage=url, watcher=watcher)
    finally:
        if watcher.stopped.is_set() and not watcher.noticed.is_set():
            postgres_server.start()
    assert watcher.noticed.is_set()
    assert (len(study.trials), len(study.measurements)) == (40, 38)
    assert contents(fleetsearch.load_study("restarted", storage=url)) == contents(study)
