"""The memory test's kernel: check one pattern and write the next, in one pass.

Each thread has four 16-byte loads in flight, and a warp's loads and stores are contiguous.
"""

from collections.abc import Callable

import numpy as np

from fleetsearch_kernels.operands.device_code import add, multiply
from fleetsearch_kernels.runtime.ptx import cuda, inline, ptx

Pair = tuple[int, int]
Tally = tuple[int, int, int, int]  # wrong words, all their wrong bits, the first's offset and bits

load_pair = ptx("ld.global.cg.v2.b64 {$0, $1}, [$2];", "ll", "l")  # .cg goes past L1
store_pair = ptx("st.global.v2.b64 [$0], {$1, $2};", "", "lll")
atomic_add = ptx("red.global.add.u64 [$0], $1;", "", "ll")
atomic_or = ptx("red.global.or.b64 [$0], $1;", "", "ll")
atomic_max = ptx("red.global.max.u64 [$0], $1;", "", "ll")


@inline
def pattern(address: int, step: int, start: int) -> Pair:
    first = add(multiply(address >> 3, step), start)
    return first, add(first, step)


@inline
def wrong_bits(found: Pair, expected: Pair) -> Pair:
    return found[0] ^ expected[0], found[1] ^ expected[1]


@inline
def count_word(tally: Tally, offset: int, bits: int) -> Tally:
    count, every_bit, first_offset, first_bits = tally
    if bits != 0:
        if count == 0:
            first_offset, first_bits = offset, bits
        count += 1
    return count, every_bit | bits, first_offset, first_bits


@inline
def count_pair(tally: Tally, offset: int, bits: Pair) -> Tally:
    return count_word(count_word(tally, offset, bits[0]), offset + 8, bits[1])


def make_sweep(threads: int, most_words: int) -> Callable[..., None]:
    hop = 16 * threads  # bytes from a thread's vector to its next

    def sweep(
        base: int,
        begin: int,
        end: int,
        checks: int,
        old_step: int,
        old_start: int,
        writes: int,
        new_step: int,
        new_start: int,
        report: int,
    ) -> None:
        """Sweep from `begin` to `end`, which are offsets from `base` in blocks of four hops."""
        offset = begin + np.int64(cuda.blockIdx.x) * 4 * hop + 16 * cuda.threadIdx.x
        tally = 0, 0, 0, 0
        while offset < end:
            w = base + offset
            x, y, z = w + hop, w + 2 * hop, w + 3 * hop
            if checks:
                a, b, c, d = load_pair(w), load_pair(x), load_pair(y), load_pair(z)
                a = wrong_bits(a, pattern(w, old_step, old_start))
                b = wrong_bits(b, pattern(x, old_step, old_start))
                c = wrong_bits(c, pattern(y, old_step, old_start))
                d = wrong_bits(d, pattern(z, old_step, old_start))
                if a[0] | a[1] | b[0] | b[1] | c[0] | c[1] | d[0] | d[1]:
                    tally = count_pair(count_pair(tally, offset, a), offset + hop, b)
                    tally = count_pair(count_pair(tally, offset + 2 * hop, c), offset + 3 * hop, d)
            if writes:
                store_pair(w, pattern(w, new_step, new_start))
                store_pair(x, pattern(x, new_step, new_start))
                store_pair(y, pattern(y, new_step, new_start))
                store_pair(z, pattern(z, new_step, new_start))
            offset += np.int64(cuda.gridDim.x) * 4 * hop

        # Once for each thread, so that memory that is bad all over takes no longer than good.
        count, every_bit, first_offset, first_bits = tally
        if count:
            atomic_add(report, count)
            atomic_or(report + 8, every_bit)
            # The earliest word has the highest rank, and each half of its bits rides under that.
            rank = most_words - (first_offset >> 3) << 32
            atomic_max(report + 16, rank | first_bits & 0xFFFFFFFF)
            atomic_max(report + 24, rank | first_bits >> 32 & 0xFFFFFFFF)

    return sweep
