"""Tables of timed plans: a row for each plan on each product. plan_record.py writes them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleetsearch.backends.nvidia.numba_choice import tiles_of, work_of
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.gemm.plan_time import Constants, Floats, Tiles, Work, plan_ns
from fleetsearch_kernels.gemm.variants import Plan, Wgmma

DEVICE = ["device", "sm_count", "memory_gbs"]
PRODUCT = ["kind", "dtype", "layout", "m", "n", "k", "batch", "groups"]
PLAN = ["tile_m", "tile_n", "cluster_m", "cluster_n", "swapped", "stores", "splits"]
COLUMNS = [*DEVICE, *PRODUCT, *PLAN, "us"]


def product_cells(kind: str, dtype: str, gemm: Gemm) -> list[object]:
    return [kind, dtype, gemm.layout, *gemm.shape, gemm.batch, " ".join(map(str, gemm.groups))]


def plan_cells(plan: Plan) -> list[object]:
    tile = plan.variant
    swapped = isinstance(tile, Wgmma) and tile.swapped
    return [tile.m, tile.n, tile.cluster_m, tile.cluster_n, swapped, tile.stores, plan.splits]


def read(paths: list[Path]) -> pd.DataFrame:
    frames = []
    for path in paths:
        frame = pd.read_csv(path, dtype={"groups": str}, keep_default_na=False)
        if missing := [name for name in COLUMNS if name not in frame]:
            raise ValueError(f"{path} is no table of plans: it lacks {', '.join(missing)}")
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


@dataclass(frozen=True)
class Races:
    """A table as the model takes it. A race is one product on one device, and its rows adjoin."""

    work: Work
    tiles: Tiles
    splits: Floats
    ns: Floats
    race: NDArray[np.intp]  # of each row
    starts: NDArray[np.intp]  # each race's first row
    products: pd.DataFrame  # a row for each race

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Races":
        races = [rows for _, rows in frame.groupby([*DEVICE, *PRODUCT], sort=False)]
        works, tiles = zip(*map(_priceable, races), strict=True)
        rows, sizes = pd.concat(races), [len(each) for each in races]
        starts = np.cumsum(sizes) - sizes
        return cls(
            Work(*map(np.concatenate, zip(*works, strict=True))),
            Tiles(*map(np.concatenate, zip(*tiles, strict=True))),
            rows.splits.to_numpy(float),
            1e3 * rows.us.to_numpy(float),
            np.repeat(np.arange(len(races)), sizes),
            starts,
            rows.iloc[starts].reset_index(drop=True),
        )

    @property
    def losses(self) -> Floats:
        """For each row, how much longer it took than the fastest of its race, as a share."""
        return self.ns / np.minimum.reduceat(self.ns, self.starts)[self.race] - 1

    def predicted_ns(self, costs: Constants) -> Floats:
        return plan_ns(costs, self.work, self.tiles, self.splits)

    def regrets(self, costs: Constants, entries: int = 1) -> Floats:
        """For each race, the loss of the fastest among the model's first `entries`."""
        order = np.lexsort((self.predicted_ns(costs), self.race))
        entered = np.arange(len(order)) - self.starts[self.race] < entries
        return np.minimum.reduceat(np.where(entered, self.losses[order], np.inf), self.starts)


def _priceable(rows: pd.DataFrame) -> tuple[Work, Tiles]:
    first = rows.iloc[0]
    variants = [
        Wgmma(
            *(first["dtype"], m, n, 2),
            layout=first.layout,
            cluster_m=along_m,
            cluster_n=along_n,
            swapped=swapped,
            staged=stores != "direct",
            hold=stores == "held",
        )
        for m, n, along_m, along_n, swapped, stores, _ in rows[PLAN].to_numpy().tolist()
    ]
    shape, groups = Shape(first.m, first.n, first.k), tuple(map(int, first.groups.split()))
    gemm, tiles = (
        Gemm(shape, first.layout, batch=first.batch, groups=groups),
        tiles_of(variants, {}),
    )
    work = work_of(gemm, first["dtype"], tiles, first.sm_count, first.memory_gbs)
    return Work(*(np.broadcast_to(column, len(rows)) for column in work)), tiles
