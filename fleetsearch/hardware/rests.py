"""How long a device must idle before a timing, so that earlier work does not slow it."""

import math
from collections.abc import Callable

# A rested H200 holds its burst rate for 16 ms, and needs 80 to 160 ms of rest after a long load.
# A third of the time at work keeps its mean power near half of its limit.
HOLD_S = 0.016
REST_PER_WORK = 2.0
LONGEST_REST_S = 0.16


class Rests:
    """The rest that a device is owed. Work adds to it in proportion, and idle time pays it off."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._rested_at_s = -math.inf

    def worked(self, seconds: float) -> None:
        """Note work that has just ended."""
        now_s = self._clock()
        owed_before_s = max(0.0, self._rested_at_s - (now_s - seconds))
        self._rested_at_s = now_s + min(LONGEST_REST_S, owed_before_s + REST_PER_WORK * seconds)

    def take(self, rest: Callable[[float], None]) -> None:
        """Call `rest` with the seconds that are still owed, if any are."""
        owed_s = min(LONGEST_REST_S, self._rested_at_s - self._clock())
        self._rested_at_s = -math.inf
        if owed_s > 0:
            rest(owed_s)
