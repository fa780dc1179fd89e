"""Writing `--out`, so that a run that was cut short never replaces more rows with fewer."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from fleetsearch.records.errors import InputError
from fleetsearch.tables.products import ProductList
from fleetsearch.tables.result_files import check_output, write_table
from fleetsearch.tables.shape_files import SIDES, timed_rows
from fleetsearch.tables.sheet import Sheet

if TYPE_CHECKING:
    from pandas import DataFrame


def check_out(out: Path, inputs: Sequence[object]) -> None:
    """Refuse, before anything is measured, a file that cannot or must not be written."""
    check_output(out)
    paths = [Path(each) for each in inputs if isinstance(each, str | Path)]
    if out.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"--out {out} would overwrite the file that is being read")


def write_rows(frame: "DataFrame", out: Path, cut_short: bool) -> None:
    """Write the rows to `out`, or beside it, and name the file in `attrs["out"]`."""
    path, timed = out, int(frame.seconds.notna().sum())
    if cut_short and out.exists() and _holds_more(out, timed):
        marks = ("partial" if number == 1 else f"partial-{number}" for number in count(1))
        beside = (out.with_suffix(f".{mark}{out.suffix}") for mark in marks)
        path = next(each for each in beside if not each.exists())
    write_table(frame, path)
    frame.attrs["out"] = str(path)
    if path != out:
        frame.attrs["notes"].append(
            f"The run was cut short, so {out} is kept as it was. The new rows are in {path}."
        )


def _holds_more(path: Path, timed: int) -> bool:
    try:
        rows = timed_rows(Sheet(path, SIDES), ProductList(), ())
        return len([seconds for _, seconds, _ in rows if seconds]) > timed
    except InputError:  # whatever it is, part of a run does not replace it
        return path.stat().st_size > 0
