"""Making random matrices on the device, and what the answer check asks of them there."""

import math
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.device import Gpu
from fleetsearch_kernels.runtime.driver import Launch
from fleetsearch_kernels.runtime.matrix import DeviceMatrix

THREADS = 256
_SOURCE = "fleetsearch_kernels.operands.device_code"
FILL, WEIGHTED_SUMS, GATHER, DIGEST = KERNELS = tuple(
    Kernel(name, f"{_SOURCE}:make_{name}", (), signature, THREADS, blocks_per_sm=4)
    for name, signature in {
        "fill": "llllrlrrddrr",
        "weighted_sums": "lllrrdllllrr",
        "gather": "llllrrdllrl",
        "digest": "llllrrl",
    }.items()
)

_DRAW_LIMIT = 2 * 0xFFFF  # of the fill kernel's sum of four 16-bit numbers, less its mean
_DRAW_DEVIATION = 0x10000 / math.sqrt(3)
_TF32_MANTISSA_BITS, _FP32_MANTISSA_BITS = 10, 23
_FP32_BIAS, _FP64_BIAS = 127, 1023  # of their exponents
_WARP = 32
_THREADS_PER_SM = 2048
_MAX_GRID_HEIGHT = _MAX_GRID_DEPTH = 65535
_MAX_PARTIAL_SUMS = 2**22
_BLOCK_WORDS = 5
_FLOAT64 = np.dtype(np.float64)


def fill(
    gpu: Gpu, matrix: DeviceMatrix, key: int, *, deviation: float = 1.0, tf32: bool = False
) -> None:
    """Fill with nearly normal numbers of mean zero, and any padding with zeros.

    A value depends only on the 64-bit `key`, its place and the arguments, and not on the pitch.
    None is beyond 3.47 deviations. With `tf32`, float32 values are those that tf32 holds exactly.
    """
    matrix = matrix.stacked
    bits, is_integer = 8 * matrix.element.itemsize, matrix.element.kind == "i"
    bias_scale, dropped_bits, shift = 1.0, 0, 0
    if tf32:
        dropped_bits = _FP32_MANTISSA_BITS - _TF32_MANTISSA_BITS
    elif bits < 32 and not is_integer:
        facts = ml_dtypes.finfo(matrix.element)
        bias_scale = 2.0 ** (_bias(facts.nexp) - _FP32_BIAS)
        dropped_bits = shift = _FP32_MANTISSA_BITS - facts.nmant
    width_log2, grid = _grid(gpu, matrix.pitch, matrix.rows)
    place = matrix.address, matrix.rows, matrix.columns, matrix.pitch, width_log2
    encoding = bits, is_integer, deviation / _DRAW_DEVIATION, bias_scale, dropped_bits, shift
    signed_key = (key + 2**63) % 2**64 - 2**63
    gpu.function(FILL).bind(grid, *place, signed_key, *encoding)(gpu.stream)


def operand_deviation(element: np.dtype, k: int) -> float:
    """A deviation for operands whose products are summed `k` at a time.

    Integers take all the range at which an int32 sum cannot overflow. Floats have deviation 1, as
    in other benchmarks; at the largest K, fp16's limit is then 16 deviations of the sum away.
    """
    if element.kind != "i":
        return 1.0
    largest = min(np.iinfo(element).max, math.isqrt((2**31 - 1) // k))
    return largest * _DRAW_DEVIATION / _DRAW_LIMIT


def poison(gpu: Gpu, address: int, size_bytes: int, element: np.dtype) -> None:
    """Set every int32 to the most negative one, and every element of any other type to all ones."""
    gpu.set_words(address, size_bytes, 0x80000000 if element == np.int32 else 0xFFFFFFFF)


def bind_eviction(gpu: Gpu) -> Launch:
    """A launch that reads twice the L2's size. Writing would leave the next kernel dirty lines."""
    columns = THREADS * gpu.sm_count
    rows = 2 * gpu.l2_bytes // (8 * columns) + 1
    rows = min(rows, gpu.workspace.size_bytes // (8 * columns))
    grid = gpu.sm_count, min(rows, 8)
    # The sums are of no use. They go to the workspace too, as the scratch memory may move.
    arguments = gpu.workspace.address, rows, columns, columns, 64, 8, gpu.workspace.address
    return gpu.function(DIGEST).bind(grid, *arguments)


@dataclass(frozen=True)
class MatrixView:
    """A stored matrix, or its transpose, that is read where it lies. Infinities read as NaN.

    A batch, or a matrix whose rows are cut into `groups`, reads as a block-diagonal matrix. Its
    vectors hold each block's part in turn, and `rows` gives only what lies within the blocks.
    """

    gpu: Gpu
    stored: DeviceMatrix
    transposed: bool = False
    groups: tuple[int, ...] = ()

    def times(self, vector: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._product(vector, along_rows=not self.transposed)

    def transposed_times(self, vector: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._product(vector, along_rows=self.transposed)

    def rows(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        gpu, matrix, count = self.gpu, self.stored, len(indices)
        height, line_bytes, length, step_bytes = _lines(matrix, not self.transposed)
        lines = matrix.batch * height
        if not count:
            return np.empty((0, length))
        if not 0 <= np.min(indices) <= np.max(indices) < lines:
            raise IndexError(f"the matrix has only {lines} rows")
        gpu.activate()
        listed = gpu.scratch.reserve(8 * count * (1 + length))
        out = listed + 8 * count
        block, line = np.divmod(np.asarray(indices, np.int64), height)
        gpu.upload(listed, block * matrix.rows * matrix.pitch_bytes + line * line_bytes)
        width_log2, grid = _grid(gpu, length, count)
        place = matrix.address, count, length, step_bytes
        decoding = _decoding(matrix.element)
        gpu.function(GATHER).bind(grid, *place, *decoding, listed, width_log2, out)(gpu.stream)
        return gpu.download(out, count * length, np.float64).reshape(count, length)

    def digest(self) -> int:
        gpu, matrix = self.gpu, self.stored.stacked
        gpu.activate()
        width_log2, grid = _grid(gpu, min(matrix.columns, 2**16), matrix.rows)
        threads = math.prod(grid) * THREADS
        out = gpu.scratch.reserve(8 * threads)
        place = matrix.address, matrix.rows, matrix.columns, matrix.pitch
        bits = 8 * matrix.element.itemsize
        gpu.function(DIGEST).bind(grid, *place, bits, width_log2, out)(gpu.stream)
        return int(gpu.download(out, threads, np.uint64).sum())

    def _product(self, vector: NDArray[np.float64], *, along_rows: bool) -> NDArray[np.float64]:
        """Sum each line in parts, then sum the parts, in a fixed order: no atomics."""
        gpu, matrix = self.gpu, self.stored
        heights = np.array(self.groups) if self.groups else np.full(matrix.batch, matrix.rows)
        sides = int(heights.sum()), len(heights) * matrix.columns
        lines, length = sides if along_rows else sides[::-1]
        if np.shape(vector) != (length,):
            raise ValueError(f"a vector of shape {np.shape(vector)} for a side of {length}")
        rounds = [_parts(gpu, lines, length // len(heights))]
        while rounds[-1] > 1:
            rounds.append(_parts(gpu, lines, rounds[-1]))
        gpu.activate()
        table_words = _BLOCK_WORDS * len(heights)
        table = gpu.scratch.reserve(8 * (table_words + length + 1 + lines * sum(rounds)))
        start = table + 8 * table_words
        gpu.upload(start, np.append(vector, 1.0).astype(np.float64, copy=False))
        one = start + 8 * length
        weights, out = (start, 8), one + 8
        for parts in rounds:
            blocks = _blocks(matrix, heights, along_rows, weights, out)
            gpu.upload(table, blocks)
            _sum_in_parts(gpu, matrix, along_rows, table, blocks[:, 1], weights[1], parts)
            matrix, heights = DeviceMatrix(out, parts, lines, lines, _FLOAT64), np.array([parts])
            along_rows, weights, out = False, (one, 0), out + matrix.size_bytes
        return gpu.download(matrix.address, lines, np.float64)


def _blocks(
    matrix: DeviceMatrix,
    heights: NDArray[np.int64],
    along_rows: bool,
    weights: tuple[int, int],
    out: int,
) -> NDArray[np.int64]:
    """For each block: its address, its lines, their length, and where its weights and sums go."""
    widths = np.full_like(heights, matrix.columns)
    lines, lengths = (heights, widths) if along_rows else (widths, heights)
    top, first_line, first_weight = (np.cumsum(x) - x for x in (heights, lines, lengths))
    address, (start, weight_bytes) = matrix.address + top * matrix.pitch_bytes, weights
    places = start + first_weight * weight_bytes, out + 8 * first_line
    return np.stack([address, lines, lengths, *places], axis=1)


def _sum_in_parts(
    gpu: Gpu,
    matrix: DeviceMatrix,
    along_rows: bool,
    table: int,
    lines: NDArray[np.int64],
    weight_bytes: int,
    parts: int,
) -> None:
    _, line_bytes, _, step_bytes = _lines(matrix, along_rows)
    # Neighbouring threads read neighbouring elements: parts of one row, or adjacent columns.
    usual = math.ceil(lines.mean())
    width, height = (parts, usual) if along_rows else (usual, parts)
    width_log2, grid = _grid(gpu, width, height, whole=True)
    reading = line_bytes, step_bytes, *_decoding(matrix.element), weight_bytes
    sharing = parts, lines.sum(), along_rows, width_log2
    for first in range(0, len(lines), _MAX_GRID_DEPTH):
        layers, blocks = min(len(lines) - first, _MAX_GRID_DEPTH), table + 8 * _BLOCK_WORDS * first
        gpu.function(WEIGHTED_SUMS).bind((*grid, layers), blocks, *reading, *sharing)(gpu.stream)


def _parts(gpu: Gpu, lines: int, length: int) -> int:
    """Among how many threads to share each line: a power of two that fills the device."""
    wanted = max(_WARP, 2 * gpu.sm_count * _THREADS_PER_SM // lines)
    parts = min(wanted, length // _WARP, _MAX_PARTIAL_SUMS // lines, _MAX_GRID_HEIGHT)
    return 1 << (max(parts, 1).bit_length() - 1)  # rounded down to a power of two


def _lines(matrix: DeviceMatrix, along_rows: bool) -> tuple[int, int, int, int]:
    """How many lines there are, the bytes between them, their length, and the bytes of a step."""
    rows, columns = (matrix.rows, matrix.pitch_bytes), (matrix.columns, matrix.element.itemsize)
    return (*rows, *columns) if along_rows else (*columns, *rows)


def _grid(gpu: Gpu, width: int, height: int, *, whole: bool = False) -> tuple[int, tuple[int, int]]:
    """The log2 of a block's width, and a grid that spans `width` and strides over `height`."""
    width_log2 = (min(width, THREADS) - 1).bit_length()
    across, down = -(-width // (1 << width_log2)), -(-height // (THREADS >> width_log2))
    enough = _MAX_GRID_HEIGHT if whole else gpu.sm_count * _THREADS_PER_SM // (THREADS * across)
    return width_log2, (across, max(1, min(down, enough)))


@cache
def _decoding(element: np.dtype) -> tuple[int, int, float, int]:
    """The kernels' arguments for reading a type: bits, exponent bits, scale and the first NaN."""
    bits = 8 * element.itemsize
    if element.kind == "i":
        return bits, 0, 2.0 ** (bits - 64), 0
    facts = ml_dtypes.finfo(element)
    largest = int(np.array(facts.max, element).view(f"u{element.itemsize}"))
    first_nan = (largest + 1) << (64 - bits)  # at the top of 64 bits, as the kernels hold it
    return bits, facts.nexp, 2.0 ** (_FP64_BIAS - _bias(facts.nexp)), first_nan


def _bias(exponent_bits: int) -> int:
    return 2 ** (exponent_bits - 1) - 1
