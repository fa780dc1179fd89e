"""What a study's measurements mean once the whole study is known."""

from dataclasses import replace

from fleetsearch.hardware.roofline import reason
from fleetsearch.records.device import Device
from fleetsearch.records.flags import Flag, Flags
from fleetsearch.records.results import Measurement
from fleetsearch.records.study import Study


def device_of(study: Study, uuid: str) -> Device:
    """The card's facts. A run that was killed may have stored a trial before its card."""
    info, card = study.info, study.cards.get(uuid)
    if card:
        return replace(card.device, sm_count=info.sm_count or card.device.sm_count)
    return Device(uuid, info.model, info.dtype, info.device_kind, "unknown", can=info.can)  # type: ignore[arg-type]


def card_flags(study: Study, uuid: str) -> Flags:
    """The flags on every figure from this card, whenever it was measured."""
    return {} if study.trusts(uuid) else {Flag.WRONG_CARD: "ERROR: this card gave a wrong answer"}


def timing(study: Study, measurement: Measurement) -> str:
    """How its time came about: burst, sustained or reported."""
    return study.info.source.timing(sustained=measurement.sustained)


def limit(study: Study, measurement: Measurement) -> str:
    """What most holds the rate back."""
    info = study.info
    peak = info.peak_tflops if measurement.dtype == info.dtype else None
    return reason(measurement, device_of(study, measurement.card), peak, info.bandwidth_gbs)
