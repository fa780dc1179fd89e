"""The `compare` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fleetsearch.cli.options import Json, StorageUrl
from fleetsearch.cli.output import print_json, print_table
from fleetsearch.cli.progress import printable
from fleetsearch.commands.compare import command as api
from fleetsearch.records.text import rate
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.tables.products import product_text

if TYPE_CHECKING:
    from fleetsearch.commands.compare.comparison import Comparison, RateChange

MOST_ROWS = 20
_LABELS = "dtype", "layout", "backend", "model", "timing"


def compare(
    a: Annotated[str, Argument(help="Before: a study's name or a result file.", metavar="A")],
    b: Annotated[str, Argument(help="After: the same.", metavar="B")],
    fail_below: Annotated[
        float | None,
        Option(help="Exit with 1 if B over A is less, or B lost a product.", metavar="RATIO"),
    ] = None,
    storage: StorageUrl = DEFAULT_STORAGE,
    storage_b: Annotated[
        str | None, Option(help="B's database, if it is another.", metavar="URL")
    ] = None,
    json: Json = False,
) -> None:
    """Say whether B is faster than A, on the products that both timed."""
    found = api.compare(a, b, storage=storage, storage_b=storage_b, fail_below=fail_below)
    if json:
        print_json(found)
    else:
        _print(found)
    if not found.passed:
        raise Exit(1)


def _print(found: "Comparison") -> None:
    print(printable(f"A: {found.a}"), printable(f"B: {found.b}"), sep="\n")
    print(f"\nB / A: {found.ratio:.3f} ({_meaning(found)})")
    print(
        f"Products in both: {found.products:,}. "
        f"Left out: {found.only_a:,} only in A, {found.only_b:,} only in B."
    )
    _print_changes("Regressions beyond the noise", found.regressions)
    if found.improvements:
        _print_changes("Improvements beyond the noise", found.improvements)
    if found.lost:
        _print_changes("Timed in A, and failed in B", found.lost)
    if found.differences:
        print("\nWhat differs")
        print_table(["", "A", "B"], [[name, *both] for name, both in found.differences.items()], 3)
    if found.notes:
        print()
    for note in found.notes:
        print(printable(f"Note: {note}"))
    if found.fail_below is None:
        return
    if found.passed:
        print(f"\nPassed: B / A is at least {found.fail_below:g}.")
    elif found.ratio < found.fail_below:
        print(f"\nFailed: B / A is {found.ratio:.4f}, below {found.fail_below:g}.")
    else:
        print("\nFailed: B has no time for products that A timed.")


def _meaning(found: "Comparison") -> str:
    if not found.interval:
        return "from one sample each, so with no interval"
    low, high = found.interval
    interval = f"geometric mean; 95% interval {low:.3f} to {high:.3f}"
    if low <= 1 <= high or round(found.ratio, 3) == 1:
        return f"{interval}; no clear difference"
    return f"{interval}; B is {abs(found.ratio - 1):.1%} {'faster' if low > 1 else 'slower'}"


def _print_changes(title: str, changes: "Sequence[RateChange]") -> None:
    print(f"\n{title}: {len(changes) or 'none'}")
    if not (shown := changes[:MOST_ROWS]):
        return
    labels = [name for name in _LABELS if any(getattr(each, name) for each in shown)]
    rows = [
        [
            product_text(each.shape, each.batch),
            *(getattr(each, name) for name in labels),
            rate(each.a_tflops),
            rate(each.b_tflops) if each.b_tflops else "-",
            f"{each.ratio:.3f}" if each.ratio else "-",
        ]
        for each in shown
    ]
    print_table(["M x N x K", *labels, "A's rate", "B's rate", "B / A"], rows, 1 + len(labels))
    if changes[MOST_ROWS:]:
        print(f"  and {len(changes) - MOST_ROWS:,} more, which --json lists")
