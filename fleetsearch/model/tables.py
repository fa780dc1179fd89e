"""Reading tables of shapes and timings, as spreadsheets and people save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fleetsearch.model.errors import InputError
from fleetsearch.model.shape import MAX_SIDE, Shape

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000


def read_shapes(path: str | Path, most: int = MAX_ROWS) -> list[Shape]:
    """The rows of a table with the columns m, n and k, in order."""
    return [_shape(where, cells) for where, cells in _rows(Path(path), "mnk")]


def read_timings(path: str | Path) -> np.ndarray:
    """The m, n, k and seconds of each row that has a time."""
    rows = [
        (*_shape(where, cells), float(cells["seconds"]))
        for where, cells in _rows(Path(path), [*"mnk", "seconds"])
        if cells["seconds"]
    ]
    return np.array(rows, dtype=np.float64)


def _shape(where: str, cells: dict[str, str]) -> Shape:
    for name in "mnk":
        if not re.fullmatch("[0-9]{1,9}", cells[name]) or not 1 <= int(cells[name]) <= MAX_SIDE:
            raise InputError(f"{where}: {name} is {cells[name]!r}, not a size")
    return Shape(*(int(cells[name]) for name in "mnk"))


def _rows(path: Path, wanted: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    try:
        text = path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    reader = csv.reader(io.StringIO(text))
    header = next(reader, [])
    if not set(wanted) <= set(header):
        raise InputError(f"{path} has no header with the columns {', '.join(wanted)}")
    for row in reader:
        yield f"{path}, line {reader.line_num}", dict(zip(header, row, strict=True))
