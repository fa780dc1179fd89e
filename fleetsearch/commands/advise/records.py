"""What `advise` returns. Shares are of the time that the listed products take in one step."""

from dataclasses import dataclass, field
from typing import Literal

from fleetsearch.commands.advise.workload import Use
from fleetsearch.records.shape import Layout, Shape

TimedAs = Literal["one product", "grouped", "a batch", "a batch, not grouped", "separate products"]
STAND_INS = ("a batch, not grouped", "separate products")  # unlike what the model runs


@dataclass(frozen=True)
class TimedProduct:
    """One product of a model's step, with its time at the baseline's sizes."""

    layer: str
    direction: str
    times: int  # launches in one step
    shape: Shape  # of one product
    layout: Layout
    seconds: float | None  # of one launch
    tflops: float | None
    reason: str  # for the rate, or for there being none
    count: int = 1  # products in one launch
    timed_as: TimedAs = "one product"
    backend: str = ""
    tokens: int | None = None  # in its pass

    @property
    def step_s(self) -> float:
        return self.times * (self.seconds or 0.0)


@dataclass(frozen=True)
class Change:
    """The measured effect of changing some sizes and no others. Negative figures are losses."""

    sizes: dict[str, int]
    saved_s: float
    saved: float  # as a share
    gain: float  # the part of `saved` that does not come from doing less work
    interval: tuple[float, float] | None  # 95%, of the gain; None from one sample
    affected: float  # the share of the products that change
    work: float  # the relative change in those products' operations
    parameters: int | None  # the change in their number
    tflops_before: float  # over the products that change
    tflops_after: float
    reason_before: str  # for the rate of the product that gains most
    reason_after: str
    stage: str  # only "confirmed" figures are free of the luck that chose them
    saved_by_tokens: dict[int, float] = field(default_factory=dict)  # of each kind of pass
    timed_as: tuple[TimedAs, ...] = ()  # any of STAND_INS that its figures rest on


@dataclass
class SizeAdvice:
    """The advice on one size, or under the name "together" on several at once."""

    name: str
    verdict: Literal["change", "keep it", "not assessed"] = "not assessed"
    why: str = "interrupted"
    best: Change | None = None  # measured afresh after it was chosen
    tried: list[Change] = field(default_factory=list)  # the greatest gain first
    untimed: dict[str, str] = field(default_factory=dict)  # candidates that did not run, and why


@dataclass
class Advice:
    """The advice for one device model."""

    label: str
    backend: str
    dtype: str
    model: str
    device_kind: str
    tolerance: float
    present: dict[str, int]
    # What changes are compared with: the present sizes, padded where they could not run.
    baseline: dict[str, int]
    padded: dict[str, str] = field(default_factory=dict)  # why, for each size that differs
    recommended: dict[str, int] = field(default_factory=dict)  # every size, changed or not
    parameters: int | None = None  # of the linear layers and the embedding, at the baseline
    step_s: float | None = None
    products: list[TimedProduct] = field(default_factory=list)
    sizes: list[SizeAdvice] = field(default_factory=list)  # the greatest confirmed gain first
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    active_parameters: int | None = None  # without the experts that a token does not meet
    passes: dict[int, int] = field(default_factory=dict)  # in one step, by their tokens
    left_out: list[str] = field(default_factory=list)  # layers that are in no figure


@dataclass(frozen=True)
class Listing:
    """A workload's products on one device, untimed."""

    sizes: dict[str, int]
    parameters: int | None
    active_parameters: int | None
    products: list[Use]
    left_out: list[str]  # of the products and the parameters
    notes: list[str]
