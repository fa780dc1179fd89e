"""How a running command tells its caller what it is doing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fleetsearch.records.shape import Shape

if TYPE_CHECKING:  # it brings in NumPy, and `--help` needs this module
    from fleetsearch.records.study import Card


class Activity(NamedTuple):
    """What one card is running now."""

    card: "Card"
    running: Shape | None


class Watcher:
    """The receiver of a command's progress. This one ignores it; the command line's draws it."""

    def status(self, text: str) -> None:
        """Show where the work stands, in place of the status before."""

    def devices(self, activities: Sequence[Activity]) -> None:
        """Show what each device is doing now. It is called about ten times a second."""

    def note(self, text: str) -> None:
        """Show something that happened once."""
