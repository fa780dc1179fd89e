"""The table that `measure` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fleetsearch.hardware.roofline import reason
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.notes import fault_lines, run_notes
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.results import combine
from fleetsearch.records.study import unit
from fleetsearch.tables.result_files import MEASUREMENT_COLUMNS, measurement_row

if TYPE_CHECKING:
    from pandas import DataFrame


COLUMNS = (*MEASUREMENT_COLUMNS, "ratio", "reason")
_TYPES = {"samples": "Int64", "index": "Int64"} | dict.fromkeys(
    ("seconds", "tflops", "tflops_low", "tflops_high", "ratio"), "float64"
)


def as_frame(
    all_turns: Sequence[Turns], bench: Bench, peak: float | None, bandwidth: float | None
) -> "DataFrame":
    import pandas as pd

    rows = []
    for turns in all_turns:
        together = list(_rows(turns, bench, peak, bandwidth))
        if len(together) > 1 and (baseline := together[-1].get("tflops")):
            for row in together:
                row["ratio"] = row["tflops"] / baseline if "tflops" in row else None
        rows += together
    frame = pd.DataFrame(rows, columns=COLUMNS).astype(_TYPES)
    frame.attrs["notes"] = run_notes(bench)
    frame.attrs["faults"] = fault_lines(bench)
    return frame


def _rows(
    turns: Turns, bench: Bench, peak: float | None, bandwidth: float | None
) -> Iterator[dict[str, Any]]:
    for gemm in turns.gemms:
        device = bench.views.device(turns.model, gemm.backend, gemm.dtype)
        if why := turns.why_none(gemm):
            yield gemm.shape._asdict() | {
                "backend": gemm.backend or device.backend,
                "dtype": device.dtype,
                "layout": gemm.layout,
                "batch": gemm.batch,
                "unit": unit(device.dtype),
                "model": turns.model,
                "device_kind": device.kind,
                "reason": why,
            }
            continue
        assert turns.card
        card = turns.card.device
        device = replace(device, model=turns.model, host=card.host, index=card.index)
        measured = combine(turns.samples[gemm])
        row = measurement_row(measured, device, measured.versions)
        yield row | {"reason": reason(measured, device, peak, bandwidth)}
