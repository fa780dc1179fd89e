"""The Python function of `fleetsearch compare`."""

from pathlib import Path
from typing import TYPE_CHECKING

from fleetsearch.records.errors import InputError
from fleetsearch.storage.names import DEFAULT_STORAGE

if TYPE_CHECKING:
    from pandas import DataFrame

    from fleetsearch.commands.compare.comparison import Comparison
    from fleetsearch.records.study import Study

MOST_RATIO = 10  # beyond it, a percentage was meant


def compare(
    a: "str | Path | Study | DataFrame",
    b: "str | Path | Study | DataFrame",
    *,
    storage: str = DEFAULT_STORAGE,
    storage_b: str | None = None,
    fail_below: float | None = None,
) -> "Comparison":
    """B's rates over A's, on the products that both timed. Needs no GPU and no Ray.

    Each is a result file, a study or its name, or what `measure` returned. A comparison that
    fails `fail_below` raises nothing: see its `passed`.
    """
    if fail_below is not None and not 0 < fail_below < MOST_RATIO:
        raise InputError(f"--fail-below is a ratio of B to A, such as 0.97, not {fail_below}")

    from fleetsearch.commands.compare.comparison import compared
    from fleetsearch.commands.compare.sides import read_side

    return compared(read_side(a, storage), read_side(b, storage_b or storage), fail_below)
