"""One product in torch: its rotating sets of operands, how they are timed, and how checked."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from fleetsearch.backends.base import Product, Vector
from fleetsearch.model.shape import Layout, Shape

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


class TorchMatrix:
    """A tensor as a Matrix. It stays on its device, and is widened a few rows at a time."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        # Apple's GPUs have no float64, but they share the host's memory.
        self._place = torch.device("cpu") if tensor.device.type == "mps" else tensor.device

    def _chunks(self) -> Iterator[tuple[int, torch.Tensor]]:
        rows = max(1, CHUNK_ELEMENTS // self.tensor.shape[1])
        for top in range(0, len(self.tensor), rows):
            yield top, self.tensor[top : top + rows].to(self._place)

    def times(self, vector: Vector) -> Vector:
        weights = torch.tensor(vector, device=self._place)
        return torch.cat([rows.double() @ weights for _, rows in self._chunks()]).cpu().numpy()

    def transposed_times(self, vector: Vector) -> Vector:
        weights = torch.tensor(vector, device=self._place)
        total = weights.new_zeros(self.tensor.shape[1])
        for top, rows in self._chunks():
            total += weights[top : top + len(rows)] @ rows.double()
        return total.cpu().numpy()

    def rows(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.stack([self.tensor[i].cpu().double().numpy() for i in indices.tolist()])

    def digest(self) -> int:
        """A sum with odd weights, modulo 2^64, so that no flipped bit can vanish."""
        total = 0
        for top, rows in self._chunks():
            bits = rows.contiguous().view(_SAME_SIZE[rows.element_size()]).flatten().long()
            places = torch.arange(len(bits), device=self._place) + top * rows.shape[1]
            total += int((bits * (2 * places + 1)).sum())
        return total % 2**64


class TorchProduct(Product):
    """Timed by the host's clock, so on an accelerator a short product shows Python's pace."""

    def __init__(
        self, place: torch.device, shape: Shape, layout: Layout, dtype: str, sets: int, seed: int
    ) -> None:
        (m, n, k), (operand, output) = shape, TYPES[dtype]
        self.place, self.sets = place, sets
        generator = torch.Generator(place).manual_seed(seed)

        def stack(rows: int, columns: int, element: torch.dtype) -> torch.Tensor:
            size = rows * columns
            padded = size + -size % (ALIGNMENT_BYTES // element.itemsize)
            whole = torch.empty(sets, padded, dtype=element, device=place)
            return whole[:, :size].view(sets, rows, columns)

        a = stack(k, m, operand) if layout == "tn" else stack(m, k, operand)
        b = stack(n, k, operand) if layout == "nt" else stack(k, n, operand)
        for matrices in a, b:
            _fill(matrices, generator)
        self.a, self.b = a.mT if layout == "tn" else a, b if layout == "nt" else b.mT
        self.c = stack(m, n, output)
        self.kernel, self._multiply = _operator(dtype, place)
        self._operands = list(zip(self.a, self.b.mT, self.c, strict=True))

    def multiply_once(self) -> None:
        a, b, c = self._operands[0]
        self._multiply(a, b, out=c)

    def enqueue(self, passes: int) -> None:
        for _ in range(passes):
            for a, b, c in self._operands:
                self._multiply(a, b, out=c)

    def synchronize(self) -> None:
        torch.get_device_module(self.place).synchronize()

    def run(self, count: int) -> float:
        self.synchronize()
        start = time.perf_counter()
        self.enqueue(count // self.sets)
        self.synchronize()
        return time.perf_counter() - start

    def poison(self) -> None:
        self.c.fill_(torch.nan if self.c.is_floating_point() else torch.iinfo(self.c.dtype).min)

    def matrices(self) -> tuple[TorchMatrix, ...]:
        return tuple(TorchMatrix(each[-1]) for each in (self.a, self.b, self.c))


class GraphProduct(TorchProduct):
    """Timed by events around CUDA graphs. The current stream must not be the default one."""

    def __init__(
        self, place: torch.device, shape: Shape, layout: Layout, dtype: str, sets: int, seed: int
    ) -> None:
        super().__init__(place, shape, layout, dtype, sets, seed)
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def _graph(self, passes: int) -> torch.cuda.CUDAGraph:
        if passes not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()  # `torch.cuda.graph` would also empty the allocator's cache
            try:
                self.enqueue(passes)
            finally:
                graph.capture_end()
            if passes * self.sets > 1:
                graph.replay()  # the first launch uploads it, which outlasts the head start
            self._graphs[passes] = graph
        return self._graphs[passes]

    def run(self, count: int) -> float:
        most = max(1, GRAPH_PRODUCTS // self.sets)
        whole, rest = divmod(count // self.sets, most)
        graphs = [self._graph(passes) for passes in [most] * whole + [rest] * bool(rest)]
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.synchronize()
        torch.cuda._sleep(HEAD_START_CYCLES)
        start.record()
        for graph in graphs:
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


def _fill(sets: torch.Tensor, generator: torch.Generator) -> None:
    first = sets[0]
    if first.dtype == torch.int8:
        first.random_(-127, 128, generator=generator)
    elif first.element_size() == 1:  # torch draws no fp8 numbers
        for rows in first.split(max(1, CHUNK_ELEMENTS // first.shape[1])):
            rows.copy_(torch.randn(rows.shape, generator=generator, device=first.device))
    else:
        first.normal_(generator=generator)
    sets[1:] = first


def _operator(dtype: str, place: torch.device) -> tuple[str, Callable[..., torch.Tensor]]:
    if dtype == "int8":
        return "torch._int_mm", torch._int_mm
    if dtype == "fp8":
        one = torch.ones((), device=place)
        scaled = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
        return "torch._scaled_mm", scaled
    return "torch.mm", torch.mm
