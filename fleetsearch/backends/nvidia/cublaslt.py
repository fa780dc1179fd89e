"""cuBLASLt's descriptors and calls, through nvmath's bindings.

cuBLAS is column-major, and so sees each of our matrices as its transpose. It is therefore asked
for C^T = B A^T: our B is its first operand, and our A its second.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from nvmath.bindings import cublasLt as lt
from nvmath.bindings.cublas import ComputeType, Operation

from fleetsearch.backends.nvidia.error_codes import cublas_fault_kind
from fleetsearch.backends.nvidia.operands import OperandSets
from fleetsearch.records.faults import FaultKind
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.runtime.driver import Launch, call
from fleetsearch_kernels.runtime.matrix import DeviceMatrix

# cudaDataType, by NumPy's names.
_DATA_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "int8": 3,
    "int32": 10,
    "bfloat16": 14,
    "float8_e4m3fn": 28,
}
_COMPUTE_TYPES = {
    "int8": ComputeType.COMPUTE_32I,
    "tf32": ComputeType.COMPUTE_32F_FAST_TF32,
    "fp64": ComputeType.COMPUTE_64F,
}
_TENSOR_CORE_FLAGS = 0xFE  # CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK


@dataclass(frozen=True)
class Algorithm:
    """One of cuBLASLt's ways to run a product."""

    name: str  # the same name on like devices means the same bits
    record: np.ndarray  # a cublasLtMatmulAlgo_t


def version() -> tuple[int, int, int]:
    number = lt.get_version()
    return number // 10000, number // 100 % 100, number % 100


@cache
def _handle() -> int:
    return int(lt.create())


class Matmul:
    """The descriptors of one problem. They last until the arena is next claimed."""

    def __init__(self, operands: OperandSets) -> None:
        gpu, dtype, layout = operands.gpu, operands.dtype, operands.gemm.layout
        self._gpu, self._kind, self._gemm = gpu, DTYPES[dtype], operands.gemm
        self._alpha_beta = np.array([1, 0], self._kind.accumulator)
        compute = _COMPUTE_TYPES.get(dtype, ComputeType.COMPUTE_32F)
        self._operation = lt.matmul_desc_create(compute, _DATA_TYPES[self._kind.accumulator.name])
        gpu.tenancy.callback(lt.matmul_desc_destroy, self._operation)
        for attribute, transposed in (
            (lt.MatmulDescAttribute.TRANSA, layout == "nt"),
            (lt.MatmulDescAttribute.TRANSB, layout == "tn"),
        ):
            value = np.int32(Operation.T if transposed else Operation.N)
            _set(lt.matmul_desc_set_attribute, self._operation, attribute, value)
        self._layouts = self._describe(*operands.sets[0])

    def _describe(self, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> list[int]:
        return [self._layout(matrix) for matrix in (b, a, c)]

    def _layout(self, matrix: DeviceMatrix) -> int:
        element = _DATA_TYPES[matrix.element.name]
        layout = lt.matrix_layout_create(element, matrix.columns, matrix.rows, matrix.pitch)
        self._gpu.tenancy.callback(lt.matrix_layout_destroy, layout)
        if matrix.batch > 1:
            attribute, describe = lt.MatrixLayoutAttribute, lt.matrix_layout_set_attribute
            stride = np.int64(matrix.rows * matrix.pitch)
            _set(describe, layout, attribute.BATCH_COUNT, np.int32(matrix.batch))
            _set(describe, layout, attribute.STRIDED_BATCH_OFFSET, stride)
        return int(layout)

    def _pointers(self, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> tuple[int, ...]:
        return a.address, b.address, c.address

    def _preferences(self) -> dict[int, np.generic]:
        attribute = lt.MatmulPreferenceAttribute
        room = np.uint64(self._gpu.workspace.size_bytes)
        wishes: dict[int, np.generic] = {attribute.MAX_WORKSPACE_BYTES: room}
        if self._kind.output != self._kind.accumulator:  # no split-K sums in the narrow type
            wishes[attribute.REDUCTION_SCHEME_MASK] = np.uint32(lt.ReductionScheme.COMPUTE_TYPE)
        return wishes

    def algorithms(self, most: int) -> list[Algorithm]:
        """The heuristics' suggestions, best first. It is empty if the problem is not supported."""
        preference = lt.matmul_preference_create()
        self._gpu.tenancy.callback(lt.matmul_preference_destroy, preference)
        for attribute, value in self._preferences().items():
            _set(lt.matmul_preference_set_attribute, preference, attribute, value)

        results, count = np.zeros(most, lt.matmul_heuristic_result_dtype), np.zeros(1, np.int32)
        first, second, output = self._layouts
        problem = _handle(), self._operation, first, second, output, output, preference
        out = results.ctypes.data, count.ctypes.data
        if not _supported(lt.matmul_algo_get_heuristic, *problem, most, *out):
            return []
        found = results[: count[0]]
        records = [record.copy() for record in found["algo"]["data_"][found["state"] == 0]]
        if self._kind.name == "fp32":
            records = [record for record in records if not _uses_tensor_cores(record)]
        return [Algorithm(_name(rank, record), record) for rank, record in enumerate(records)]

    def runs(self, algorithm: Algorithm, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> bool:
        """Launch once, outside any graph, which loads the kernel. False if it is refused."""
        return _supported(self.bind(algorithm, a, b, c), self._gpu.stream)

    def bind(
        self, algorithm: Algorithm, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix
    ) -> Launch:
        first, second, output = self._layouts
        alpha = self._alpha_beta.ctypes.data
        beta = alpha + self._alpha_beta.itemsize
        at_a, at_b, at_c = self._pointers(a, b, c)
        inputs = alpha, at_b, first, at_a, second, beta, at_c, output

        def launch(stream: Any) -> None:
            workspace = self._gpu.workspace
            how = algorithm.record.ctypes.data, workspace.address, workspace.size_bytes
            lt.matmul(_handle(), self._operation, *inputs, at_c, output, *how, int(stream))

        return launch


class GroupedMatmul(Matmul):
    """The descriptors of a grouped problem, whose sides and addresses are device tables."""

    def __init__(self, operands: OperandSets) -> None:
        heights = np.array(operands.gemm.groups)
        self._busy = np.flatnonzero(heights)  # the others are left out
        self._heights = heights[self._busy]
        self._tops = np.cumsum(self._heights) - self._heights
        self._tables: dict[int, tuple[int, ...]] = {}  # of addresses, by the set's C
        super().__init__(operands)

    def _describe(self, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> list[int]:
        layouts = []
        for matrix, rows in (b, b.rows), (a, self._heights), (c, self._heights):
            sides = np.empty((3, len(self._busy)), np.int32)
            sides[0], sides[1], sides[2] = matrix.columns, rows, matrix.pitch
            element, tables = _DATA_TYPES[matrix.element.name], map(self._upload, sides)
            layouts.append(int(lt.grouped_matrix_layout_create(element, len(self._busy), *tables)))
            self._gpu.tenancy.callback(lt.matrix_layout_destroy, layouts[-1])
        return layouts

    def _pointers(self, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> tuple[int, ...]:
        if c.address not in self._tables:
            tops = (a, self._tops), (b, self._busy * b.rows), (c, self._tops)
            addresses = (matrix.address + top * matrix.pitch_bytes for matrix, top in tops)
            self._tables[c.address] = tuple(map(self._upload, addresses))
        return self._tables[c.address]

    def _preferences(self) -> dict[int, np.generic]:
        attribute, (_, n, k) = lt.MatmulPreferenceAttribute, self._gemm.shape
        # The header says uint32, which the library refuses.
        return super()._preferences() | {
            attribute.GROUPED_DESC_D_AVERAGE_ROWS: np.int64(n),
            attribute.GROUPED_DESC_D_AVERAGE_COLS: np.int64(self._heights.mean()),
            attribute.GROUPED_AVERAGE_REDUCTION_DIM: np.int64(k),
        }

    def _upload(self, table: np.ndarray) -> int:
        address = int(call(cu.cuMemAlloc, table.nbytes))
        self._gpu.tenancy.callback(cu.cuMemFree, address)
        self._gpu.upload(address, table)
        return address


def _supported(function: Callable[..., None], *args: Any) -> bool:
    try:
        function(*args)
    except lt.cuBLASLtError as error:
        if cublas_fault_kind(error.status) is FaultKind.INFEASIBLE:
            return False
        raise
    return True


def _set(setter: Callable[..., None], descriptor: int, attribute: int, value: np.generic) -> None:
    held = np.array(value)
    setter(descriptor, attribute, held.ctypes.data, held.nbytes)


def _get(getter: Callable[..., None], record: np.ndarray, attribute: int, element: type) -> int:
    value: np.ndarray = np.zeros(1, element)
    written = np.zeros(1, np.uint64)
    getter(record.ctypes.data, attribute, value.ctypes.data, value.nbytes, written.ctypes.data)
    return int(value[0])


def _uses_tensor_cores(record: np.ndarray) -> bool:
    attribute = lt.MatmulAlgoCapAttribute.NUMERICAL_IMPL_FLAGS
    flags = _get(lt.matmul_algo_cap_get_attribute, record, attribute, np.uint64)
    return bool(flags & _TENSOR_CORE_FLAGS)


def _name(rank: int, record: np.ndarray) -> str:
    attribute = lt.MatmulAlgoConfigAttribute
    number, tile, split_k = (
        _get(lt.matmul_algo_config_get_attribute, record, each, np.int32)
        for each in (attribute.ID, attribute.TILE_ID, attribute.SPLITK_NUM)
    )
    tile_names = {int(each): each.name.removeprefix("TILE_").lower() for each in lt.MatmulTile}
    name = f"cublasLt choice {rank + 1}: algorithm {number}, tile {tile_names.get(tile, tile)}"
    return name + (f", split-K {split_k}" if split_k > 1 else "")
