"""One side of a comparison: the timings in a study, a result file or a DataFrame."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fleetsearch.records.errors import InputError
from fleetsearch.records.flags import Flag, released_codes
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Study, Verdict
from fleetsearch.tables.cells import parse_time, parse_word
from fleetsearch.tables.products import ProductList
from fleetsearch.tables.result_files import parse_versions
from fleetsearch.tables.shape_files import SIDES, timed_rows
from fleetsearch.tables.sheet import Sheet

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = (
    *("backend", "model", "timing", "devicekind", "versions", "flags", "flagcodes", "state"),
    *("tflopslow", "tflopshigh", "samples"),
)
_NEVER_RUN = "unfinished", Verdict.INTERRUPTED


class Labels(NamedTuple):
    """What was timed besides the sizes, and how. Empty where it is not known."""

    dtype: str
    layout: str
    backend: str
    model: str
    timing: str


class Timing(NamedTuple):
    """One timed product of a run."""

    shape: Shape
    batch: int
    labels: Labels
    seconds: float | None  # None: it was tried, and has no time that can be believed
    error: float | None = None  # half the 95% interval, as a share
    samples: int = 1


@dataclass
class ComparedRun:
    """The timings of one side, with what is known of its set-up."""

    name: str
    timings: list[Timing] = field(default_factory=list)
    versions: dict[str, set[str]] = field(default_factory=dict)
    device_kinds: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def values(self, label: str) -> list[str]:
        distinct = {each.labels for each in self.timings if each.seconds}
        return sorted({getattr(labels, label) for labels in distinct} - {""})

    def add_versions(self, versions: dict[str, str]) -> None:
        for name, version in versions.items():
            self.versions.setdefault(name, set()).add(version)


def read_side(source: "str | Path | Study | DataFrame", storage: str) -> ComparedRun:
    """Read one side. Text that names no file is taken as the name of a study."""
    if isinstance(source, str) and not os.path.lexists(source):
        from fleetsearch.storage.studies import load_study

        try:
            source = load_study(source, storage)
        except InputError as error:
            raise InputError(f"{source} is no file, and {error}") from None
    side = _of_study(source) if isinstance(source, Study) else _of_table(Sheet(source, SIDES))
    if not any(each.seconds for each in side.timings):
        raise InputError(f"{side.name} has no product with a time")
    return side


def _of_study(study: Study) -> ComparedRun:
    """A study's trials. Its headline is left out, since each study has another shape for it."""
    info = study.info
    side = ComparedRun(study.name, device_kinds={info.device_kind})
    side.add_versions({name: text for name, text in info.settings.items() if name == "command"})
    for trial in study.trials:
        if each := trial.measurement:
            side.add_versions(study.versions_of(each))
            how = info.source.timing(sustained=each.sustained)
            labels = Labels(each.dtype, each.layout, each.backend, info.model, how)
            seconds = each.seconds if study.trusts(each.card) else None
            side.timings.append(
                Timing(each.shape, each.batch, labels, seconds, each.error, each.samples)
            )
        elif trial.verdict and trial.verdict not in _NEVER_RUN:
            labels = Labels(info.dtype, info.layout, info.backend, info.model, "")
            side.timings.append(Timing(trial.shape, 1, labels, None))
    return side


def _of_table(sheet: Sheet) -> ComparedRun:
    side, listing = ComparedRun(sheet.name), ProductList()

    @cache
    def labelled(dtype: str | None, layout: str | None, *cells: str) -> Labels:
        backend, model, how, kind, versions = (" ".join(cell.split()) for cell in cells)
        side.add_versions(parse_versions(versions))
        side.device_kinds.add(parse_word(kind))
        return Labels(dtype or "", layout or "", backend, model, parse_word(how))

    for (shape, dtype, layout, batch), seconds, cells in timed_rows(sheet, listing, _COLUMNS):
        *texts, flags, codes, state, low, high, samples = cells
        if state not in _NEVER_RUN:
            wrong = Flag.WRONG_CARD in (codes.split() or released_codes(flags))
            believed = None if wrong else seconds
            spread = _spread(low, high, samples, sheet.delimiter) if high else ()
            labels = labelled(dtype, layout, *texts)
            side.timings.append(Timing(shape, batch or 1, labels, believed, *spread))
    side.notes = [f"{side.name}: {note}" for note in listing.notes]
    return side


def _spread(low: str, high: str, samples: str, delimiter: str) -> tuple[float | None, int]:
    """The error and the samples. An interval that cannot be read counts as unknown."""
    with suppress(ValueError):
        bottom, top, count = (parse_time(cell, delimiter) for cell in (low, high, samples))
        if bottom and top and count and count >= 2 and top >= bottom:
            return (top - bottom) / (top + bottom), int(count)
    return None, 1
