"""The locks that give a live study one driver. Whatever kills their holder frees them."""

import hashlib
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sql
from filelock import FileLock, Timeout

from fleetsearch.records.errors import InputError, RunError

SCHEMA = None  # in place of a study's name: the lock on making the tables, which is waited for


class FileLocks:
    """The locks of an SQLite database: files beside it."""

    def __init__(self, database: Path) -> None:
        self._database = database
        _check_file_system(database.parent)

    @contextmanager
    def hold(self, name: str | None) -> Iterator[None]:
        path = Path(f"{self._database}.{_digest(name).hex()}.lock")
        if not path.parent.is_dir():
            raise InputError(f"there is no folder {path.parent}")
        try:
            held = FileLock(path, timeout=-1 if name is SCHEMA else 0).acquire()
        except Timeout:
            raise InputError(_taken(name)) from None
        with held:
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def renew(self) -> None:
        """Do nothing, since a file's lock lasts as long as its process."""


class AdvisoryLocks:
    """The locks of a PostgreSQL database. They all belong to one session, and end with it."""

    def __init__(self, engine: sql.Engine) -> None:
        self._engine = engine
        self._session: sql.Connection | None = None
        self._names: set[str | None] = set()
        self._guard = threading.Lock()  # each study is written from a thread of its own

    @contextmanager
    def hold(self, name: str | None) -> Iterator[None]:
        with self._guard:
            if not _take(self._live_session(), name):
                raise InputError(_taken(name))
            self._names.add(name)
        try:
            yield
        finally:
            with self._guard:
                self._release(name)

    def renew(self) -> None:
        """Take the locks again if the server has restarted, which freed them."""
        with self._guard:
            if self._names:
                self._live_session()

    def _live_session(self) -> sql.Connection:
        if self._session:
            with suppress(sql.exc.DBAPIError):
                self._session.execute(sql.select(1))
                return self._session
            self._close()
        self._session = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        self._session.detach()  # so that closing it ends the session, and with it the locks
        try:
            for name in self._names:
                if not _take(self._session, name):
                    raise RunError(f"{_taken(name)}, which took it while the server was away")
        except BaseException:
            self._close()
            raise
        return self._session

    def _release(self, name: str | None) -> None:
        self._names.remove(name)
        if self._session:
            try:
                self._session.execute(sql.select(sql.func.pg_advisory_unlock(_key(name))))
            except sql.exc.DBAPIError:
                self._close()
        if not self._names:
            self._close()

    def _close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None


def _take(session: sql.Connection, name: str | None) -> bool:
    take = sql.func.pg_advisory_lock if name is SCHEMA else sql.func.pg_try_advisory_lock
    return session.scalar(sql.select(take(_key(name)))) is not False


def _key(name: str | None) -> sql.ColumnElement[int]:
    return sql.literal(int.from_bytes(_digest(name), signed=True), sql.BigInteger)


def _digest(name: str | None) -> bytes:
    return hashlib.sha256(repr(name).encode()).digest()[:8]


def _taken(name: str | None) -> str:
    return f"the study {name!r} is being run by another process"


def _check_file_system(folder: Path) -> None:
    """Refuse a file system with no locks, on which SQLite would hang for minutes."""
    with suppress(ImportError, OSError), tempfile.TemporaryFile(dir=folder) as probe:
        import fcntl

        for lock in fcntl.lockf, fcntl.flock:  # SQLite's kind, and that of a study's lock
            try:
                lock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock(probe, fcntl.LOCK_UN)
            except OSError as error:
                raise InputError(
                    f"the file system of {folder} has no locks ({error.strerror}), which SQLite "
                    "needs: use --storage with a file on a local disk, or with PostgreSQL"
                ) from None
