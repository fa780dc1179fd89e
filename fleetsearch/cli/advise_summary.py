"""Advice, as text."""

from collections.abc import Sequence

from fleetsearch.cli.advise_listing import parameter_counts, product_columns, without
from fleetsearch.cli.measure_summary import print_trouble
from fleetsearch.cli.output import print_table, print_with_reasons
from fleetsearch.cli.progress import printable
from fleetsearch.commands.advise.records import STAND_INS, Advice, Change, SizeAdvice
from fleetsearch.records.study import unit
from fleetsearch.records.text import rate

MOST_TRIED = 5


def print_advice(advice: Advice) -> None:
    print(printable(advice.label))
    if advice.products:
        _print_products(advice)
    for name, why in advice.padded.items():
        moved = f"{name} {advice.present[name]} -> {advice.baseline[name]}"
        print("\n" + printable(f"{moved}, which the figures start from: {why}"))
    for size in advice.sizes if advice.step_s else ():
        _print_size(size, advice)
    if advice.step_s:
        print(f"\nAdvice: {_conclusion(advice)}")
    print_trouble(advice.notes, advice.faults)


def _conclusion(advice: Advice) -> str:
    changed = {k: v for k, v in advice.recommended.items() if v != advice.present[k]}
    parts = [f"change {_moves(changed, advice.present)}"] if changed else []
    others = [size for size in advice.sizes if size.name in advice.present.keys() - changed.keys()]
    if kept := [size.name for size in others if size.verdict != "not assessed"]:
        parts.append(f"keep {', '.join(f'{name} {advice.present[name]}' for name in kept)}")
    if unknown := [size.name for size in others if size.verdict == "not assessed"]:
        parts.append(f"{', '.join(unknown)} not assessed")
    return "; ".join(parts) + "." if parts else "none yet."


def _print_products(advice: Advice) -> None:
    total = f"{rate(advice.step_s * 1e3)} ms" if advice.step_s else "no time"
    stand_ins = sorted({each.timed_as for each in advice.products if each.timed_as in STAND_INS})
    total += _short_of(advice) + _stood_in(stand_ins)
    counts = parameter_counts(advice.parameters, advice.active_parameters)
    print("\n" + printable(f"The products of one step on one device: {total}"))
    if len(advice.passes) > 1:
        passes = ", ".join(f"{count} of {n} tokens" for n, count in advice.passes.items())
        print(f"Its passes, so that each kind takes about as long: {passes}")
    if counts:
        print(printable(counts + without(advice.left_out)))
    header, rows = product_columns(advice.products)
    left, in_one = len(header) - 1, any(p.timed_as != "one product" for p in advice.products)
    for each, row in zip(advice.products, rows, strict=True):
        if each.seconds and each.tflops and advice.step_s:
            share = each.step_s / advice.step_s
            row += [rate(each.seconds * 1e3), rate(each.tflops), f"{share:.1%}"]
        else:
            row += ["-"] * 3
        if in_one:
            by = "" if each.backend == advice.backend else f", by {each.backend}"
            row.append("" if each.timed_as == "one product" else each.timed_as + by)
        row.append(each.reason)
    header += ["ms", unit(advice.dtype), "share", *(["timed as"] if in_one else [])]
    print_with_reasons(header, rows, left)


def _short_of(advice: Advice) -> str:
    untimed = dict.fromkeys(each.layer for each in advice.products if not each.seconds)
    return without([*advice.left_out, *(f"the untimed products of {name}" for name in untimed)])


def _stood_in(timed_as: Sequence[str]) -> str:
    return f" (some were timed as {' or '.join(timed_as)})" if timed_as else ""


def _print_size(size: SizeAdvice, advice: Advice) -> None:
    best, now = size.best, advice.baseline.get(size.name)
    if best and size.verdict == "change":
        print(f"\n{_moves(best.sizes, advice.baseline)}: faster")
        for line in _account(best, advice):
            print(printable(f"  {line}"))
    else:
        how = _stood_in(size.tried[0].timed_as) if size.tried else ""
        title = f"{size.name} {now}" if now else "several sizes at once"
        verdict = size.verdict if now or size.verdict != "keep it" else "no further gain"
        print("\n" + printable(f"{title}: {verdict} ({size.why}){how}"))
    shown = []
    if best and size.verdict == "change":
        rivals = [each for each in size.tried if each is not best and each.gain > best.gain / 2]
        shown = sorted([best, *rivals[: MOST_TRIED - 1]], key=lambda each: -each.gain)
    if shown:
        header = ["size", "stage", "time saved", "gain", "95% interval", "work", "parameters"]
        rows = [_cells(change, bool(now)) for change in shown]
        last = None if advice.parameters else -1
        print_table(header[:last], [row[:last] for row in rows], left=2)
    if (shown and len(size.tried) > len(shown)) or size.untimed:
        untimed = f", and {len(size.untimed)} did not run" if size.untimed else ""
        print(f"  {len(size.tried)} were timed{untimed}; --json lists them")


def _account(best: Change, advice: Advice) -> list[str]:
    lines = [f"saves {rate(best.saved_s * 1e3)} ms, {best.saved:.1%} of the products' time"]
    if f"{best.saved:.1%}" != f"{best.gain:.1%}":
        lines[0] += f": {best.gain:.1%} by running faster, and the rest by doing less work"
    lines[0] += _short_of(advice) + _stood_in(best.timed_as)
    if len(advice.passes) > 1:
        saved = best.saved_by_tokens.items()
        lines.append("saves " + ", ".join(f"{share:.1%} at {n} tokens" for n, share in saved))
    rates = f"{rate(best.tflops_before)} to {rate(best.tflops_after)} {unit(advice.dtype)}"
    lines.append(f"the products that change go from {rates}")
    if best.parameters is not None and advice.parameters:
        lines.append(
            f"{best.parameters:+,} parameters ({best.parameters / advice.parameters:+.2%})"
        )
    return [*lines, f"before: {best.reason_before}", f"after:  {best.reason_after}"]


def _cells(change: Change, one_size: bool) -> list[str]:
    names = (str(size) if one_size else f"{name} {size}" for name, size in change.sizes.items())
    # Two screening samples give an interval too wide to mean anything.
    interval = change.interval if change.stage != "screened" else None
    return [
        ", ".join(names),
        change.stage,
        f"{change.saved:.1%}",
        f"{change.gain:.1%}",
        f"{interval[0]:.1%} to {interval[1]:.1%}" if interval else "-",
        f"{change.work:+.1%}",
        f"{change.parameters or 0:+,}",
    ]


def _moves(sizes: dict[str, int], before: dict[str, int]) -> str:
    return ", ".join(f"{name} {before[name]} -> {size}" for name, size in sizes.items())
