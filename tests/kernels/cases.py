"""The variants and shapes that the tests run, and which of them only an exhaustive run has."""

import pytest

from fleetsearch_kernels.build import arch_of, build_all
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.variants import Plan, reduce_kernel

HOPPER = catalog.HOPPER
CAPABILITIES = [(7, 5), (8, 0), (8, 6), (8, 9), HOPPER, (10, 0), (12, 0)]


def groups(capabilities):
    """(capability, family, dtype) for all that runs on these devices."""
    return [
        (capability, family, dtype)
        for capability in capabilities
        for dtype in DTYPES
        for family in catalog.families(dtype, capability)
    ]


def named(cases):
    return [pytest.param(*case, id=f"{arch_of(case[0])}-{case[1]}-{case[2]}") for case in cases]


def best(family, dtype, capability=HOPPER):
    return next(iter(catalog.variants(family, dtype, capability)))


def smallest(family, dtype, capability=HOPPER):
    return min(catalog.variants(family, dtype, capability), key=lambda each: each.m * each.n)


def built(variants, capability):
    """Compile together what would otherwise be compiled one by one; return the variants."""
    kernels = [kernel for each in variants for kernel in (each.kernel, reduce_kernel(each))]
    build_all(kernels, arch_of(capability))
    return variants


def ragged(variant):
    """A plan and a shape with every kind of edge, for a GPU that runs 4 clusters at once.

    There are 3 by 3 tiles, so a block has several and one is left over to split. The last row and
    column of tiles are under one box wide, a cluster's second block has no rows, the last band is
    short, and K ends inside a 16-byte chunk after 5 steps, which 2 pieces share unevenly.
    """
    rows = variant.m * variant.kernel.cluster
    plan = Plan(variant, splits=2, band_rows=2 * rows)
    return plan, (2 * rows + 9, 2 * variant.n + 7, 4 * variant.k + 3)
