"""The kernel that holds a stream back while the host queues what is to be timed."""

from collections.abc import Callable

from fleetsearch_kernels.ptx import ptx

clock = ptx("mov.u64 $0, %clock64;", "l")


def make_delay() -> Callable[..., None]:
    def delay(cycles: int) -> None:
        start = clock()
        while clock() - start < cycles:
            pass

    return delay
