"""The `audit` command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from fleetsearch.analysis import audit as api
from fleetsearch.cli.options import Json, K, M, N, Peak, StorageUrl, with_fleet_options
from fleetsearch.cli.output import print_json, print_next_steps
from fleetsearch.cli.progress import Progress, printable
from fleetsearch.model.errors import Interrupted, RunError
from fleetsearch.model.text import rate
from fleetsearch.study.plan import DEFAULT_STORAGE

if TYPE_CHECKING:
    from fleetsearch.model.audit_records import Audit, CardAudit


@with_fleet_options
def audit(
    expect: Annotated[int | None, Option(help="Fail with fewer cards than this.")] = None,
    baseline: Annotated[
        str | None, Option(help="An earlier audit: its name, or its --json file.", metavar="AUDIT")
    ] = None,
    min_tflops: Annotated[float | None, Option(help="Fail a card that sustains less.")] = None,
    peak: Peak = None,
    time: Annotated[
        float | None, Option(help="How long to load the cards.  [default: 9]", metavar="SECONDS")
    ] = None,
    study: Annotated[
        str | None, Option(help="Use this stored search's best shapes.", metavar="NAME")
    ] = None,
    m: M = None,
    n: N = None,
    k: K = None,
    shapes: Annotated[
        Path | None, Option(help="A table with the columns m, n and k.", metavar="FILE")
    ] = None,
    name: Annotated[str | None, Option("--name", help="Store it under this name.")] = None,
    storage: StorageUrl = DEFAULT_STORAGE,
    json: Json = False,
    **fleet: Any,
) -> None:
    """Load every card at once, and name those that are slow, wrong or missing.

    The exit status is 1 if any card fails or is untested.
    """
    try:
        with Progress() as watcher:
            result = api.audit(
                m=m,
                n=n,
                k=k,
                shapes=shapes,
                study=study,
                expect=expect,
                baseline=baseline,
                min_tflops=min_tflops,
                peak=peak,
                time=time,
                name=name,
                storage=storage,
                watcher=watcher,
                **fleet,
            )
    except (Interrupted, RunError) as error:
        if error.results:
            _show(error.results, storage, json)  # type: ignore[arg-type]
        raise
    _show(result, storage, json)
    if not result.passed:
        raise Exit(1)


def _show(result: "Audit", storage: str, json: bool) -> None:
    from fleetsearch.model.audit_records import WORST_FIRST

    if json:
        print_json(result)
        return
    print(printable(f"{result.study}: {'; '.join(result.labels)}"))
    for model, shapes in result.shapes.items():
        on = f" on {model}" * (len(result.shapes) > 1)
        print(printable(f"Shapes{on}: {', '.join(map(str, shapes))}"))
    print()
    rows = [_cells(card) for card in result.cards]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, card in zip(rows, result.cards, strict=True):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width]
        print(printable("  ".join([*cells, "; ".join(card.reasons)]).rstrip()))
    counts = Counter(card.verdict for card in result.cards)
    tally = ", ".join(f"{counts[grade]} {grade}" for grade in WORST_FIRST if counts[grade])
    print()
    for finding in result.findings:
        print(printable(f"{finding}."))
    print(f"The audit {'passed' if result.passed else 'did not pass'}: {tally or 'no card'}.")
    print_next_steps(result.study, storage)


def _cells(card: "CardAudit") -> list[str]:
    from fleetsearch.model.records import unit

    return [
        card.verdict,
        card.device.name,
        card.device.uuid,
        f"{rate(card.tflops)} {unit(card.device.dtype)}" if card.tflops else "",
        f"{card.of_median:.1%} of median" if card.of_median else "",
        f"{rate(card.bandwidth_gbs)} GB/s" if card.bandwidth_gbs else "",
    ]
