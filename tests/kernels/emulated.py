"""The product's own launcher, run on the emulator, and what its answers are held to."""

import ctypes
import mmap
import re
import struct
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm.launch import Launcher
from fleetsearch_kernels.gemm.variants import Plan
from fleetsearch_kernels.runtime import driver
from fleetsearch_kernels.runtime.build import Kernel, build
from fleetsearch_kernels.runtime.matrix import DeviceMatrix
from tests import emulator

WORKSPACE_BYTES = 2**22
MAP_NORESERVE = 0x4000
FENCE = 0x7F  # as an operand's padding, NaN or huge in every type


def _encode(to, element, rank, address, sizes, strides, box, _steps, _interleave, swizzle, *_):
    sides = sizes[:rank], strides[: rank - 1], box[:rank]
    encoded = emulator.encode_tensor_map(element, address.value, *sides, swizzle)
    ctypes.memmove(to, encoded, len(encoded))
    return 0


@dataclass
class EmulatedGpu:
    arch: str
    sm_count: int = 2
    seed: int = 0
    forbid_bank_conflicts: bool = False
    edit: tuple[str, str] | None = None  # plants a bug: a pattern in the PTX, and what it becomes
    chip: emulator.Chip | None = None
    allocations: list[tuple[int, int]] = field(default_factory=list)
    constants: list[np.ndarray] = field(default_factory=list)

    def matrix(self, rows, columns, element, extra_pitch_bytes=16):
        """An array and its description. Memory between its rows is mapped only if touched."""
        row_bytes = -(-columns * element.itemsize // 16) * 16
        pitch_bytes = row_bytes + extra_pitch_bytes
        size = (rows - 1) * pitch_bytes + row_bytes
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
        np.ndarray((rows, row_bytes), np.uint8, memory, 0, (pitch_bytes, 1))[:] = FENCE
        array = np.ndarray((rows, columns), element, memory, 0, (pitch_bytes, element.itemsize))
        self.allocations.append((array.ctypes.data, size))
        pitch = pitch_bytes // element.itemsize
        return array, DeviceMatrix(array.ctypes.data, rows, columns, pitch, element)

    def load(self, kernel: Kernel):
        text = build(kernel, self.arch).ptx.read_text()
        if self.edit and not kernel.name.startswith("reduce"):
            text, count = re.subn(*self.edit, text)
            if not count:
                raise LookupError(f"{self.edit[0]} is not in {kernel.name}")

        def bind(grid, *args, early=True):
            params = [
                bytes(value) if letter == "T" else struct.pack({"r": "i", "l": "q"}[letter], value)
                for letter, value in zip(kernel.signature, args, strict=True)
            ]
            return lambda _stream: emulator.launch(
                text,
                grid,
                kernel.threads,
                kernel.shared_bytes,
                params,
                allocations=self.allocations,
                seed=self.seed,
                chip=self.chip,
                forbid_bank_conflicts=self.forbid_bank_conflicts,
                forbid_rows_outside=True,
            )

        resident = self.sm_count // kernel.cluster
        return SimpleNamespace(bind=bind, constant=self.constant, resident_clusters=resident)

    def constant(self, data):
        array, described = self.matrix(1, len(data), np.dtype(np.uint8))
        array[:] = np.frombuffer(data, np.uint8)
        self.constants.append(array)
        return described.address

    def bind(self, plan: Plan, *matrices, workspace_bytes=WORKSPACE_BYTES):
        self.workspace, described = self.matrix(1, workspace_bytes, np.dtype(np.uint8))
        launcher = Launcher(self.load, self.sm_count, described.address, workspace_bytes)
        library = SimpleNamespace(cuTensorMapEncodeTiled=_encode)
        with mock.patch.object(driver, "_library", return_value=library):
            return launcher.bind(plan, *matrices)

    def stored(self, values, extra_pitch_bytes):
        """Copy a matrix, or a batch of them, to the device."""
        *batch, rows, columns = values.shape
        flat = values.reshape(-1, columns)
        array, described = self.matrix(*flat.shape, values.dtype, extra_pitch_bytes)
        array[:] = flat
        return array, replace(described, rows=rows, batch=batch[0] if batch else 1)

    def multiply(self, plan: Plan, a_values, b_values, extra_pitch_bytes=16, groups=()):
        """Takes A[M,K] and B[N,K], or batches of them, and stores them in the variant's layout."""
        variant, sides = plan.variant, (*a_values.shape[:-1], b_values.shape[-2])
        (_a, a_at), (_b, b_at), (c, c_at) = (
            self.stored(values, extra_pitch_bytes)
            for values in (
                a_values.swapaxes(-1, -2) if variant.a_transposed else a_values,
                b_values.swapaxes(-1, -2) if variant.b_transposed else b_values,
                np.full(sides, 2**14, variant.types.output),
            )
        )
        self.bind(plan, a_at, b_at, c_at, variant.layout, groups)(None)
        gaps = np.ndarray((len(c) - 1, 16), np.uint8, c.base, c.strides[0] - 16, (c.strides[0], 1))
        assert not gaps.any(), "wrote between the rows of C"
        return c.reshape(sides)

    def check(self, plan: Plan, shape, extra_pitch_bytes=16, batch=1):
        """If the shape's M is a tuple, it holds each group's rows."""
        (m, n, k), dtype = shape, plan.variant.dtype
        groups = m if isinstance(m, tuple) else ()
        counts = groups or (m,) * batch
        a, b = operands(dtype, (sum(counts), len(counts) * n, k))
        b = b.reshape(-1, n, k)
        c = self.multiply(plan, a if groups else a.reshape(-1, m, k), b, extra_pitch_bytes, groups)
        ends = np.cumsum(counts)[:-1]
        for each in zip(np.split(a, ends), b, np.split(c.reshape(-1, n), ends), strict=True):
            assert_product(dtype, *each)


def operands(dtype, shape):
    (m, n, k), element = shape, DTYPES[dtype].operand
    rng = np.random.default_rng(shape)
    if dtype == "int8":
        return [rng.integers(-128, 128, (rows, k), element) for rows in (m, n)]
    return [rng.normal(size=(rows, k)).astype(element) for rows in (m, n)]


def assert_product(dtype, a, b, c):
    """C must be the exact product, but for rounding its sums and then itself."""
    types = DTYPES[dtype]
    if dtype == "tf32":  # truncated operands would be off by more than the slack below
        a, b = ((x.view("u4") + 0x1000 & 0xFFFFE000).view("f4") for x in (a, b))
    a, b = a.astype(np.float64), b.astype(np.float64)
    exact, slack = a @ b.T, 0.0
    if dtype != "int8":
        slack = 8 * np.finfo(types.accumulator).eps * (np.abs(a) @ np.abs(b).T)
        slack += float(ml_dtypes.finfo(types.output).eps) / 2 * np.abs(exact)
        slack += float(ml_dtypes.finfo(types.output).smallest_subnormal)
    wrong = ~(np.abs(c.astype(np.float64) - exact) <= slack)
    assert not wrong.any(), f"{wrong.sum()} wrong elements, the first at {np.argwhere(wrong)[0]}"
