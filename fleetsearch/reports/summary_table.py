"""The table that ends a search: a row for each device model and type, fit to publish."""

from collections.abc import Iterator, Sequence
from typing import Any

from fleetsearch.records.flags import Flags
from fleetsearch.records.study import Figure, Study, unit
from fleetsearch.reports.trials import card_flags
from fleetsearch.tables.result_files import flag_cells, versions_text

_OF_A_FIGURE = ("", "_shape", "_backend", "_share_of_peak", "_slowest", "_fastest")
SUMMARY_COLUMNS = (
    *("model", "cards", "dtype", "layout", "unit"),
    *(name + part for name in ("burst", "sustained") for part in _OF_A_FIGURE),
    *("versions", "flags", "flag_codes", "notes", "study"),
)


def summary_rows(studies: Sequence[Study]) -> Iterator[dict[str, Any]]:
    """A row for each headline, also for those that a study keeps from earlier versions."""
    for study in studies:
        info = study.info
        for headline in filter(None, [*study.earlier_headlines, study.headline]):
            if not (burst := headline.burst):
                continue
            row: dict[str, Any] = {"model": info.model_label, "cards": burst.cards}
            row |= {"dtype": info.dtype, "layout": info.layout, "unit": unit(info.dtype)}
            found: Flags = {}
            versions: dict[str, str] = {}
            for name, figure in ("sustained", headline.sustained), ("burst", burst):
                if figure:
                    row |= _cells(name, figure)
                    found |= figure_flags(study, figure)
                    versions |= study.versions_of(figure.measurement)
            row |= {"versions": versions_text(versions), "notes": " ".join(headline.notes)}
            yield row | flag_cells(found) | {"study": study.name}


def figure_flags(study: Study, figure: Figure) -> Flags:
    """A figure's own flags, and those that its card has earned since."""
    return card_flags(study, figure.measurement.card) | figure.coded_flags


def _cells(name: str, figure: Figure) -> dict[str, Any]:
    measured = figure.measurement
    values = figure.tflops, str(measured.shape), measured.backend, figure.share_of_peak
    cells = *values, figure.slowest_tflops, figure.fastest_tflops
    return {name + part: cell for part, cell in zip(_OF_A_FIGURE, cells, strict=True)}
