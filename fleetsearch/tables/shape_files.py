"""Reading lists of products and their times, as people, spreadsheets and other tools save them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fleetsearch.records.errors import InputError
from fleetsearch.tables.call_logs import PIECE_BYTES, log_format, read_log
from fleetsearch.tables.cells import parse_time
from fleetsearch.tables.product_columns import ProductColumns, parsed
from fleetsearch.tables.products import Listed, ProductList
from fleetsearch.tables.sheet import MAX_ROWS, Sheet, opened, read_on

if TYPE_CHECKING:
    import numpy as np
    from pandas import DataFrame

SIDES = "m", "n", "k"
_LABELS = "backend", "model", "timing"  # times that differ in these are times of different things
_SECONDS = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "msec": 1e-3, "ns": 1e-9}
_SECONDS |= dict.fromkeys(("us", "usec", "\u00b5s", "\u03bcs"), 1e-6)


@dataclass(frozen=True, eq=False)
class ReplayTable:
    """A replay table. Its type and layout are None unless it names them."""

    rows: "np.ndarray"  # the m, n, k and seconds of each row that has a time
    dtype: str | None
    layout: str | None
    notes: Sequence[str] = ()

    def named(self, column: str, asked: str | None) -> str | None:
        """The table's "dtype" or "layout", which an option may supply but not contradict."""
        own: str | None = getattr(self, column)
        if own and asked and own != asked:
            raise InputError(f"--{column} {asked}: the table's times are for {own}")
        return own or asked


def read_products(source: "str | Path | DataFrame", most: int = MAX_ROWS) -> ProductList:
    """A table's rows in order, or the distinct products that a tool or fleetsearch wrote down."""
    if not isinstance(source, str | Path):
        return _listed(Sheet(source, SIDES), most)
    with opened(path := Path(source)) as file:
        start = file.read(PIECE_BYTES)
        if path.suffix.lower() in (".json", ".parquet") or not (form := log_format(start)):
            listing = _listed(Sheet(path, SIDES, data=read_on(path, start, file)), most)
        else:
            listing = read_log(path, form, start, file, most)
    listing.notes = [f"{path.name}: {note}" for note in listing.notes]
    return listing


def _listed(sheet: Sheet, most: int) -> ProductList:
    listing, met = ProductList(), set()
    for rows in sheet.tables():
        columns = ProductColumns(sheet, listing)
        # Such a table has a row for each kernel, backend or device that ran a product.
        repeats = columns.tool or sheet.column("devicekind") is not None
        for product, _ in columns.products(rows):
            if not (repeats and product in met):
                met.add(product)
                listing.products.append(product)
            if len(listing.products) > most:
                raise InputError(f"{sheet.name} has more than the limit of {most:,} rows")
    listing.notes += sheet.notes
    if not listing.products:
        raise InputError("; ".join([f"{sheet.name} has a header, but no shapes", *listing.notes]))
    return listing


def timed_rows(
    sheet: Sheet, listing: ProductList, others: Sequence[str]
) -> Iterator[tuple[Listed, float | None, list[str]]]:
    """Each product, its seconds if it has any, and its cells in the other columns, or ""."""
    for rows in sheet.tables():
        time_at, scale = _time_column(sheet)
        parse, name = partial(parse_time, delimiter=sheet.delimiter), sheet.header[time_at]
        places = [sheet.column(other) for other in others]
        for product, row in ProductColumns(sheet, listing).products(rows):
            time = parsed(sheet, name, parse, row[time_at])
            yield product, time and time * scale, ["" if at is None else row[at] for at in places]
    listing.notes += sheet.notes


def _time_column(sheet: Sheet) -> tuple[int, float]:
    """The place of the column of times, and the seconds in its unit."""
    at = sheet.column("seconds")
    if at is not None and _SECONDS.get(sheet.unit(at) or "s") == 1:
        return at, 1.0
    for unit, scale in _SECONDS.items():
        if (at := sheet.column(f"time{unit}")) is not None:
            return at, scale
    if (at := sheet.column("time")) is not None and sheet.unit(at) in _SECONDS:
        return at, _SECONDS[sheet.unit(at)]
    raise InputError(f"{sheet.name} has no column named seconds, or time with a unit: time (ms)")


def read_replay_table(path: str | Path) -> ReplayTable:
    """Read a table of times. Rows with no time, such as failed shapes', are left out."""
    import numpy as np

    sheet, listing = Sheet(path, SIDES), ProductList()
    labels: dict[str, str] = {}
    numbers: list[float] = []
    previous = None
    for product, seconds, cells in timed_rows(sheet, listing, _LABELS):
        if seconds is None:
            continue
        numbers += (*product.shape, seconds)
        if (now := (product[1:], cells)) != previous:
            previous = now
            _keep_labels(sheet, labels, product, cells)
    if not numbers:
        raise InputError(f"{path} has no row with a time")
    rows = np.array(numbers, dtype=np.float64).reshape(-1, 4)
    notes = [f"{Path(path).name}: {note}" for note in listing.notes]
    return ReplayTable(rows, labels.get("dtype"), labels.get("layout"), notes)


def _keep_labels(sheet: Sheet, labels: dict[str, str], product: Listed, cells: list[str]) -> None:
    if (product.batch or 1) > 1:
        raise sheet.error(
            f"batch is {product.batch}: a replay table holds single products, so keep only those"
        )
    values = dict(zip(_LABELS, (" ".join(cell.lower().split()) for cell in cells), strict=True))
    for name, value in {**values, "dtype": product.dtype, "layout": product.layout}.items():
        if value and labels.setdefault(name, value) != value:
            raise sheet.error(
                f"{name} is {value[:60]!r}, after {labels[name][:60]!r} above: "
                f"a replay table holds one {name}, so keep only its rows"
            )
