"""The shapes that failed in a study, once each, and what they have in common."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from fleetsearch.records.shape import Shape
from fleetsearch.records.study import CardState, Incident, Study, Verdict
from fleetsearch.records.text import counted

FEWEST_FOR_A_RULE = 2
MOST_NAMED_SIZES = 3
FEWEST_FOR_A_RANGE = 4  # fewer lie beyond all the passing shapes too often by chance


@dataclass(frozen=True)
class FailingShape:
    """A shape that fails on healthy cards."""

    shape: Shape
    faults: tuple[str, ...]  # each different one
    cards: tuple[str, ...]  # the names of those on which it failed
    times: int


@dataclass(frozen=True)
class Failures:
    """A study's failing shapes and quarantined cards."""

    shapes: tuple[FailingShape, ...]  # in order of size
    in_common: tuple[str, ...]  # such as "M = 2048": true of them all, and of no shape that passed
    quarantined: tuple[str, ...]  # the cards' names

    @property
    def counts(self) -> str:
        """A summary, such as "12 failing shapes, on 3 cards". It is empty if all went well."""
        parts = []
        if self.shapes:
            cards = {card for each in self.shapes for card in each.cards}
            shapes = counted(len(self.shapes), "failing shape")
            parts.append(f"{shapes}, on {counted(len(cards), 'card')}")
        if self.quarantined:
            parts.append(f"{counted(len(self.quarantined), 'card')} quarantined")
        return "; ".join(parts)


def failures(study: Study) -> Failures:
    by_shape: defaultdict[Shape, list[Incident]] = defaultdict(list)
    for incident in study.incidents:
        if incident.shape and is_of_a_failing_shape(incident):
            by_shape[incident.shape].append(incident)
    shapes = tuple(
        FailingShape(
            shape,
            tuple(dict.fromkeys(str(each.fault) for each in incidents)),
            tuple(dict.fromkeys(each.card_name for each in incidents)),
            len(incidents),
        )
        for shape, incidents in sorted(by_shape.items())
    )
    passed = [each.shape for each in study.measurements if each.shape not in by_shape]
    cards = study.cards.values()
    quarantined = tuple(card.device.name for card in cards if card.state == CardState.QUARANTINED)
    return Failures(shapes, in_common(list(by_shape), passed), quarantined)


def is_of_a_failing_shape(incident: Incident) -> bool:
    """Whether the fault is one of those that `failures` sums up."""
    return incident.verdict == Verdict.SHAPE and bool(incident.shape) and not incident.control


def in_common(failed: Sequence[Shape], passed: Sequence[Shape]) -> tuple[str, ...]:
    """What sets the failing shapes apart from those that passed, by the plainest kind of rule."""
    if len(failed) < FEWEST_FOR_A_RULE or not passed:
        return ()
    sides = [
        (name.upper(), {getattr(s, name) for s in failed}, {getattr(s, name) for s in passed})
        for name in Shape._fields
    ]
    for rule in _few_sizes, _misalignment, _range:
        if found := tuple(filter(None, (rule(*side, len(failed)) for side in sides))):
            return found
    return ()


def _few_sizes(side: str, bad: set[int], good: set[int], shapes: int) -> str | None:
    if bad & good or FEWEST_FOR_A_RULE * len(bad) > shapes or len(bad) > MOST_NAMED_SIZES:
        return None
    return f"{side} = {' or '.join(map(str, sorted(bad)))}"


def _misalignment(side: str, bad: set[int], good: set[int], _shapes: int) -> str | None:
    common = gcd(*good)
    steps = (2**power for power in range(1, common.bit_length()) if common % 2**power == 0)
    step = next((step for step in steps if all(size % step for size in bad)), None)
    if step is None or min(len(good), len(bad)) < FEWEST_FOR_A_RULE:
        return None
    return f"{side} is not a multiple of {step}"


def _range(side: str, bad: set[int], good: set[int], shapes: int) -> str | None:
    if shapes < FEWEST_FOR_A_RANGE:
        return None
    if min(bad) > max(good):
        return f"{side} is {min(bad)} or more"
    return f"{side} is {max(bad)} or less" if max(bad) < min(good) else None
