"""What a batch or groups need, and which of them are declined."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.backends.admission import refusal
from fleetsearch.backends.cpu.backend import CpuBackend
from fleetsearch.hardware.memory import cold_sets, gemm_fits, gemm_traffic_bytes, traffic_bytes
from fleetsearch.records.device import Abilities
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from tests.backends.conftest import small_cache  # noqa: F401

side = st.integers(1, 5000)


@given(st.lists(st.just(0) | side, min_size=1, max_size=9).filter(any), side, side)
def test_groups_move_what_their_products_do_but_hold_every_b(rows, n, k):
    gemm = Gemm(Shape(sum(rows), n, k), groups=tuple(rows))
    moved = sum(traffic_bytes(Shape(m, n, k), "bf16") for m in rows if m)
    assert gemm_traffic_bytes(gemm, "bf16") == moved
    held = moved + 2 * rows.count(0) * n * k
    assert not gemm_fits(gemm, "bf16", held - 1)
    assert gemm_fits(gemm, "bf16", held + 32 * (sum(rows) + len(rows) * (n + k)))


@pytest.mark.usefixtures("small_cache")
def test_a_batch_counts_whole():
    one, many = (Gemm(Shape(64, 64, 64), batch=batch) for batch in (1, 16))
    assert [cold_sets(gemm, "fp32", 3 * 2**20) for gemm in (one, many)] == [128, 8]
    assert [gemm_fits(gemm, "fp32", 15 * 49152) for gemm in (one, many)] == [True, False]
    product = CpuBackend(Setup("cpu"), 0).prepare_gemm(many, 0)
    assert product.sets == 2  # of 768 KiB, for twice the tests' cache


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({"layout": "nn"}, "only layout nt and tn, not nn"),
        ({"groups": (3, 4)}, "add up to M = 8"),
        ({"groups": (9, -1)}, "0 or more"),
        ({"groups": (4, 4), "layout": "tn"}, "layout nt or nn"),
        ({"groups": (4, 4), "batch": 2}, "no batch"),
        ({"batch": 2**30}, "in 1073741824 products does not fit in 1.0 GiB"),
    ],
)
def test_a_refusal_says_why(how, reason):
    can = Abilities(layouts=("nt", "tn"), batches=True, groups=True)
    assert refusal(Gemm(Shape(8, 8, 8), groups=(8, 0)), "cpu", "fp32", can, 2**30) is None
    assert reason in refusal(Gemm(Shape(8, 8, 8), **how), "cpu", "fp32", can, 2**30)
