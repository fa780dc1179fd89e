"""The answer check: a checksum over all of C, and sampled elements against float64."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fleetsearch.backends.array_matrix import ArrayMatrix
from fleetsearch.backends.base import Matrix, Product, Vector
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.dtypes import DTYPES

SAMPLED_ROWS = 4
MARGIN = 6  # times the largest rounding error of a typical element
# tf32 drops operand bits, and fp8 tensor cores keep partial sums to about 14 bits.
OPERAND_ROUNDING = {"tf32": 2.0**-9, "fp8": 2.0**-7}
SURELY_NONZERO_K = 64  # a random row of this length is never all zeros by chance
WEIGHT_SIZES = 0.75, 1.25  # of a checksum: they differ, so that errors cannot cancel
SAMPLED_PRODUCTS = 4  # of a batch. The checksum covers them all.


def shown_matrices(product: Product, groups: Sequence[int] = ()) -> list[Matrix] | None:
    shown = product.matrices()
    if shown is None:
        return None
    return [
        ArrayMatrix(each, cuts) if isinstance(each, np.ndarray) else each
        for each, cuts in zip(shown, (groups, (), groups), strict=True)
    ]


def check_product(product: Product, gemm: Gemm, dtype: str) -> bool:
    """Raise DeviceError(WRONG_ANSWER) for a wrong output. False if the output cannot be seen."""
    try:
        if matrices := shown_matrices(product, gemm.groups):
            a, b, c = matrices
            check_answer(a, b, c, gemm, dtype)
    except DeviceError as error:
        if error.fault.kind == FaultKind.WRONG_ANSWER:
            error.fault = replace(error.fault, kernel=product.kernel)
        raise
    return bool(matrices)


def output_digest(product: Product) -> int | None:
    """A checksum of the bits that the latest run wrote, in all of its products."""
    matrices = shown_matrices(product)
    return matrices[2].digest() if matrices else None


def _limits(element: np.dtype) -> np.finfo:
    if issubclass(element.type, np.floating):
        return np.finfo(element)
    import ml_dtypes

    return ml_dtypes.finfo(element)


def rounding(dtype: str, shape: Shape) -> float:
    """The largest honest error of an element of C, as a share of its typical size."""
    kind = DTYPES[dtype]
    checking = float(np.finfo(np.float64).eps) * math.sqrt(sum(shape))
    if kind.output.kind == "i":
        return checking
    # Tensor cores truncate, so their error grows with K. Rounded sums' grows with its root.
    steps = math.sqrt(shape.k) + (0 if dtype in ("fp32", "fp64") else shape.k / 8)
    summing = steps * float(np.finfo(kind.accumulator).eps)
    storing = float(_limits(kind.output).eps) / 2
    return checking + summing + storing + OPERAND_ROUNDING.get(dtype, 0.0)


def check_answer(a: Matrix, b: Matrix, c: Matrix, gemm: Gemm, dtype: str) -> None:
    """Raise DeviceError(WRONG_ANSWER) unless each product's C is A x B^T, to within rounding."""
    (_, n, k), rng = gemm.shape, np.random.default_rng(gemm.shape)
    heights = np.array(gemm.groups) if gemm.groups else np.full(gemm.batch, gemm.shape.m)
    share = MARGIN * rounding(dtype, gemm.shape)
    output = DTYPES[dtype].output
    floor = 0.0 if output.kind == "i" else float(_limits(output).smallest_subnormal)

    rows, columns, together = _sampled_places(heights, n, rng)
    a_rows, b_rows = a.rows(rows), b.rows(columns)
    norms = np.outer(np.linalg.norm(a_rows, axis=1), np.linalg.norm(b_rows, axis=1))
    sizes = norms[together] / math.sqrt(k)
    if k >= SURELY_NONZERO_K and not sizes.any():
        raise DeviceError(FaultKind.WRONG_ANSWER, "the operands are zeros")
    got, wanted = c.rows(rows)[:, columns % n][together], (a_rows @ b_rows.T)[together]
    _compare("sampled elements", got, wanted, share, share * sizes + floor)

    # C x = A (B^T x) for a random x.
    def compare_checksums(along_rows: bool) -> None:
        widths = np.full(len(heights), n)
        lengths, counts = (widths, heights) if along_rows else (heights, widths)
        count = lengths.max()  # the products may share their weights
        weights = rng.choice([-1.0, 1.0], count) * rng.uniform(*WEIGHT_SIZES, count)
        weights = np.resize(weights, lengths.sum())
        terms = np.repeat(lengths, counts)  # of each checksum
        with np.errstate(invalid="ignore", over="ignore"):
            if along_rows:
                got, wanted = c.times(weights), a.times(b.transposed_times(weights))
            else:
                got, wanted = c.transposed_times(weights), b.times(a.transposed_times(weights))
            typical = math.sqrt(max(np.mean(sizes**2), np.sum(wanted**2) / terms.sum()))
        uneven_rows = 1 + 4 / math.sqrt(k)  # a short row may be much larger than the typical one
        slack = share * typical * uneven_rows * np.sqrt(terms) + floor * terms
        _compare("checksums", got, wanted, share, slack)

    # Summing along the shorter side hides least, and groups may differ in which that is.
    for along_rows in np.unique(n <= heights[heights > 0]).tolist():
        compare_checksums(along_rows)


def _sampled_places(
    heights: NDArray[np.int64], n: int, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """Rows of A, rows of B, and for each pair of them whether they belong to one product."""

    def some(count: int, size: int) -> NDArray[np.int64]:
        # The last lies in the ragged tile, and past any offset that wraps.
        return np.unique([0, size - 1, *rng.integers(size, size=count - 2)])

    ends, busy = np.cumsum(heights), np.flatnonzero(heights)
    products = busy[some(SAMPLED_PRODUCTS, len(busy))]
    rows = np.concatenate([ends[i] - 1 - some(SAMPLED_ROWS, heights[i]) for i in products])
    columns = np.concatenate([i * n + some(SAMPLED_ROWS, n) for i in products])
    return rows, columns, np.searchsorted(ends, rows, side="right")[:, None] == columns // n


def _compare(what: str, got: Vector, wanted: Vector, share: float, slack: Vector | float) -> None:
    with np.errstate(invalid="ignore"):
        right = np.isfinite(wanted) & (np.abs(got - wanted) <= share * np.abs(wanted) + slack)
    if not right.all():
        why = "off" if np.isfinite(got).all() else "off, NaN or unwritten"
        raise DeviceError(FaultKind.WRONG_ANSWER, f"{(~right).sum()} of {right.size} {what} {why}")
