"""The driver's code, gathered for the workers, so that none runs an older copy."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

OWN_PACKAGES = ("fleetsearch", "fleetsearch_kernels")
LEFT_BEHIND = shutil.ignore_patterns(".*", "__pycache__", "*.db", "*.db[-.]*")


@contextmanager
def gathered_code(backend: str | None) -> Iterator[str]:
    """A folder for Ray's `working_dir`, which comes first on every worker's import path."""
    names = set(OWN_PACKAGES)
    if backend and ":" in backend:
        names |= _with_neighbours(backend.partition(":")[0].partition(".")[0])
    with tempfile.TemporaryDirectory(prefix="fleetsearch-code-") as folder:
        for name in names:
            for source in _sources(name):
                if source.is_dir():
                    shutil.copytree(
                        source,
                        Path(folder, name),
                        ignore=LEFT_BEHIND,
                        ignore_dangling_symlinks=True,
                        dirs_exist_ok=True,
                    )
                else:
                    shutil.copy(source, folder)
        yield folder


def _sources(name: str) -> list[Path]:
    """A top-level module's file, or a package's folders."""
    try:
        spec = find_spec(name)
    except ValueError:  # it was made at run time
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).absolute() for place in places if place and Path(place).exists()]


def _with_neighbours(name: str) -> set[str]:
    """The module, and those imported from its folder, unless pip installs libraries there."""
    folders = {s.parent for s in _sources(name) if not any(s.parent.glob("*.dist-info"))}
    imported = [each for each in sys.modules if each.isidentifier() and each[:2] != "__"]
    return {name} | {each for each in imported if any(s.parent in folders for s in _sources(each))}
