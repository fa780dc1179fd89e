"""Writing a result file so that nothing already on disk is lost."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fleetsearch.records.errors import InputError, RunError

SQLITE_HEADER = b"SQLite format 3\0"


def check_writable(path: str | Path, suffixes: Collection[str]) -> None:
    """Raise InputError unless `path` has one of the suffixes and may be created or replaced."""
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}")
    try:
        target = Path(os.path.realpath(path))
        with _beside(target):
            problem = _reason_to_keep(target) if target.exists() else None
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    if problem:
        raise InputError(f"cannot write {path}: {problem}")


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a draft's path. The draft takes the place of `path` once the block has succeeded."""
    target = Path(os.path.realpath(path))
    try:
        with _beside(target) as folder:
            draft = Path(folder, "draft")
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None


def _beside(target: Path) -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=".fleetsearch-", dir=target.parent)


def _reason_to_keep(target: Path) -> str | None:
    if not target.is_file():
        return "it is not a plain file"
    with target.open("r+b") as file:
        return "it is a database" if file.read(len(SQLITE_HEADER)) == SQLITE_HEADER else None
