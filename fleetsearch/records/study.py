"""What a study stores. Changing a field's name or meaning needs a new FORMAT and a migration."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.faults import Fault
from fleetsearch.records.flags import Flag, Flags
from fleetsearch.records.results import Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.text import rate
from fleetsearch.records.time_sources import TimeSource, time_source

FORMAT = 3
THEN = ", then "  # in a continued study's versions, between an old one and a new one


class Stop(StrEnum):
    """Why a run ended. A study's `stop_reason` is one of these, a count of trials, or an error."""

    COMPLETE = "it was complete"  # an audit or a roofline
    INTERRUPTED = "it was interrupted"
    TIME_UP = "the time was up"
    NO_DEVICE = "no device was left"
    EXHAUSTED = "every shape was tried"
    ALL_FAILING = "shape after shape failed"
    CONVERGED = "more trials were unlikely to gain"


class Verdict(StrEnum):
    """Who was to blame for a fault."""

    OPEN = "not settled"
    TRANSIENT = "passed on retry"
    SHAPE = "failing shape"
    INFEASIBLE = "infeasible shape"
    PLAN = "our kernel's fault"
    UNDECIDED = "our kernel's or the card's fault"
    CARD = "card quarantined"
    SETUP = "node stopped"
    BUSY = "card busy"
    UNTESTED = "card untested"
    NODE = "node lost"
    GAVE_UP = "out of retries"
    NO_CARD = "no card left"
    INTERRUPTED = "interrupted"


BAD_SHAPE = (Verdict.SHAPE, Verdict.INFEASIBLE)  # the shape is not tried again
PLAN_DROPPED = (Verdict.PLAN, Verdict.UNDECIDED)  # neither the card nor the shape is blamed
NEVER_RAN = (Verdict.INTERRUPTED, Verdict.NO_CARD)  # a continued search owes the shape a trial


class CardState(StrEnum):
    """Whether a card is in service, and if not, why."""

    WAITING = "waiting"  # someone else holds it
    STARTING = "starting"
    READY = "ready"
    RECOVERING = "recovering"
    RESETTING = "resetting"  # quarantined, until it passes the control after the user's reset
    QUARANTINED = "quarantined"
    STOPPED = "stopped"  # wrong set-up
    UNTESTED = "untested"  # it stayed busy, or nothing ever ran on it
    LOST = "lost"


@dataclass
class Card:
    """A device in a run, with its state."""

    device: Device
    state: CardState = CardState.STARTING
    reason: str = ""
    wrong_answers: int = 0  # not counting shapes or plans that come out wrong on any card
    # The versions of its measurements from formats 1 and 2, saved when the study is continued.
    first_versions: dict[str, str] | None = None

    @property
    def trusted(self) -> bool:
        """Whether its times may be believed. One wrong answer spoils them all, earlier ones too."""
        return not self.wrong_answers

    @property
    def key(self) -> str:
        """Its UUID or, if it never opened, its place."""
        return self.device.name if self.device.uuid == "unknown" else self.device.uuid


@dataclass(eq=False)
class Incident:
    """One fault. The shape is None for one met while opening the card."""

    card: str
    card_name: str
    shape: Shape | None
    fault: Fault
    time: float
    verdict: Verdict = Verdict.OPEN
    control: bool = False  # met by the control shape, after another fault

    def __str__(self) -> str:
        what = f"{'control ' if self.control else ''}{self.shape or 'start-up'}"
        what += f" by {self.fault.kernel}" if self.fault.kernel else ""
        return f"{what} on {self.card_name} ({self.card}): {self.fault} [{self.verdict}]"


@dataclass
class Trial:
    """One shape of a search. It is running until it has a measurement or a verdict."""

    number: int
    shape: Shape
    started: float
    finished: float | None = None
    measurement: Measurement | None = None
    reference_tflops: float | None = None  # the card's rate on the reference shape at the time
    verdict: Verdict | None = None  # why there is no measurement
    fault: str = ""  # every fault met on the way, as text
    failed_on: tuple[str, ...] = ()  # the UUIDs of the cards that met them


@dataclass(frozen=True)
class Figure:
    """A rate fit to publish: measured afresh, after its shape and card were chosen."""

    measurement: Measurement
    card_name: str
    tflops: float
    interval: tuple[float, float] | None
    peak_tflops: float | None  # the dense datasheet peak, or the one that the user gave
    ceiling_tflops: float | None  # the dense peak at the measured clock
    share_of_peak: float | None
    share_of_ceiling: float | None
    tflops_per_watt: float | None
    flags: tuple[str, ...]
    flag_codes: tuple[Flag, ...] = ()  # one for each of `flags`
    cards: int = 1  # that ran the product at once. The figure is the median card's
    slowest_tflops: float | None = None  # of those cards, if there were several
    fastest_tflops: float | None = None

    @property
    def coded_flags(self) -> Flags:
        return dict(zip(self.flag_codes, self.flags, strict=True))


@dataclass(frozen=True)
class Finalist:
    """One of a search's best shapes, with its rate in the final comparison."""

    shape: Shape
    backend: str
    tflops: float  # the geometric mean over the cards that ran every finalist


@dataclass
class Headline:
    """A search's confirmed figures."""

    burst: Figure | None = None
    sustained: Figure | None = None
    finalists: list[Finalist] = field(default_factory=list)
    cards: list[Measurement] = field(default_factory=list)  # the winners, on every card at once
    notes: list[str] = field(default_factory=list)
    own_burst: Figure | None = None  # the study's own backend's best, if another supplied `burst`


@dataclass(frozen=True)
class StudyInfo:
    """What a study measured, on what, and how."""

    kind: Literal["search", "audit", "roofline"]
    backend: str
    dtype: str
    model: str
    device_kind: str
    format: int = FORMAT
    created: float = 0.0
    peak_tflops: float | None = None
    bandwidth_gbs: float | None = None
    sm_count: int | None = None
    settings: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    method: dict[str, str] = field(default_factory=dict)
    reference: Shape | None = None
    can: Abilities = field(default_factory=Abilities)
    group: str = ""  # the same for the studies of one search's models and types

    @property
    def source(self) -> TimeSource:
        return time_source(self.device_kind)

    @property
    def layout(self) -> str:
        return self.settings.get("layout", "nt")

    @property
    def label(self) -> str:
        """What was measured."""
        return f"{self.model_label}, {self.dtype}, {self.backend} backend"

    @property
    def model_label(self) -> str:
        """The model, marked so that no CPU or replayed figure passes for a GPU's."""
        how = {"cpu": "CPU, not a GPU", "replay": "replay, not a measurement"}
        caveat = f" ({how[self.device_kind]})" if self.device_kind in how else ""
        return self.model + caveat


@dataclass
class Study:
    """All that is stored of one search, audit or roofline."""

    name: str
    info: StudyInfo
    trials: list[Trial] = field(default_factory=list)
    cards: dict[str, Card] = field(default_factory=dict)  # by UUID
    incidents: list[Incident] = field(default_factory=list)
    headline: Headline | None = None
    sections: dict[str, Any] = field(default_factory=dict)  # an audit's or roofline's own results
    stop_reason: str = ""
    notes: list[str] = field(default_factory=list)  # a search's warnings, from its latest run
    # The last headline under each earlier set of versions, oldest first.
    earlier_headlines: list[Headline] = field(default_factory=list)

    @property
    def measurements(self) -> list[Measurement]:
        return [trial.measurement for trial in self.trials if trial.measurement]

    def trusts(self, uuid: str) -> bool:
        """Whether this card's times may be believed. A killed run may not have stored its card."""
        return uuid not in self.cards or self.cards[uuid].trusted

    def versions_of(self, measurement: Measurement) -> dict[str, str]:
        """The driver and library versions that a measurement was taken with.

        Measurements of formats 1 and 2 have none of their own, so they get their card's.
        """
        of_study = self.info.versions
        if measurement.versions or not (card := self.cards.get(measurement.card)):
            return of_study | measurement.versions
        either = {name: version for name, version in of_study.items() if THEN in version}
        return card.first_versions or of_study | card.device.versions | either

    def was_measured_with(self, measurement: Measurement, versions: dict[str, str]) -> bool:
        """Whether its versions agree with these, as far as both name the same things."""
        own = self.versions_of(measurement)
        return all(own.get(name, version) == version for name, version in versions.items())

    def __repr__(self) -> str:
        counts = f"{len(self.trials)} trials, {len(self.cards)} cards, {len(self.incidents)} faults"
        lines = [f"<Study {self.name!r}: {self.info.kind} on {self.info.label}", counts]
        for name in "burst", "sustained":
            if figure := getattr(self.headline, name, None):
                found = f"{rate(figure.tflops)} {unit(self.info.dtype)}"
                lines.append(
                    "; ".join([f"{name} {found} at {figure.measurement.shape}", *figure.flags])
                )
        return "\n  ".join(lines) + ">"


def unit(dtype: str) -> str:
    return "TOP/s" if dtype == "int8" else "TFLOP/s"
