"""The life of an `advise`: connect, advise on each device model, and add the caveats."""

from functools import partial
from typing import get_args

from fleetsearch.commands.advise.adviser import Adviser
from fleetsearch.commands.advise.candidates import Neighbours, TableNeighbours
from fleetsearch.commands.advise.launches import GroupingBackend, Launches, find_grouping_backend
from fleetsearch.commands.advise.records import STAND_INS, Advice
from fleetsearch.commands.advise.stopwatch import Stopwatch
from fleetsearch.commands.advise.workload import OneProduct, Workload
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.hardware.roofline import reason
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.notes import fault_lines, run_notes
from fleetsearch.measuring.run import Run
from fleetsearch.records.backend_traits import VENDOR_BACKEND, traits_of
from fleetsearch.records.device import Device
from fleetsearch.records.progress import Watcher
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.records.study import StudyInfo

SLOW_ON_A_CPU = 2e10  # operations in one product


def run_advise(
    neighbours: Neighbours,
    options: FleetOptions,
    layout: str | None,
    peak: float | None,
    bandwidth: float | None,
    watcher: Watcher | None,
) -> list[Advice]:
    connection = Connection(options, gpu_backend=VENDOR_BACKEND)
    connection.choose_layout(layout)
    if connection.table is not None:
        shapes = frozenset(map(Shape._make, connection.table[:, :3].astype(int).tolist()))
        neighbours = TableNeighbours(neighbours.workload, neighbours.tolerance, shapes)
    advisers: dict[str, Adviser] = {}
    with Run(watcher) as run:
        bench = run.connect(connection, peak_tflops=peak)
        bench.open()
        bench.warm_up()
        _warn_if_slow(bench, neighbours)
        with run.stoppable():
            for model, device in sorted(bench.devices.items()):
                # It starts afresh if a card that took part has since given a wrong answer.
                while model not in advisers or (
                    advisers[model].stopwatch.doubted and bench.fleet.trusted(model)
                ):
                    advisers[model] = _adviser(
                        connection, bench, device, neighbours, peak, bandwidth
                    )
                    advisers[model].run()
        trusted = [adviser for adviser in advisers.values() if not adviser.stopwatch.doubted]
        run.results = results = [adviser.advice for adviser in trusted]
        for adviser, advice in zip(trusted, results, strict=True):
            advice.notes += _caveats(advice, neighbours.workload)
            advice.notes += run_notes(bench) + adviser.stopwatch.flags()
            advice.faults = fault_lines(bench)
        if not bench.fleet.in_service() or not any(advice.step_s for advice in results):
            whys = [each.reason for advice in results for each in advice.products]
            run.fail(f"nothing could be measured: {''.join((whys or run_notes(bench))[:1])}")
    return results


def _warn_if_slow(bench: Bench, neighbours: Neighbours) -> None:
    uses = neighbours.workload.uses(neighbours.divisible())
    largest = max(use.count * use.shape.operations for use in uses)
    if largest > SLOW_ON_A_CPU and traits_of(bench.fleet.setup.backend).on_cpu:
        bench.fleet.watcher.note("these products will take long on a CPU: try fewer --tokens")


def _adviser(
    connection: Connection,
    bench: Bench,
    device: Device,
    neighbours: Neighbours,
    peak: float | None,
    bandwidth: float | None,
) -> Adviser:
    facts = bench.fleet.setup.backend, device.dtype, device.model, device.kind
    workload = neighbours.workload
    advice = Advice(
        StudyInfo("search", *facts).label,
        *facts,
        neighbours.tolerance,
        present=workload.sizes,
        baseline=workload.sizes,
        notes=workload.notes,
    )
    layout, why = _only_layout(device)
    if isinstance(workload, OneProduct):
        layout = connection.layout
    uses = workload.uses(workload.sizes)
    if layout and any(use.layout != layout for use in uses):
        advice.notes.append(f"Every product is timed in layout {layout}, since {why}.")
    advice.notes += neighbours.notes
    if device.kind == "gpu":
        advice.notes.append("Times are bursts. A card held at its power limit is slower.")
    grouping = GroupingBackend(None, device.can)
    by_default = device.kind == "gpu" and not connection.options.named_backend
    if by_default and any(use.ragged and use.count > 1 for use in uses):
        grouping = find_grouping_backend(bench, device)
    launches = Launches(device.can, grouping, layout)
    explain = partial(reason, device=device, peak_tflops=peak, bandwidth_gbs=bandwidth)
    return Adviser(advice, neighbours, Stopwatch(bench, device), launches, explain)


def _only_layout(device: Device) -> tuple[Layout | None, str]:
    """The one layout in which the device can time products, if it has not all, and why."""
    if device.dtype in ("fp8", "int8") and device.kind == "gpu":
        return "nt", f"{device.dtype} operands are transposed to suit; that is not counted"
    if len(device.can.layouts) < len(get_args(Layout)):
        return device.can.layouts[0], device.source.why_one_layout
    return None, ""


def _caveats(advice: Advice, workload: Workload) -> list[str]:
    changed = [name for name, size in advice.recommended.items() if size != advice.present[name]]
    notes = [caveat for name in changed if (caveat := workload.rule(name).caveat)]
    if untimed := [each for each in advice.products if not each.seconds]:
        notes.append(
            f"{len(untimed)} of the products have no time, and are left out of every figure."
        )
    for other in {each.backend for each in advice.products} - {advice.backend}:
        notes.append(
            f"The {other} backend timed the grouped products, since {advice.backend} has none "
            "here. Another grouped kernel may favour other widths."
        )
    if any(each.timed_as in STAND_INS for each in advice.products):
        notes.append(
            "This backend cannot launch products together as the model does. A grouped kernel "
            "runs at another rate, and may favour other widths."
        )
    return notes
