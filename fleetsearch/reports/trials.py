"""What a study's measurements mean once the whole study is known."""

from dataclasses import replace

from fleetsearch.hardware.roofline import reason
from fleetsearch.records.device import Device
from fleetsearch.records.results import Measurement
from fleetsearch.records.study import Study


def device_of(study: Study, uuid: str) -> Device:
    """The card's facts. A run that was killed may have stored a trial before its card."""
    info, card = study.info, study.cards.get(uuid)
    if card:
        return replace(card.device, sm_count=info.sm_count or card.device.sm_count)
    return Device(uuid, info.model, info.dtype, info.device_kind, "unknown", can=info.can)  # type: ignore[arg-type]


def doubts(study: Study, uuid: str) -> tuple[str, ...]:
    """Flags for every figure from this card, whenever it was measured."""
    card = study.cards.get(uuid)
    return ("ERROR: this card gave a wrong answer",) if card and card.wrong_answers else ()


def limit(study: Study, measurement: Measurement) -> str:
    """What most holds the rate back."""
    info = study.info
    peak = info.peak_tflops if measurement.dtype == info.dtype else None
    return reason(measurement, device_of(study, measurement.card), peak, info.bandwidth_gbs)
