"""Studies in Optuna's own tables. docs/python.md describes what goes where.

Optuna's storage API takes a transaction for each field, about 30 ms a trial. Reading here and
writing in writer.py go to the same tables in bulk.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

import msgspec
import sqlalchemy as sql

from fleetsearch.records.audit import Audit
from fleetsearch.records.errors import InputError, RunError
from fleetsearch.records.json_text import to_json
from fleetsearch.records.roofline import Roofline
from fleetsearch.records.study import FORMAT, Card, Headline, Incident, Study, StudyInfo, Trial
from fleetsearch.storage.database import Database
from fleetsearch.storage.migrations import decode
from fleetsearch.storage.names import DEFAULT_STORAGE, check_study_name
from fleetsearch.storage.writer import FAULT_KEY, INFO_KEY, TRIAL_KEY, Writer

_SECTIONS = {"audit": Audit, "roofline": Roofline}


def load_study(study: str | None = None, storage: str = DEFAULT_STORAGE) -> Study:
    """Read a stored study: the named one, or the newest. Needs no GPU and no Ray."""
    with Storage(storage, write=False) as stored:
        names = stored.names()
        if not names:
            raise InputError(f"{stored.shown} holds no fleetsearch study")
        if (found := stored.load(names[-1] if study is None else study)) is None:
            latest = ", ".join(names[-5:])
            raise InputError(f"{stored.shown} has no study {study!r}; its latest are {latest}")
        return found


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.MsgspecError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"the study {name!r} is damaged ({error}); name another") from None


def _info(name: str, text: str) -> StudyInfo:
    if (version := msgspec.json.decode(text)["format"]) > FORMAT:
        raise InputError(f"the study {name!r} has format {version}: upgrade fleetsearch")
    info: StudyInfo = decode(text, StudyInfo)
    return info


class Storage:
    """A context manager. Leaving it finishes the writes and frees the studies' names."""

    def __init__(self, url: str, *, write: bool = True) -> None:
        self.database = Database(url, write=write)
        self.shown, self._tables = self.database.shown, self.database.tables
        self._held: set[str] = set()
        self._stack = ExitStack()
        self._stack.callback(self.database.engine.dispose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            with self.database.engine.begin() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            raise RunError(f"cannot use {self.shown}: {self.database.explain(error)}") from None

    def _info_texts(self) -> dict[str, str]:
        studies, notes = self._tables["studies"], self._tables["study_user_attributes"]
        query = sql.select(studies.c.study_name, notes.c.value_json).join(notes)
        query = query.where(notes.c.key == INFO_KEY).order_by(studies.c.study_id)
        with self._transaction() as connection:
            return dict(connection.execute(query).all())

    def names(self) -> list[str]:
        """This program's studies, oldest first."""
        return list(self._info_texts())

    def infos(self) -> dict[str, StudyInfo]:
        """What each study is about, oldest first, but for those that are damaged or too new."""
        found = {}
        for name, text in self._info_texts().items():
            with suppress(InputError), _reading(name):
                found[name] = _info(name, text)
        return found

    def _id(self, name: str) -> int | None:
        studies = self._tables["studies"]
        with self._transaction() as connection:
            query = sql.select(studies.c.study_id).where(studies.c.study_name == name)
            return connection.scalar(query)

    def has(self, name: str) -> bool:
        return self._id(name) is not None

    def hold(self, name: str) -> None:
        """Keep other processes from this study, or refuse if one has it."""
        check_study_name(name)
        if name not in self._held:
            self._stack.enter_context(self.database.lock(name))
            self._held.add(name)

    def new_name(self, prefix: str) -> str:
        """Hold and return a name that no study has."""
        stem = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
        for name in (stem, *(f"{stem}-{n}" for n in range(2, 1000))):
            try:
                self.hold(name)
            except InputError:
                continue
            if self._id(name) is None:
                return name
        raise RunError(f"no free study name like {stem}")

    def load(self, name: str) -> Study | None:
        if (study_id := self._id(name)) is None:
            return None
        trials, records = self._tables["trials"], self._tables["trial_system_attributes"]
        query = sql.select(records.c.value_json).join(trials).order_by(trials.c.number)
        query = query.where(trials.c.study_id == study_id, records.c.key == TRIAL_KEY)
        with self._transaction() as connection:
            notes, system = (
                dict(
                    connection.execute(
                        sql.select(t.c.key, t.c.value_json).filter_by(study_id=study_id)
                    ).all()
                )
                for t in (self._tables[f"study_{kind}_attributes"] for kind in ("user", "system"))
            )
            trial_texts = list(connection.scalars(query))
        if INFO_KEY not in notes:
            raise InputError(f"the study {name!r} was not made by fleetsearch")
        with _reading(name):
            info, sections = _info(name, notes[INFO_KEY]), decode(notes.get("sections", "{}"), dict)
            if info.kind in sections:
                msgspec.convert(sections[info.kind], _SECTIONS[info.kind])
            return Study(
                name,
                info,
                decode(f"[{','.join(trial_texts)}]", list[Trial]),
                decode(notes.get("cards", "{}"), dict[str, Card]),
                [decode(system[key], Incident) for key in sorted(system) if FAULT_KEY in key],
                decode(notes.get("headline", "null"), Headline | None),
                sections,
                decode(notes.get("stop_reason", '""'), str),
            )

    def create(self, name: str, info: StudyInfo) -> Study:
        self.hold(name)
        if self._id(name) is not None:
            raise InputError(f"there is a study {name!r} already")
        info = replace(info, created=time.time())
        studies = self._tables["studies"]
        with self._transaction() as connection:
            made = connection.execute(studies.insert().values(study_name=name))
            study_id = made.inserted_primary_key[0]  # type: ignore[index]
            for table, values in (
                ("study_directions", {"direction": "MAXIMIZE", "objective": 0}),
                ("study_user_attributes", {"key": INFO_KEY, "value_json": to_json(info)}),
            ):
                connection.execute(self._tables[table].insert().values(study_id=study_id, **values))
        return Study(name, info)

    def writer(self, study: Study) -> Writer:
        self.hold(study.name)
        study_id, trials = self._id(study.name), self._tables["trials"]
        assert study_id is not None
        query = sql.select(trials.c.number, trials.c.trial_id).filter_by(study_id=study_id)
        with self._transaction() as connection:
            trial_ids = dict(connection.execute(query).all())
        writer = Writer(self.database, study, study_id, trial_ids)
        self._stack.callback(writer.close)
        return writer
