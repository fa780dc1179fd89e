"""The measured SM clock, for a library such as torch that times products on its own stream."""

from contextlib import suppress
from typing import TYPE_CHECKING

from fleetsearch.records.device import Device

if TYPE_CHECKING:
    from fleetsearch_kernels.timing.cycle_counter import CycleCounter


class StreamClock:
    """Measures the SM clock over a run on another library's stream.

    Enqueue `start` before the first event and `stop` after the last, then call `finish`. Until
    `open` has succeeded these do nothing, and the clock stays unknown.
    """

    def __init__(self) -> None:
        self.mhz: float | None = None  # over the latest run
        self._counter: CycleCounter | None = None

    def open(self, device: Device) -> None:
        """Load the counter in the library's context, if the CUDA extra is installed."""
        if device.capability and device.sm_count:
            with suppress(ImportError, RuntimeError):  # no extra, no compiler, or an older driver
                from fleetsearch_kernels.timing.cycle_counter import CycleCounter

                self._counter = CycleCounter(device.capability, device.sm_count)

    def start(self, stream: int) -> None:
        if self._counter:
            self._counter.start(stream)

    def stop(self, stream: int) -> None:
        if self._counter:
            self._counter.stop(stream)

    def finish(self, stream: int, timed_s: float) -> None:
        if self._counter:
            self.mhz = self._counter.clock_mhz(stream, timed_s)
