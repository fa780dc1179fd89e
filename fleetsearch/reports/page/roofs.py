"""The roofs to draw over a search's trials, and where each comes from."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from fleetsearch.hardware import peaks
from fleetsearch.hardware.figures import flags
from fleetsearch.records.errors import InputError
from fleetsearch.records.roofline import Roofline
from fleetsearch.records.study import Study
from fleetsearch.reports.trials import device_of
from fleetsearch.storage.studies import Storage


class Roof(NamedTuple):
    """One ceiling, and where its figure comes from."""

    value: float
    source: str


@dataclass(frozen=True)
class Roofs:
    """The compute roof and the memory roof."""

    compute: Roof | None = None  # TFLOP/s
    memory: Roof | None = None  # GB/s


def stated_roofs(study: Study) -> Roofs:
    """The datasheet's roofs, or those that the user gave."""
    device = device_of(study, next(iter(study.cards), ""))

    def stated(value: float | None, datasheet: float | None, option: str) -> Roof | None:
        source = "from the datasheet" if value == datasheet else f"given with {option}"
        return Roof(value, source) if value else None

    return Roofs(
        stated(study.info.peak_tflops, peaks.datasheet_tflops(device), "--peak"),
        stated(study.info.bandwidth_gbs, peaks.bandwidth_gbs(device), "--bandwidth"),
    )


def best_roofs(study: Study, url: str) -> Roofs:
    """Each roof from this model's newest roofline study that is sure of it, or else as stated."""
    stated, compute, memory = stated_roofs(study), None, None
    for name, roofline in _rooflines(study, url):
        device = replace(roofline.device, dtype=study.info.dtype)
        source = f"{device.source.verb} on {device.name} in the study {name}"
        best = roofline.compute.get(study.info.dtype)
        if best and study.info.dtype not in roofline.unreliable:
            timing = device.source.timing(sustained=best.sustained)
            how = timing, f"{best.backend} backend", *flags(best, device).values()
            compute = Roof(best.tflops, f"{source} ({'; '.join(how)})")
        if roofline.memory_gbs and "memory" not in roofline.unreliable:
            memory = Roof(roofline.memory_gbs, source)
    return Roofs(compute or stated.compute, memory or stated.memory)


def _rooflines(study: Study, url: str) -> list[tuple[str, Roofline]]:
    """The stored rooflines that suit the study, oldest first."""
    wanted = "roofline", study.info.model, study.info.device_kind
    try:
        storage = Storage(url, write=False)
    except InputError:  # a Study given from Python may come with no database
        return []
    with storage:
        infos = storage.infos().items()
        names = [name for name, i in infos if (i.kind, i.model, i.device_kind) == wanted]
        found = []
        for name in names:
            with suppress(InputError):  # a damaged one must not spoil this report
                if (stored := storage.load(name)) and stored.sections.get("roofline"):
                    found.append((name, msgspec.convert(stored.sections["roofline"], Roofline)))
        return found
