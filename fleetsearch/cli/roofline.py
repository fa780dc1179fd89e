"""The `roofline` command."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from fleetsearch.cli.options import (
    Json,
    K,
    M,
    N,
    Name,
    ShapesFile,
    StorageUrl,
    with_fleet_options,
)
from fleetsearch.cli.output import print_next_steps, print_table
from fleetsearch.cli.progress import printable
from fleetsearch.cli.running import run_and_show
from fleetsearch.commands.roofline import command as api
from fleetsearch.records.text import known, rate
from fleetsearch.storage.names import DEFAULT_STORAGE

if TYPE_CHECKING:
    from fleetsearch.records.roofline import Roofline


@with_fleet_options
def roofline(
    context: Context,
    m: M = None,
    n: N = None,
    k: K = None,
    shapes: ShapesFile = None,
    study: Annotated[
        str | None, Option(help="Explain this stored search's best shapes.", metavar="NAME")
    ] = None,
    name: Name = None,
    storage: StorageUrl = DEFAULT_STORAGE,
    json: Json = False,
) -> None:
    """Measure the compute roof for each type and the bandwidths, and explain any given shapes."""
    text = partial(_print, storage=storage)
    run_and_show(api.roofline, context, text, lambda found: {"rooflines": found})


def _print(rooflines: Any, storage: str) -> None:
    for found in rooflines:
        print(printable(f"{found.study}: {found.label}"))
        print(printable(f"Measured on {found.device}"))
        _print_compute(found)
        _print_memory(found)
        _print_shapes(found)
        for roof, error in found.unreliable.items():
            print(f"Note: the {roof} roof is unreliable: its interval is {error:.0%} either way")
        for note in found.notes:
            print(printable(f"Note: {note}"))
        print_next_steps(found.study, storage)


def _print_compute(found: "Roofline") -> None:
    from dataclasses import replace

    from fleetsearch.hardware.peaks import datasheet_tflops
    from fleetsearch.records.study import unit

    rows = []
    for dtype, best in found.compute.items():
        peak = datasheet_tflops(replace(found.device, dtype=dtype))
        share = known(best.tflops / peak if peak else None, ".1%")
        ridge = known(found.ridges.get(dtype), ".1f")
        rows.append((dtype, best.shape, f"{rate(best.tflops)} {unit(dtype)}", share, ridge))
    if rows:
        print("\nCompute roofs (below the ridge, in operations a byte, a product is memory-bound)")
        print_table(("type", "M x N x K", "rate", "of datasheet", "ridge"), rows, left=2)


def _print_memory(found: "Roofline") -> None:
    from fleetsearch.hardware.peaks import bandwidth_gbs

    if not found.memory_gbs:
        return
    quoted = bandwidth_gbs(found.device)
    share = f" ({found.memory_gbs / quoted:.1%} of the datasheet)" if quoted else ""
    cache = "L2" if found.device.kind == "gpu" else "cache"
    in_cache = f"{rate(found.cache_gbs)} GB/s" if found.cache_gbs else "unknown"
    print(f"\nCopy bandwidth: memory {rate(found.memory_gbs)} GB/s{share}, {cache} {in_cache}")
    rows = [
        (o.operator, f"{o.bytes_moved / 1e6:.1f}", rate(o.gbs), known(o.share_of_roof, ".0%"))
        for o in found.operators
    ]
    print_table(("operator", "MB moved", "GB/s", "of roof"), rows)


def _print_shapes(found: "Roofline") -> None:
    from fleetsearch.records.study import unit

    rows = []
    for each in found.shapes:
        tflops, roof = each.measurement.tflops, each.roof_tflops
        share = known(tflops / roof if roof else None, ".0%")
        rows.append((each.measurement.shape, rate(tflops), share, each.reason))
    if rows:
        print(f"\nShapes ({found.device.dtype})")
        print_table(("M x N x K", unit(found.device.dtype), "of roof", "reason"), rows, left=4)
