"""What advice is given on: some sizes, and the products that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from fleetsearch.records.shape import Layout, Shape

ModelSizes = dict[str, int]


@dataclass(frozen=True)
class Use:
    """One launch of a pass, which runs `times` times."""

    layer: str
    direction: str
    times: int
    shape: Shape
    layout: Layout
    count: int = 1  # products of the shape in the launch
    ragged: bool = False  # their M varies from step to step, as experts' does: a grouped launch
    tokens: int | None = None  # in its pass


@dataclass(frozen=True)
class SizeRule:
    """The constraints on the values that one size may take."""

    step: int = 1  # a new value is a multiple of this
    shards: int = 1  # it is cut into this many equal parts, one for each device
    grows_only: bool = False
    caveat: str = ""  # what else a change does
    fixed: str = ""  # why no other value can be judged


class Workload(Protocol):
    """Some sizes that may change, and the products that follow from them."""

    @property
    def sizes(self) -> ModelSizes:
        """The present value of each size that may change."""

    @property
    def notes(self) -> list[str]:
        """What was assumed, and what is not counted."""

    @property
    def left_out(self) -> tuple[str, ...]:
        """The layers whose products are not known."""

    def rule(self, name: str) -> SizeRule: ...

    def uses(self, sizes: Mapping[str, int]) -> list[Use]:
        """The launches at these sizes. Their layers, directions and order never vary."""

    def parameters(self, sizes: Mapping[str, int], active: bool = False) -> int | None: ...


@dataclass(frozen=True)
class OneProduct:
    """The Workload of a single product, whose sizes are its M, N and K."""

    shape: Shape
    layout: Layout
    left_out: tuple[str, ...] = ()

    @property
    def sizes(self) -> ModelSizes:
        return self.shape._asdict()

    @property
    def notes(self) -> list[str]:
        return []

    def rule(self, name: str) -> SizeRule:
        return SizeRule()

    def uses(self, sizes: Mapping[str, int]) -> list[Use]:
        return [Use("product", "forward", 1, Shape(**sizes), self.layout)]

    def parameters(self, sizes: Mapping[str, int], active: bool = False) -> None:
        return None
