"""Opening an Optuna database, and running transactions that outlast a restart of its server."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sql

from fleetsearch.records.errors import InputError
from fleetsearch.storage.locks import SCHEMA, AdvisoryLocks, FileLocks
from fleetsearch.storage.migrations import copy_old_faults

EXAMPLES = "sqlite:///FILE or postgresql://USER@HOST/DATABASE"
SECRET_OPTIONS = ("password", "sslpassword")
BUSY_TIMEOUT_S = 120  # SQLite's writer waits for the dashboard's reads
CONNECT_S = 10
OUTAGE_S, RETRY_S = 300.0, 0.5  # how long a server that has gone away is waited for, and how
# PostgreSQL's SQLSTATE classes for a broken connection, and for a server that stops or starts.
_OUTAGE_STATES = ("08", "57P")

T = TypeVar("T")
Note = Callable[[str], None]  # tells the user something


class Database:
    """A connection to one SQLite or PostgreSQL database.

    With `write`, the database is created if need be, and proved writable.
    """

    def __init__(self, url: str, *, write: bool, note: Note = lambda _: None) -> None:
        self._note = note
        self._url = _parse(url)
        self.shown = shown_url(url)
        self.sqlite = self._url.get_backend_name() == "sqlite"
        if self.sqlite and not write and not Path(self._url.database or "").is_file():
            raise InputError(f"there is no database at {self.shown}")
        file_locks = (
            FileLocks(Path(os.path.realpath(self._url.database or ""))) if self.sqlite else None
        )
        arguments = {"timeout": BUSY_TIMEOUT_S} if self.sqlite else {"connect_timeout": CONNECT_S}
        try:
            self.engine = sql.create_engine(self._url, connect_args=arguments, pool_pre_ping=True)
            self.locks = file_locks or AdvisoryLocks(self.engine)
            self.tables = self._reflect()
            if write:
                self._prepare(arguments)
        except Exception as error:
            use = "write to" if write else "read"
            raise InputError(f"cannot {use} {self.shown}: {self.explain(error)}") from None
        if not {"version_info", "study_user_attributes"} <= self.tables.keys():
            raise InputError(f"{self.shown} holds no studies")

    def _reflect(self) -> dict[str, sql.Table]:
        metadata = sql.MetaData()
        metadata.reflect(self.engine)
        return dict(metadata.tables)

    def _prepare(self, arguments: dict[str, int]) -> None:
        from optuna.storages import RDBStorage

        with self.locks.hold(SCHEMA):  # two first runs would both create the tables
            self.tables = self._reflect()
            _refuse_foreign(self.tables)
            url = self._url.render_as_string(hide_password=False)
            escaped = url.replace("{", "{{").replace("}", "}}")  # Optuna formats it
            RDBStorage(escaped, {"connect_args": arguments}).engine.dispose()
            self.tables = self.tables if "alembic_version" in self.tables else self._reflect()
            with self.engine.begin() as connection:
                copy_old_faults(self.tables, connection)
        version = self.tables["version_info"]
        with self.engine.begin() as connection:
            # SQLite skips a write that changes nothing, and would not notice a read-only folder.
            for step in (1, -1):
                connection.execute(
                    version.update().values(schema_version=version.c.schema_version + step)
                )

    def explain(self, error: BaseException) -> str:
        """The cause in one line, with no password."""
        cause = getattr(error, "orig", None) or error
        text = " ".join(str(cause).split()) or type(cause).__name__
        for secret in self._url.password, *map(self._url.query.get, SECRET_OPTIONS):
            text = text.replace(str(secret), "***") if secret else text
        return text

    def transact(self, action: Callable[[sql.Connection], T]) -> T:
        """Call `action` in one transaction, and again if the server goes away and comes back.

        The action must bear repeating: a commit may have gone through although its answer was lost.
        """
        tries_left = tries = round(OUTAGE_S / RETRY_S)
        while True:
            try:
                self.locks.renew()
                with self.engine.begin() as connection:
                    return action(connection)
            except sql.exc.DBAPIError as error:
                if not (tries_left and self._is_outage(error)):
                    raise
            if tries_left == tries:
                self._note(f"{self.shown} does not answer: waiting up to {OUTAGE_S:.0f} s for it")
            tries_left -= 1
            time.sleep(RETRY_S)

    def _is_outage(self, error: sql.exc.DBAPIError) -> bool:
        if self.sqlite or not isinstance(error, sql.exc.OperationalError):
            return error.connection_invalidated
        state = getattr(error.orig, "sqlstate", None)
        return state is None or state.startswith(_OUTAGE_STATES)


def _refuse_foreign(tables: dict[str, sql.Table]) -> None:
    """Optuna would add its tables to any database. It may finish one that it had begun."""
    from optuna.storages._rdb.models import BaseModel

    optuna = BaseModel.metadata.tables
    own = {n for n, t in tables.items() if n in optuna and {*t.c.keys()} == {*optuna[n].c.keys()}}
    if own != optuna.keys() and (others := sorted(tables.keys() - own)):
        raise InputError(
            f"it belongs to another program or an older Optuna (it has the table {others[0]!r}): "
            "name another database with --storage"
        )


def shown_url(url: str) -> str:
    """The URL without its password."""
    parsed = sql.make_url(url).difference_update_query(SECRET_OPTIONS)
    if parsed.get_backend_name() == "sqlite":
        return url
    return parsed._replace(password=None).render_as_string()


def _parse(text: str) -> sql.URL:
    try:
        url = sql.make_url(text)
    except (sql.exc.ArgumentError, ValueError):
        raise InputError(f"--storage is not a database URL: use {EXAMPLES}") from None
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgresql"):
        raise InputError(f"--storage cannot be {backend}: use {EXAMPLES}")
    if backend == "sqlite" and (url.host or url.database in (None, "", ":memory:")):
        raise InputError("--storage names no file: use sqlite:///FILE, with three slashes")
    if backend == "postgresql" and ("@" in f"{url.host}{url.database}" or text.count("@") > 1):
        raise InputError("--storage: write @ in a user name or password as %40")
    return url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url
