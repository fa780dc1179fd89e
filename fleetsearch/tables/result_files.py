"""Measurements as rows, and tables as CSV, JSON, Parquet or Markdown files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from fleetsearch.hardware.figures import flags
from fleetsearch.records.device import Device
from fleetsearch.records.flags import Flags
from fleetsearch.records.results import Measurement
from fleetsearch.records.study import unit
from fleetsearch.records.text import rate
from fleetsearch.tables.replacing import check_writable, replacing

if TYPE_CHECKING:
    from pandas import DataFrame

SUFFIXES = (".csv", ".json", ".parquet")  # these keep every digit, and are read back
ALL_SUFFIXES = (*SUFFIXES, ".md")
MEASUREMENT_COLUMNS = (
    *("m", "n", "k", "seconds", "tflops", "backend", "dtype", "layout", "batch", "unit"),
    *("tflops_low", "tflops_high", "samples", "timing", "model", "device_kind", "card", "host"),
    *("index", "sm_clock_mhz", "nvml_clock_mhz", "power_w", "temperature_c", "kernel", "checked"),
    *("flags", "flag_codes", "versions"),
)
# Where a spreadsheet would start a formula: in a cell, or after a semicolon or tab, at which some
# locales split one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$]")


def measurement_row(
    measurement: Measurement, device: Device, versions: Mapping[str, str]
) -> dict[str, Any]:
    """The MEASUREMENT_COLUMNS. `versions` are those with which it was measured."""
    low, high = measurement.interval or (None, None)
    reading = measurement.reading
    return {
        **measurement.shape._asdict(),
        "seconds": measurement.seconds,
        "tflops": measurement.tflops,
        "backend": measurement.backend,
        "dtype": measurement.dtype,
        "layout": measurement.layout,
        "batch": measurement.batch,
        "unit": unit(measurement.dtype),
        "tflops_low": low,
        "tflops_high": high,
        "samples": measurement.samples,
        "timing": device.source.timing(sustained=measurement.sustained),
        "model": device.model,
        "device_kind": device.kind,
        "card": measurement.card,
        "host": device.host,
        "index": device.index,
        "sm_clock_mhz": reading.sm_clock_mhz,
        "nvml_clock_mhz": reading.nvml_clock_mhz,
        "power_w": reading.power_w,
        "temperature_c": reading.temperature_c,
        "kernel": measurement.kernel,
        "checked": measurement.checked,
        **flag_cells(flags(measurement, device)),
        "versions": versions_text(versions),
    }


def flag_cells(found: Flags) -> dict[str, str]:
    """A row's flags, as texts and as codes."""
    return {"flags": "; ".join(found.values()), "flag_codes": " ".join(found)}


def versions_text(versions: Mapping[str, str]) -> str:
    return "; ".join(f"{name}={version}" for name, version in sorted(versions.items()))


def parse_versions(text: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in text.split(";"))
    return {name.strip(): version.strip() for name, _, version in pairs if version}


def check_output(path: str | Path, suffixes: tuple[str, ...] = SUFFIXES) -> None:
    """Raise InputError if `write_table` could not write here. Call it before measuring."""
    check_writable(path, suffixes)


def write_table(frame: "DataFrame", path: str | Path) -> None:
    """Write the format that the suffix names. A failure leaves an earlier file as it was."""
    check_output(path, ALL_SUFFIXES)
    with replacing(path) as draft:
        match Path(path).suffix.lower():
            case ".csv":
                draft.write_text(csv_text(frame), "utf-8", "replace")
            case ".json":  # `to_json` keeps 15 decimal places, which rounds a short time
                draft.write_bytes(msgspec.json.encode(frame.to_dict("records")) + b"\n")
            case ".md":
                draft.write_text(markdown_text(frame), "utf-8", "replace")
            case _:
                frame.to_parquet(draft, index=False)


def csv_text(frame: "DataFrame") -> str:
    """The table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    texts = frame.select_dtypes(exclude=["number", "bool"])
    guarded = frame.assign(**{name: cells.map(_as_text) for name, cells in texts.items()})
    return guarded.to_csv(index=False, lineterminator="\n")


def markdown_text(frame: "DataFrame") -> str:
    """The table for people to read, with rounded figures and without its empty columns."""
    cells = frame.astype(object).where(frame.notna(), "")
    columns = {
        name: [_markdown_cell(name, cell) for cell in column]
        for name, column in cells.items()
        if frame.empty or (column != "").any()
    }
    header = [_markdown_cell("", name.replace("_", " ")) for name in columns]
    rows = [header, ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _markdown_cell(column: str, cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.1%}" if "share_of" in column else rate(cell)
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(cell).split()))


def _as_text(cell: object) -> object:
    return _FORMULA.sub(r"\1'", cell.replace("\r", " ")) if isinstance(cell, str) else cell
