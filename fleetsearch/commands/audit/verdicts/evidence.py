"""What the rules of an audit share.

"Like cards" are those of one model and type. Each rule is given one group of them at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from fleetsearch.records.audit import Audit, CardAudit, Finding, Grade
from fleetsearch.records.device import Device
from fleetsearch.records.study import PLAN_DROPPED, Incident

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

Rates = dict[CardAudit, list[float]]  # in each round


@dataclass(frozen=True)
class Standards:
    """What the user holds the cards to, besides each other."""

    expect: int | None = None
    min_tflops: float | None = None
    peak: float | None = None
    baseline: Audit | None = None
    strict: bool = False
    devices: Sequence[str] | None = None  # the baseline's other cards were not looked for

    def earlier(self, device: Device) -> list[CardAudit]:
        """The baseline's like cards that were in good order."""
        return self._sound.get(likeness(device), [])

    @cached_property
    def by_uuid(self) -> dict[str, CardAudit]:
        """All the baseline's cards, whatever their verdicts."""
        cards = self.baseline.cards if self.baseline else []
        return {card.device.uuid: card for card in cards if card.device.uuid != "unknown"}

    def own_past(self, device: Device) -> CardAudit | None:
        """The same card in the baseline, if it was in good order there."""
        card = self.by_uuid.get(device.uuid)
        return card if card and sound(card) and likeness(card.device) == likeness(device) else None

    @cached_property
    def _sound(self) -> dict[Hashable, list[CardAudit]]:
        cards = filter(sound, self.baseline.cards if self.baseline else [])
        return grouped(cards, lambda card: likeness(card.device))


class Reason(NamedTuple):
    """A Finding, with the card that it is about."""

    card: CardAudit | None  # None for a finding about a host or the fleet
    code: str
    grade: Grade  # "pass" for a remark
    text: str
    at_s: float | None = None

    @property
    def finding(self) -> Finding:
        return Finding(str(self.code), self.grade, self.text, self.at_s and round(self.at_s, 2))


def sound(card: CardAudit) -> bool:
    """Whether the card passed and has a rate, so that others can be compared with it."""
    return card.verdict in ("pass", "warn") and (card.tflops or 0) > 0


def own_faults(card: CardAudit) -> list[Incident]:
    """The card's faults, without those for which one of our plans was dropped."""
    return [each for each in card.incidents if each.verdict not in PLAN_DROPPED]


def gemm_rates(cards: Sequence[CardAudit]) -> Rates:
    return {card: card.rounds_tflops for card in cards if len(card.rounds_tflops) > 1}


def copy_rates(cards: Sequence[CardAudit]) -> Rates:
    return {card: card.rounds_gbs for card in cards if len(card.rounds_gbs) > 1}


def is_slice(device: Device) -> bool:
    return device.uuid.startswith("MIG-")


def likeness(device: Device) -> Hashable:
    """A key that is equal for like cards. MIG slices must also have equally many SMs."""
    return device.model, device.dtype, is_slice(device) and (device.sm_count or 1)


def most(count: int, of: int) -> bool:
    """Whether so many like cards share a fault that its cause is more likely common to them."""
    return count > 1 and count > of / 2


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: defaultdict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
