"""Which SMs are wrong, when all have done the same sums: the majority's bits are the right ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fleetsearch.records.card_tests import SmTest, WrongSm

# The SM that computed a tile, the tile's place in memory, and its bits.
ComputedTile = tuple[int, int, np.ndarray]


class _Miss(NamedTuple):
    """One tile whose bits differ from the majority's."""

    kernel: str
    place: int
    place_is_sound: bool  # another SM got the right bits there
    expected: int
    found: int


class SmVote:
    """The tally of tiles that SMs computed from the same operands."""

    def __init__(self, sm_count: int) -> None:
        self._sm_count, self._wrong_tiles = sm_count, 0
        self._tiles: dict[str, Counter[int]] = defaultdict(Counter)  # by kernel and SM
        self._misses: dict[int, list[_Miss]] = defaultdict(list)  # by SM

    def add(self, kernel: str, tiles: Sequence[ComputedTile]) -> None:
        """Count tiles that all had the same operands."""
        compared = self._tiles[kernel]
        if len({sm for sm, _, _ in tiles}) < 2:
            return
        compared.update(sm for sm, _, _ in tiles)
        agreed, *others = sorted(_alike(tiles), key=len, reverse=True)
        self._wrong_tiles += len(tiles) - len(agreed)
        if 2 * len(agreed) <= len(tiles):
            return
        right = agreed[0][2]
        for sm, place, bits in (tile for group in others for tile in group):
            sound = any(at == place and other != sm for other, at, _ in agreed)
            first = np.argmax(bits != right)
            self._misses[sm].append(
                _Miss(kernel, place, sound, int(right[first]), int(bits[first]))
            )

    def result(self) -> SmTest:
        """The outcome. An SM is named if it was wrong in two places where others were right."""
        named = [
            self._wrong_sm(sm, misses)
            for sm, misses in sorted(self._misses.items())
            if len({miss.place for miss in misses if miss.place_is_sound}) >= 2
        ]
        in_each = [set(counts) for counts in self._tiles.values()] or [set()]
        return SmTest(
            self._sm_count,
            covered=tuple(sorted(set.intersection(*in_each))),
            kernels=tuple(self._tiles),
            tiles=sum(counts.total() for counts in self._tiles.values()),
            wrong_tiles=self._wrong_tiles,
            # What half of them get wrong is the fault of something that they share.
            wrong_sms=tuple(named) if 2 * len(named) < self._sm_count else (),
        )

    def _wrong_sm(self, sm: int, misses: list[_Miss]) -> WrongSm:
        kernels = tuple(dict.fromkeys(miss.kernel for miss in misses))
        tiles = sum(self._tiles[kernel][sm] for kernel in kernels)
        return WrongSm(sm, kernels, len(misses), tiles, misses[0].expected, misses[0].found)


def _alike(tiles: Sequence[ComputedTile]) -> Iterable[list[ComputedTile]]:
    if all(np.array_equal(bits, tiles[0][2]) for _, _, bits in tiles):  # quicker than hashing
        return [list(tiles)]
    groups: dict[bytes, list[ComputedTile]] = defaultdict(list)
    for tile in tiles:
        groups[tile[2].tobytes()].append(tile)
    return groups.values()
