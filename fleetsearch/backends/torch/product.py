"""One product in torch: its rotating sets of operands, how they are timed, and how checked."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch

from fleetsearch.backends.array_matrix import ArrayMatrix
from fleetsearch.backends.base import Product, Vector
from fleetsearch.backends.nvidia.stream_clock import StreamClock
from fleetsearch.records.results import Gemm

NamedOperator = tuple[str, Callable[..., torch.Tensor]]  # its name, and (a, b, out=) -> the output
# The types of the operands and of the output.
TYPES = {
    "bf16": (torch.bfloat16, torch.bfloat16),
    "fp16": (torch.float16, torch.float16),
    "fp8": (torch.float8_e4m3fn, torch.bfloat16),
    "int8": (torch.int8, torch.int32),
    "tf32": (torch.float32, torch.float32),
    "fp32": (torch.float32, torch.float32),
    "fp64": (torch.float64, torch.float64),
}
ALIGNMENT_BYTES = 256  # as of a tensor of its own, or libraries would choose slower kernels
CHUNK_ELEMENTS = 2**22
GRAPH_PRODUCTS = 128
HEAD_START_CYCLES = 400_000  # time enough to queue a graph behind the first event
_SAME_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def operand_type(dtype: str, place: torch.device) -> torch.dtype:
    """The torch type of the operands. AMD's MI300 multiplies only an fp8 of another bias."""
    on_amd = place.type == "cuda" and torch.version.hip
    if dtype == "fp8" and on_amd and "gfx94" in torch.cuda.get_device_properties(place).gcnArchName:
        return torch.float8_e4m3fnuz
    return TYPES[dtype][0]


def checking_place(place: torch.device) -> torch.device:
    """Where answers are summed in float64: on the device if it is known to have it."""
    if place.type == "cuda":
        return place
    if place.type == "xpu" and torch.xpu.get_device_properties(place).has_fp64:
        return place
    return torch.device("cpu")


class TorchMatrix(ArrayMatrix):
    """A tensor as a Matrix. It stays on its device, and is widened a chunk at a time."""

    chunk_elements = CHUNK_ELEMENTS

    def __init__(self, tensor: torch.Tensor, groups: Sequence[int] = ()) -> None:
        super().__init__(tensor, groups)
        self._place = checking_place(tensor.device)

    def _widened(self, chunk: torch.Tensor) -> torch.Tensor:
        return chunk.to(self._place).double()

    def _placed(self, vector: Vector) -> torch.Tensor:
        return torch.tensor(vector, device=self._place)

    def _fetched(self, vector: torch.Tensor) -> Vector:
        return vector.cpu().numpy()

    def digest(self) -> int:
        """A checksum of the bits: a sum with odd weights, so that no flipped bit can vanish."""
        total = 0
        for chunk, rows, _ in self._chunks():
            words = chunk.to(self._place).contiguous().view(_SAME_SIZE[chunk.element_size()])
            places = torch.arange(words.numel(), device=self._place) + rows.start * self._width
            total += int((words.flatten().long() * (2 * places + 1)).sum())
        return total % 2**64


class TorchProduct(Product):
    """A Product that the host's clock times. On an accelerator, a short one reads too slow."""

    def __init__(
        self,
        place: torch.device,
        gemm: Gemm,
        dtype: str,
        sets: int,
        seed: int,
        operator: NamedOperator | None = None,
    ) -> None:
        (m, n, k), layout, operand = gemm.shape, gemm.layout, operand_type(dtype, place)
        self.place, self.sets, self._groups = place, sets, gemm.groups
        generator = torch.Generator(place).manual_seed(seed)

        def stack(element: torch.dtype, *sides: int) -> torch.Tensor:
            size = math.prod(sides)
            padded = size + -size % (ALIGNMENT_BYTES // element.itemsize)
            whole = torch.empty(sets, padded, dtype=element, device=place)
            return whole[:, :size].view(sets, *sides)

        batch = (gemm.batch,) if gemm.batch > 1 else ()
        b_batch = (len(gemm.groups),) if gemm.groups else batch
        a = stack(operand, *batch, *((k, m) if layout == "tn" else (m, k)))
        b = stack(operand, *b_batch, *((n, k) if layout == "nt" else (k, n)))
        for matrices in a, b:
            _fill(matrices, generator)
        self.a, self.b = a.mT if layout == "tn" else a, b if layout == "nt" else b.mT
        self.c = stack(TYPES[dtype][1], *batch, m, n)
        self.kernel, self._multiply = operator or _operator(gemm, dtype, place)
        self._operands = list(zip(self.a, self.b.mT, self.c, strict=True))
        # The grouped operator makes its own outputs. Holding a rotation of them keeps them cold.
        self._outputs = deque(self.c, maxlen=sets)

    def multiply_once(self) -> None:
        a, b, c = self._operands[0]
        self._multiply(a, b, out=c)

    def enqueue(self, passes: int) -> None:
        for _ in range(passes):
            for a, b, c in self._operands:
                self._outputs.append(self._multiply(a, b, out=c))

    def synchronize(self) -> None:
        torch.get_device_module(self.place).synchronize()

    def run(self, count: int) -> float:
        self.synchronize()
        start = time.perf_counter()
        self.enqueue(count // self.sets)
        self.synchronize()
        return time.perf_counter() - start

    def poison(self) -> None:
        _poison(self._outputs[-1])

    def matrices(self) -> tuple[TorchMatrix, ...]:
        a, b, c = self.a[-1], self.b[-1], self._outputs[-1]
        return TorchMatrix(a, self._groups), TorchMatrix(b), TorchMatrix(c, self._groups)


class GraphProduct(TorchProduct):
    """A Product that events time, in CUDA graphs. The current stream must not be the default."""

    def __init__(self, clock: StreamClock, *product: Any) -> None:
        super().__init__(*product)
        self._clock = clock
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._last_outputs: dict[int, torch.Tensor] = {}  # of each graph

    def poison(self) -> None:
        for output in self._outputs[-1], *self._last_outputs.values():
            _poison(output)

    def graph(self, passes: int) -> torch.cuda.CUDAGraph:
        """The graph of so many passes over the sets, which is captured on first use."""
        if passes not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()  # `torch.cuda.graph` would also empty the allocator's cache
            try:
                self.enqueue(passes)
            finally:
                graph.capture_end()
            if passes * self.sets > 1:
                graph.replay()  # the first launch uploads it, which outlasts the head start
            self._graphs[passes], self._last_outputs[passes] = graph, self._outputs[-1]
        return self._graphs[passes]

    def run(self, count: int) -> float:
        most, passes = max(1, GRAPH_PRODUCTS // self.sets), count // self.sets
        lengths = [min(most, passes - done) for done in range(0, passes, most)]
        graphs = [self.graph(length) for length in lengths]
        self._outputs.append(self._last_outputs[lengths[-1]])
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.synchronize()
        stream = torch.cuda.current_stream().cuda_stream
        torch.cuda._sleep(HEAD_START_CYCLES)
        self._clock.start(stream)
        start.record()
        for graph in graphs:
            graph.replay()
        end.record()
        self._clock.stop(stream)
        end.synchronize()
        seconds = float(start.elapsed_time(end)) / 1e3
        self._clock.finish(stream, seconds)
        return seconds


def _poison(output: torch.Tensor) -> None:
    output.fill_(torch.nan if output.is_floating_point() else torch.iinfo(output.dtype).min)


def _fill(sets: torch.Tensor, generator: torch.Generator) -> None:
    first = sets[0]
    if first.dtype == torch.int8:
        first.random_(-127, 128, generator=generator)
    elif first.element_size() == 1:  # torch draws no fp8 numbers
        for part in first.view(-1).split(CHUNK_ELEMENTS):
            part.copy_(torch.randn(part.shape, generator=generator, device=first.device))
    else:
        first.normal_(generator=generator)
    sets[1:] = first


def _operator(gemm: Gemm, dtype: str, place: torch.device) -> NamedOperator:
    if gemm.groups:
        ends = torch.tensor([*accumulate(gemm.groups)], dtype=torch.int32, device=place)
        return "torch._grouped_mm", lambda a, b, out: torch._grouped_mm(a, b, offs=ends)
    if gemm.batch > 1:
        return "torch.bmm", torch.bmm
    if dtype == "int8":
        return "torch._int_mm", torch._int_mm
    if dtype == "fp8":
        one = torch.ones((), device=place)
        scaled = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
        return "torch._scaled_mm", scaled
    return "torch.mm", torch.mm
