"""The few variants, and one of each kind, on a real GPU, against NumPy."""

import numpy as np
import pytest

from fleetsearch.backends.nvidia.numba import ForcedPlanBackend
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.variants import Plan
from fleetsearch_kernels.runtime.device import open_gpu
from tests.backends.nvidia import checks
from tests.kernels.cases import HOPPER, KINDS, built

pytestmark = pytest.mark.gpu
GROUPS = [(family, dtype) for family, dtypes in catalog.FAMILIES.items() for dtype in dtypes]


@pytest.mark.parametrize(("family", "dtype"), GROUPS)
def test_each_kind_is_right_and_repeats_bit_for_bit(family, dtype):
    gpu = open_gpu()
    if family not in catalog.families(dtype, gpu.capability):
        pytest.skip(f"{gpu.name} has no {family} for {dtype}")
    variants = [*catalog.variants(family, dtype, gpu.capability)]
    if gpu.capability == HOPPER:
        variants += [x for on, x in KINDS if (on, x.family, x.dtype) == (HOPPER, family, dtype)]
    else:
        variants += [
            x for y in ("nn", "tn") for x in catalog.variants(family, dtype, gpu.capability, y)
        ]
    for variant in built([*dict.fromkeys(variants)], gpu.capability):
        # A little over one wave, ragged on every side, and deep enough to lap its ring.
        tiles, steps = int(np.sqrt(gpu.sm_count)), getattr(variant, "stages", 2)
        shape = Shape(tiles * variant.m + 9, tiles * variant.n + 7, steps * variant.k + 3)
        backend, layout = ForcedPlanBackend(Plan(variant, splits=3)), variant.layout
        checks.check_product(backend, shape, layout)
        product, digests = backend.prepare(shape, layout, 0), set()
        for _ in range(3):
            product.poison()
            product.run(product.sets)
            digests.add(product.matrices()[2].digest())
        assert len(digests) == 1, variant.name
        checks.check_product(backend, Shape(1, 1, 1), layout)
        checks.check_product(backend, shape._replace(m=variant.m + 9), layout, batch=7)
        if layout != "tn":
            groups = 0, 2 * variant.m + 21, 3, 17, 2
            checks.check_product(backend, shape._replace(m=sum(groups)), layout, groups=groups)
