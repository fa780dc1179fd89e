"""How long our kernel takes with a given tile and split: the wave model, in the detail that
choosing needs. Every field is an array, and they broadcast, so one call prices a whole catalog.

A line is 128 bytes of an operand. A step multiplies one stage of the pipeline.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LINE_BYTES = 128
WARPGROUP_ROWS = 64


@dataclass(frozen=True)
class Constants:
    """The model's times, in ns, and its factors. Each default makes its cost vanish."""

    # A step, on one SM
    multiply: float  # for each element of the tile, and each line of depth
    shared: float = 0.0  # for each line that a warpgroup reads from shared memory
    least_step: float = 0.0
    heat: float = 0.0  # the share by which the clock falls when every tensor core is busy
    # A step's loads, for each line
    l2: float = 0.0  # times the blocks at work
    port_a: float = 0.0  # into the SM
    port_b: float = 0.0
    miss: float = 0.0  # more, the fewer other blocks want the same line
    paired: float = 1.0  # once both SMs of a pair are at work
    multicast: float = 1.0  # for the operand that a cluster shares
    ragged: float = 1.0  # for an operand whose rows do not start on lines
    transposed: float = 1.0  # for an operand that is stored with a row for each K
    narrow: float = 1.0  # more, if that is loaded in boxes narrower than a line
    # A tile or piece
    tile: float = 0.0
    direct: float = 0.0  # for each byte of C, by how it is stored
    staged: float = 0.0
    held: float = 0.0
    copied: float = 0.0  # more, for a staged byte that a warp stores in place of TMA
    partial: float = 0.0  # for each element of a split tile's piece
    # Device memory, for each byte
    memory: float = 0.0
    memory_exposed: float = 0.0  # that no multiplying hides
    written: float = 1.0
    twice: float = 1.0  # for an operand that several blocks read, and so both halves of the L2
    reread: float = 0.0  # for an operand that may have left the L2 before its next use
    cache_bytes: float = 1e12  # how much stays there
    # Once
    launch: float = 0.0
    fill: float = 0.0  # for each line of a stage
    cluster: float = 0.0
    drain: float = 0.0  # the last staged tile's store
    drain_byte: float = 0.0
    reduce: float = 0.0  # if any tile is split
    reduce_split: float = 0.0  # for each piece of one tile
    reduce_element: float = 0.0  # of all pieces
    # Factors on the whole
    swapped: float = 1.0
    cluster_along_n: float = 1.0
    promoting: float = 1.0  # on the multiplying alone


class Tiles(NamedTuple):
    """The facts of many variants, as an array for each."""

    m: Floats
    n: Floats
    k: Floats
    cluster_m: Floats
    cluster_n: Floats
    speed: Floats  # of the inner loop, where no constants tell the tiles apart
    resident: Floats  # blocks on an SM, which hide each other's starts
    swapped: NDArray[np.bool_]
    direct: NDArray[np.bool_]
    held: NDArray[np.bool_]
    copied: Floats  # the share of the tile
    narrow_a: NDArray[np.bool_]
    narrow_b: NDArray[np.bool_]


class Work(NamedTuple):
    """A product, a batch or groups, on a device, as each tile would cut it."""

    m: Floats  # of one product; of the mean group
    n: Floats
    k: Floats
    products: Floats
    cluster_rows: Floats  # of all products together
    operand_bytes: Floats
    output_bytes: Floats
    promoting: NDArray[np.bool_]
    ragged_a: NDArray[np.bool_]
    ragged_b: NDArray[np.bool_]
    transposed_a: NDArray[np.bool_]
    transposed_b: NDArray[np.bool_]
    band_rows: Floats
    sm_count: Floats
    memory_speed: Floats  # relative to that of the device to which the constants belong


def waves_of(work: Work, tiles: Tiles) -> tuple[Floats, Floats]:
    """How many blocks there are, and how many run at once."""
    cluster = tiles.cluster_m * tiles.cluster_n
    columns = np.ceil(work.n / (tiles.n * tiles.cluster_n))
    return work.cluster_rows * columns * cluster, np.floor(work.sm_count / cluster) * cluster


def plan_ns(costs: Constants, work: Work, tiles: Tiles, splits: Floats) -> Floats:
    """The time of whole waves, then of the rest, whose tiles are each cut into `splits` pieces."""
    blocks, at_once = waves_of(work, tiles)
    steps, step = np.ceil(work.k / tiles.k), _Step(costs, work, tiles)
    elements = np.minimum(work.m, tiles.m) * np.minimum(work.n, tiles.n)
    stored_bytes, start = elements * work.output_bytes, costs.tile / tiles.resident
    by_kind = np.where(tiles.direct, costs.direct, np.where(tiles.held, costs.held, costs.staged))
    by_kind = by_kind + costs.copied * tiles.copied
    moved = _memory_bytes(costs, work, tiles, np.ceil(blocks / at_once)) / work.memory_speed

    def wave(active: Floats, splits: Floats | int, ending: Floats) -> Floats:
        busy = np.ceil(steps / splits) * step.ns(active) + start + ending
        return _longer(busy, costs.memory * moved * active / (blocks * splits))

    full = np.floor(blocks / at_once)
    pieces, is_split = (blocks - full * at_once) * splits, splits > 1
    more = np.ceil(pieces / at_once)
    ending = np.where(is_split, costs.partial * elements, by_kind * stored_bytes)
    total = full * wave(at_once, 1, by_kind * stored_bytes)
    total = total + more * wave(pieces / np.maximum(more, 1), splits, ending)

    adding = costs.reduce + costs.reduce_split * splits + costs.reduce_element * pieces * elements
    draining = np.where(tiles.direct, 0, costs.drain + costs.drain_byte * stored_bytes)
    opening = costs.launch + costs.fill * (tiles.m + tiles.n) + costs.memory_exposed * moved
    opening += np.where(tiles.cluster_m * tiles.cluster_n > 1, costs.cluster, 0)
    factor = np.where(tiles.swapped, costs.swapped, 1)
    factor = factor * np.where(tiles.cluster_n > 1, costs.cluster_along_n, 1)
    return np.asarray((opening + total + np.where(is_split, adding, draining)) * factor)


class _Step:
    """The time of one step, set by the slowest of tensor cores, shared memory, SM port and L2."""

    def __init__(self, costs: Constants, work: Work, tiles: Tiles) -> None:
        self._costs, self._sm_count = costs, work.sm_count
        depth = tiles.k * work.operand_bytes / LINE_BYTES
        self._multiply = costs.multiply * depth * tiles.m * tiles.n / tiles.speed
        self._multiply *= np.where(work.promoting, costs.promoting, 1)
        fixed = np.where(tiles.swapped, tiles.n, tiles.m)
        reads = fixed + tiles.m * tiles.n / WARPGROUP_ROWS
        self._own = _longer(self._multiply, costs.shared * reads + costs.least_step)

        def lines(rows: Floats, sharers: Floats, *awkward: NDArray[np.bool_]) -> Floats:
            count = rows * depth * np.where(sharers > 1, costs.multicast / sharers, 1)
            for is_so, factor in zip(
                awkward, (costs.ragged, costs.transposed, costs.narrow), strict=True
            ):
                count = count * np.where(is_so, factor, 1)
            return count

        a = lines(tiles.m, tiles.cluster_n, work.ragged_a, work.transposed_a, tiles.narrow_a)
        b = lines(tiles.n, tiles.cluster_m, work.ragged_b, work.transposed_b, tiles.narrow_b)
        a_readers, b_readers = np.ceil(work.n / tiles.n), np.ceil(work.m / tiles.m)
        self._l2 = costs.l2 * (a + b)
        self._port = a * (costs.port_a + costs.miss / np.sqrt(np.sqrt(a_readers)))
        self._port += b * (costs.port_b + costs.miss / np.sqrt(np.sqrt(b_readers)))

    def ns(self, active: Floats) -> Floats:
        port = np.where(2 * active > self._sm_count, self._costs.paired, 1) * self._port
        pace = np.maximum(np.maximum(self._own, port), self._l2 * active)
        return pace + self._costs.heat * self._multiply**2 / pace * active / self._sm_count


def _memory_bytes(costs: Constants, work: Work, tiles: Tiles, waves: Floats) -> Floats:
    """What device memory moves. Tiles are walked in bands of rows, each of which reads all of B."""
    a, b = (side * work.k * work.operand_bytes for side in (work.m, work.n))
    bands = np.ceil(work.m / work.band_rows)
    band = np.minimum(work.m, work.band_rows) * work.k * work.operand_bytes
    again = b * (bands - 1) * np.minimum(1, (b + band) / costs.cache_bytes)
    later_waves = np.maximum(0, waves / (work.products * bands) - 1)
    again = again + a * later_waves * np.minimum(1, band / costs.cache_bytes) ** 2
    c = work.m * work.n * work.output_bytes
    once = a * np.where(work.n > tiles.n * tiles.cluster_n, costs.twice, 1)
    once += b * np.where(work.m > tiles.m * tiles.cluster_m, costs.twice, 1)
    return work.products * (once + costs.reread * again + costs.written * c)


def _longer(one: Floats, other: Floats) -> Floats:
    """The time of two things that overlap, a little more than the longer: their 6-norm."""
    one, other = one * one * one, other * other * other
    return np.sqrt(np.cbrt(one * one + other * other))
