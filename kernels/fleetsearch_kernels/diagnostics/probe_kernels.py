"""Memory-bound operators on float32. Sizes are whole blocks, so nothing checks bounds.

Each thread has several 16-byte loads in flight, and a warp's loads and stores are contiguous.
"""

from collections.abc import Callable

import numpy as np

from fleetsearch_kernels.runtime.ptx import cuda, inline, ptx

Four = tuple[float, float, float, float]

load_4 = ptx("ld.global.nc.v4.f32 {$0, $1, $2, $3}, [$4];", "ffff", "l")
store_4 = ptx("st.global.v4.f32 [$0], {$1, $2, $3, $4};", "", "lffff")
store_1 = ptx("st.global.f32 [$0], $1;", "", "lf")
store_halves = ptx("st.global.v4.b16 [$0], {$1, $2, $3, $4};", "", "lhhhh")
store_bytes = ptx("st.global.v4.b8 [$0], {$1, $2, $3, $4};", "", "lrrrr")
fp16 = ptx("cvt.rn.f16.f32 $0, $1;", "h", "f", pure=True)
int8 = ptx("cvt.rni.sat.s8.f32 $0, $1;", "r", "f", pure=True)
bits_of = ptx("mov.b32 $0, $1;", "r", "f", pure=True)
from_lane_xor = ptx("shfl.sync.bfly.b32 $0, $1, $2, 31, -1;", "f", "fr")


@inline
def bf16(value: float) -> int:
    """Round to nearest even by hand, as GPUs before Ampere have no instruction for it."""
    word = bits_of(value)
    return 0x7FFF if value != value else word + 0x7FFF + (word >> 16 & 1) >> 16


@inline
def total_of(v: Four) -> float:
    return (v[0] + v[1]) + (v[2] + v[3])


@inline
def store_sum(to: int, a: Four, b: Four) -> None:
    store_4(to, a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3])


def make_elementwise(threads: int, operators: tuple[str, ...]) -> Callable[..., None]:
    """One kernel for all of `operators`, chosen by number in a uniform branch."""
    copy, add, to_fp16, to_bf16 = map(operators.index, ("copy", "add", "to_fp16", "to_bf16"))
    hop = 4 * threads  # elements from a thread's first vector to its second

    def elementwise(operator: int, x: int, y: int, out: int) -> None:
        i = np.int64(cuda.blockIdx.x) * 2 * hop + 4 * cuda.threadIdx.x
        j = i + hop
        a, b = load_4(x + 4 * i), load_4(x + 4 * j)
        if operator == copy:
            store_4(out + 4 * i, a)
            store_4(out + 4 * j, b)
        elif operator == add:
            c, d = load_4(y + 4 * i), load_4(y + 4 * j)
            store_sum(out + 4 * i, a, c)
            store_sum(out + 4 * j, b, d)
        elif operator == to_fp16:
            store_halves(out + 2 * i, fp16(a[0]), fp16(a[1]), fp16(a[2]), fp16(a[3]))
            store_halves(out + 2 * j, fp16(b[0]), fp16(b[1]), fp16(b[2]), fp16(b[3]))
        elif operator == to_bf16:
            store_halves(out + 2 * i, bf16(a[0]), bf16(a[1]), bf16(a[2]), bf16(a[3]))
            store_halves(out + 2 * j, bf16(b[0]), bf16(b[1]), bf16(b[2]), bf16(b[3]))
        else:
            store_bytes(out + i, int8(a[0]), int8(a[1]), int8(a[2]), int8(a[3]))
            store_bytes(out + j, int8(b[0]), int8(b[1]), int8(b[2]), int8(b[3]))

    return elementwise


def make_row_sum(threads: int, row_length: int) -> Callable[..., None]:
    """Make the kernel in which a warp sums each row. `row_length` is a multiple of 512."""
    row_bytes = 4 * row_length

    def row_sum(x: int, out: int) -> None:
        row = np.int64(cuda.blockIdx.x) * (threads // 32) + (cuda.threadIdx.x >> 5)
        lane = cuda.threadIdx.x & 31
        total = np.float32(0)
        for offset in range(0, row_bytes, 2048):
            at = x + row * row_bytes + offset + 16 * lane
            a, b, c, d = load_4(at), load_4(at + 512), load_4(at + 1024), load_4(at + 1536)
            total += (total_of(a) + total_of(b)) + (total_of(c) + total_of(d))
        for step in range(5):
            total += from_lane_xor(total, 1 << step)
        if lane == 0:
            store_1(out + 4 * row, total)

    return row_sum
