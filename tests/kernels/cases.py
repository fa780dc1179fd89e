"""The variants and shapes that the tests run, and which of them only an exhaustive run has.

A build takes seconds and there are thousands, so each list holds one of each kind.
"""

import pytest

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.catalog import HOPPER, wgmma
from fleetsearch_kernels.gemm.variants import Plan, reduce_kernel
from fleetsearch_kernels.runtime.build import arch_of, build_all

CAPABILITIES = [(7, 5), (8, 0), (8, 6), (8, 9), HOPPER, (10, 0), (12, 0)]


def groups(capabilities):
    """(capability, family, dtype) for all that runs on these devices."""
    return [
        (capability, family, dtype)
        for capability in capabilities
        for dtype in DTYPES
        for family in catalog.families(dtype, capability)
    ]


def best(family, dtype, capability=HOPPER, layout="nt"):
    return next(iter(catalog.variants(family, dtype, capability, layout)))


def smallest(family, dtype, capability=HOPPER, layout="nt"):
    offered = catalog.variants(family, dtype, capability, layout)
    return min(offered, key=lambda each: each.m * each.n)


def built(variants, capability):
    """Compile together what would otherwise be compiled one by one; return the variants."""
    kernels = [kernel for each in variants for kernel in (each.kernel, reduce_kernel(each))]
    build_all(kernels, arch_of(capability))
    return variants


def ragged(variant):
    """A plan and a shape with every kind of edge, for a GPU that runs 4 clusters at once.

    There are 3 by 3 tiles, so a block has several and one is left over to split. The last row and
    column of tiles are under one box wide, a cluster's second block has no rows, the last band is
    short, and K ends inside a 16-byte chunk after 3 steps, which 2 pieces share unevenly.
    """
    rows, columns = variant.m * variant.cluster_m, variant.n * variant.cluster_n
    plan = Plan(variant, splits=2, band_rows=2 * rows)
    return plan, (2 * rows + 7, 2 * columns + 5, 2 * variant.k + 3)


LARGEST = best("wgmma", "bf16")
SWAPPED = wgmma("bf16", 72, 128, 2, swapped=True, layout="nn")  # ends in half an stmatrix
NARROW = wgmma("bf16", 64, 80, cluster_n=2)  # one box for TMA, and one for the warp
TURNED = wgmma("bf16", 64, 96, 2, layout="tn")
MMA, FMA = smallest("mma", "bf16"), smallest("fma", "fp32")
TURNED_MMA = smallest("mma", "bf16", layout="tn")
HALVED = wgmma("fp8", 208, 64, swapped=True)
QUICK = [LARGEST, SWAPPED, NARROW, TURNED, HALVED, MMA, TURNED_MMA, FMA]


def _fullest(dtype):
    """For each limit of setmaxnreg and way to store, the tile that needs the most registers."""
    offered = [x for x in catalog.every_variant("wgmma", dtype, HOPPER) if x.fixed > 64]
    by_need = sorted(offered, key=lambda each: (each.free // each.parts, each.swapped))
    return {(each.fixed, each.stores, each.parts): each for each in by_need}.values()


def _on_hopper():
    yield from (best(family, dtype) for _, family, dtype in groups([HOPPER]) if dtype != "fp16")
    yield from (each for dtype in ("bf16", "fp8") for each in _fullest(dtype))
    yield from catalog.variants("mma", "bf16", HOPPER)
    yield wgmma("bf16", 128, 256, 2, cluster_n=2)
    yield from (best(family, "bf16", layout=x) for family in ("wgmma", "mma") for x in ("nn", "tn"))
    yield list(catalog.variants("mma", "fp16", HOPPER, "tn"))[1]  # steps of 64 bytes
    yield smallest("wgmma", "bf16")
    yield wgmma("bf16", 64, 8)
    yield wgmma("bf16", 128, 24, staged=False)
    yield wgmma("bf16", 8, 64, swapped=True, staged=False)
    yield wgmma("fp16", 128, 48, 2, layout="nn")
    yield wgmma("fp16", 80, 192, swapped=True, cluster_n=2, layout="tn")
    yield wgmma("int8", 24, 128, 2, swapped=True)
    yield wgmma("tf32", 192, 40, cluster_n=2)


def _elsewhere():
    for dtype in catalog.FAMILIES["fma"]:
        yield (7, 5), best("fma", dtype)
    for capability, dtype, layout in (
        ((8, 0), "bf16", "tn"),
        ((8, 0), "int8", "nt"),
        ((8, 0), "fp64", "nt"),
        ((8, 6), "fp16", "nn"),
        ((8, 6), "tf32", "nt"),
        ((8, 9), "fp8", "nt"),
        ((10, 0), "bf16", "nt"),
        ((10, 0), "fp8", "nt"),
        ((10, 0), "fp64", "nt"),
        ((12, 0), "bf16", "tn"),
        ((12, 0), "fp8", "nt"),
    ):
        yield capability, best("mma", dtype, capability, layout)
    for capability in (10, 0), (12, 0):
        yield capability, best("fma", "fp32")


KINDS = dict.fromkeys([*((HOPPER, each) for each in (*QUICK, *_on_hopper())), *_elsewhere()])
EACH_KIND = pytest.mark.parametrize(
    ("capability", "variant"),
    [
        pytest.param(
            capability,
            variant,
            id=f"{arch_of(capability)}-{variant.name}",
            marks=() if capability == HOPPER and variant in QUICK else pytest.mark.exhaustive,
        )
        for capability, variant in KINDS
    ],
)
