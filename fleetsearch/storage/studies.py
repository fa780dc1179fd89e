"""Studies in Optuna's own tables. docs/python.md describes what goes where.

Optuna's storage API takes a transaction for each field, about 30 ms a trial. Reading here and
writing in writer.py go to the same tables in bulk.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import msgspec
import sqlalchemy as sql

from fleetsearch.records.audit import Audit
from fleetsearch.records.errors import InputError, NewerFormatError, RunError
from fleetsearch.records.json_text import to_json
from fleetsearch.records.roofline import Roofline
from fleetsearch.records.study import FORMAT, Card, Headline, Incident, Study, StudyInfo, Trial
from fleetsearch.storage.database import Database, Note
from fleetsearch.storage.migrations import decode
from fleetsearch.storage.names import (
    DEFAULT_STORAGE,
    FAULT_KEY,
    INFO_KEY,
    TRIAL_KEY,
    check_study_name,
)
from fleetsearch.storage.writer import Writer

_SECTIONS = {"audit": Audit, "roofline": Roofline}
MOST_NAME_TRIES = 1000
NAMED_STUDIES = 5  # in the message for a name that is not found

T = TypeVar("T")


def load_study(study: str | None = None, storage: str = DEFAULT_STORAGE) -> Study:
    """Read a stored study: the named one, or the newest. Needs no GPU and no Ray."""
    with Storage(storage, write=False) as stored:
        names = stored.names()
        if not names:
            raise InputError(f"{stored.shown} holds no fleetsearch study")
        if (found := stored.load(names[-1] if study is None else study)) is None:
            latest = ", ".join(names[-NAMED_STUDIES:])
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
        raise NewerFormatError(f"the study {name!r}", version)
    info: StudyInfo = decode(text, StudyInfo)
    return info


def _created(text: str) -> float | None:
    """When a study was begun, unless its info is damaged."""
    with suppress(msgspec.MsgspecError, TypeError, KeyError, ValueError):
        return float(msgspec.json.decode(text)["created"])
    return None


class Storage:
    """The studies in one database.

    It is a context manager: leaving it finishes the writes, and frees the studies' names.
    """

    def __init__(self, url: str, *, write: bool = True, note: Note = lambda _: None) -> None:
        self.database = Database(url, write=write, note=note)
        self.shown, self._tables = self.database.shown, self.database.tables
        self._held: set[str] = set()
        self._stack = ExitStack()
        self._stack.callback(self.database.engine.dispose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def _transact(self, action: Callable[[sql.Connection], T]) -> T:
        try:
            return self.database.transact(action)
        except sql.exc.SQLAlchemyError as error:
            raise RunError(f"cannot use {self.shown}: {self.database.explain(error)}") from None

    def _rows(self, query: sql.Select) -> Sequence[Any]:
        return self._transact(lambda connection: connection.execute(query).all())

    def _info_texts(self) -> dict[str, str]:
        """Each study's info by name, oldest first. A renamed one has a new id, yet is no newer."""
        studies, user = self._tables["studies"], self._tables["study_user_attributes"]
        query = sql.select(studies.c.study_name, user.c.value_json).join(user)
        texts = dict(self._rows(query.where(user.c.key == INFO_KEY).order_by(studies.c.study_id)))
        created, latest = {}, 0.0
        for name, text in texts.items():
            created[name] = latest = _created(text) or latest
        return {name: texts[name] for name in sorted(texts, key=created.__getitem__)}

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
        query = sql.select(self._tables["studies"].c.study_id).filter_by(study_name=name)
        return self._transact(lambda connection: connection.scalar(query))

    def has(self, name: str) -> bool:
        return self._id(name) is not None

    def hold(self, name: str) -> None:
        """Keep other processes from this study, or refuse if one has it."""
        check_study_name(name)
        if name not in self._held:
            self._transact(lambda _: None)  # waits for a server that is restarting
            self._stack.enter_context(self.database.locks.hold(name))
            self._held.add(name)

    def new_name(self, prefix: str) -> str:
        """Hold and return a name that no study has."""
        stem = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
        for name in (stem, *(f"{stem}-{n}" for n in range(2, MOST_NAME_TRIES))):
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
        user, system, trial_texts = self._transact(partial(self._texts, study_id))
        if INFO_KEY not in user:
            raise InputError(f"the study {name!r} was not made by fleetsearch")
        faults = {key: text for key, text in (user | system).items() if key.startswith(FAULT_KEY)}
        with _reading(name):
            info, sections = _info(name, user[INFO_KEY]), decode(user.get("sections", "{}"), dict)
            if info.kind in sections:
                msgspec.convert(sections[info.kind], _SECTIONS[info.kind])
                sections[info.kind]["study"] = name  # it may have been renamed
            return Study(
                name,
                info,
                decode(f"[{','.join(trial_texts)}]", list[Trial]),
                decode(user.get("cards", "{}"), dict[str, Card]),
                [decode(faults[key], Incident) for key in sorted(faults)],
                decode(user.get("headline", "null"), Headline | None),
                sections,
                decode(user.get("stop_reason", '""'), str),
                decode(user.get("notes", "[]"), list[str]),
                decode(user.get("earlier_headlines", "[]"), list[Headline]),
            )

    def _texts(
        self, study_id: int, connection: sql.Connection
    ) -> tuple[dict[str, str], dict[str, str], list[str]]:
        """A study's user attributes, its system attributes and its trials in order, as JSON."""

        def attributes(table: sql.Table) -> dict[str, str]:
            query = sql.select(table.c.key, table.c.value_json).filter_by(study_id=study_id)
            return dict(connection.execute(query).all())

        trials, records = self._tables["trials"], self._tables["trial_system_attributes"]
        query = sql.select(records.c.value_json).join(trials).order_by(trials.c.number)
        query = query.where(trials.c.study_id == study_id, records.c.key == TRIAL_KEY)
        return (
            attributes(self._tables["study_user_attributes"]),
            attributes(self._tables["study_system_attributes"]),
            list(connection.scalars(query)),
        )

    def create(self, name: str, info: StudyInfo) -> Study:
        self.hold(name)
        if self.has(name):
            raise InputError(f"there is a study {name!r} already")
        study = Study(name, replace(info, created=time.time()))
        self._transact(partial(self._insert, study))
        return study

    def _insert(self, study: Study, connection: sql.Connection) -> None:
        studies = self._tables["studies"]
        if connection.scalar(sql.select(studies.c.study_id).filter_by(study_name=study.name)):
            return  # an earlier try was committed
        made = connection.execute(studies.insert().values(study_name=study.name))
        study_id = made.inserted_primary_key[0]  # type: ignore[index]
        for table, values in (
            ("study_directions", {"direction": "MAXIMIZE", "objective": 0}),
            ("study_user_attributes", {"key": INFO_KEY, "value_json": to_json(study.info)}),
        ):
            connection.execute(self._tables[table].insert().values(study_id=study_id, **values))

    def writer(self, study: Study) -> Writer:
        self.hold(study.name)
        study_id = self._id(study.name)
        assert study_id is not None
        writer = Writer(self.database, study, study_id)
        self._stack.callback(writer.close)
        return writer
