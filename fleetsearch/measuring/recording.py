"""Storing an audit or a roofline as a study, while it runs."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace

from fleetsearch.records.errors import InputError
from fleetsearch.records.results import Measurement
from fleetsearch.records.sizes import ascending
from fleetsearch.records.study import Card, Incident, StudyInfo, Trial
from fleetsearch.storage.studies import Storage


def free_name(storage: Storage, name: str | None, prefix: str) -> str:
    """Hold the name that the user gave, or a new one."""
    if name is None:
        return storage.new_name(prefix)
    storage.hold(name)
    if storage.has(name):
        raise InputError(f"there is a study {name!r} already: choose another --name")
    return name


def sibling_name(name: str, model: str) -> str:
    """The name for the study of a second device model in the same run."""
    return f"{name}-{re.sub(r'[^0-9a-z]+', '-', model.lower()).strip('-')}"


class Recording:
    """A new study. Each `save` is committed within a moment, so a killed run leaves the last."""

    def __init__(self, storage: Storage, name: str, info: StudyInfo) -> None:
        self.study = storage.create(name, info)
        self._writer = storage.writer(self.study)

    def save(
        self,
        section: object,
        cards: Sequence[Card],
        incidents: Sequence[Incident],
        stop_reason: str = "",
        info: StudyInfo | None = None,
    ) -> None:
        """Replace what was saved before. With no `stop_reason`, the run is not over."""
        study, writer = self.study, self._writer
        writer.check()
        study.info = replace(info or study.info, created=study.info.created)
        study.sections[study.info.kind], study.stop_reason = section, stop_reason
        study.cards = {card.key: card for card in cards}
        writer.save("info", "cards", "sections", "stop_reason")
        for incident in incidents:
            writer.save_incident(incident)

    def add_trials(self, measurements: Sequence[Measurement]) -> None:
        """Store the trials. Call it once, since all trials of a study share their ranges."""
        sides = zip(*(each.shape for each in measurements), strict=True)
        self._writer.set_axes([ascending(side) for side in sides])
        now = time.time()
        for number, measurement in enumerate(measurements):
            self._writer.save_trial(Trial(number, measurement.shape, now, now, measurement))
