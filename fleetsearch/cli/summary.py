"""A finished search, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from fleetsearch.cli.output import print_next_steps, print_table, print_with_reasons
from fleetsearch.cli.progress import printable
from fleetsearch.hardware.figures import limit
from fleetsearch.measuring.offsets import current_trials, top_trials
from fleetsearch.records.failures import failures, is_of_a_failing_shape
from fleetsearch.records.study import CardState, Figure, Study, Verdict, unit
from fleetsearch.records.text import known, main_versions, rate
from fleetsearch.reports.summary_table import figure_flags, summary_rows
from fleetsearch.tables.result_files import parse_versions

MOST_INFEASIBLE = 5  # a backend may decline thousands of shapes
MOST_FAILING = 20
INDENT = " " * 12


def study_document(study: Study) -> dict[str, Any]:
    peak = study.info.peak_tflops
    return {
        "name": study.name,
        "label": study.info.label,
        "info": study.info,
        "stop_reason": study.stop_reason,
        "trials": len(study.measurements),
        "failed_trials": sum(trial.verdict is not None for trial in study.trials),
        "headline": study.headline,
        "earlier_headlines": study.earlier_headlines,
        "notes": study.notes,
        "top": [
            each.shape._asdict()
            | {"seconds": each.seconds, "tflops": each.tflops, "card": each.card}
            | {"share_of_peak": each.tflops / peak if peak else None}
            for each in top_trials(study)
        ],
        "cards": list(study.cards.values()),
        "faults": study.incidents,
        "failures": failures(study),
    }


def print_study(study: Study, storage: str) -> None:
    info, headline = study.info, study.headline
    print(f"\n{study.name}: {printable(info.label)}")
    print(printable(f"{len(study.measurements)} trials; stopped because {study.stop_reason}."))
    if headline and headline.burst:
        _print_figure(info.source.timing(sustained=False).capitalize(), headline.burst, study)
        if headline.sustained:
            _print_figure("Sustained", headline.sustained, study)
        if headline.own_burst:
            _print_own(headline.own_burst, headline.burst)
        versions = study.versions_of(headline.burst.measurement)
        print(f"\nMeasured with {printable(main_versions(versions))}")
        _print_finalists(study)
    elif top := top_trials(study):
        print("\nBest so far (unconfirmed, so likely too high; ranked net of card and drift)")
        rows = [(each.shape, rate(each.tflops), _share(each.tflops, study)) for each in top]
        print_table(("M x N x K", unit(info.dtype), "of peak"), rows)
    notes = [*study.notes, *(headline.notes if headline else ())]
    if older := len(study.measurements) - len(current_trials(study)):
        notes.append(f"{older} trials were run with earlier versions, which `export` names.")
    for note in dict.fromkeys(notes):
        print(printable(f"Note: {note}"))
    _print_failing_shapes(study)
    _print_trouble(study)
    print_next_steps(study.name, storage)


def print_summary(studies: Sequence[Study]) -> None:
    """Print one table of all the headlines, if there are several."""
    rows = [
        (
            row["model"] if row["cards"] == 1 else f"{row['model']}, median of {row['cards']}",
            row["dtype"],
            *_rate_cells(row, "burst"),
            *_rate_cells(row, "sustained"),
            main_versions(parse_versions(row["versions"])) + _flag_marks(row),
        )
        for row in summary_rows(studies)
    ]
    if len(rows) > 1:
        print("\nSummary")
        figure = ("M x N x K", "of peak")
        header = ("Card", "Type", "Burst", *figure, "Sustained", *figure)
        print_with_reasons(header, rows, left=2, last="Versions")


def _rate_cells(row: dict[str, Any], name: str) -> tuple[str, str, str]:
    if name not in row:
        return "-", "-", "-"
    share = known(row[f"{name}_share_of_peak"], ".1%")
    return f"{rate(row[name])} {row['unit']}", row[f"{name}_shape"], share


def _flag_marks(row: dict[str, Any]) -> str:
    return f" [{row['flags']}]" if row["flags"] else ""


def _share(tflops: float, study: Study) -> str:
    peak = study.info.peak_tflops
    return known(tflops / peak if peak else None, ".1%")


def _print_figure(title: str, figure: Figure, study: Study) -> None:
    measured, per = figure.measurement, unit(figure.measurement.dtype)
    print(
        f"\n{title + ':':<11} {rate(figure.tflops)} {per} at {measured.shape} ({measured.backend})"
    )
    lines = [
        f"95% interval {_interval(figure)}, on {figure.card_name} ({measured.card})",
        f"share of the dense peak: {known(figure.share_of_peak, '.1%')}"
        + (f" of {rate(figure.peak_tflops)}" if figure.peak_tflops else ""),
    ]
    if held := limit(measured, figure.share_of_ceiling):
        lines.append(held)
    elif requested := measured.reading.nvml_clock_mhz:
        lines.append(f"the clock was not measured; NVML gave {requested:,.0f} MHz as requested")
    else:
        lines[-1] += "; clock: unknown"
    if figure.tflops_per_watt:
        lines.append(
            f"{measured.reading.power_w:.0f} W, {figure.tflops_per_watt:.3g} {per} per watt"
        )
    elif measured.sustained:
        lines[-1] += "; power: unknown"
    if figure.slowest_tflops and figure.fastest_tflops:
        spread = f"{rate(figure.slowest_tflops)} to {rate(figure.fastest_tflops)}"
        lines.insert(0, f"the median of {figure.cards} cards, which gave {spread}")
    for line in (*lines, *figure_flags(study, figure).values()):
        print(INDENT + printable(line))


def _print_own(own: Figure, burst: Figure) -> None:
    measured = own.measurement
    what = f"{rate(own.tflops)} {unit(measured.dtype)} at {measured.shape} ({measured.backend})"
    print(f"\n{'Our kernel:':<11} {what}")
    beside = f"95% interval {_interval(own)}; {own.tflops / burst.tflops:.1%} of the burst rate"
    for line in filter(None, (beside, limit(measured, own.share_of_ceiling), *own.flags)):
        print(INDENT + printable(line))


def _interval(figure: Figure) -> str:
    return " to ".join(map(rate, figure.interval)) if figure.interval else "unknown"


def _print_finalists(study: Study) -> None:
    assert study.headline
    finalists = study.headline.finalists
    backends = list(dict.fromkeys([study.info.backend, *(each.backend for each in finalists)]))
    rates = {(each.shape, each.backend): each.tflops for each in finalists}
    rows = []
    for shape in dict.fromkeys(each.shape for each in finalists):
        found = [rates.get((shape, backend)) for backend in backends]
        shown = [rate(each) if each else "-" for each in found]
        rows.append((shape, *shown, _share(max(filter(None, found)), study)))
    print(f"\nTop shapes ({unit(study.info.dtype)} in the comparison that chose the winner)")
    print_table(("M x N x K", *backends, "of peak"), rows)


def _print_failing_shapes(study: Study) -> None:
    found = failures(study)
    if not found.shapes:
        return
    print(f"\n{found.counts}")
    if found.in_common:
        print(f"  In all of them, and in no shape that passed: {'; '.join(found.in_common)}")
    for each in found.shapes[:MOST_FAILING]:
        print(printable(f"  {each.shape} on {', '.join(each.cards)}: {'; '.join(each.faults)}"))
    if more := found.shapes[MOST_FAILING:]:
        print(f"  and {len(more)} more, which --json and the report list")


def _print_trouble(study: Study) -> None:
    incidents = [each for each in study.incidents if not is_of_a_failing_shape(each)]
    declined = [each for each in incidents if each.verdict == Verdict.INFEASIBLE]
    hidden = set(declined[MOST_INFEASIBLE:])
    if incidents:
        title = "Faults" if len(incidents) == len(study.incidents) else "Other faults"
        print(f"\n{title} ({len(incidents)})")
        for incident in incidents:
            if incident not in hidden:
                print(printable(f"  {incident}"))
        if hidden:
            print(f"  and {len(hidden)} more infeasible shapes, which the study lists")
    if out := [
        card for card in study.cards.values() if card.state != CardState.READY and card.reason
    ]:
        print("\nOut of service")
        for card in out:
            print(printable(f"  {card.device}: {card.state}, {card.reason}"))
