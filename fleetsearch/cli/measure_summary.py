"""The rows of `measure`, as text."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from statistics import geometric_mean
from typing import Any

from fleetsearch.cli.output import print_with_reasons
from fleetsearch.cli.progress import printable
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import StudyInfo
from fleetsearch.records.text import rate
from fleetsearch.tables.products import product_text

ResultRow = dict[str, Any]
MOST_ROWS = 40  # where a file holds them all
MOST_FAULTS = 10
_SHOWN_IF_MIXED = "dtype", "layout", "backend"


def print_rows(
    rows: Sequence[ResultRow], notes: Sequence[str], faults: Sequence[str], abridge: bool
) -> None:
    for _, group in groupby(rows, key=lambda row: row["model"]):
        _print_model(list(group), abridge)
    print_trouble(notes, faults)


def print_trouble(notes: Sequence[str], faults: Sequence[str]) -> None:
    if faults:
        print(f"\nFaults ({len(faults)})")
    for fault in faults[:MOST_FAULTS]:
        print(printable(f"  {fault}"))
    if faults[MOST_FAULTS:]:
        print(f"  and {len(faults) - MOST_FAULTS} more, which --json lists")
    for note in notes:
        print(printable(f"Note: {note}"))


def _print_model(rows: list[ResultRow], abridge: bool) -> None:
    timed = [row for row in rows if row["seconds"]]
    values = {name: list(dict.fromkeys(row[name] for row in rows)) for name in _SHOWN_IF_MIXED}
    backends, first = values["backend"], (timed or rows)[0]
    facts = ", ".join(backends), ", ".join(values["dtype"]), first["model"], first["device_kind"]
    how = f", {first['timing']} rates" if timed else ""
    layouts = ", ".join(values["layout"])
    print(printable(f"{StudyInfo('search', *facts).label}, layout {layouts}{how}"))
    shown = rows[:MOST_ROWS] if abridge else rows
    names = [name for name in _SHOWN_IF_MIXED if len(values[name]) > 1]
    header = ["M x N x K", *names, "card", "ms", " or ".join(sorted({row["unit"] for row in rows}))]
    header += ["95% interval", "ratio"] if len(backends) > 1 else ["95% interval"]
    cells = [[*_cells(row, names)[: len(header)], row["reason"]] for row in shown]
    print_with_reasons(header, cells, left=2 + len(names))
    if len(shown) < len(rows):
        print(f"  and {len(rows) - len(shown)} more rows in the file")
    for name in backends[:-1]:
        if ratios := [row["ratio"] for row in rows if row["backend"] == name and row["ratio"]]:
            print(
                f"{name} / {backends[-1]}: {geometric_mean(ratios):.3f} (geometric mean of "
                f"{len(ratios)}; from {min(ratios):.3f} to {max(ratios):.3f})"
            )
    if len(timed) < len(rows):
        print(f"{len(rows) - len(timed)} of {len(rows)} rows have no time.")
    flags = Counter(flag for row in timed for flag in row["flags"].split("; ") if flag)
    for flag, count in flags.items():
        print(printable(f"Flag on {count} of {len(rows)} rows: {flag}"))


def _cells(row: ResultRow, columns: Sequence[str]) -> list[object]:
    product = product_text(Shape(row["m"], row["n"], row["k"]), row["batch"])
    names = [product, *(row[name] for name in columns)]
    if not row["seconds"]:
        return [*names, *"-----"]
    low, high = row["tflops_low"], row["tflops_high"]
    return [
        *names,
        f"{row['host']}:{row['index']}",
        rate(row["seconds"] * 1e3),
        rate(row["tflops"]),
        "unknown" if high is None else f"{rate(low)} to {rate(high)}",
        f"{row['ratio']:.3f}" if row["ratio"] else "-",
    ]
