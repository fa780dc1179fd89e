"""One card at work: its memory, and a model of when things happen on it and on the host.

Work is done at once, but is booked on the device's clock no sooner than the host asked for it. So
an event that is recorded on an idle device takes in the next launch's latency, as a real one does.
"""

import ctypes
import mmap
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tests.limiter import Limiter, Sensed
from tests.standin.exports import Status, require
from tests.standin.machine import Card, current

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_HANDLE, ILLEGAL_ADDRESS = 1, 2, 201, 400, 700
CAPTURE_UNSUPPORTED = 900
KERNEL_S, GRAPH_S, UPLOAD_S = 2e-6, 1e-6, 1e-3
MAP_NORESERVE = 0x4000

thread = threading.local()
by_uuid: dict[str, "Context"] = {}


def active() -> "Context":
    require(getattr(thread, "context", None), INVALID_CONTEXT)
    return thread.context


def preparing():
    """The Gemm that a backend is preparing in this thread, if any."""
    return getattr(thread, "preparing", None)


def sensed(card: Card) -> Sensed | None:
    """What NVML says just now of a card with a limiter, once this process has opened it."""
    now = by_uuid.get(card.uuid)
    if not (now and now.limiter):
        return None
    now.catch_up()
    return now.limiter.sensed(now.host_s)


class Memory:
    """Device memory is host memory, which costs nothing until it is touched."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        self.blocks: dict[int, mmap.mmap] = {}

    @property
    def free_bytes(self) -> int:
        return self.size_bytes - sum(map(len, self.blocks.values()))

    def allocate(self, size_bytes: int) -> int:
        require(size_bytes, INVALID_VALUE)
        require(size_bytes <= self.free_bytes, OUT_OF_MEMORY)
        block = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self.blocks[address] = block
        return address

    def bytes_at(self, address: int, size_bytes: int, error: int = ILLEGAL_ADDRESS) -> memoryview:
        for start, block in self.blocks.items():
            if start <= address and address + size_bytes <= start + len(block):
                return memoryview(block)[address - start : address - start + size_bytes]
        raise Status(error)


@dataclass
class Work:
    name: str
    run: Callable[[], None]
    seconds: float = KERNEL_S
    key: Hashable = None  # equal keys do the same, until an operand or an output is overwritten
    shape: tuple[int, int, int] | None = None  # of a product
    spans: list[tuple[int, int]] = field(default_factory=list)  # the addresses and sizes it touches
    overwrites: bool = False
    always: bool = False  # it runs even on a machine that does not compute

    @property
    def heavy_s(self) -> float:
        """Its time, if it draws the power that lowers the clock."""
        return self.seconds if self.shape and self.seconds > 2 * KERNEL_S else 0.0


class Graph:
    def __init__(self, works: list[Work]) -> None:
        self.works, self.uploaded = works, False
        self.seconds = GRAPH_S + sum(work.seconds for work in works)
        self.heavy_s = sum(work.heavy_s for work in works)
        keys = [work.key for work in works]
        period = next(n for n in range(1, len(keys) + 1) if keys[n:] == keys[:-n])
        self.one_pass = works[:period]
        self.key = tuple(keys[:period])


class Context:
    def __init__(self, card: Card) -> None:
        self.card, self.memory = card, Memory(card.memory_bytes)
        self.host_s = self.device_s = 0.0
        self.cycles = 0.0  # of an SM, until `device_s`
        self.limiter = Limiter(**card.limiter) if card.limiter else None
        self.error = 0  # sticky; the host learns of it when it next waits
        self.error_known = False
        self.streams: dict[int, list[Work] | None] = {}  # what each is capturing
        self.trace: list[Work] | None = None  # a test sets this to a list, to see all that runs
        self.filled: list[tuple[int, int]] = []  # the sides of the last two random matrices
        self.gemm = None  # whose operands they are, if a backend made them
        self._done: set[Hashable] = set()
        by_uuid[card.uuid] = self

    def product_s(self, multiplications: int, speed: float = 1.0) -> float:
        return KERNEL_S + 2 * multiplications / (self.card.tflops * speed * 1e12)

    def not_capturing(self) -> None:
        require(all(works is None for works in self.streams.values()), CAPTURE_UNSUPPORTED)

    def note(self, name: str) -> None:
        if self.trace is not None:
            self.trace.append(Work(name, lambda: None, 0.0))

    def enqueue(self, stream: int, work: Work) -> None:
        require(stream in self.streams, INVALID_HANDLE)
        if self.streams[stream] is not None:
            self.streams[stream].append(work)
            return
        if work.overwrites:
            self._done.clear()
        self._book([work], work.seconds, work.heavy_s)
        self._run(work)

    def launch(self, graph: Graph) -> None:
        """Repeats of a graph's work would change nothing, so they only take time."""
        self._book(graph.works, graph.seconds + (0 if graph.uploaded else UPLOAD_S), graph.heavy_s)
        graph.uploaded = True
        if graph.key not in self._done:
            self._done.add(graph.key)
            for work in graph.one_pass:
                self._run(work)

    def wait(self) -> None:
        self.not_capturing()
        self.host_s = max(self.host_s, self.device_s)
        self.error_known = bool(self.error)
        require(not self.error, self.error)

    def catch_up(self) -> None:
        """The device idles until the host's present."""
        self._pass_lightly(max(0.0, self.host_s - self.device_s))
        self.device_s = max(self.device_s, self.host_s)

    def _pass_lightly(self, seconds: float) -> None:
        self.device_s += seconds
        self.cycles += seconds * self.card.clock_mhz * 1e6
        if self.limiter:
            self.limiter.idle(seconds)

    def _book(self, works: list[Work], seconds: float, heavy_s: float) -> None:
        """Heavy work takes as many cycles as in a burst, however long the limiter makes them."""
        self.catch_up()
        self._pass_lightly(seconds - heavy_s)
        self.cycles += heavy_s * (self.card.loaded_mhz or self.card.clock_mhz) * 1e6
        self.device_s += self.limiter.work(heavy_s) if self.limiter else heavy_s
        if self.trace is not None:
            self.trace += works

    def _run(self, work: Work) -> None:
        if self.error:
            return
        if work.shape and (
            failure := current().failure("product", self.card, work.shape, work.name)
        ):
            if failure.hangs:
                time.sleep(3600)
            self.error = failure.code
        elif current().compute or work.always:
            try:
                work.run()
            except Status as status:
                self.error = status.code
