"""A product's rotating sets of operands on an NVIDIA GPU."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fleetsearch.backends.base import Matrix
from fleetsearch.hardware.memory import MAX_SETS, cold_sets, gemm_traffic_bytes
from fleetsearch.records.results import Gemm
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.operands import matrix_ops
from fleetsearch_kernels.runtime.device import ALIGNMENT_BYTES, Gpu, round_up
from fleetsearch_kernels.runtime.driver import Launch
from fleetsearch_kernels.runtime.matrix import DeviceMatrix
from fleetsearch_kernels.timing.rotation import Rotation

# Given one set's A, B and C as they are stored, returns what enqueues their product on a stream.
Bind = Callable[[DeviceMatrix, DeviceMatrix, DeviceMatrix], Launch]


class OperandSets:
    """Copies of A, B and C in the arena: every set's A and B first, then every set's C.

    With groups, A and C hold the rows of all of them, and B is a batch with a matrix for each.
    """

    def __init__(self, gpu: Gpu, gemm: Gemm, dtype: str, row_alignment_bytes: int) -> None:
        def matrix(rows: int, columns: int, element: np.dtype) -> DeviceMatrix:
            pitch = round_up(columns * element.itemsize, row_alignment_bytes) // element.itemsize
            return DeviceMatrix(0, rows, columns, pitch, element, gemm.batch)

        self.gpu, self.gemm, self.dtype = gpu, gemm, dtype
        self._transposed = gemm.layout == "tn", gemm.layout != "nt", False
        (m, n, k), kind = gemm.shape, DTYPES[dtype]
        a = matrix(k, m, kind.operand) if self._transposed[0] else matrix(m, k, kind.operand)
        b = matrix(k, n, kind.operand) if self._transposed[1] else matrix(n, k, kind.operand)
        b = replace(b, batch=len(gemm.groups) or gemm.batch)
        c = matrix(m, n, kind.output)
        a_bytes, b_bytes, c_bytes = (round_up(x.size_bytes, ALIGNMENT_BYTES) for x in (a, b, c))
        count = min(MAX_SETS, cold_sets(gemm, dtype, gpu.l2_bytes))
        self._input_bytes, self._all_output_bytes = a_bytes + b_bytes, count * c_bytes
        inputs = gpu.claim(count * self._input_bytes + self._all_output_bytes)
        outputs = inputs + count * self._input_bytes
        self.sets = [
            (
                replace(a, address=inputs + i * self._input_bytes),
                replace(b, address=inputs + i * self._input_bytes + a_bytes),
                replace(c, address=outputs + i * c_bytes),
            )
            for i in range(count)
        ]

    def fill(self, seed: int) -> None:
        """Make the first set's A and B, and copy them to the others."""
        a, b, _ = self.sets[0]
        deviation = matrix_ops.operand_deviation(a.element, self.gemm.shape.k)
        keys = np.random.SeedSequence(seed % 2**64).generate_state(2, np.uint64)
        for matrix, key in zip((a, b), keys.tolist(), strict=True):
            matrix_ops.fill(self.gpu, matrix, key, deviation=deviation, tf32=self.dtype == "tf32")
        filled = 1
        while more := min(filled, len(self.sets) - filled):
            self.gpu.copy(self.sets[filled][0].address, a.address, more * self._input_bytes)
            filled += more

    def poison(self) -> None:
        c = self.sets[0][2]
        self.gpu.activate()
        matrix_ops.poison(self.gpu, c.address, self._all_output_bytes, c.element)

    def rotation(self, bind: Bind, most_sets: int | None = None) -> Rotation:
        """A pass over the sets. If they cannot push each other out of L2, it is emptied."""
        sets = self.sets[:most_sets]
        too_few = len(sets) * gemm_traffic_bytes(self.gemm, self.dtype) < 2 * self.gpu.l2_bytes
        return Rotation(self.gpu, [bind(*matrices) for matrices in sets], evict=too_few)

    def last_views(self) -> tuple[Matrix, ...]:
        groups = self.gemm.groups, (), self.gemm.groups
        stored = zip(self.sets[-1], self._transposed, groups, strict=True)
        return tuple(matrix_ops.MatrixView(self.gpu, *each) for each in stored)
