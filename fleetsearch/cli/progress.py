"""Progress on standard error: live on a terminal, plain lines elsewhere."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from fleetsearch.records.progress import Activity, Watcher

PLAIN_EVERY_S = 1.0
MOST_ROWS = 16


class Progress(Watcher):
    """The command line's Watcher, and a context manager. It draws nothing until it is told."""

    def __init__(self) -> None:
        self._status, self._printed, self._printed_at = "starting", "starting", 0.0
        self._activities: Sequence[Activity] = ()
        self._live: Any = None
        self._terminal = sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def status(self, text: str) -> None:
        self._status = text

    def note(self, text: str) -> None:
        text = printable(text)
        if self._live:
            self._live.console.print(text, markup=False, highlight=False, emoji=False)
        else:
            print(text, file=sys.stderr, flush=True)

    def devices(self, activities: Sequence[Activity]) -> None:
        self._activities = activities
        if self._terminal:
            self._draw()
        elif self._status != self._printed and time.monotonic() - self._printed_at > PLAIN_EVERY_S:
            self._printed, self._printed_at = self._status, time.monotonic()
            self.note(f"{self._status} [{self._summary()}]")

    def _summary(self) -> str:
        counts = Counter(_state(activity) for activity in self._activities)
        return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))

    def _draw(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        rows = list(self._activities)
        lines = [self._status]
        if len(rows) > MOST_ROWS:
            lines.append(f"  {self._summary()}")
            rows = [row for row in rows if row.card.state != "ready"][:MOST_ROWS]
        lines += [f"  {r.card.device.name}  {_state(r)} {r.running or ''}".rstrip() for r in rows]
        if not self._live:
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()
        self._live.update(Text("\n".join(map(printable, lines))), refresh=True)


def _state(activity: Activity) -> str:
    return "running" if activity.running else str(activity.card.state)


def printable(text: str) -> str:
    """Text from a user's program or file, with no control characters for the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)
