"""The clock at which the SMs really ran, from their own cycle counters.

NVML gives the clock that was requested, and under a heavy load the SMs run well below it. A tiny
kernel on each side of the timed events reads the counters, so it adds nothing to the time.
"""

from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from fleetsearch_kernels.runtime.build import Kernel, arch_of, build_all
from fleetsearch_kernels.runtime.driver import Function, call

PATIENCE_CYCLES = 100_000  # for the timer to tick
STAMP = Kernel(
    "stamp", "fleetsearch_kernels.timing.device_code:make_stamp", (PATIENCE_CYCLES,), "l", threads=1
)
RECORD = np.dtype([("sm", np.int64), ("cycles", np.int64), ("ns", np.int64)])
BLOCKS_PER_SM = 2  # no launch can choose its SMs, but an idle GPU deals blocks out in turn

# The stamps lie a few launches further apart than the events. Much more means that the host was
# late, and that the counters also saw the GPU idle.
SLACK_S, SLACK_SHARE = 40e-6, 0.02
LEAST_SHARE = 0.8  # of the fastest SM's clock: one below it was not counting all the time


class CycleCounter:
    """The cycle counters of the current context's GPU. Enqueue `start`, the work, and `stop`."""

    def __init__(self, capability: tuple[int, int], sm_count: int) -> None:
        (build,) = build_all([STAMP], arch_of(capability))
        function, blocks = Function(build), BLOCKS_PER_SM * sm_count
        self._records = np.zeros((2, blocks), RECORD)
        self._address = int(call(cu.cuMemAlloc, self._records.nbytes))
        self.start = function.bind(blocks, self._address)
        self.stop = function.bind(blocks, self._address + self._records[0].nbytes)

    def clock_mhz(self, stream: Any, timed_s: float) -> float | None:
        """The clock between the latest stamps on `stream`, whose events were `timed_s` apart."""
        records = self._records
        call(cu.cuMemcpyDtoHAsync, records.ctypes.data, self._address, records.nbytes, stream)
        call(cu.cuStreamSynchronize, stream)
        return mean_clock_mhz(records[0], records[1], timed_s)


def mean_clock_mhz(before: NDArray[Any], after: NDArray[Any], timed_s: float) -> float | None:
    """The mean clock of the SMs that both stamps reached. Each has a counter of its own."""
    before, after = before[before["ns"] != 0], after[after["ns"] != 0]
    _, i, j = np.intersect1d(before["sm"], after["sm"], return_indices=True)
    cycles, seconds = (after[name][j] - before[name][i] for name in ("cycles", "ns"))
    seconds = seconds / 1e9
    usable = (cycles > 0) & (seconds > 0)
    usable &= np.abs(seconds - timed_s) <= SLACK_S + SLACK_SHARE * timed_s
    if not usable.any():
        return None
    mhz = cycles[usable] / seconds[usable] / 1e6
    return round(float(mhz[mhz >= LEAST_SHARE * mhz.max()].mean()), 1)
