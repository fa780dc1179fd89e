"""`fleetsearch measure`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from fleetsearch.commands.measure import request
from fleetsearch.records.checks import OBJECTIVES, check_choice, check_positive
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Layout
from fleetsearch.records.sizes import Sizes
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.tables.named_shapes import Shapes
from fleetsearch.tables.products import Listed

if TYPE_CHECKING:
    from pandas import DataFrame

    from fleetsearch.fleet.connect import Connection
    from fleetsearch.measuring.bench import Bench
    from fleetsearch.measuring.turns import Turns
    from fleetsearch.records.device import Device
    from fleetsearch.records.progress import Watcher
    from fleetsearch.records.results import Gemm

MAX_REPEATS = 1000
BURSTS = 5


def measure(
    *,
    m: Sizes | None = None,
    n: Sizes | None = None,
    k: Sizes | None = None,
    shapes: Shapes | None = None,
    backend: request.Backends | None = None,
    dtype: Any = None,
    layout: str | None = None,
    batch: Sizes | None = None,
    objective: str = "burst",
    repeats: int | None = None,
    peak: float | None = None,
    bandwidth: float | None = None,
    out: str | Path | None = None,
    storage: str = DEFAULT_STORAGE,
    watcher: "Watcher | None" = None,
    **fleet: Any,
) -> "DataFrame":
    """Time the products, and return a row for each product, backend and device model.

    `shapes` is a file, a study's name, a DataFrame or (m, n, k) triples. `backend` and `dtype` take
    one or several; `fleet` takes the options of FleetOptions. A row that could not be measured has
    NaN for its time, and says why in `reason`. `attrs["notes"]` holds the warnings. A RunError or
    KeyboardInterrupt carries the rows so far as `results`.
    """
    check_choice("layout", layout, get_args(Layout))
    check_choice("objective", objective, OBJECTIVES)
    check_positive(repeats=repeats, peak=peak, bandwidth=bandwidth)
    if (repeats or 0) > MAX_REPEATS:
        raise InputError(f"--repeats may be at most {MAX_REPEATS}")
    options, names = request.with_backends(backend, fleet)
    if objective == "sustained" and request.times_itself(options):
        raise InputError(f"the {options.named_backend} backend cannot measure a sustained rate")
    dtypes = request.dtype_names(dtype)
    listing, options = request.listed_products({"m": m, "n": n, "k": k}, shapes, storage, options)
    request.apply_options(listing, dtypes, layout, batch)
    first_dtype, *other_dtypes = {product.dtype for product in listing.products}
    if other_dtypes and peak:
        raise InputError("--peak is that of one type, and the products have several")
    # A program or a table may know one type only, and only the user can say which.
    if not other_dtypes and (dtypes or not request.times_itself(options)):
        options = replace(options, dtype=first_dtype)

    from fleetsearch.commands.measure.out_file import write_rows
    from fleetsearch.commands.measure.rows import as_frame
    from fleetsearch.fleet.connect import Connection
    from fleetsearch.measuring.run import Run

    if out is not None:
        _check_out(Path(out), [shapes, options.table])
    connection = Connection(options)
    for name in names:
        if name != options.backend:
            Connection(replace(options, backend=name, kernel=None))  # for its checks
    usual_layout = chosen_layout(layout, connection)

    with Run() as run:
        wanted = list(dict.fromkeys(product.shape for product in listing.products))
        bench = run.connect(connection, watcher, wanted, peak)
        cards = bench.open()
        rows = list(_turns(bench, listing.products, names, usual_layout, objective, repeats))
        with run.stoppable():
            bench.warm_up(cards)
            bench.run([each for each in rows if not each.refused], "measuring")
        run.results = frame = as_frame(rows, bench, peak, bandwidth)
        frame.attrs.update(notes=listing.notes + frame.attrs["notes"], out=None)
        missing = frame.seconds.isna()
        if missing.all() or (missing.any() and not bench.fleet.in_service()):
            run.fail(f"nothing could be measured: {frame.reason.iloc[0]}")
        if out is not None and not missing.all():
            write_rows(frame, Path(out), cut_short=run.stop is not None)
    return frame


def _check_out(out: Path, inputs: Sequence[object]) -> None:
    from fleetsearch.tables.result_files import check_output

    check_output(out)
    paths = [Path(each) for each in inputs if isinstance(each, str | Path)]
    if out.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"--out {out} would overwrite the file that is being read")


def _turns(
    bench: "Bench",
    products: Sequence[Listed],
    backends: Sequence[str],
    usual_layout: Layout,
    objective: str,
    repeats: int | None,
) -> Iterator["Turns"]:
    """For each model and product, the backends in turn."""
    from fleetsearch.measuring.turns import Turns
    from fleetsearch.records.results import Gemm
    from fleetsearch.worker.work import BURST, SUSTAINED

    method = SUSTAINED if objective == "sustained" else BURST
    for model, device in sorted(bench.devices.items()):
        rounds = repeats or (1 if objective == "sustained" or device.can.self_timed else BURSTS)
        for shape, dtype, layout, batch in products:
            gemms = tuple(
                Gemm(shape, layout or usual_layout, name, dtype, batch or 1)
                for name in backends or [bench.fleet.setup.backend]
            )
            turns = Turns(model, gemms, rounds, method)
            if why := _cannot_be_told(gemms[0], device, usual_layout):
                turns.refused = dict.fromkeys(gemms, why)
            yield turns


def _cannot_be_told(gemm: "Gemm", device: "Device", usual_layout: Layout) -> str | None:
    """A program or a table would answer all the same, with the time of another product."""
    can, dtype = device.can, gemm.dtype or device.dtype
    if can.recorded and (dtype, gemm.layout) != (device.dtype, usual_layout):
        return f"the table's times are for {device.dtype} in layout {usual_layout}"
    if can.self_timed and dtype not in (device.dtype, *can.dtypes):
        return f"the program cannot be told of {dtype}: put {{dtype}} in --command, or give --dtype"
    if can.self_timed and gemm.layout not in can.layouts:
        return f"the program cannot be told of layout {gemm.layout}: put {{layout}} in --command"
    return None


def chosen_layout(asked: str | None, connection: "Connection") -> Layout:
    """The layout that was asked for, or a replay table's own; refused if it cannot be had."""
    command = connection.options.command
    if command and "{layout}" not in command and asked not in (None, "nt"):
        raise InputError(f"--layout {asked}: --command has no {{layout}} to tell the program by")
    if connection.recording:
        asked = connection.recording.named("layout", asked)
    return cast(Layout, asked or "nt")
