"""Timing launches on the device, with the host's part left out.

Launches are replayed from CUDA graphs, which are built and uploaded before the clock starts. A
short delay kernel runs ahead of the start event, so that the first graph is already queued when
the event fires. Unlike a kernel that waits for the host, it cannot deadlock.
"""

from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from fleetsearch_kernels.operands import matrix_ops
from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.device import Gpu
from fleetsearch_kernels.runtime.driver import Launch, call
from fleetsearch_kernels.timing.cycle_counter import STAMP

DELAY = Kernel("delay", "fleetsearch_kernels.timing.device_code:make_delay", (), "l", threads=1)
KERNELS = DELAY, STAMP

# About 0.2, 2 and 20 ms. The longer ones serve when the host was too slow for the one before.
DELAYS_CYCLES = (400_000, 4_000_000, 40_000_000)
# Going from one graph to the next takes microseconds, which this many launches make negligible.
GRAPH_LAUNCHES = 128


class Rotation:
    """A pass of launches that can be repeated and timed, until the arena is next claimed.

    With `evict`, the L2 cache is emptied before each pass, off the clock.
    """

    def __init__(self, gpu: Gpu, launches: Sequence[Launch], *, evict: bool = False) -> None:
        self._gpu, self._launches, self._tenancy = gpu, launches, gpu.tenancy
        self._evict = matrix_ops.bind_eviction(gpu) if evict else None
        self._graphs: dict[int, Any] = {}
        self._span: tuple[Any, ...] = ()  # the latest run's first and last events

    def time(self, passes: int, meanwhile: Callable[[], None] | None = None) -> float:
        """Run the launches in order, `passes` times over, and return the seconds they took.

        `meanwhile` is called once all is queued, while the device works.
        """
        if self._tenancy is not self._gpu.tenancy:
            raise RuntimeError("a later product has taken this one's memory")
        if passes < 1:
            raise ValueError(f"cannot time {passes} passes")
        self._gpu.activate()
        if self._evict:
            spans = [[self._graph(1)]] * passes
        else:
            most = -(-GRAPH_LAUNCHES // len(self._launches))
            spans = [[self._graph(min(most, passes - done)) for done in range(0, passes, most)]]
        for cycles in DELAYS_CYCLES:
            pairs, in_time = self._enqueue(spans, cycles)
            if meanwhile:
                meanwhile()
            self._gpu.synchronize()
            if in_time:
                break
        self._span = pairs[0][0], pairs[-1][1]
        seconds = float(sum(call(cu.cuEventElapsedTime, *pair) for pair in pairs)) / 1e3
        self._gpu.timed_s += seconds
        return seconds

    def clock_mhz(self) -> float | None:
        """The SMs' mean clock during `time`. Ask before anything else is timed."""
        span_s = call(cu.cuEventElapsedTime, *self._span) / 1e3
        return self._gpu.cycle_counter.clock_mhz(self._gpu.stream, span_s)

    def _enqueue(self, spans: list[list[Any]], delay_cycles: int) -> tuple[list[Any], bool]:
        """Return each span's two events, and whether the first graph was queued in time."""
        gpu, stream = self._gpu, self._gpu.stream
        events = gpu.events(2 * len(spans))
        pairs = list(zip(events[::2], events[1::2], strict=True))
        counter, in_time = gpu.cycle_counter, None
        gpu.function(DELAY).bind(1, delay_cycles)(stream)
        counter.start(stream)
        for graphs, (start, end) in zip(spans, pairs, strict=True):
            if self._evict:
                self._evict(stream)
            call(cu.cuEventRecord, start, stream)
            for graph in graphs:
                call(cu.cuGraphLaunch, graph, stream)
                if in_time is None and len(graphs) > 1:
                    in_time = _pending(start)
            call(cu.cuEventRecord, end, stream)
            if in_time is None:
                in_time = _pending(start)
        counter.stop(stream)
        return pairs, bool(in_time)

    def _graph(self, passes: int) -> Any:
        if passes not in self._graphs:
            self._graphs[passes] = graph = _capture(self._gpu.stream, [*self._launches] * passes)
            self._tenancy.callback(cu.cuGraphExecDestroy, graph)
            call(cu.cuGraphUpload, graph, self._gpu.stream)
        return self._graphs[passes]


def _pending(event: Any) -> bool:
    return bool(cu.cuEventQuery(event)[0] == cu.CUresult.CUDA_ERROR_NOT_READY)


def _capture(stream: Any, launches: Sequence[Launch]) -> Any:
    # Relaxed, because a library may load a kernel or allocate the first time that it launches.
    call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        for launch in launches:
            launch(stream)
    except BaseException:
        status, graph = cu.cuStreamEndCapture(stream)  # or the stream would stay unusable
        if not status:
            cu.cuGraphDestroy(graph)
        raise
    graph = call(cu.cuStreamEndCapture, stream)
    try:
        return call(cu.cuGraphInstantiate, graph, 0)
    finally:
        cu.cuGraphDestroy(graph)
