"""What an audit stores, as `Study.sections["audit"]`, and prints with `--json`.

A card's record holds all the evidence behind its verdict, so that it can be judged again beside
other hosts' cards. Moments, such as `at_s`, count from `Audit.started`.
"""

from dataclasses import dataclass, field
from typing import Literal

from fleetsearch.records.card_tests import LinkTest, MemoryTest, SmTest
from fleetsearch.records.device import Device
from fleetsearch.records.health import Health
from fleetsearch.records.history import History
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Measurement, Window
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import CardState, Incident

Grade = Literal["pass", "warn", "fail", "untested"]
WORST_FIRST: tuple[Grade, ...] = "fail", "untested", "warn", "pass"


@dataclass(frozen=True)
class Finding:
    """One thing that an audit found, about a card or the fleet."""

    code: str  # stable, unlike the text. docs/audit.md lists them
    grade: Grade  # "pass" for a remark
    text: str
    at_s: float | None = None  # when it began, if it has a time


@dataclass(frozen=True)
class Load:
    """One stretch of load on one card, with one shape."""

    measurement: Measurement
    digests: dict[str, int] = field(default_factory=dict)  # how often each checksum of C came
    sets: int = 1  # copies of the operands, which some backends' values depend on
    windows: tuple[Window, ...] = ()  # from its start. A program's is as long as its whole run
    lead_in: int = 0  # how many of them the measurement leaves out, as the card had rested


@dataclass(frozen=True)
class Output:
    """The bits that a card wrote, every time, for one shape."""

    shape: Shape
    recipe: str  # the kernel and versions. Like cards with the same recipe must agree
    digest: str


@dataclass(frozen=True)
class ChangedOutput:
    """A shape whose bits were not the same every time."""

    shape: Shape
    odd: int
    repeats: int


@dataclass(frozen=True)
class Series:
    """One shape's timeline on one card, warm-up included. The columns are of one length.

    A point is the mean of the windows up to its moment. A longer audit has more in each.
    """

    shape: Shape
    at_s: tuple[float, ...]
    tflops: tuple[float, ...]
    lowest_tflops: tuple[float, ...]  # of any one window
    clock_mhz: tuple[float | None, ...]  # the SMs', as measured
    power_w: tuple[float | None, ...]
    temperature_c: tuple[float | None, ...]


@dataclass(frozen=True)
class Slowdown:
    """Windows in a row in which a card was well below its own usual rate."""

    start_s: float
    end_s: float
    seconds: float  # of load
    windows: int
    share: float  # its mean rate over the usual one
    lowest_share: float


@dataclass(frozen=True)
class Slowdowns:
    """All of one card's slowdowns."""

    count: int = 0
    seconds: float = 0.0
    listed: tuple[Slowdown, ...] = ()  # the first few, and the last
    ongoing: bool = False  # the last had not ended when the load did


@dataclass(frozen=True)
class Throttling:
    """How much of the load one of the driver's reasons for a lower clock was seen in."""

    bit: int  # a Throttle
    windows: int
    first_s: float
    longest_s: float  # without a break


@dataclass
class CardAudit:
    """One card's verdict, with all the evidence for it."""

    device: Device
    verdict: Grade
    reasons: list[str] = field(default_factory=list)  # why it is no plain pass, worst first
    tflops: float | None = None  # sustained, over the audit's shapes and all rounds
    of_median: float | None = None  # that rate over the median of like cards
    bandwidth_gbs: float | None = None
    answers_checked: bool = False
    reading: Reading = field(default_factory=Reading)
    health: Health = field(default_factory=Health)  # what happened during the audit
    rounds_tflops: list[float] = field(default_factory=list)  # a long audit joins neighbours
    outputs: list[Output] = field(default_factory=list)
    outputs_compared: int = 0  # how many checksums were taken during the load

    remarks: list[str] = field(default_factory=list)  # these count for nothing in the verdict
    findings: list[Finding] = field(default_factory=list)  # the reasons and remarks, with codes
    reproduce: str = ""  # for a card that did not pass: a shell command, to run on its host

    rounds_gbs: list[float] = field(default_factory=list)  # empty if there was no copy
    rounds_start_s: list[float] = field(default_factory=list)
    timeline: list[Series] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    windows: int = 0
    loaded_s: float = 0.0
    spells: Slowdowns = Slowdowns()  # under the name that stored audits have
    throttling: list[Throttling] = field(default_factory=list)
    changed_outputs: list[ChangedOutput] = field(default_factory=list)
    history: History | None = None  # before the load: serial number, power limit, counters
    history_after: History | None = None
    memory_test: MemoryTest | None = None
    sm_test: SmTest | None = None
    link_test: LinkTest | None = None
    state: CardState = CardState.READY
    unfinished: str = ""  # why it did not do all that was asked of it
    incidents: list[Incident] = field(default_factory=list)

    def __hash__(self) -> int:
        return hash((self.device.uuid, self.device.host, self.device.index))


@dataclass(frozen=True)
class MissingCard:
    """A card of the baseline that was not found."""

    device: Device
    serial: str | None = None


@dataclass
class Audit:
    """What `audit` returns: the verdict on the fleet, and a record for each card."""

    passed: bool
    cards: list[CardAudit]
    findings: list[str] = field(default_factory=list)  # about hosts, or the fleet as a whole
    shapes: dict[str, list[Shape]] = field(default_factory=dict)  # by model
    study: str = ""  # the name under which it is stored
    backend: str = ""
    labels: list[str] = field(default_factory=list)  # what was measured, one for each model
    load_s: float | None = None  # planned for each card; None if the backend times itself

    format: int = 1  # which had no such field, nor any below
    fleet_findings: list[Finding] = field(default_factory=list)  # `findings`, with codes
    missing: list[MissingCard] = field(default_factory=list)
    summary: str = ""  # the verdict and its causes, in one sentence
    complete: bool = True  # False while it runs, and if it was cut short
    started: float | None = None  # Unix time
    finished: float | None = None  # or when it was last stored
    settings: dict[str, str] = field(default_factory=dict)  # by option; a command as its digest
    sources: list[str] = field(default_factory=list)  # the files that were merged
