"""The `measure` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from fleetsearch.cli.options import (
    Bandwidth,
    Dtypes,
    Json,
    K,
    M,
    N,
    Peak,
    StorageUrl,
    with_fleet_options,
)
from fleetsearch.cli.running import run_and_show
from fleetsearch.commands.measure import command as api
from fleetsearch.storage.names import DEFAULT_STORAGE


@with_fleet_options
def measure(
    context: Context,
    m: M = None,
    n: N = None,
    k: K = None,
    shapes: Annotated[
        str | None,
        Option(help="A table with m, n and k, a tool's log, or a study.", metavar="FILE|STUDY"),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the rows as .csv, .json or .parquet.", metavar="FILE")
    ] = None,
    backend: Annotated[
        str | None, Option(help="One backend, or several to compare: numba,cublas.", metavar="LIST")
    ] = None,
    dtype: Dtypes = None,
    batch: Annotated[
        str | None, Option(help="Products in one launch.  [default: 1]", metavar="SIZES")
    ] = None,
    layout: Annotated[
        str | None, Option(help="The operands' layout: nt, nn or tn.  [default: nt]", metavar="XY")
    ] = None,
    objective: Annotated[str, Option(help="burst or sustained.", metavar="RATE")] = "burst",
    repeats: Annotated[
        int | None, Option(help="Samples of each.  [default: 5 bursts; otherwise 1]")
    ] = None,
    peak: Peak = None,
    bandwidth: Bandwidth = None,
    storage: StorageUrl = DEFAULT_STORAGE,
    json: Json = False,
) -> None:
    """Time given shapes, spread over the fleet, once for each device model."""
    run_and_show(api.measure, context, _print, _document)


def _rows(frame: Any) -> Any:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _print(frame: Any) -> None:
    from fleetsearch.cli.measure_summary import print_rows

    attrs = frame.attrs
    print_rows(_rows(frame), attrs["notes"], attrs["faults"], abridge=attrs["out"] is not None)


def _document(frame: Any) -> object:
    return {"measurements": _rows(frame), **frame.attrs}
