"""Opening an Optuna database: its URL, its errors, and the lock on a live study."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sql
from filelock import FileLock, Timeout

from fleetsearch.records.errors import InputError

EXAMPLES = "sqlite:///FILE or postgresql://USER@HOST/DATABASE"
SECRET_OPTIONS = ("password", "sslpassword")
BUSY_TIMEOUT_S = 120  # SQLite's writer waits for the dashboard's reads


class Database:
    """With `write`, the database is created if need be, and proved writable."""

    def __init__(self, url: str, *, write: bool) -> None:
        self._url = _parse(url)
        self.shown = shown_url(url)
        self.sqlite = self._url.get_backend_name() == "sqlite"
        if self.sqlite and not write and not Path(self._url.database or "").is_file():
            raise InputError(f"there is no database at {self.shown}")
        if self.sqlite:
            _check_locks(Path(os.path.realpath(self._url.database or "")).parent)
        arguments = {"timeout": BUSY_TIMEOUT_S} if self.sqlite else {"connect_timeout": 10}
        try:
            self.engine = sql.create_engine(self._url, connect_args=arguments, pool_pre_ping=True)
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

        with self.lock(None):  # two first runs would both create the tables
            self.tables = self._reflect()
            _refuse_foreign(self.tables)
            url = self._url.render_as_string(hide_password=False)
            escaped = url.replace("{", "{{").replace("}", "}}")  # Optuna formats it
            RDBStorage(escaped, {"connect_args": arguments}).engine.dispose()
        self.tables = self.tables if "alembic_version" in self.tables else self._reflect()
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

    @contextmanager
    def lock(self, name: str | None) -> Iterator[None]:
        """Hold a study's name, or with None wait for the schema. A killed holder lets go."""
        digest = hashlib.sha256(repr(name).encode()).digest()[:8]
        refusal = InputError(f"the study {name!r} is being run by another process")
        if self.sqlite:
            path = Path(f"{os.path.realpath(self._url.database or '')}.{digest.hex()}.lock")
            if not path.parent.is_dir():
                raise InputError(f"there is no folder {path.parent}")
            try:
                held = FileLock(path, timeout=-1 if name is None else 0).acquire()
            except Timeout:
                raise refusal from None
            with held:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
            return
        key = sql.literal(int.from_bytes(digest, signed=True), sql.BigInteger)
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.detach()  # so that closing it ends the session, and with it the lock
            take = sql.func.pg_advisory_lock if name is None else sql.func.pg_try_advisory_lock
            if connection.scalar(sql.select(take(key))) is False:
                raise refusal
            yield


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


def _check_locks(folder: Path) -> None:
    """Without them SQLite waits for minutes, and then says only that the database is locked."""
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
