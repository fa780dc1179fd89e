"""Writes a study from a thread of its own, many changes to a transaction."""

import json
import threading
import time
from collections.abc import Sequence
from copy import copy
from datetime import UTC, datetime
from functools import partial
from typing import Any

import sqlalchemy as sql

from fleetsearch.records.errors import RunError
from fleetsearch.records.json_text import to_json
from fleetsearch.records.results import Measurement
from fleetsearch.records.sizes import Sizes
from fleetsearch.records.study import Incident, Study, Trial, unit
from fleetsearch.storage.database import Database
from fleetsearch.storage.names import FAULT_KEY, INFO_KEY, TRIAL_KEY

METRIC_KEY = "study:metric_names"  # Optuna's own, for what the dashboard calls the value
PAUSE_S = 0.05  # between transactions, so that changes gather

SqlRow = dict[str, Any]


class Writer:
    """The writer of one study.

    Change the Study, then call the `save` method for what changed. None of them waits.
    """

    def __init__(self, database: Database, study: Study, study_id: int) -> None:
        self._database, self._tables, self._study = database, database.tables, study
        self._study_id = study_id
        self._trial_ids = database.transact(partial(_trial_ids, self._tables, study_id))
        self._half_written = False  # a transaction has begun, and is not known to have ended
        self.next_number = max(self._trial_ids, default=-1) + 1
        # These two count only what the database holds, so what is reported cannot be lost.
        self.stored = len(study.measurements)
        self.best: Measurement | None = max(study.measurements, key=_rate, default=None)
        self._distributions: list[str] = []
        self._incident_numbers = {incident: n for n, incident in enumerate(study.incidents)}
        self._trials: dict[int, Trial] = {}
        self._attributes: dict[tuple[str, str], str] = {}
        self._error: str | None = None
        self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="study writer", daemon=True)
        self._thread.start()
        self._set_attribute("system", METRIC_KEY, [unit(study.info.dtype)])

    def set_axes(self, axes: Sequence[Sizes]) -> None:
        """Set the ranges that are stored with new trials, for the dashboard's plots."""
        from optuna.distributions import IntDistribution, distribution_to_json

        self._distributions = [
            distribution_to_json(IntDistribution(axis[0], axis[-1], step=getattr(axis, "step", 1)))
            for axis in axes
        ]

    def save_trial(self, trial: Trial) -> None:
        """Queue a trial. Call this once when it starts, and once when it has finished."""
        with self._changed:
            self._trials[trial.number] = copy(trial)
            self._changed.notify()

    def save_incident(self, incident: Incident) -> None:
        if incident not in self._incident_numbers:
            self._incident_numbers[incident] = len(self._study.incidents)
            self._study.incidents.append(incident)
        self._set_attribute("user", f"{FAULT_KEY}{self._incident_numbers[incident]:09}", incident)

    def save(self, *fields: str) -> None:
        """Queue these fields of the study. Trials and incidents have methods of their own."""
        with self._changed:
            for name in fields:
                self._set_attribute(
                    "user", INFO_KEY if name == "info" else name, getattr(self._study, name)
                )

    def _set_attribute(self, kind: str, key: str, value: object) -> None:
        with self._changed:
            self._attributes[f"study_{kind}_attributes", key] = to_json(value)
            self._changed.notify()

    def check(self) -> None:
        if self._error:
            raise RunError(
                f"cannot write to {self._database.shown}: {self._error}. "
                f"The study {self._study.name!r} keeps its first {self.stored} results"
            )

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
        self.check()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._trials or self._attributes or self._closing)
                trials, attributes, last = (
                    list(self._trials.values()),
                    self._attributes,
                    self._closing,
                )
                self._trials, self._attributes = {}, {}
            try:
                self._database.transact(partial(self._write, attributes, trials))
                self._half_written = False
            except Exception as error:
                self._error = self._database.explain(error)
                return
            measured = [trial.measurement for trial in trials if trial.measurement]
            self.best = max(filter(None, [self.best, *measured]), key=_rate, default=None)
            self.stored += len(measured)
            if last:
                return
            time.sleep(PAUSE_S)

    def _write(
        self,
        attributes: dict[tuple[str, str], str],
        trials: list[Trial],
        connection: sql.Connection,
    ) -> None:
        studies = self._tables["studies"]
        name = sql.select(studies.c.study_name).filter_by(study_id=self._study_id)
        if connection.scalar(name) != self._study.name:
            raise RunError("the study was renamed or deleted while it ran")
        if self._half_written:
            self._undo(connection, trials)
        self._half_written = True
        self._write_attributes(connection, attributes)
        self._start_trials(connection, trials)
        self._write_trials(connection, trials)

    def _undo(self, connection: sql.Connection, trials: list[Trial]) -> None:
        """Make it safe to repeat a transaction that may or may not have been committed."""
        self._trial_ids = _trial_ids(self._tables, self._study_id, connection)
        ids = [self._trial_ids[trial.number] for trial in trials if trial.number in self._trial_ids]
        for table in self._tables["trial_values"], self._tables["trial_user_attributes"]:
            connection.execute(table.delete().where(table.c.trial_id.in_(ids)))

    def _insert(self, connection: sql.Connection, table: str, rows: list[SqlRow]) -> None:
        if rows:
            connection.execute(self._tables[table].insert(), rows)

    def _write_attributes(
        self, connection: sql.Connection, attributes: dict[tuple[str, str], str]
    ) -> None:
        for (name, key), text in attributes.items():
            where = {"study_id": self._study_id, "key": key}
            connection.execute(self._tables[name].delete().filter_by(**where))
            self._insert(connection, name, [where | {"value_json": text}])

    def _start_trials(self, connection: sql.Connection, trials: list[Trial]) -> None:
        if not (new := [trial for trial in trials if trial.number not in self._trial_ids]):
            return
        table, fixed = self._tables["trials"], {"study_id": self._study_id, "state": "RUNNING"}
        rows = [fixed | {"number": t.number, "datetime_start": _utc(t.started)} for t in new]
        self._insert(connection, "trials", rows)  # SQLite before 3.35 has no RETURNING
        made = sql.select(table.c.number, table.c.trial_id).filter_by(study_id=self._study_id)
        newest = max(self._trial_ids.values(), default=0)
        self._trial_ids.update(connection.execute(made.where(table.c.trial_id > newest)).all())
        ids = [{"trial_id": self._trial_ids[trial.number]} for trial in new]
        parameters = [
            row | {"param_name": name, "param_value": size, "distribution_json": distribution}
            for row, trial in zip(ids, new, strict=True)
            for name, size, distribution in zip(
                "mnk", trial.shape, self._distributions, strict=True
            )
        ]
        self._insert(connection, "trial_params", parameters)
        self._insert(connection, "trial_system_attributes", [r | {"key": TRIAL_KEY} for r in ids])

    def _write_trials(self, connection: sql.Connection, trials: list[Trial]) -> None:
        records, ends, values, labels = [], [], [], []
        for trial in trials:
            trial_id = self._trial_ids[trial.number]
            records.append({"id": trial_id, "value_json": to_json(trial)})
            if trial.finished is None:
                continue
            state = "COMPLETE" if trial.measurement else "FAIL"
            ends.append({"id": trial_id, "state": state, "datetime_complete": _utc(trial.finished)})
            row = {"trial_id": trial_id}
            if trial.measurement:
                rate = trial.measurement.tflops
                values.append(row | {"objective": 0, "value": rate, "value_type": "FINITE"})
            shown = self._labels(trial).items()
            labels += [row | {"key": key, "value_json": json.dumps(v)} for key, v in shown if v]
        for name, rows, only in (
            ("trial_system_attributes", records, {"key": TRIAL_KEY}),
            ("trials", ends, {}),
        ):
            if rows:
                update = self._tables[name].update()
                connection.execute(update.filter_by(trial_id=sql.bindparam("id"), **only), rows)
        self._insert(connection, "trial_values", values)
        self._insert(connection, "trial_user_attributes", labels)

    def _labels(self, trial: Trial) -> dict[str, object]:
        """What the dashboard shows of a trial."""
        measured, cards = trial.measurement, self._study.cards
        uuids = [measured.card] if measured else trial.failed_on
        labels: dict[str, object] = {
            "fault": trial.fault or trial.verdict,
            "card": ", ".join(str(cards[uuid].device) if uuid in cards else uuid for uuid in uuids),
        }
        if measured:
            labels |= {
                "sm_clock_mhz": measured.reading.sm_clock_mhz or "unknown",
                "kernel": measured.kernel,
                "measured_on": self._study.info.label,
            }
        return labels


def _trial_ids(
    tables: dict[str, sql.Table], study_id: int, connection: sql.Connection
) -> dict[int, int]:
    """The database's ids of a study's trials, by their numbers."""
    trials = tables["trials"]
    query = sql.select(trials.c.number, trials.c.trial_id).filter_by(study_id=study_id)
    return dict(connection.execute(query).all())


def _rate(measurement: Measurement) -> float:
    return measurement.tflops


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
