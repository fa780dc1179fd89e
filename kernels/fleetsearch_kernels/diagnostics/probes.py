"""The memory-bound operators that measure bandwidth: copy, add, row sum and three conversions."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from fleetsearch_kernels.operands import matrix_ops
from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.device import Gpu, round_up
from fleetsearch_kernels.runtime.matrix import DeviceMatrix
from fleetsearch_kernels.timing.rotation import Rotation

THREADS = 256
ROW_LENGTH = 1024
GRANULE = THREADS // 32 * ROW_LENGTH  # sizes are multiples of this: one block of the row sum
DEVIATION = 50.0  # so that the conversion to int8 both rounds and saturates
CHECKED_ELEMENTS = 2**22  # a larger output is checked in windows that total this many
WINDOWS = 16
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Operator:
    """How one memory-bound operator is launched and checked."""

    reference: Callable[..., np.ndarray]
    output: np.dtype = _FLOAT32
    inputs: int = 1
    inputs_per_output: int = 1
    tolerance: float = 0.0


OPERATORS = {
    "copy": Operator(lambda x: x),
    "add": Operator(np.add, inputs=2),
    "to_fp16": Operator(lambda x: x.astype(np.float16), np.dtype(np.float16)),
    "to_bf16": Operator(lambda x: x.astype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.bfloat16)),
    "to_int8": Operator(lambda x: np.rint(x).clip(-128, 127), np.dtype(np.int8)),
    "row_sum": Operator(
        lambda x: x.reshape(-1, ROW_LENGTH).sum(axis=1, dtype=np.float64),
        inputs_per_output=ROW_LENGTH,
        tolerance=1e-4 * DEVIATION,
    ),
}

_SOURCE = "fleetsearch_kernels.diagnostics.probe_kernels"
_NUMBERED = tuple(OPERATORS)
ELEMENTWISE, ROW_SUM = KERNELS = tuple(
    Kernel(name, f"{_SOURCE}:make_{name}", (THREADS, detail), signature, THREADS, blocks_per_sm=4)
    for name, detail, signature in [
        ("elementwise", _NUMBERED, "rlll"),
        ("row_sum", ROW_LENGTH, "ll"),
    ]
)


class DeviceProbe:
    """One operator on random input, which takes over the arena."""

    def __init__(self, gpu: Gpu, name: str, elements: int) -> None:
        self._gpu, self._operator = gpu, OPERATORS[name]
        self.elements = elements = round_up(max(elements, 1), GRANULE)
        input_bytes, output_bytes = 4 * elements, self._output_bytes(elements)
        self.bytes_moved = self._operator.inputs * input_bytes + output_bytes
        start = gpu.claim(self.bytes_moved)
        self._inputs = [start + i * input_bytes for i in range(self._operator.inputs)]
        self._output = start + self.bytes_moved - output_bytes

        for number, address in enumerate(self._inputs):
            matrix = DeviceMatrix(address, elements // ROW_LENGTH, ROW_LENGTH, ROW_LENGTH, _FLOAT32)
            matrix_ops.fill(gpu, matrix, key=number, deviation=DEVIATION)
        matrix_ops.poison(gpu, self._output, output_bytes, self._operator.output)
        if name == "row_sum":
            launch = gpu.function(ROW_SUM).bind(elements // GRANULE, start, self._output)
        else:
            arguments = _NUMBERED.index(name), start, self._inputs[-1], self._output
            launch = gpu.function(ELEMENTWISE).bind(elements // (8 * THREADS), *arguments)
        self._rotation = Rotation(gpu, [launch])

    def run(self, count: int) -> float:
        return self._rotation.time(count)

    def correct(self) -> bool:
        self._gpu.activate()
        if self.elements <= CHECKED_ELEMENTS:
            return self._agrees(0, self.elements)
        window = CHECKED_ELEMENTS // WINDOWS
        starts = np.linspace(0, (self.elements - window) // GRANULE, WINDOWS).astype(np.int64)
        return all(self._agrees(int(start) * GRANULE, window) for start in starts)

    def _agrees(self, first: int, count: int) -> bool:
        gpu, operator = self._gpu, self._operator
        inputs = [gpu.download(address + 4 * first, count, _FLOAT32) for address in self._inputs]
        expected = operator.reference(*inputs).astype(np.float64)
        address = self._output + self._output_bytes(first)
        found = gpu.download(address, len(expected), operator.output).astype(np.float64)
        return bool(expected.any() and np.all(np.abs(found - expected) <= operator.tolerance))

    def _output_bytes(self, elements: int) -> int:
        return elements // self._operator.inputs_per_output * self._operator.output.itemsize
