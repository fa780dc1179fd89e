"""An audit as a stored study: one for the whole fleet, whatever models it has."""

from collections.abc import Sequence
from dataclasses import replace

from fleetsearch.commands.audit.verdicts.peers import FAIL_BELOW, WARN_BELOW
from fleetsearch.measuring.provenance import study_info
from fleetsearch.measuring.recording import Recording
from fleetsearch.records.audit import Audit
from fleetsearch.records.device import Device
from fleetsearch.records.results import Measurement
from fleetsearch.records.setup import Setup
from fleetsearch.records.study import Card, CardState, StudyInfo
from fleetsearch.storage.studies import Storage
from fleetsearch.worker.load import WINDOW_S

_UNKNOWN = Device("unknown", "unknown", "unknown")


class AuditStudy:
    """Stores one audit, again and again as it grows."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._recording: Recording | None = None
        self._infos: dict[str, StudyInfo] = {}  # by model

    def save(
        self,
        audit: Audit,
        stop_reason: str = "",
        cards: Sequence[Card] | None = None,
        trials: Sequence[Measurement] = (),
    ) -> None:
        """Label and store the audit. `trials`, given once, are each card's rate on each shape."""
        audit.labels, info = self._described(audit)
        self._recording = self._recording or Recording(self._storage, audit.study, info)
        if trials:
            self._recording.add_trials(trials)
        if cards is None:
            cards = [
                Card(
                    each.device,
                    each.state,
                    "" if each.state == CardState.READY else each.unfinished,
                )
                for each in audit.cards
            ]
        incidents = [each for card in audit.cards for each in card.incidents]
        self._recording.save(audit, cards, incidents, stop_reason, info)

    def _described(self, audit: Audit) -> tuple[list[str], StudyInfo]:
        settings = audit.settings
        setup = Setup(audit.backend, table=settings.get("table"))
        models = {c.device.model: c.device for c in audit.cards if c.device.model != "unknown"}
        devices = models or {"unknown": _UNKNOWN}
        for model in devices.keys() - self._infos.keys():
            self._infos[model] = study_info("audit", setup, devices[model])
        infos = [self._infos[model] for model in devices]
        info = infos[0]
        if len(infos) > 1:
            mixed = " + ".join(models)
            info = replace(info, model=mixed, peak_tflops=None, bandwidth_gbs=None, sm_count=None)
        return [each.label for each in infos if models], replace(
            info,
            peak_tflops=float(settings["peak"]) if "peak" in settings else info.peak_tflops,
            settings=settings,
            method={"timing": info.method["timing"]} | _method(audit),
        )


def _method(audit: Audit) -> dict[str, str]:
    method = {
        "verdicts": (
            f"A card warns at {WARN_BELOW:.0%} below the median of like cards and outside their "
            f"spread, and fails at {FAIL_BELOW:.0%} below. At least two measurements must agree. "
            "It also fails if it turns slow, or is slow again and again."
        )
    }
    if audit.load_s:
        together = "All of a host's cards" if audit.sources else "All cards"
        method["load"] = (
            f"{together} at once, on the same shapes and inputs, for {audit.load_s:g} s in windows "
            f"of {WINDOW_S * 1e3:.0f} ms. Two more rounds follow if any card looks slow."
        )
    if any(card.answers_checked for card in audit.cards):
        method["answers"] = (
            "Checked against float64. Checksums of the output's bits are then compared between "
            "repeats throughout the load, and between like cards that ran the same kernel."
        )
    return method
