"""The kernels that make and check operands, and the probes, run on the emulator."""

import re
from itertools import count

import numpy as np
import pytest

from fleetsearch.records.shape import MAX_SIDE
from fleetsearch_kernels.diagnostics import probes
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.operands import matrix_ops
from fleetsearch_kernels.operands.matrix_ops import MatrixView
from fleetsearch_kernels.runtime.build import build, build_all
from fleetsearch_kernels.runtime.device import open_gpu
from fleetsearch_kernels.runtime.matrix import DeviceMatrix
from fleetsearch_kernels.timing import rotation
from tests import emulator
from tests.backends.nvidia import checks
from tests.standin import Card, Machine
from tests.standin.child import on_standin


@on_standin()
def test_fill_is_splitmix_rounded_to_each_type():
    for dtype in DTYPES:
        checks.check_fill(open_gpu(), dtype, 37, 21)
    checks.check_fill(open_gpu(), "bf16", 20, 300)  # two blocks wide, and more rows than the grid
    checks.check_fill(open_gpu(), "int8", 700, 1)


@pytest.mark.parametrize("k", [1, 133_144, 133_145, MAX_SIDE])
def test_integer_sums_cannot_overflow(k):
    largest = round(matrix_ops.operand_deviation(np.dtype(np.int8), k) * 131070 * 3**0.5 / 65536)
    assert largest * largest * k < 2**31
    assert largest == 127 or (largest + 1) ** 2 * k >= 2**31


@on_standin()
def test_views_agree_with_numpy():
    for element in checks.ELEMENTS:
        checks.check_views(open_gpu(), element, 9, 71, padding=2)
    # One element; then lines so long that their parts are summed in two rounds.
    for rows, columns in (1, 1), (3, 2100), (2100, 2):
        checks.check_views(open_gpu(), np.dtype(np.float16), rows, columns, padding=0)


@on_standin()
def test_batches_and_groups_read_as_block_diagonal_matrices():
    checks.check_stacks(open_gpu(), (0, 200, 1, 0, 9), 5)  # long enough to be summed in parts
    matrix_ops._MAX_GRID_DEPTH = 2  # so that the blocks take several launches
    checks.check_stacks(open_gpu(), (2, 0, 4), 70)


@pytest.mark.exhaustive
@on_standin()
def test_every_kind_of_number_is_decoded():
    gpu = open_gpu()
    for element in checks.ELEMENTS:
        # Every pattern of the top byte or of the top 12 bits, with the rest all zeros or all ones.
        bits = 8 * element.itemsize
        top = min(bits, 12)
        tops = np.arange(0, 2**top, 1 if bits == 8 else 7, dtype=f"u{element.itemsize}")
        tops = np.append(tops, np.array([0x7F8, 0x7C0, 0x7FF, 0x800]).astype(tops.dtype))
        low = tops << bits - top
        values = np.stack([low, low | 2 ** (bits - top) - 1]).view(element)
        with np.errstate(invalid="ignore"):
            exact = values.astype(np.float64)
        found = MatrixView(gpu, checks.placed(gpu, values)).rows(np.arange(2))
        assert np.array_equal(found, np.where(np.isinf(exact), np.nan, exact), equal_nan=True)


@pytest.mark.exhaustive
@on_standin()
def test_one_poisoned_element_shows_in_its_row_and_column():
    gpu = open_gpu()
    for element in {kind.output for kind in DTYPES.values()}:
        matrix = checks.placed(gpu, np.ones((5, 40), element))
        matrix_ops.poison(gpu, matrix.address + matrix.size_bytes - 8, 8, element)
        for sums in (
            MatrixView(gpu, matrix).times(np.ones(40)),
            MatrixView(gpu, matrix).transposed_times(np.ones(5)),
        ):
            assert sums[0] > 0
            assert sums[-1] < -2e9 if element == np.int32 else np.isnan(sums[-1])


@on_standin()
def test_a_digest_sees_every_bit_and_place_but_no_padding():
    gpu = open_gpu()

    def digest(values, padding=0):
        return MatrixView(gpu, checks.placed(gpu, values, padding)).digest()

    values = np.arange(15, dtype=np.float16).reshape(3, 5)
    seen = {digest(values), digest(values, padding=3), digest(values[::-1])}
    assert len(seen) == 2
    for bit in range(16):
        flipped = values.copy()
        flipped.view(np.uint16)[bit % 3, -1 - bit % 5] ^= 1 << bit
        seen.add(digest(flipped))
    assert len(seen) == 18
    tall = np.zeros((20, 300))  # each thread has several rows
    before, tall[-1, -1] = digest(tall), 5e-324
    assert digest(tall) != before


@pytest.mark.exhaustive
@on_standin(Machine([Card.numbered(0, memory_bytes=2**35)]))
def test_offsets_past_32_bits_do_not_wrap():
    """Rows 2^31 elements apart, of which only the first columns are touched."""
    gpu, element, pitch = open_gpu(), np.dtype(np.float16), 2**31 + 8
    wide = DeviceMatrix(gpu.claim(3 * pitch * 2), 3, 256, pitch, element)
    real_grid = matrix_ops._grid
    matrix_ops._grid = lambda gpu, _width, height: real_grid(gpu, 256, height)
    matrix_ops.fill(gpu, wide, key=1)
    matrix_ops._grid = real_grid
    values = np.stack([gpu.download(wide.address + 2 * pitch * i, 256, element) for i in range(3)])
    view, exact = MatrixView(gpu, wide), values.astype(np.float64)
    assert exact.std(axis=1).min() > 0.8
    assert np.array_equal(view.rows(np.arange(3)), exact)
    assert np.allclose(view.times(np.ones(256)), exact.sum(axis=1))
    assert np.allclose(view.transposed_times(np.ones(3)), exact.sum(axis=0))
    assert view.digest() == MatrixView(gpu, checks.placed(gpu, values)).digest()


@pytest.mark.exhaustive
@on_standin()
def test_probes_agree_with_numpy():
    for name in probes.OPERATORS:
        checks.check_probe(open_gpu(), name, 100)
    probes.CHECKED_ELEMENTS, probes.WINDOWS = 2 * probes.GRANULE, 2
    checks.check_probe(open_gpu(), "to_bf16", 3 * probes.GRANULE)


def test_the_delay_lasts_its_cycles():
    ticks = count(2**40, 100)

    @emulator.instruction("tick")
    def tick(op):
        return lambda warp, lanes: warp.write(op.operands[0], lanes, np.full(32, next(ticks)))

    text = build(rotation.DELAY, "sm_90a").ptx.read_text()
    text = re.sub(r"mov.u64 (\S+), %clock64", r"tick \1", text)
    emulator.launch(text, 1, 1, 0, [(1000).to_bytes(8, "little")])
    assert next(ticks) == 2**40 + 1100


@pytest.mark.parametrize(
    "arch",
    [
        "sm_90a",
        *(
            pytest.param(arch, marks=pytest.mark.exhaustive)
            for arch in ("sm_75", "sm_80", "sm_89", "sm_100", "sm_120")
        ),
    ],
)
def test_machine_code_has_no_spills_and_wide_loads(arch):
    from fleetsearch_kernels.runtime import toolchain

    for each in build_all(matrix_ops.KERNELS + probes.KERNELS + rotation.KERNELS, arch):
        assert " 0 bytes stack frame, 0 bytes spill stores" in each.log.read_text()
        if each.kernel in probes.KERNELS:
            loads = re.findall(r"\bLDG\S*", toolchain.run("nvdisasm", "-c", each.cubin))
            assert len(loads) >= 4
            assert all(".128" in load for load in loads)
