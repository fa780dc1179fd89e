"""How a running command tells its caller what it is doing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fleetsearch.records.shape import Shape

if TYPE_CHECKING:  # it brings in NumPy, and `--help` needs this module
    from fleetsearch.records.study import Card


class Activity(NamedTuple):
    card: "Card"
    running: Shape | None


class Watcher:
    """Ignores everything. The command line's subclass draws it."""

    def status(self, text: str) -> None:
        """Where the work stands. Each replaces the one before."""

    def devices(self, activities: Sequence[Activity]) -> None:
        """What each device is doing now. Called about ten times a second."""

    def note(self, text: str) -> None:
        """Something that happened once."""
