"""How many samples each stage takes. They are fixed before it starts, so intervals stay true."""

from dataclasses import dataclass

from fleetsearch.records.device import Abilities

STEADY = 0.02  # the relative error of three samples whose standard deviation is 0.8%


@dataclass(frozen=True)
class Effort:
    """The even counts let the two orders cancel."""

    screen: int
    playoff: int
    confirm: int
    confirm_clear: int  # where the finalist's gain was far above the least that counts


THOROUGH = Effort(screen=2, playoff=4, confirm=10, confirm_clear=10)
BRIEF = Effort(screen=1, playoff=2, confirm=10, confirm_clear=4)
PROGRAM = Effort(screen=1, playoff=2, confirm=6, confirm_clear=6)
LOOKED_UP = Effort(screen=1, playoff=0, confirm=0, confirm_clear=0)


def present_samples(can: Abilities, products: int) -> int:
    if can.recorded:
        return 1
    return 3 if can.runs_apart or products > 1 else 5


def effort(can: Abilities, products: int, error: float) -> Effort:
    """`error` is the typical one of the present products. One product says too little of it."""
    if can.recorded:
        return LOOKED_UP
    if can.runs_apart:
        return PROGRAM
    return BRIEF if products > 1 and error <= STEADY else THOROUGH
