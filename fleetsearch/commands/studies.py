"""`fleetsearch studies`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fleetsearch.records.errors import InputError, NewerFormatError, RunError
from fleetsearch.storage.names import DEFAULT_STORAGE

if TYPE_CHECKING:
    from fleetsearch.records.study import Study


@dataclass(frozen=True)
class Stored:
    """One study. With a `problem`, nothing else is known of it but its name."""

    name: str
    kind: str | None = None
    created: datetime | None = None
    label: str | None = None  # the device model, type and backend
    trials: int | None = None
    burst_tflops: float | None = None  # a search's headline
    sustained_tflops: float | None = None
    stop_reason: str | None = None  # empty if it is running, or was killed
    problem: str | None = None
    damaged: bool = False  # the other problem is a format of a later release


def studies(*, storage: str = DEFAULT_STORAGE) -> list[Stored]:
    """What is stored, oldest first. Needs no GPU and no Ray."""
    from fleetsearch.storage.studies import Storage

    found = []
    with Storage(storage, write=False) as stored:
        for name in stored.names():
            try:
                if study := stored.load(name):
                    found.append(_summary(study))
            except (InputError, RunError) as error:
                found.append(
                    Stored(
                        name, problem=str(error), damaged=not isinstance(error, NewerFormatError)
                    )
                )
    return found


def _summary(study: "Study") -> Stored:
    info, headline = study.info, study.headline
    burst, sustained = (headline.burst, headline.sustained) if headline else (None, None)
    return Stored(
        study.name,
        info.kind,
        datetime.fromtimestamp(round(info.created), UTC),
        info.label,
        len(study.trials),
        burst.tflops if burst else None,
        sustained.tflops if sustained else None,
        study.stop_reason,
    )
