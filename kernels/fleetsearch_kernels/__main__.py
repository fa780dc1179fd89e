"""Write cubins for one architecture. This needs no GPU.

A machine whose FLEETSEARCH_CUBINS names the folder runs them without compiling, and compiles
any other that it needs.
"""

import argparse
import shutil
from pathlib import Path

from fleetsearch_kernels.diagnostics import memory_sweep, probes, same_tiles
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.operands import matrix_ops
from fleetsearch_kernels.runtime.build import arch_of, build_all, capability_of
from fleetsearch_kernels.runtime.toolchain import BuildError
from fleetsearch_kernels.timing import rotation


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fleetsearch_kernels", description=__doc__)
    parser.add_argument("--arch", required=True, help="for example sm_80 or sm_90a")
    parser.add_argument("--out", required=True, type=Path, help="the folder to write")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES, help="default: all")
    parser.add_argument(
        "--layout", nargs="+", choices=catalog.LAYOUTS, default=["nt"], help="default: nt"
    )
    parser.add_argument(
        "--every",
        action="store_true",
        help="also Hopper's fitted tiles: hundreds for each type and layout",
    )
    args = parser.parse_args()
    try:
        capability = capability_of(args.arch)
        args.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{error}\n")
    products = catalog.kernels(capability, args.dtype, args.layout, every=args.every)
    kernels = [*products, *matrix_ops.KERNELS, *probes.KERNELS, *rotation.KERNELS]
    kernels += [*memory_sweep.KERNELS, *same_tiles.kernels(capability)]
    try:
        for build in build_all(kernels, arch_of(capability)):
            if not args.out.samefile(build.cubin.parent):
                for file in build.ptx, build.log, build.cubin:
                    shutil.copy(file, args.out)
    except (BuildError, OSError) as error:
        parser.exit(1, f"{error}\n")
    print(f"{len(kernels)} cubins for {arch_of(capability)} in {args.out}")


if __name__ == "__main__":
    main()
