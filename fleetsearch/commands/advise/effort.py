"""How many samples each stage takes. They are fixed before it starts, so intervals stay true."""

from dataclasses import dataclass

from fleetsearch.records.time_sources import PROGRAM, TABLE, TimeSource

STEADY_ERROR = 0.02  # the relative error of three samples whose standard deviation is 0.8%


@dataclass(frozen=True)
class Effort:
    """The samples that each stage takes of a pair. An even count cancels the effect of order."""

    screen: int
    playoff: int
    confirm: int
    confirm_clear: int  # where the finalist's gain was far above the least that counts


THOROUGH = Effort(screen=2, playoff=4, confirm=10, confirm_clear=10)
BRIEF = Effort(screen=1, playoff=2, confirm=10, confirm_clear=4)
# Where the times are not our own, the effort does not depend on their noise.
_FIXED: dict[TimeSource, Effort] = {
    PROGRAM: Effort(screen=1, playoff=2, confirm=6, confirm_clear=6),
    TABLE: Effort(screen=1, playoff=0, confirm=0, confirm_clear=0),
}
PRESENT_SAMPLES, LONE_PRODUCT_SAMPLES = 3, 5


def present_samples(source: TimeSource, products: int) -> int:
    """How many samples each product gets at the present sizes."""
    return PRESENT_SAMPLES if source in _FIXED or products > 1 else LONE_PRODUCT_SAMPLES


def effort(source: TimeSource, products: int, error: float) -> Effort:
    """The effort for products whose typical relative error is `error`.

    One product alone says too little of the noise to allow a brief effort.
    """
    return _FIXED.get(source, BRIEF if products > 1 and error <= STEADY_ERROR else THOROUGH)
