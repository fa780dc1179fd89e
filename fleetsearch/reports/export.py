"""`fleetsearch export`."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from fleetsearch.hardware.figures import flags
from fleetsearch.records.audit import Audit
from fleetsearch.records.checks import check_choice
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.results import Measurement
from fleetsearch.records.roofline import Roofline
from fleetsearch.records.study import Study, unit
from fleetsearch.reports import EXPORTED_ROWS
from fleetsearch.reports.summary_table import SUMMARY_COLUMNS, summary_rows
from fleetsearch.reports.trials import card_flags, device_of, limit
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.storage.studies import Storage, load_study
from fleetsearch.tables.result_files import (
    ALL_SUFFIXES,
    MEASUREMENT_COLUMNS,
    check_output,
    flag_cells,
    measurement_row,
    write_table,
)

ExportRow = dict[str, Any]
DEVICE_COLUMNS = ("model", "device_kind", "card", "host", "index")
WHOLE_NUMBERS = ("m", "n", "k", "batch", "samples", "index", "trial", "code", "bytes_moved")


def export(
    study: str | Study | None = None,
    *,
    storage: str = DEFAULT_STORAGE,
    out: str | Path | None = None,
    rows: str | None = None,
) -> pd.DataFrame:
    """A study as a table: the named one, or the newest. With `out`, also written to that file.

    `rows` is trials or faults for any study, headline or summary for a search, cards for an audit,
    and compute or transfers for a roofline. The default is a search's trials, cards, or compute.
    The summary of a stored study also has the other models and types of its search.
    """
    check_choice("rows", rows, EXPORTED_ROWS)
    if out is not None:
        check_output(out, ALL_SUFFIXES)
    found = study if isinstance(study, Study) else load_study(study, storage)
    offered = _OFFERED[found.info.kind]
    if rows and rows not in offered:
        raise InputError(f"the study {found.name!r} has no {rows}: use --rows {', '.join(offered)}")
    if rows == "summary":
        studies = [found] if isinstance(study, Study) else _group_of(found, storage)
        frame = pd.DataFrame(list(summary_rows(studies)), columns=SUMMARY_COLUMNS)
    else:
        make, columns = _TABLES[rows or offered[0]]
        frame = pd.DataFrame(list(make(found)), columns=columns).assign(study=found.name)
    frame = frame.astype({name: "Int64" for name in WHOLE_NUMBERS if name in frame})
    if out is not None:
        write_table(frame, out)
    return frame


def _group_of(study: Study, url: str) -> list[Study]:
    """The studies of all the models and types that were searched together with this one."""
    if not study.info.group:
        return [study]
    with Storage(url, write=False) as storage:
        names = [name for name, info in storage.infos().items() if info.group == study.info.group]
        return list(filter(None, map(storage.load, names)))


def _measured(study: Study, measurement: Measurement) -> ExportRow:
    device = device_of(study, measurement.card)
    row = measurement_row(measurement, device, study.versions_of(measurement))
    found = card_flags(study, measurement.card) | flags(measurement, device)
    return row | flag_cells(found) | {"limit": limit(study, measurement)}


def _trials(study: Study) -> Iterator[ExportRow]:
    info = study.info
    asked = {"backend": info.backend, "dtype": info.dtype, "unit": unit(info.dtype)}
    asked |= {"layout": info.layout}
    asked |= {"model": info.model, "device_kind": info.device_kind}
    for trial in study.trials:
        measured = trial.measurement
        yield (_measured(study, measured) if measured else trial.shape._asdict() | asked) | {
            "trial": trial.number,
            "state": "complete" if measured else str(trial.verdict or "unfinished"),
            "fault": trial.fault,
            "reference_tflops": trial.reference_tflops,
            "started": _utc(trial.started),
        }


def _headline(study: Study) -> Iterator[ExportRow]:
    for headline in filter(None, [*study.earlier_headlines, study.headline]):
        chosen = [each.measurement for each in (headline.burst, headline.sustained) if each]
        for measured in headline.cards:
            yield _measured(study, measured) | {"headline": measured in chosen}


def _faults(study: Study) -> Iterator[ExportRow]:
    for each in study.incidents:
        yield (each.shape._asdict() if each.shape else {}) | {
            "card": each.card,
            "card_name": each.card_name,
            "kind": str(each.fault.kind),
            "code": each.fault.code,
            "message": each.fault.message,
            "verdict": str(each.verdict),
            "control": each.control,
            "time": _utc(each.time),
        }


def _cards(study: Study) -> Iterator[ExportRow]:
    audit = msgspec.convert(study.sections.get("audit"), Audit | None)
    for card in audit.cards if audit else ():
        yield (
            _device(card.device)
            | asdict(card.reading)
            | {
                "verdict": card.verdict,
                "reasons": "; ".join(card.reasons),
                "tflops": card.tflops,
                "of_median": card.of_median,
                "bandwidth_gbs": card.bandwidth_gbs,
                "checked": card.answers_checked,
                "codes": " ".join(each.code for each in card.findings),
                "remarks": "; ".join(card.remarks),
                "serial": card.history and card.history.serial,
                "dtype": card.device.dtype,
                "unit": unit(card.device.dtype),
            }
        )


def _compute(study: Study) -> Iterator[ExportRow]:
    if roofline := msgspec.convert(study.sections.get("roofline"), Roofline | None):
        yield from (
            measurement_row(each, roofline.device, study.versions_of(each))
            for each in roofline.compute.values()
        )


def _transfers(study: Study) -> Iterator[ExportRow]:
    if roofline := msgspec.convert(study.sections.get("roofline"), Roofline | None):
        for part, transfers in ("sweep", roofline.sweep), ("operator", roofline.operators):
            yield from (asdict(t) | {"part": part} | _device(roofline.device) for t in transfers)


def _device(device: Device) -> ExportRow:
    values = device.model, device.kind, device.uuid, device.host, device.index
    return dict(zip(DEVICE_COLUMNS, values, strict=True))


def _utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


_TRIAL_COLUMNS = ("limit", "trial", "state", "fault", "reference_tflops", "started")
_FAULT_COLUMNS = ("card", "card_name", "kind", "code", "message", "verdict", "control", "time")
_CARD_COLUMNS = (
    *("verdict", "reasons", "tflops", "unit", "dtype", "of_median", "bandwidth_gbs", "checked"),
    *("sm_clock_mhz", "power_w", "temperature_c", "nvml_clock_mhz", "codes", "remarks", "serial"),
)
_TRANSFER_COLUMNS = ("part", "operator", "bytes_moved", "gbs", "share_of_roof")
_TABLES: dict[str, tuple[Callable[[Study], Iterator[ExportRow]], list[str]]] = {
    "trials": (_trials, [*MEASUREMENT_COLUMNS, *_TRIAL_COLUMNS]),
    "headline": (_headline, [*MEASUREMENT_COLUMNS, "limit", "headline"]),
    "faults": (_faults, [*"mnk", *_FAULT_COLUMNS]),
    "cards": (_cards, [*DEVICE_COLUMNS, *_CARD_COLUMNS]),
    "compute": (_compute, [*MEASUREMENT_COLUMNS]),
    "transfers": (_transfers, [*DEVICE_COLUMNS, *_TRANSFER_COLUMNS]),
}
_OFFERED = {
    "search": ("trials", "headline", "summary", "faults"),
    "audit": ("cards", "trials", "faults"),
    "roofline": ("compute", "transfers", "trials", "faults"),
}
