from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from fleetsearch.backends.array_matrix import ArrayMatrix
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from fleetsearch.worker.check import check_product, output_digest, rounding
from fleetsearch_kernels.dtypes import DTYPES


def product(shape, dtype, seed=0):
    kind, rng = DTYPES[dtype], np.random.default_rng(seed)
    draw = (lambda s: rng.integers(-128, 128, s)) if dtype == "int8" else rng.standard_normal
    a, b = (draw((rows, shape.k)).astype(kind.operand) for rows in shape[:2])
    c = a.astype(kind.accumulator) @ b.astype(kind.accumulator).T
    return a, b, c.astype(kind.output)


def products(gemm, dtype, seed=0):
    """A, B and C of a batch or of groups, as a backend shows them."""
    heights = gemm.groups or [gemm.shape.m] * gemm.batch
    each = [product(gemm.shape._replace(m=m), dtype, seed + i) for i, m in enumerate(heights)]
    a, b, c = zip(*each, strict=True)
    join = np.concatenate if gemm.groups else np.stack
    return join(a), np.stack(b), join(c)


def showing(*matrices):
    return SimpleNamespace(matrices=lambda: matrices, kernel="")


def check(a, b, c, dtype, gemm=None):
    assert check_product(showing(a, b, c), gemm or Gemm(Shape(*c.shape, a.shape[1])), dtype)


def assert_wrong(a, b, c, dtype, gemm=None):
    with pytest.raises(DeviceError) as raised:
        check(a, b, c, dtype, gemm)
    assert raised.value.fault.kind == FaultKind.WRONG_ANSWER


side = st.one_of(st.integers(1, 4), st.integers(1, 300))


@settings(max_examples=200)
@given(side, side, side, st.sampled_from(list(DTYPES)), st.integers(0, 99), st.data())
def test_a_right_answer_passes_and_any_unwritten_element_does_not(m, n, k, dtype, seed, data):
    a, b, c = product(Shape(m, n, k), dtype, seed)
    check(a, b, c, dtype)
    at = data.draw(st.integers(0, m - 1)), data.draw(st.integers(0, n - 1))
    c[at] = np.iinfo(np.int32).min if dtype == "int8" else np.nan
    assert_wrong(a, b, c, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        Shape(2048, 2048, 256),
        pytest.param(Shape(1, 60_000, 256), marks=pytest.mark.exhaustive),
        Shape(9000, 3, 256),
    ],
)
def test_one_wrong_tile_is_found(shape, dtype):
    if dtype == "int8":
        shape = shape._replace(m=min(shape.m, 300))  # NumPy multiplies integers slowly
    a, b, c = product(shape, dtype)
    check(a, b, c, dtype)
    rows, columns = (slice(size // 2, size // 2 + 64) for size in c.shape)
    # The tile misses its last step along K, as after a missed wait.
    short = a[rows, :-64].astype(np.float64) @ b[columns, :-64].astype(np.float64).T
    c[rows, columns] = short.astype(c.dtype)
    assert_wrong(a, b, c, dtype)


def test_tf32_does_not_pass_for_fp32():
    a, b, _ = product(Shape(256, 256, 4096), "fp32")
    short_a, short_b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
    check(a, b, short_a @ short_b.T, "tf32")
    assert_wrong(a, b, short_a @ short_b.T, "fp32")


def test_zero_operands_are_refused():
    zeros = np.zeros((64, 64), np.float32)
    assert_wrong(zeros, zeros, zeros, "fp32")


small = st.integers(1, 4) | st.integers(1, 40)
batches = st.builds(Gemm, st.builds(Shape, small, small, small), batch=st.integers(2, 30))
groups = st.builds(
    lambda rows, n, k: Gemm(Shape(sum(rows), n, k), groups=tuple(rows)),
    st.lists(st.just(0) | small, min_size=1, max_size=20).filter(any),
    small,
    small,
)


@settings(max_examples=200)
@given(batches | groups, st.sampled_from(list(DTYPES)), st.integers(0, 99), st.data())
def test_an_unwritten_element_shows_in_any_product_of_many(gemm, dtype, seed, data):
    a, b, c = products(gemm, dtype, seed)
    check(a, b, c, dtype, gemm)
    before = output_digest(showing(a, b, c))
    at = data.draw(st.integers(0, c.size - 1))
    c.flat[at] = np.iinfo(np.int32).min if dtype == "int8" else np.nan
    assert_wrong(a, b, c, dtype, gemm)
    assert output_digest(showing(a, b, c)) != before


@pytest.mark.parametrize(
    "gemm",
    [
        Gemm(Shape(32, 16, 128), batch=40),
        Gemm(Shape(16, 32, 128), batch=40),
        Gemm(Shape(1230, 16, 128), groups=(1, 0, 120, 2) * 10),
        Gemm(Shape(1230, 256, 128), groups=(1, 0, 120, 2) * 10),
    ],
)
def test_any_one_product_that_takes_its_neighbours_b_is_found(gemm):
    a, b, c = products(gemm, "bf16")
    for i in np.flatnonzero(gemm.groups or np.ones(gemm.batch)):
        rows = slice(sum(gemm.groups[:i]), sum(gemm.groups[: i + 1])) if gemm.groups else i
        wrong = c.copy()
        wrong[rows] = a[rows].astype(np.float32) @ b[i - 1].astype(np.float32).T
        assert_wrong(a, b, wrong, "bf16", gemm)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=6).filter(any), st.integers(1, 60))
def test_blocks_read_as_a_block_diagonal_matrix_however_they_are_chunked(heights, chunk_elements):
    rng = np.random.default_rng(0)
    rows, batch = rng.normal(size=(sum(heights), 3)), rng.normal(size=(len(heights), 4, 3))
    for matrix, blocks in (
        (ArrayMatrix(rows, heights), np.split(rows, np.cumsum(heights)[:-1])),
        (ArrayMatrix(batch), batch),
    ):
        matrix.chunk_elements, whole = chunk_elements, block_diag(*blocks)
        x, y = (rng.normal(size=size) for size in whole.shape[::-1])
        assert np.allclose(matrix.times(x), whole @ x)
        assert np.allclose(matrix.transposed_times(y), y @ whole)
        assert np.array_equal(matrix.rows(np.arange(len(whole))), np.concatenate(blocks))


def test_one_flipped_bit_changes_the_digest():
    _, _, c = product(Shape(30, 50, 8), "bf16")
    before = ArrayMatrix(c).digest()
    c.view(np.uint16)[17, 3] ^= 1
    assert ArrayMatrix(c).digest() != before


@pytest.mark.parametrize(
    ("dtype", "share"),
    [
        ("fp32", 64.5 * 2**-23),  # the root of K in roundings, and half of one to store
        ("fp64", 64.5 * 2**-52 + (3 * 4096) ** 0.5 * 2**-52),
        ("bf16", (64 + 512) * 2**-23 + 2**-8),  # tensor cores truncate after every 8 terms
        ("tf32", (64.5 + 512) * 2**-23 + 2**-9),
        ("int8", (3 * 4096) ** 0.5 * 2**-52),  # only the check's own sums round
    ],
)
def test_the_tolerance_of_each_type(dtype, share):
    assert rounding(dtype, Shape(4096, 4096, 4096)) == pytest.approx(share, rel=1e-6, abs=0)


@pytest.mark.parametrize("shape", [Shape(300, 200, 64), Shape(200, 300, 64)], ids=str)
def test_errors_that_would_cancel_in_a_plain_sum_are_found(shape):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, shape.k), "f") for rows in shape[:2])
    for first in range(10, 20):
        c = a @ b.T
        c[first : first + 2, first : first + 2] += [[1, -1], [-1, 1]]
        with pytest.raises(DeviceError, match="checksums off"):
            check(a, b, c, "fp32")


def test_an_integer_that_is_off_by_one_is_wrong():
    a, b, c = product(Shape(1, 1, 64), "int8")
    assert_wrong(a, b, c + 1, "int8")
