"""Kernels that make and inspect matrices. The number type is an argument, so one build serves all.

A block's threads form a patch that is 2**width_log2 wide, which keeps narrow matrices coalesced.
Every index is 64-bit.
"""

from collections.abc import Callable

import numpy as np

from fleetsearch_kernels.runtime.ptx import cuda, inline, ptx

THREADS_LOG2 = 8
SIGN, MAGNITUDE = -(2**63), 2**63 - 1

load_64 = ptx("ld.global.nc.b64 $0, [$1];", "l", "l")
load_f64 = ptx("ld.global.nc.f64 $0, [$1];", "d", "l")
store_8 = ptx("st.global.b8 [$0], $1;", "", "lr")
store_16 = ptx("st.global.b16 [$0], $1;", "", "lh")
store_32 = ptx("st.global.b32 [$0], $1;", "", "lr")
store_64 = ptx("st.global.b64 [$0], $1;", "", "ll")
store_f64 = ptx("st.global.f64 [$0], $1;", "", "ld")
bits_of_f32 = ptx("mov.b32 $0, $1;", "r", "f", pure=True)
f64_of_bits = ptx("mov.b64 $0, $1;", "d", "l", pure=True)
nearest_integer = ptx("cvt.rni.s32.f32 $0, $1;", "r", "f", pure=True)
# Numba takes signed overflow to be impossible, and turns mixed signs into floats.
add = ptx("add.s64 $0, $1, $2;", "l", "ll", pure=True)
multiply = ptx("mul.lo.s64 $0, $1, $2;", "l", "ll", pure=True)
shift_right = ptx("shr.u64 $0, $1, $2;", "l", "lr", pure=True)

# SplitMix64's constants, as signed numbers.
GAMMA = 0x9E3779B97F4A7C15 - 2**64
FIRST, SECOND = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64


@inline
def mix(key: int, place: int) -> int:
    """SplitMix64's output number `place`. For any one place it is a bijection of `key`."""
    start = add(key, multiply(place, GAMMA))
    once = multiply(start ^ shift_right(start, 30), FIRST)
    twice = multiply(once ^ shift_right(once, 27), SECOND)
    return twice ^ shift_right(twice, 31)


@inline
def position(width_log2: int) -> tuple[np.int64, ...]:
    """This thread's x and y in the grid, then the grid's width and height."""
    thread, height_log2 = np.int64(cuda.threadIdx.x), THREADS_LOG2 - width_log2
    x = (np.int64(cuda.blockIdx.x) << width_log2) + (thread & (1 << width_log2) - 1)
    y = (np.int64(cuda.blockIdx.y) << height_log2) + (thread >> width_log2)
    return x, y, np.int64(cuda.gridDim.x) << width_log2, np.int64(cuda.gridDim.y) << height_log2


@inline
def element_at(address: int, bits: int) -> int:
    """An element's bits, at the top of 64. Loading the word around it needs no branch on size."""
    return shift_right(load_64(address & -8), (address & 7) * 8) << 64 - bits


@inline
def value_of(element: int, exponent_bits: int, scale: float, nan_from: int) -> float:
    """Decode any type: a float's fields are moved to float64's places, and `scale` mends the bias.

    Integers have no exponent bits. Infinities read as NaN.
    """
    magnitude = element & MAGNITUDE
    fields = MAGNITUDE if magnitude >= nan_from else magnitude >> 11 - exponent_bits
    return (f64_of_bits(fields | element & SIGN) if exponent_bits else np.float64(element)) * scale


def make_fill() -> Callable[..., None]:
    def fill(
        address: int,
        rows: int,
        columns: int,
        pitch: int,
        width_log2: int,
        key: int,
        bits: int,
        is_integer: int,
        scale: float,
        bias_scale: float,
        dropped_bits: int,
        shift: int,
    ) -> None:
        column, row, _, height = position(width_log2)
        scale_32, half = np.float32(scale), 1 << dropped_bits >> 1
        while row < rows and column < pitch:
            # The sum of four uniform numbers is nearly normal, and has bounds.
            noise = mix(key, row * columns + column)
            pairs = (noise & 0xFFFF0000FFFF) + (noise >> 16 & 0xFFFF0000FFFF)
            centred = np.int32((pairs & 0xFFFFF) + (pairs >> 32) - 2 * 0xFFFF)
            draw = centred if column < columns else np.int32(0)
            to, value = address + (row * pitch + column) * (bits >> 3), np.float32(draw) * scale_32
            # `bias_scale` leaves the narrow type's exponent in the low bits of float32's.
            word = bits_of_f32(value * np.float32(bias_scale))
            rounded = (word & 0x7FFFFFFF) + half >> dropped_bits << dropped_bits >> shift
            encoded = (
                nearest_integer(value) if is_integer else rounded | (word >> 31 & 1) << bits - 1
            )
            if bits == 8:
                store_8(to, encoded)
            elif bits == 16:
                store_16(to, encoded)
            elif bits == 32:
                store_32(to, encoded)
            else:
                store_f64(to, np.float64(draw) * scale)
            row += height

    return fill


def make_weighted_sums() -> Callable[..., None]:
    def weighted_sums(
        blocks: int,
        line_bytes: int,
        step_bytes: int,
        bits: int,
        exponent_bits: int,
        scale: float,
        nan_from: int,
        weight_bytes: int,
        parts: int,
        all_lines: int,
        parts_along_x: int,
        width_log2: int,
    ) -> None:
        """out[part, line] = the sum of matrix[line, i] * weights[i] where i % parts == part.

        `blocks` has five words for each matrix of a stack, and the grid a layer for each.
        """
        record = blocks + 40 * np.int64(cuda.blockIdx.z)
        address, lines, length = load_64(record), load_64(record + 8), load_64(record + 16)
        weights, out = load_64(record + 24), load_64(record + 32)
        x, y, width, height = position(width_log2)
        part = x if parts_along_x else y
        line, line_step = (y, height) if parts_along_x else (x, width)
        hop, weight_hop = parts * step_bytes, parts * weight_bytes
        while line < lines and part < parts:
            at = address + line * line_bytes + part * step_bytes
            weight, left, total = weights + part * weight_bytes, length - part, 0.0
            while left > 3 * parts:  # four loads in flight hide the memory's latency
                e0, e1 = element_at(at, bits), element_at(at + hop, bits)
                e2, e3 = element_at(at + 2 * hop, bits), element_at(at + 3 * hop, bits)
                w0, w1 = load_f64(weight), load_f64(weight + weight_hop)
                w2, w3 = load_f64(weight + 2 * weight_hop), load_f64(weight + 3 * weight_hop)
                total += value_of(e0, exponent_bits, scale, nan_from) * w0
                total += value_of(e1, exponent_bits, scale, nan_from) * w1
                total += value_of(e2, exponent_bits, scale, nan_from) * w2
                total += value_of(e3, exponent_bits, scale, nan_from) * w3
                at, weight, left = at + 4 * hop, weight + 4 * weight_hop, left - 4 * parts
            while left > 0:
                element = element_at(at, bits)
                total += value_of(element, exponent_bits, scale, nan_from) * load_f64(weight)
                at, weight, left = at + hop, weight + weight_hop, left - parts
            store_f64(out + 8 * (part * all_lines + line), total)
            line += line_step

    return weighted_sums


def make_gather() -> Callable[..., None]:
    def gather(
        address: int,
        count: int,
        length: int,
        step_bytes: int,
        bits: int,
        exponent_bits: int,
        scale: float,
        nan_from: int,
        offsets: int,
        width_log2: int,
        out: int,
    ) -> None:
        """out[i, :] = the line that starts offsets[i] bytes into the matrix, in float64."""
        x, i, _, height = position(width_log2)
        while i < count and x < length:
            at = address + load_64(offsets + 8 * i) + x * step_bytes
            value = value_of(element_at(at, bits), exponent_bits, scale, nan_from)
            store_f64(out + 8 * (i * length + x), value)
            i += height

    return gather


def make_digest() -> Callable[..., None]:
    def digest(
        address: int, rows: int, columns: int, pitch: int, bits: int, width_log2: int, out: int
    ) -> None:
        """Each thread's sum of the hashes of its elements and their places."""
        first, y, width, height = position(width_log2)
        column, total = first, 0
        while column < columns:
            row = y
            while row < rows:
                element = element_at(address + (row * pitch + column) * (bits >> 3), bits)
                total = add(total, mix(element, row * columns + column + 1))
                row += height
            column += width
        store_64(out + 8 * (y * width + first), total)

    return digest
