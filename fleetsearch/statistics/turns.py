"""The order in which rivals are timed."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def in_turns(rivals: Sequence[T], rounds: int) -> Iterator[T]:
    """Each rival once a round, every other round in reverse, so that a drift favours none."""
    for number in range(rounds):
        yield from reversed(rivals) if number % 2 else rivals
