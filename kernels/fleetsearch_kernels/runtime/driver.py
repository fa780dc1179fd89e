"""Loading and launching builds through the CUDA driver, in the calling thread's context."""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from cuda.bindings import driver as cu

from fleetsearch_kernels.runtime.build import Build
from fleetsearch_kernels.runtime.matrix import DeviceMatrix

Launch = Callable[[Any], None]  # enqueues its work on the stream that it is given

_EARLY_IN_GRAPHS = 12030  # the first driver whose graphs can hold a programmatic dependency
_ARGUMENTS = {
    "r": ctypes.c_int32,
    "l": ctypes.c_int64,
    "f": ctypes.c_float,
    "d": ctypes.c_double,
    "T": None,
}
_TF32 = cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
# Otherwise TMA only moves bits, so one type of each width serves all.
_ELEMENTS = {
    1: cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT32,
}
_SWIZZLES = {
    32: cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_32B,
    64: cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_64B,
    128: cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
}


class CudaError(RuntimeError):
    """A driver call failed. `code` is the CUresult, and `name` says which, and in what call."""

    def __init__(self, code: int, name: str) -> None:
        super().__init__(code, name)
        self.code, self.name = code, name

    def __str__(self) -> str:
        return f"{self.name} ({self.code})"


def call(function: Callable[..., tuple[Any, ...]], *args: Any) -> Any:
    """Call a cuda.bindings function. Return nothing, its one result, or a tuple of several."""
    status, *results = function(*args)
    if status:
        raise CudaError(int(status), f"{status.name} in {function.__name__}")
    return tuple(results) if len(results) > 1 else results[0] if results else None


class Function:
    """One build, loaded into the current context."""

    def __init__(self, build: Build) -> None:
        self.kernel = kernel = build.kernel
        self.module = call(cu.cuModuleLoadData, build.cubin.read_bytes())
        self.handle = call(cu.cuModuleGetFunction, self.module, kernel.name.encode())
        self._constants: dict[bytes, int] = {}
        if kernel.shared_bytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call(cu.cuFuncSetAttribute, self.handle, limit, kernel.shared_bytes)

    @cached_property
    def resident_clusters(self) -> int:
        """How many clusters run at once. Each must fit in one GPC, so some SMs may be left out."""
        config = self._config((1024 * self.kernel.cluster,))
        size = cu.CUlaunchAttribute()
        size.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        sides = size.value.clusterDim
        sides.x, sides.y, sides.z = self.kernel.cluster, 1, 1
        config.attrs, config.numAttrs = [size], 1
        return int(call(cu.cuOccupancyMaxActiveClusters, self.handle, config))

    @cached_property
    def _starts_early(self) -> bool:
        return self.kernel.early_start and call(cu.cuDriverGetVersion) >= _EARLY_IN_GRAPHS

    def constant(self, data: bytes) -> int:
        """The address of a copy on the device. A graph may hold it, so it is never freed."""
        if data not in self._constants:
            address = int(call(cu.cuMemAlloc, len(data)))
            call(cu.cuMemcpyHtoD, address, data, len(data))
            call(cu.cuCtxSynchronize)  # from pageable memory, the copy may still be on its way
            self._constants[data] = address
        return self._constants[data]

    def bind(self, grid: int | tuple[int, ...], *args: Any, early: bool = True) -> Launch:
        """Fix the grid, in blocks, and the arguments, which follow the kernel's signature.

        With `early`, a kernel that is written for it may start while the one before it ends.
        """
        kinds = tuple(_ARGUMENTS[letter] for letter in self.kernel.signature)
        for letter, value in zip(self.kernel.signature, args, strict=True):
            if letter == "r" and not -(2**31) <= value < 2**32:
                raise OverflowError(f"{value} does not fit an argument of {self.kernel.name}")
        values = tuple(
            int(value) if letter in "rl" else value
            for letter, value in zip(self.kernel.signature, args, strict=True)
        )
        config = self._config(grid if isinstance(grid, tuple) else (grid,))
        if early and self._starts_early:
            flag = cu.CUlaunchAttribute()
            flag.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            flag.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [flag], 1

        def launch(stream: Any) -> None:
            config.hStream = stream
            call(cu.cuLaunchKernelEx, config, self.handle, (values, kinds), 0)

        return launch

    def _config(self, grid: tuple[int, ...]) -> Any:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = map(int, (*grid, 1, 1)[:3])
        config.blockDimX, config.blockDimY, config.blockDimZ = self.kernel.threads, 1, 1
        config.sharedMemBytes = self.kernel.shared_bytes
        return config


class TensorMap(ctypes.Structure):
    """A matrix's description for TMA, as a kernel's argument."""

    _fields_ = (("opaque", ctypes.c_uint64 * 16),)


def tensor_map(
    matrix: DeviceMatrix,
    box_rows: int,
    box_bytes: int = 128,
    *,
    batched: bool = False,
    to_tf32: bool = False,
) -> TensorMap:
    """Describe a matrix to TMA, in boxes as wide as their swizzle. Outside it, loads give zeros.

    A batch is one tall matrix unless `batched` gives it a third coordinate. With `to_tf32`, loads
    round to the nearest tf32.
    """
    matrix, rank = (matrix, 3) if batched else (matrix.stacked, 2)
    # Rows that start inside a pair of sectors are up to 13% slower with the larger fetch.
    aligned, promotions = matrix.pitch_bytes % 64 == 0, cu.CUtensorMapL2promotion
    promotion = (
        promotions.CU_TENSOR_MAP_L2_PROMOTION_L2_256B
        if aligned
        else promotions.CU_TENSOR_MAP_L2_PROMOTION_L2_128B
    )
    # Through ctypes: the map must be 64-byte aligned, which cuda.bindings does not ensure.
    room = ctypes.create_string_buffer(256)
    encoded = TensorMap.from_buffer(room, -ctypes.addressof(room) % 128)
    status = _library().cuTensorMapEncodeTiled(
        ctypes.byref(encoded),
        int(_TF32 if to_tf32 else _ELEMENTS[matrix.element.itemsize]),
        rank,
        ctypes.c_void_p(matrix.address),
        (ctypes.c_uint64 * 3)(matrix.columns, matrix.rows, matrix.batch),
        (ctypes.c_uint64 * 2)(matrix.pitch_bytes, matrix.rows * matrix.pitch_bytes),
        (ctypes.c_uint32 * 3)(box_bytes // matrix.element.itemsize, box_rows, 1),
        (ctypes.c_uint32 * 3)(1, 1, 1),
        int(cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
        int(_SWIZZLES[box_bytes]),
        int(promotion),
        int(cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
    )
    if status:
        raise CudaError(status, f"{cu.CUresult(status).name} in cuTensorMapEncodeTiled")
    return encoded


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
