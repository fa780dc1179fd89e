"""The `audit` command."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from fleetsearch.cli.options import (
    Json,
    K,
    M,
    N,
    Name,
    Peak,
    ShapesFile,
    StorageUrl,
    with_fleet_options,
)
from fleetsearch.cli.output import print_next_steps
from fleetsearch.cli.progress import printable
from fleetsearch.cli.running import run_and_show
from fleetsearch.commands.audit import command as api
from fleetsearch.records.errors import InputError
from fleetsearch.records.text import rate
from fleetsearch.storage.names import DEFAULT_STORAGE

if TYPE_CHECKING:
    from fleetsearch.records.audit import Audit, CardAudit

NAMED_CARDS = 8


@with_fleet_options
def audit(
    context: Context,
    files: Annotated[
        list[Path] | None, Argument(help="With --merge: JSON files of audits.", metavar="[FILE]...")
    ] = None,
    expect: Annotated[int | None, Option(help="Fail with fewer cards than this.")] = None,
    baseline: Annotated[
        str | None,
        Option(help="An earlier audit: its name, its JSON file, or last.", metavar="AUDIT"),
    ] = None,
    min_tflops: Annotated[float | None, Option(help="Fail a card that sustains less.")] = None,
    peak: Peak = None,
    time: Annotated[
        float | None, Option(help="How long to load the cards.  [default: 9]", metavar="SECONDS")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A short load, and no memory test.")] = False,
    strict: Annotated[bool, Option("--strict", help="A warning also gives status 1.")] = False,
    merge: Annotated[bool, Option("--merge", help="Judge the FILEs as one fleet.")] = False,
    out: Annotated[
        list[Path] | None,
        Option(help="Write a .json or .prom file. May be repeated.", metavar="FILE"),
    ] = None,
    study: Annotated[
        str | None, Option(help="Use this stored search's best shapes.", metavar="NAME")
    ] = None,
    m: M = None,
    n: N = None,
    k: K = None,
    shapes: ShapesFile = None,
    name: Name = None,
    storage: StorageUrl = DEFAULT_STORAGE,
    json: Json = False,
) -> None:
    """Load every card at once, and name those that are slow, wrong or missing.

    The exit status is 1 if any card fails, is untested or is missing.
    """
    if not run_and_show(_audit, context, partial(_print, storage=storage)).passed:
        raise Exit(1)


def _audit(*, merge: bool, files: list[Path] | None, **options: Any) -> "Audit":
    if files and not merge:
        raise InputError(f"unexpected argument {files[0]}: files are for --merge")
    return api.audit(merge=files or [] if merge else None, **options)


def _print(result: "Audit", storage: str) -> None:
    print(printable(f"{result.study}: {'; '.join(result.labels) or 'no card'}"))
    for model, shapes in result.shapes.items():
        on = f" on {model}" if len(result.shapes) > 1 else ""
        print(printable(f"Shapes{on}: {', '.join(map(str, shapes))}"))
    if baseline := result.settings.get("baseline"):
        print(printable(f"Baseline: {baseline}"))
    rows = [_cells(card) for card in result.cards]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = []
    for row, card in zip(rows, result.cards, strict=True):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width]
        table.append("  ".join([*cells, "; ".join(card.reasons)]).rstrip())
    failed = [card for card in result.cards if card.verdict == "fail" and card.reproduce]
    commands = [f"To reproduce {c.device.name}: {c.reproduce}" for c in failed[:NAMED_CARDS]]
    ending = [*(f"{finding}." for finding in result.findings), result.summary]
    for lines in filter(None, (table, _remarks(result.cards), commands, ending)):
        print("", *map(printable, lines), sep="\n")
    print_next_steps(result.study, storage)


def _remarks(cards: "list[CardAudit]") -> list[str]:
    """The cards' remarks, each once, with the cards that it is about."""
    about: dict[str, list[str]] = {}
    for card in cards:
        for remark in card.remarks:
            about.setdefault(remark, []).append(card.device.name)
    lines = []
    for remark, names in about.items():
        more = f" and {len(names) - NAMED_CARDS} more" if len(names) > NAMED_CARDS else ""
        who = (
            "every card" if len(names) == len(cards) > 1 else ", ".join(names[:NAMED_CARDS]) + more
        )
        lines.append(f"Note on {who}: {remark}")
    return lines


def _cells(card: "CardAudit") -> list[str]:
    from fleetsearch.records.study import unit

    return [
        card.verdict,
        card.device.name,
        card.device.uuid,
        f"{rate(card.tflops)} {unit(card.device.dtype)}" if card.tflops else "",
        f"{card.of_median:.1%} of median" if card.of_median else "",
        f"{rate(card.bandwidth_gbs)} GB/s" if card.bandwidth_gbs else "",
    ]
