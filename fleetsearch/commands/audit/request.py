"""What the user asked of an audit, checked before any heavy import."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.checks import check_positive
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape

if TYPE_CHECKING:
    from fleetsearch.records.audit import Audit

MAX_TIME_S = 86_400


@dataclass(frozen=True)
class AuditRequest:
    """The options of `audit`, with the shapes already read."""

    options: FleetOptions
    shapes: list[Shape]
    study: str | None
    expect: int | None
    baseline: "str | Path | Audit | None"
    min_tflops: float | None
    peak: float | None
    time: float | None
    quick: bool
    strict: bool
    merge: list[Path] | None
    name: str | None
    storage: str

    def __post_init__(self) -> None:
        check_positive(
            expect=self.expect, min_tflops=self.min_tflops, peak=self.peak, time=self.time
        )
        if (self.time or 0) > MAX_TIME_S:
            raise InputError(f"--time may be at most {MAX_TIME_S} seconds")
        if self.merge is None:
            return
        if not self.merge:
            raise InputError("--merge needs the files to merge")
        if self.shapes or self.study or self.time or self.quick or self.options != FleetOptions():
            raise InputError(
                "--merge runs nothing, so it takes no shapes, --study, --time, --quick, or options "
                "that choose devices and backends"
            )
