"""What an audit stores, as `Study.sections["audit"]`."""

from dataclasses import dataclass, field
from typing import Literal

from fleetsearch.model.device import Device, Health, Reading
from fleetsearch.model.shape import Shape

Grade = Literal["pass", "warn", "fail", "untested"]


@dataclass
class CardAudit:
    device: Device
    verdict: Grade
    reasons: list[str] = field(default_factory=list)
    tflops: float | None = None  # sustained, over the audit's shapes
    of_median: float | None = None  # that rate over the median of like cards
    bandwidth_gbs: float | None = None
    answers_checked: bool = False
    reading: Reading = field(default_factory=Reading)
    health: Health = field(default_factory=Health)


@dataclass
class Audit:
    passed: bool
    cards: list[CardAudit]
    findings: list[str] = field(default_factory=list)  # about hosts, or the fleet as a whole
    shapes: dict[str, list[Shape]] = field(default_factory=dict)  # by model
    study: str = ""  # the name under which it is stored
