import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetsearch.model.faults import DeviceError, FaultKind
from fleetsearch.model.shape import Shape
from fleetsearch.worker.check import HostMatrix, check_answer
from fleetsearch_kernels.dtypes import DTYPES


def product(shape, dtype, seed=0):
    kind, rng = DTYPES[dtype], np.random.default_rng(seed)
    draw = (lambda s: rng.integers(-128, 128, s)) if dtype == "int8" else rng.standard_normal
    a, b = (draw((rows, shape.k)).astype(kind.operand) for rows in shape[:2])
    c = a.astype(kind.accumulator) @ b.astype(kind.accumulator).T
    return a, b, c.astype(kind.output)


def check(a, b, c, dtype):
    check_answer(*map(HostMatrix, (a, b, c)), Shape(*c.shape, a.shape[1]), dtype)


def assert_wrong(a, b, c, dtype):
    with pytest.raises(DeviceError) as raised:
        check(a, b, c, dtype)
    assert raised.value.fault.kind == FaultKind.WRONG_ANSWER


side = st.one_of(st.integers(1, 4), st.integers(1, 300))


@settings(max_examples=300)
@given(side, side, side, st.sampled_from(list(DTYPES)), st.integers(0, 99), st.data())
def test_a_right_answer_passes_and_any_unwritten_element_does_not(m, n, k, dtype, seed, data):
    a, b, c = product(Shape(m, n, k), dtype, seed)
    check(a, b, c, dtype)
    at = data.draw(st.integers(0, m - 1)), data.draw(st.integers(0, n - 1))
    c[at] = np.iinfo(np.int32).min if dtype == "int8" else np.nan
    assert_wrong(a, b, c, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [Shape(2048, 2048, 256), Shape(1, 60_000, 256), Shape(9000, 3, 256)]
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


def test_one_flipped_bit_changes_the_digest():
    _, _, c = product(Shape(30, 50, 8), "bf16")
    before = HostMatrix(c).digest()
    c.view(np.uint16)[17, 3] ^= 1
    assert HostMatrix(c).digest() != before
