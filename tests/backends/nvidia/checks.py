"""What must hold on any GPU, real or stand-in."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from scipy.linalg import block_diag

from fleetsearch.backends.nvidia.cuda import CudaBackend
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.diagnostics import probes
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.operands import matrix_ops
from fleetsearch_kernels.runtime.device import Gpu
from fleetsearch_kernels.runtime.matrix import DeviceMatrix

ELEMENTS = sorted({e for kind in DTYPES.values() for e in (kind.operand, kind.output)}, key=str)


def stored(gpu: Gpu, matrix: DeviceMatrix) -> np.ndarray:
    """The matrix with its padding, by a plain copy."""
    flat = gpu.download(matrix.address, matrix.rows * matrix.pitch, matrix.element)
    return flat.reshape(matrix.rows, matrix.pitch)


def placed(gpu: Gpu, values: np.ndarray, padding: int = 0) -> DeviceMatrix:
    """Upload a matrix, with all ones in the bits of its padding."""
    rows, columns = values.shape
    padded = np.full((rows, (columns + padding) * values.itemsize), 0xFF, np.uint8).view(
        values.dtype
    )
    padded[:, :columns] = values
    address = gpu.claim(padded.nbytes)
    gpu.upload(address, padded)
    return DeviceMatrix(address, rows, columns, columns + padding, values.dtype)


def check_fill(gpu: Gpu, dtype: str, rows: int, columns: int) -> None:
    element = DTYPES[dtype].operand
    deviation = matrix_ops.operand_deviation(element, 4096)

    def filled(key: int, pitch: int) -> np.ndarray:
        size = (rows + 1) * pitch * element.itemsize
        matrix = DeviceMatrix(gpu.claim(size + 4), rows, columns, pitch, element)
        gpu.set_words(matrix.address, size + 4, 0x01010101)
        matrix_ops.fill(gpu, matrix, key, deviation=deviation, tf32=dtype == "tf32")
        whole = stored(gpu, replace(matrix, rows=rows + 1))
        assert (whole[rows].view(np.uint8) == 1).all(), "wrote past the last row"
        assert not whole[:rows, columns:].astype(np.float64).any(), "the padding is not zeros"
        return whole[:rows, :columns]

    key = 2**64 - 12345
    values = filled(key, columns)
    assert np.array_equal(values, filled(key, columns + 5))

    # SplitMix64 from its definition, then the sum of its four 16-bit parts, rounded by NumPy.
    z = np.uint64(key) + np.arange(rows * columns, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    draws = (z ^ z >> 31).view(np.uint16).reshape(rows, columns, 4).sum(axis=2) - 131070.0
    exact, found = draws * 3**0.5 / 65536 * deviation, values.astype(np.float64)
    if dtype == "int8":
        half_step = 0.5
    else:
        facts = ml_dtypes.finfo(np.float16 if dtype == "tf32" else element)
        half_step = np.maximum(float(facts.eps) * abs(exact), float(facts.smallest_subnormal)) / 2
    slack = (1e-15 if dtype == "fp64" else 2e-7) * abs(exact)
    assert (abs(found - exact) <= half_step + slack).all()
    assert abs(found.mean()) < 5 * deviation / found.size**0.5
    assert 0.9 < found.std() / deviation < 1.1
    if element == np.float32:
        assert (values.view(np.uint32) & 0x1FFF).any() == (dtype == "fp32")


def check_views(gpu: Gpu, element: np.dtype, rows: int, columns: int, padding: int) -> None:
    rng = np.random.default_rng(rows)
    scale = {"int8": 30, "int32": 3e8}.get(element.name, 3)
    values = (rng.normal(size=(rows, columns)).clip(-4, 4) * scale).astype(element)
    matrix = placed(gpu, values, padding)
    for view, exact in (
        (matrix_ops.MatrixView(gpu, matrix), values.astype(np.float64)),
        (matrix_ops.MatrixView(gpu, matrix, transposed=True), values.T.astype(np.float64)),
    ):
        x, y = (rng.normal(size=side) for side in exact.shape[::-1])
        assert np.allclose(view.times(x), exact @ x, rtol=0, atol=1e-10 * scale)
        assert np.allclose(view.transposed_times(y), y @ exact, rtol=0, atol=1e-10 * scale)
        picked = np.array([len(exact) - 1, 0, len(exact) // 2])
        assert np.array_equal(view.rows(picked), exact[picked])


def check_stacks(gpu: Gpu, groups: tuple[int, ...], columns: int) -> None:
    """Groups, and the same rows as a batch of three, read as block-diagonal matrices."""
    rng = np.random.default_rng(columns)
    values = rng.normal(size=(sum(groups), columns)).astype(np.float16)
    matrix, exact = placed(gpu, values, padding=3), values.astype(np.float64)
    batch, thirds = replace(matrix, rows=matrix.rows // 3, batch=3), np.split(exact, 3)
    for view, blocks in (
        (
            matrix_ops.MatrixView(gpu, matrix, groups=groups),
            np.split(exact, np.cumsum(groups)[:-1]),
        ),
        (matrix_ops.MatrixView(gpu, batch), thirds),
        (matrix_ops.MatrixView(gpu, batch, transposed=True), [each.T for each in thirds]),
    ):
        whole = block_diag(*blocks)
        x, y = (rng.normal(size=side) for side in whole.shape[::-1])
        assert np.allclose(view.times(x), whole @ x, rtol=0, atol=1e-10)
        assert np.allclose(view.transposed_times(y), y @ whole, rtol=0, atol=1e-10)
        picked = np.array([len(whole) - 1, 0, len(whole) // 2])
        assert np.array_equal(view.rows(picked), np.concatenate(blocks)[picked])
    assert matrix_ops.MatrixView(gpu, batch).digest() == matrix_ops.MatrixView(gpu, matrix).digest()


def check_product(backend: CudaBackend, shape: Shape, layout: str, **many) -> None:
    """The product against NumPy on plain copies, without the device's own checking kernels."""
    gemm = Gemm(shape, layout, **many)
    product = backend.prepare_gemm(gemm, seed=3)
    product.poison()
    assert product.run(2 * product.sets) > 0
    relative = {"bf16": 2**-7, "fp8": 2**-6, "fp16": 2**-10, "int8": 0, "fp64": 1e-13}
    sets = backend.operands.sets
    for matrices in (sets[0], sets[-1]):
        a, b, c = (_blocks(backend.gpu, matrix) for matrix in matrices)
        a, b = a.mT if layout == "tn" else a, b if layout == "nt" else b.mT
        assert (a.shape[1:], b.shape[1:]) == ((shape.m, shape.k), (shape.n, shape.k))
        assert a.any()
        if gemm.groups:
            a, c = (np.split(x[0], np.cumsum(gemm.groups)[:-1]) for x in (a, c))
        for one_a, one_b, one_c in zip(a, b, c, strict=True):
            wanted = one_a @ one_b.T
            bound = relative.get(backend.dtype, 3e-5) * (abs(wanted) + shape.k**0.5)
            assert (abs(one_c - wanted) <= bound).all(), (backend.dtype, gemm, product.kernel)
    for view, plain in zip(product.matrices(), map(np.concatenate, (a, b, c)), strict=True):
        assert np.array_equal(view.rows(np.array([len(plain) - 1])), plain[-1:])


def _blocks(gpu: Gpu, matrix: DeviceMatrix) -> np.ndarray:
    values = stored(gpu, matrix.stacked)[:, : matrix.columns].astype(np.float64)
    return values.reshape(matrix.batch, matrix.rows, matrix.columns)


def check_probe(gpu: Gpu, name: str, elements: int) -> None:
    probe = probes.DeviceProbe(gpu, name, elements)
    assert not probe.correct(), "it passed before it ran"
    assert probe.run(3) > 0
    assert probe.correct()
    per_element = {"copy": 8, "add": 12, "to_fp16": 6, "to_bf16": 6, "to_int8": 5}
    assert probe.bytes_moved == probe.elements * per_element.get(name, 4 + 4 / 1024)
    gpu.set_words(gpu.claim(0) + probe.bytes_moved - 4, 4, 0x7B7B7B7B)
    assert not probe.correct(), "it missed a wrong last element"
