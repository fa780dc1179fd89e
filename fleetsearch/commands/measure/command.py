"""The Python function of `fleetsearch measure`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from fleetsearch.commands.measure import request
from fleetsearch.records.checks import OBJECTIVES, check_choice, check_positive
from fleetsearch.records.dtype_names import dtype_names
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Layout
from fleetsearch.records.sizes import SizesOption
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.tables.named_shapes import Shapes

if TYPE_CHECKING:
    from pandas import DataFrame

    from fleetsearch.records.progress import Watcher

MAX_REPEATS = 1000


def measure(
    *,
    m: SizesOption | None = None,
    n: SizesOption | None = None,
    k: SizesOption | None = None,
    shapes: Shapes | None = None,
    backend: request.Backends | None = None,
    dtype: Any = None,
    layout: str | None = None,
    batch: SizesOption | None = None,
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
    if objective not in options.source.objectives:
        raise InputError(f"the {options.named_backend} backend cannot measure a {objective} rate")
    dtypes = dtype_names(dtype)
    listing, options = request.listed_products({"m": m, "n": n, "k": k}, shapes, storage, options)
    request.apply_options(listing, dtypes, layout, batch)
    first_dtype, *other_dtypes = {product.dtype for product in listing.products}
    if other_dtypes and peak:
        raise InputError("--peak is that of one type, and the products have several")
    # A program or a table may know one type only, and only the user can say which.
    if not other_dtypes and (dtypes or options.source.holds_load):
        options = replace(options, dtype=first_dtype)

    from fleetsearch.commands.measure.run import run_measure

    asked = request.MeasureRequest(listing, names, layout, objective, repeats, peak, bandwidth)
    return run_measure(asked, options, out, [shapes, options.table], watcher)
