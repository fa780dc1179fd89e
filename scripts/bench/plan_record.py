"""Race many wgmma plans on random products, on the first visible GPU, for plan_fit.py.

The tiles are built first, which takes minutes from an empty cache and is not counted in --seconds.
Rows are written as they are measured, so a run that is cut short leaves a usable table.
"""

import argparse
import csv
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from kernel_rig import Rig, numba
from kernel_shapes import KINDS, Draw
from plan_table import COLUMNS, plan_cells, product_cells

from fleetsearch.backends.nvidia.numba_choice import Chooser
from fleetsearch.hardware.memory import gemm_fits
from fleetsearch.hardware.peaks import bandwidth_gbs
from fleetsearch.records.results import Gemm
from fleetsearch_kernels.gemm.catalog import FAMILIES
from fleetsearch_kernels.gemm.plan_costs import REFERENCE_GBS
from fleetsearch_kernels.gemm.variants import Plan

ROUNDS, SAMPLE_S = 2, 300e-6
PRODUCTS_A_SECOND = 5  # about as many as are raced
EXPLORED = 8  # times --plans: how far down the model's ranking the long shots come from


def entries(chooser: Chooser, gemm: Gemm, count: int, rng: np.random.Generator) -> list[Plan]:
    """The model's leaders, and as many long shots and stock plans, which show where it is wrong."""
    ranked, stock = chooser.ranked(gemm), chooser.ranked(replace(gemm, stock_only=True))
    further = ranked[count : EXPLORED * count]
    long_shots = [further[i] for i in rng.permutation(len(further))[:count]]
    return list(
        dict.fromkeys([*chooser.likeliest(gemm), *ranked[:count], *long_shots, *stock[:count]])
    )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the CSV file to write")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--dtype", choices=FAMILIES["wgmma"], default="bf16")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--plans", type=int, default=6, help="of each of the three sorts")
    parser.add_argument("--count", type=int, help="the most products; default: what time allows")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(2**31)))
    parser.add_argument("--shrink", type=int, default=1, help="divide every side by this")
    options = parser.parse_args(arguments)
    if options.table.exists():
        parser.error(f"{options.table} exists: name another file")

    backend, rng = numba(options.dtype, "wgmma"), np.random.default_rng(options.seed)
    device, draw, races = backend.describe(), Draw(rng, options.shrink), []
    for number in range(options.count or round(PRODUCTS_A_SECOND * options.seconds)):
        gemm = draw.gemm(kind := options.kinds[number % len(options.kinds)])
        if gemm.layout in device.can.layouts and gemm_fits(gemm, device.dtype, device.memory_bytes):
            races.append((kind, gemm, entries(backend.chooser, gemm, options.plans, rng)))
    kernels = {kernel for *_, plans in races for plan in plans for kernel in plan.kernels}
    print(f"seed {options.seed}: building up to {len(kernels)} kernels", file=sys.stderr)
    backend.gpu.load(kernels)

    facts = device.model, device.sm_count, bandwidth_gbs(device) or REFERENCE_GBS
    end = time.monotonic() + options.seconds
    with options.table.open("w", newline="", buffering=1) as file:
        table = csv.writer(file)
        table.writerow(COLUMNS)
        for kind, gemm, plans in races:
            rig, product = Rig(backend, gemm), product_cells(kind, device.dtype, gemm)
            for plan, seconds in rig.race(rig.plans(plans), ROUNDS, SAMPLE_S).items():
                table.writerow([*facts, *product, *plan_cells(plan), f"{1e6 * seconds:.3f}"])
            if time.monotonic() > end:
                break
    print(f"Refit with: python scripts/bench/plan_fit.py {options.table} --write", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
