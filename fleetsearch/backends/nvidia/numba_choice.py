"""Which of our kernels are likeliest to multiply a product fastest.

The answer depends on the product, the device's model and the constants alone: never on which
kernels are built. The stock tiles are the few that serve any shape, and a search builds at its
start. The fitted ones are the hundreds of others.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetsearch.hardware.memory import ROW_PADDING_BYTES
from fleetsearch.model import waves
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Layout, Shape
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog, plan_costs, plan_time
from fleetsearch_kernels.gemm.catalog import Capability
from fleetsearch_kernels.gemm.plan_time import LINE_BYTES, Floats, Tiles, Work
from fleetsearch_kernels.gemm.variants import BAND_ROWS, BOX_COLUMNS, Plan, Variant, Wgmma

MAX_SPLITS = 32
RACERS = 3  # and the best stock plan, if it is not among them
RACE_MARGIN = 1.12  # how much slower than the first a racer may be expected to be
# The products whose predicted times give the sampler each tile's speed and its cost of storing.
FEW_STEPS, MANY_STEPS, MANY_WAVES = 8, 128, 32
FITTED_GAIN = 1.01  # what a fitted tile must promise over the stock ones, to be worth a build


def tiles_of(variants: Sequence[Variant], speeds: Mapping[Variant, float]) -> Tiles:
    rows = [_tile(each, speeds.get(each, 1.0)) for each in variants]
    return Tiles(*(np.array([row[name] for row in rows]) for name in Tiles._fields))


def _tile(variant: Variant, speed: float) -> dict[str, float | bool]:
    sides = "m", "n", "k", "cluster_m", "cluster_n"
    facts: dict[str, float | bool] = {name: float(getattr(variant, name)) for name in sides}
    facts |= {"direct": variant.stores == "direct", "held": variant.stores == "held"}
    if not isinstance(variant, Wgmma):
        plain = dict.fromkeys(("swapped", "copied", "narrow_a", "narrow_b"), False)
        return facts | plain | {"speed": speed, "resident": variant.kernel.blocks_per_sm}
    a, b = variant.panels
    return facts | {
        "speed": 1.0,
        "resident": 1.0,
        "swapped": variant.swapped,
        "copied": 1 - variant.tma_boxes * BOX_COLUMNS / variant.free if variant.staged else 0.0,
        "narrow_a": a.span_bytes < LINE_BYTES,
        "narrow_b": b.span_bytes < LINE_BYTES,
    }


def work_of(gemm: Gemm, dtype: str, tiles: Tiles, sm_count: int, memory_gbs: float | None) -> Work:
    (m, n, k), types, height = gemm.shape, DTYPES[dtype], tiles.m * tiles.cluster_m
    if gemm.groups:
        rows, (heights, places) = np.array(gemm.groups), np.unique(height, return_inverse=True)
        products = int(np.count_nonzero(rows))
        cluster_rows = np.ceil(rows / heights[:, None]).sum(axis=1)[places]
    else:
        products, cluster_rows = gemm.batch, gemm.batch * np.ceil(m / height)

    def is_ragged(columns: int) -> bool:
        return -columns * types.operand_bytes % LINE_BYTES >= ROW_PADDING_BYTES

    transposed_a, transposed_b = gemm.layout == "tn", gemm.layout != "nt"
    facts = {
        "m": m / products if gemm.groups else float(m),
        "n": float(n),
        "k": float(k),
        "products": products,
        "cluster_rows": cluster_rows,
        "operand_bytes": types.operand_bytes,
        "output_bytes": types.output_bytes,
        "promoting": dtype == "fp8",
        "ragged_a": is_ragged(m if transposed_a else k),
        "ragged_b": is_ragged(n if transposed_b else k),
        "transposed_a": transposed_a,
        "transposed_b": transposed_b,
        "band_rows": BAND_ROWS,
        "sm_count": sm_count,
        "memory_speed": memory_gbs / plan_costs.REFERENCE_GBS if memory_gbs else 1.0,
    }
    return Work(**{name: np.asarray(value) for name, value in facts.items()})


def _in_order(
    variants: list[Variant], splits: Floats, times: Floats, wanted: NDArray[np.bool_]
) -> Iterator[Plan]:
    ways, places = np.nonzero(wanted)
    for i in np.argsort(times[wanted], kind="stable"):
        yield Plan(variants[places[i]], int(splits[ways[i], places[i]]))


def _tiling_key(plan: Plan, shape: Shape) -> object:
    """A key that is equal for plans which cut a product alike. A race needs only one of them."""
    tile = plan.variant
    grid = -(-shape.m // tile.m), -(-shape.n // tile.n), plan.splits
    return grid, tile.cluster_m * tile.cluster_n, isinstance(tile, Wgmma) and tile.swapped


class Offer(NamedTuple):
    """The variants to choose among for one layout. The first `stock` of them are the stock ones."""

    variants: list[Variant]
    tiles: Tiles
    stock: int


class Chooser:
    """Ranks one family's plans for one type and device, by their predicted times."""

    def __init__(
        self,
        family: str,
        dtype: str,
        capability: Capability,
        sm_count: int,
        memory_gbs: float | None = None,
    ) -> None:
        self._kind, self.dtype, self.sm_count = (family, dtype, capability), dtype, sm_count
        if family == "wgmma":
            self.costs, self._memory_gbs = plan_costs.fitted(), memory_gbs
        else:
            self.costs, self._memory_gbs = plan_costs.estimated(*self._kind, sm_count), None
        self.digest = hashlib.sha256(repr(self.costs).encode()).hexdigest()
        self._offer = lru_cache(maxsize=None)(self._make_offer)
        self.likeliest = lru_cache(maxsize=4096)(self._likeliest)

    def _make_offer(self, layout: Layout, stock_only: bool) -> Offer:
        speeds = catalog.variants(*self._kind, layout)
        offered = speeds if stock_only else catalog.every_variant(*self._kind, layout)
        variants = [each for each in offered if each.cluster_m * each.cluster_n <= self.sm_count]
        stock = len(speeds.keys() & variants)
        return Offer(variants, tiles_of(variants, speeds), stock)

    def stock(self, layout: Layout = "nt") -> list[Variant]:
        return self._offer(layout, True).variants

    def ranked(self, gemm: Gemm) -> list[Plan]:
        """Every plan worth considering, the one expected to be fastest first."""
        offer, splits, times = self._priced(gemm)
        return list(_in_order(offer.variants, splits, times, np.isfinite(times)))

    def _likeliest(self, gemm: Gemm) -> tuple[Plan, ...]:
        """The plan with the best predicted time, then those that might beat it."""
        (variants, _, stock), splits, times = self._priced(gemm)
        if gemm.dropped:
            tiles = {plan.partition(",")[0] for plan in gemm.dropped}  # however K was split
            times[:, [each.name in tiles for each in variants]] = np.inf
        if np.isinf(times.min()):
            return ()
        own, fitted = times[:, :stock], times[:, stock:]
        best = np.isfinite(own) & (own == own.min())
        best_stock = list(_in_order(variants, splits[:, :stock], own, best))[:1]
        fitted[fitted * FITTED_GAIN > own.min()] = np.inf
        racers: dict[object, Plan] = {}
        for plan in _in_order(variants, splits, times, times <= RACE_MARGIN * times.min()):
            racers.setdefault(_tiling_key(plan, gemm.shape), plan)
            if len(racers) == RACERS:
                break
        # Stock tiles were measured, and are what a search's trials ran.
        return tuple(dict.fromkeys([*racers.values(), *best_stock]))

    def _priced(self, gemm: Gemm) -> tuple[Offer, Floats, Floats]:
        """Splits and times, with a row for each way to split and a column for each variant."""
        offer = self._offer(gemm.layout, gemm.stock_only)
        work = self._work(gemm, offer.tiles)
        blocks, at_once = plan_time.waves_of(work, offer.tiles)
        rest, most = blocks % at_once, np.minimum(np.ceil(work.k / offer.tiles.k), MAX_SPLITS)
        splits = np.stack([np.ones_like(rest), *waves.split_counts(rest, at_once, most)])
        times = plan_time.plan_ns(self.costs, work, offer.tiles, splits)
        times[1:][(splits[1:] == splits[:-1]) | (rest == 0)] = np.inf  # the same plan again
        return offer, splits, times

    def _work(self, gemm: Gemm, tiles: Tiles) -> Work:
        return work_of(gemm, self.dtype, tiles, self.sm_count, self._memory_gbs)

    def stock_tiles(self) -> tuple[waves.Tile, ...]:
        """The stock tiles for the sampler's simpler model, fitted to the times predicted here."""
        variants, tiles, _ = self._offer("nt", True)
        few, many, costs = FEW_STEPS, MANY_STEPS, self.costs
        shallow, deep = (
            np.array([self._wave_ns(tiles, place, steps) for place in range(len(variants))])
            for steps in (few, many)
        )
        step_ns, area = (deep - shallow) / (many - few), tiles.m * tiles.n
        rates = area * tiles.k / step_ns  # multiply-adds in a ns
        unit = float(rates.max())
        stores = unit * np.maximum(0, deep - many * step_ns) / area
        partial = unit * (costs.partial + costs.reduce_element * self.sm_count)
        return tuple(
            waves.Tile(
                each.m,
                each.n,
                each.k,
                speed=rate / unit,
                cluster=each.cluster_m,
                split_k=MAX_SPLITS,
                name=each.name,
                costs=waves.Costs(store=store, partial=partial, reduce=unit * costs.reduce),
            )
            for each, rate, store in zip(variants, rates.tolist(), stores.tolist(), strict=True)
        )

    def _wave_ns(self, tiles: Tiles, place: int, steps: int) -> float:
        """The predicted time of one whole wave of a tile, among many such waves."""
        tile = Tiles._make(column[place : place + 1] for column in tiles)
        across, at_once = MANY_WAVES, self.sm_count // tile.cluster_m * tile.cluster_m
        sides = at_once * tile.m, across * tile.n, steps * tile.k
        work = self._work(Gemm(Shape(*(int(side[0]) for side in sides))), tile)
        return float(plan_time.plan_ns(self.costs, work, tile, np.ones(1))[0]) / across
