"""Choosing among a few kernels by timing them on the product's own operands."""

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleetsearch.statistics.turns import in_turns

if TYPE_CHECKING:
    from fleetsearch.backends.nvidia.operands import Bind, OperandSets

FINALISTS, FINAL_ROUNDS = 3, 3
FINALIST_MARGIN = 1.05  # how much slower than the leader a finalist may have been
WINNING_MARGIN = 1.005  # how much faster than an earlier entry a later one must be
RACE_SETS = 16
RACE_SAMPLE_S = 200e-6


def fastest(operands: "OperandSets", binds: Sequence["Bind"]) -> int:
    """The winner's place among entries that are given likeliest first.

    All are timed on a cold cache, then the leaders in turns, so that drift favours none.
    """
    if len(binds) == 1:
        return 0
    entries = [operands.rotation(bind, RACE_SETS) for bind in binds]
    first_times = [entry.time(1) for entry in entries]
    # The first is what runs with no race, and it met the coldest card: it gets a second look.
    ranked = sorted(range(len(entries)), key=first_times.__getitem__)[:FINALISTS]
    finalists = sorted(
        {0, *(i for i in ranked if first_times[i] <= FINALIST_MARGIN * min(first_times))}
    )
    if len(finalists) == 1:
        return 0
    passes = max(1, round(RACE_SAMPLE_S / min(first_times)))
    times: dict[int, list[float]] = {i: [] for i in finalists}
    for i in in_turns(finalists[::-1], FINAL_ROUNDS):
        times[i].append(entries[i].time(passes))
    medians = {i: statistics.median(times[i]) for i in finalists}
    good_enough = WINNING_MARGIN * min(medians.values())
    return next(i for i in finalists if medians[i] <= good_enough)
