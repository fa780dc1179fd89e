"""The `measure` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fleetsearch.analysis import measure as api
from fleetsearch.cli.options import Json, K, M, N, Peak, with_fleet_options
from fleetsearch.cli.progress import Progress
from fleetsearch.model.errors import Interrupted, RunError


@with_fleet_options
def measure(
    m: M = None,
    n: N = None,
    k: K = None,
    shapes: Annotated[
        Path | None, Option(help="A table with the columns m, n and k.", metavar="FILE")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the rows as .csv, .json or .parquet.", metavar="FILE")
    ] = None,
    backend: Annotated[
        str | None, Option(help="One backend, or several to compare: numba,cublas.", metavar="LIST")
    ] = None,
    layout: Annotated[
        str | None, Option(help="The operands' layout: nt, nn or tn.  [default: nt]", metavar="XY")
    ] = None,
    objective: Annotated[str, Option(help="burst or sustained.", metavar="RATE")] = "burst",
    repeats: Annotated[
        int | None, Option(help="Samples of each.  [default: 5 bursts; otherwise 1]")
    ] = None,
    peak: Peak = None,
    bandwidth: Annotated[
        float | None, Option(help="The device's memory bandwidth in GB/s.")
    ] = None,
    json: Json = False,
    **fleet: Any,
) -> None:
    """Time given shapes, spread over the fleet, once for each device model."""
    try:
        with Progress() as watcher:
            frame = api.measure(
                m=m,
                n=n,
                k=k,
                shapes=shapes,
                out=out,
                backend=backend,
                layout=layout,
                objective=objective,
                repeats=repeats,
                peak=peak,
                bandwidth=bandwidth,
                watcher=watcher,
                **fleet,
            )
    except (Interrupted, RunError) as error:
        if error.results is not None:
            _show(error.results, json, out)
        raise
    _show(frame, json, out)


def _show(frame: Any, json: bool, out: Path | None) -> None:
    from fleetsearch.cli.measure_summary import print_rows
    from fleetsearch.cli.output import print_json

    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if json:
        print_json({"measurements": rows, **frame.attrs})
    else:
        print_rows(rows, frame.attrs["notes"], frame.attrs["faults"], abridge=out is not None)
