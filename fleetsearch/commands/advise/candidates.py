"""Which sizes near the present ones are worth timing."""

import math
import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import ClassVar

from fleetsearch.commands.advise.workload import ModelSizes, SizeRule, Workload
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import MAX_SIDE, Shape

MAX_TOLERANCE = 0.5
ALIGNMENTS = (8, 16, 32, 64, 128, 256, 512, 1024)
JOINT_ALIGNMENTS = ALIGNMENTS[:-2]  # tried for several sizes at once
HIDDEN_ALIGNMENT = 128  # a new hidden size keeps the present one's alignment, up to this
TILE_SIDES = (256, 128, 64)  # among their multiples, some fill the last wave better than others
MOST_NEIGHBOURS = (
    20  # for one product; a model's size has up to six, and a library tunes each new shape
)
# Every layer has the hidden size, and the logits are so wide that their last wave hardly counts.
MOST_NEIGHBOURS_OF = {"hidden": 4, "vocab": 4, "mlp": 12, "expert_mlp": 12, "shared_mlp": 12}
WELL_ALIGNED = 64  # of a shard: it suits every type's loads, and the narrowest of the usual tiles
MOST_CANDIDATES = 100  # for one size, which only a table can offer


def parse_tolerance(tolerance: str | float) -> float:
    """A share, from "5%", 5 or 0.05."""
    if found := re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*(%?)\s*", str(tolerance)):
        number = float(found[1])
        share = number / 100 if found[2] or number >= 1 else number
        if 0 < share <= MAX_TOLERANCE and (found[2] or number != 0.5):  # half, or half a percent?
            return share
    raise InputError(
        f"--tolerance {tolerance!s:.40}: give a percentage above 0% and up to 50%, such as 5%"
    )


@dataclass(frozen=True)
class Neighbours:
    """The valid sizes that lie within `tolerance` of the workload's own."""

    workload: Workload
    tolerance: float

    notes: ClassVar[tuple[str, ...]] = ()
    why_none: ClassVar[str] = "no other valid, aligned size is near enough"

    def can_time(self, shapes: Set[Shape]) -> bool:
        return max(map(max, shapes)) <= MAX_SIDE

    def repairs(self, sizes: ModelSizes) -> list[ModelSizes]:
        """The changes to try if some products do not run at these sizes."""
        singly = [{name: size} for name in sizes for size in self.rounded(name)]
        return singly + self.together(sizes)

    def allows(self, name: str, size: int) -> bool:
        present, rule = self.workload.sizes[name], self.workload.rule(name)
        near = abs(size - present) <= self.tolerance * present and 1 <= size <= MAX_SIDE
        grown = size >= present or not rule.grows_only
        return near and grown and size % rule.step == 0 and size != present and not rule.fixed

    def divisible(self) -> ModelSizes:
        """The present sizes, padded where they could not be cut into equal shards."""
        sizes, rule = self.workload.sizes, self.workload.rule
        return {name: size + -size % rule(name).shards for name, size in sizes.items()}

    def rounded(self, name: str) -> list[int]:
        """The nearest multiples of each alignment, above and below, nearest first."""
        present, rule = self.workload.sizes[name], self.workload.rule(name)
        found = []
        for step in (_step(rule, alignment) for alignment in ALIGNMENTS):
            found += [(present // step + 1) * step, (present - 1) // step * step]
        return self._nearest_first(name, found)

    def of(self, name: str) -> list[int]:
        """The candidates for one size, nearest first."""
        present, rule = self.workload.sizes[name], self.workload.rule(name)
        # A short list keeps the nearest, and then the well aligned.
        rounded = self.rounded(name)
        well = [size for size in rounded if size // rule.shards % WELL_ALIGNED == 0]
        found = rounded[:1] + (well if name in MOST_NEIGHBOURS_OF else rounded)
        for step in (_step(rule, side) for side in TILE_SIDES):
            around = range(present // step - MOST_NEIGHBOURS, present // step + MOST_NEIGHBOURS + 1)
            found += self._nearest_first(name, (each * step for each in around))
        found += rounded
        if name == "hidden":  # each costs as much to time as the whole model
            found = [size for size in found if size % math.gcd(present, HIDDEN_ALIGNMENT) == 0]
        return self._nearest_first(
            name, list(dict.fromkeys(found))[: MOST_NEIGHBOURS_OF.get(name, MOST_NEIGHBOURS)]
        )

    def together(self, sizes: ModelSizes) -> list[ModelSizes]:
        """Changes of several sizes at once, for products that gain only when all are aligned."""
        changes: list[ModelSizes] = []
        for alignment in JOINT_ALIGNMENTS:
            change = {}
            for name, size in sizes.items():
                step = alignment * self.workload.rule(name).shards
                if size % step and (near := [s for s in self.rounded(name) if s % step == 0]):
                    change[name] = near[0]
            if len(change) > 1 and change not in changes:
                changes.append(change)
        return changes

    def preference(self, change: ModelSizes) -> tuple[float, ...]:
        """The sort key for tied changes: the fewest sizes, the best aligned, then the nearest."""
        shards = [size // self.workload.rule(name).shards for name, size in change.items()]
        distance = sum(abs(size / self.workload.sizes[name] - 1) for name, size in change.items())
        aligned = math.prod(math.gcd(shard, WELL_ALIGNED) for shard in shards)
        round_ = math.prod(math.gcd(shard, ALIGNMENTS[-1]) for shard in shards)
        return len(change), -aligned, round(distance, 9), -round_

    def _nearest_first(self, name: str, sizes: Iterable[int]) -> list[int]:
        present = self.workload.sizes[name]
        allowed = {size for size in sizes if self.allows(name, size)}
        return sorted(allowed, key=lambda size: (abs(size - present), -size))


@dataclass(frozen=True)
class TableNeighbours(Neighbours):
    """The valid sizes near the workload's own for which a replay table has rows."""

    shapes: frozenset[Shape]

    notes = ("A table's own noise is not known, so there are no intervals.",)
    why_none = "the table has no rows for another valid size that is near enough"

    def can_time(self, shapes: Set[Shape]) -> bool:
        return shapes <= self.shapes

    def repairs(self, sizes: ModelSizes) -> list[ModelSizes]:
        """The changes that pad a size. A missing row is no reason for any other change."""
        padded = [name for name in sizes if self.workload.rule(name).grows_only]
        return [{name: size} for name in padded for size in self.of(name)]

    def of(self, name: str) -> list[int]:
        """The sizes that could give a matrix one of the table's sides: whole, sharded or fused."""
        shards = self.workload.rule(name).shards
        sides = {side for shape in self.shapes for side in shape}
        found = (size for side in sides for size in (side * shards, side // 2 * shards))
        return self._nearest_first(name, found)


def _step(rule: SizeRule, alignment: int) -> int:
    return math.lcm(rule.step, alignment * rule.shards)
