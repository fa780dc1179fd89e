"""The life of a `measure`: connect, time every product, and write the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fleetsearch.commands.measure.out_file import check_out, write_rows
from fleetsearch.commands.measure.request import MeasureRequest
from fleetsearch.commands.measure.rows import as_frame
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.run import Run
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.progress import Watcher
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Layout
from fleetsearch.worker.work import BURST, SUSTAINED

if TYPE_CHECKING:
    from pandas import DataFrame


def run_measure(
    request: MeasureRequest,
    options: FleetOptions,
    out: str | Path | None,
    inputs: Sequence[object],
    watcher: Watcher | None,
) -> "DataFrame":
    """Measure on a fleet. `inputs` may hold paths that are read, which `out` must not be."""
    if out is not None:
        check_out(Path(out), inputs)
    connection = Connection(options)
    for name in request.backends:
        if name != options.backend:
            Connection(replace(options, backend=name, kernel=None))  # for its checks
    connection.falls_back = options.named_backend is None
    layout = connection.choose_layout(request.layout)
    shapes = list(dict.fromkeys(product.shape for product in request.listing.products))
    with Run(watcher) as run:
        bench = run.connect(connection, shapes, request.peak)
        bench.open()
        all_turns = list(_turns(bench, request, layout))
        with run.stoppable():
            bench.warm_up()
            bench.run(all_turns, "measuring")
        run.results = frame = as_frame(all_turns, bench, request.peak, request.bandwidth)
        frame.attrs.update(notes=request.listing.notes + frame.attrs["notes"], out=None)
        missing = frame.seconds.isna()
        if missing.all() or (missing.any() and not bench.fleet.in_service()):
            run.fail(f"nothing could be measured: {frame.reason.iloc[0]}")
        if out is not None and not missing.all():
            write_rows(frame, Path(out), cut_short=run.stop is not None)
    return frame


def _turns(bench: Bench, request: MeasureRequest, usual_layout: Layout) -> Iterator[Turns]:
    """One Turns for each model and product, in which the backends alternate."""
    backends: Sequence[str | None] = request.backends or [None]
    for model, device in sorted(bench.devices.items()):
        if request.objective == "sustained":
            method, rounds = SUSTAINED, request.repeats or 1
        else:
            method, rounds = BURST, request.repeats or device.source.row_samples
        for shape, dtype, layout, batch in request.listing.products:
            gemms = (
                Gemm(shape, layout or usual_layout, name, dtype, batch or 1) for name in backends
            )
            yield Turns(model, tuple(gemms), rounds, method)
