"""Time the choice of plans in CPU time, with no GPU: python scripts/bench/plan_cost.py"""

import time

import numpy as np
from kernel_shapes import KINDS, Draw

from fleetsearch.backends.nvidia.numba_choice import Chooser
from fleetsearch_kernels.gemm.catalog import HOPPER

COUNT = 300


def main() -> None:
    chooser, draw = Chooser("wgmma", "bf16", HOPPER, 132), Draw(np.random.default_rng(0))
    for kind in KINDS:
        chooser.likeliest(draw.gemm(kind))  # the first lists the layout's tiles
        gemms = [draw.gemm(kind) for _ in range(COUNT)]
        start = time.process_time()
        tiles = {plan.variant for gemm in gemms for plan in chooser.likeliest(gemm)}
        each_ms = 1e3 * (time.process_time() - start) / COUNT
        print(f"{kind:<8} {each_ms:.2f} ms a product; {COUNT} of them race {len(tiles)} tiles")


if __name__ == "__main__":
    main()
