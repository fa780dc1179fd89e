"""The kernels that stand before and after what is timed."""

from collections.abc import Callable

from fleetsearch_kernels.runtime.ptx import clock64, cuda, globaltimer, ptx, smid

store = ptx("st.global.u64 [$0], $1;", "", "ll")


def make_delay() -> Callable[..., None]:
    """Make the kernel that holds a stream back while the host queues what is to be timed."""

    def delay(cycles: int) -> None:
        start = clock64()
        while clock64() - start < cycles:
            pass

    return delay


def make_stamp(patience_cycles: int) -> Callable[..., None]:
    """Make the kernel whose blocks each write their SM, its cycle count, and the time or 0."""

    def stamp(out: int) -> None:
        # Before Hopper the timer moves in steps of a microsecond or more. It is exact as it ticks.
        start, before = clock64(), globaltimer()
        cycles, now = start, before
        while now == before and cycles - start < patience_cycles:
            now = globaltimer()
            cycles = clock64()
        record = out + 24 * cuda.blockIdx.x
        store(record, smid())
        store(record + 8, cycles)
        store(record + 16, 0 if now == before else now)

    return stamp
