"""Every variant on a real GPU, against NumPy."""

import numpy as np
import pytest

from fleetsearch.backends.numba import Forced
from fleetsearch.model.shape import Shape
from fleetsearch_kernels.device import open_gpu
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.variants import Plan
from tests.cuda import checks
from tests.kernels.cases import built

pytestmark = pytest.mark.gpu
GROUPS = [(family, dtype) for family, dtypes in catalog.FAMILIES.items() for dtype in dtypes]


@pytest.mark.parametrize(("family", "dtype"), GROUPS)
def test_every_variant_is_right_and_repeats_bit_for_bit(family, dtype):
    gpu = open_gpu()
    if family not in catalog.families(dtype, gpu.capability):
        pytest.skip(f"{gpu.name} has no {family} for {dtype}")
    for variant in built([*catalog.variants(family, dtype, gpu.capability)], gpu.capability):
        # A little over one wave, ragged on every side, and deep enough to lap its ring.
        tiles, steps = int(np.sqrt(gpu.sm_count)), getattr(variant, "stages", 2)
        shape = Shape(tiles * variant.m + 9, tiles * variant.n + 7, steps * variant.k + 3)
        backend = Forced(Plan(variant, splits=3))
        checks.check_product(backend, shape, "nt")
        product, digests = backend.prepare(shape, "nt", 0), set()
        for _ in range(3):
            product.poison()
            product.run(product.sets)
            digests.add(product.matrices()[2].digest())
        assert len(digests) == 1, variant.name
    checks.check_product(Forced(Plan(variant)), Shape(1, 1, 1), "nt")
