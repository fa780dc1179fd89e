"""The process's one GPU: its facts, a stream, and memory that is allocated once and reused."""

import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache, cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from fleetsearch_kernels.runtime.build import Kernel, arch_of, build_all
from fleetsearch_kernels.runtime.driver import CudaError, Function, call
from fleetsearch_kernels.timing.cycle_counter import CycleCounter

ALIGNMENT_BYTES = 256  # of every allocation, and all that cuBLAS or TMA asks for
MIB = 2**20
LEAST_WORKSPACE_BYTES = 32 * MIB  # what cuBLAS recommends for Hopper
SPARE_DIVISOR, MOST_SPARE_BYTES = 8, 2048 * MIB  # of the free memory, kept out of the arena
_Attribute = cu.CUdevice_attribute


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Buffer:
    """Device memory that only grows. Growing it moves it and loses its contents."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.address = self.size_bytes = 0

    def reserve(self, size_bytes: int, limit_bytes: int = 0) -> int:
        """Return the address of at least `size_bytes`. Up to `limit_bytes`, growth doubles it."""
        if size_bytes > self.size_bytes:
            needed = round_up(size_bytes, 2 * MIB)
            generous = min(2 * self.size_bytes, limit_bytes)
            self.release()
            try:
                self._allocate(max(needed, generous))
            except CudaError as error:
                if error.code != cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY or generous <= needed:
                    raise
                self._allocate(needed)
        return self.address

    def release(self) -> None:
        if self.address:
            call(cu.cuStreamSynchronize, self._stream)
            call(cu.cuMemFree, self.address)
            self.address = self.size_bytes = 0

    def _allocate(self, size_bytes: int) -> None:
        self.address, self.size_bytes = int(call(cu.cuMemAlloc, size_bytes)), size_bytes


class Gpu:
    """Device 0 of those visible, in its primary context, which cuBLAS and torch use too.

    All work goes to `stream`, in order. `workspace` is scratch for whichever product is running:
    nothing in it survives from one product to the next, not even zeros.
    """

    def __init__(self) -> None:
        call(cu.cuInit, 0)
        self._device = call(cu.cuDeviceGet, 0)
        self.name: str = call(cu.cuDeviceGetName, 256, self._device).split(b"\0")[0].decode()
        self.is_mig_slice = "MIG" in self.name.split()
        # In CUDA 12, the call without _v2 gives every MIG slice its parent's UUID.
        identity = call(getattr(cu, "cuDeviceGetUuid_v2", cu.cuDeviceGetUuid), self._device)
        prefix = "MIG" if self.is_mig_slice else "GPU"
        self.uuid = f"{prefix}-{uuid.UUID(bytes=bytes(identity.bytes))}"
        self.capability = (
            self.attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self.attribute(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        )
        self.arch = arch_of(self.capability)
        self.sm_count = self.attribute(_Attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.l2_bytes = self.attribute(_Attribute.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)
        self.shared_bytes = self.attribute(  # the most that one block may ask for
            _Attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        )

        self._context = call(cu.cuDevicePrimaryCtxRetain, self._device)
        self.activate()
        self.stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.workspace = Buffer(self.stream)
        self.workspace.reserve(max(LEAST_WORKSPACE_BYTES, self.sm_count * MIB, 2 * self.l2_bytes))
        self.scratch = Buffer(self.stream)  # for the answer check
        self._arena = Buffer(self.stream)
        free_bytes, _ = call(cu.cuMemGetInfo)
        # The rest is left for the answer check, graphs, and the kernels that cuBLAS loads.
        self.arena_limit_bytes: int = free_bytes - min(
            free_bytes // SPARE_DIVISOR, MOST_SPARE_BYTES
        )
        self.tenancy = ExitStack()  # closed when the arena is next claimed
        self._functions: dict[Kernel, Function] = {}
        self._events: list[Any] = []
        self.timed_s = 0.0  # of all that has been timed

    @cached_property
    def cycle_counter(self) -> CycleCounter:
        return CycleCounter(self.capability, self.sm_count)

    def attribute(self, attribute: Any) -> int:
        return int(call(cu.cuDeviceGetAttribute, attribute, self._device))

    def activate(self) -> None:
        """Make the context current in the calling thread."""
        call(cu.cuCtxSetCurrent, self._context)

    def claim(self, size_bytes: int) -> int:
        """Take the arena from its last user, and return the address of `size_bytes` in it."""
        self.activate()
        self.tenancy.close()
        self.tenancy = ExitStack()
        return self._arena.reserve(size_bytes, self.arena_limit_bytes)

    def release_arena(self) -> None:
        """Give the arena's memory back to the driver."""
        self.claim(0)
        self._arena.release()

    def load(self, kernels: Iterable[Kernel]) -> None:
        """Compile, in parallel, and load those of the kernels that are not loaded yet."""
        self.activate()
        missing = dict.fromkeys(kernel for kernel in kernels if kernel not in self._functions)
        for build in build_all(missing, self.arch):
            self._functions[build.kernel] = Function(build)

    def function(self, kernel: Kernel) -> Function:
        if kernel not in self._functions:
            self.load([kernel])
        return self._functions[kernel]

    def events(self, count: int) -> list[Any]:
        """Timing events. Every caller gets the same ones."""
        while len(self._events) < count:
            self._events.append(call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DEFAULT))
        return self._events[:count]

    def synchronize(self) -> None:
        call(cu.cuStreamSynchronize, self.stream)

    def set_words(self, address: int, size_bytes: int, word: int) -> None:
        call(cu.cuMemsetD32Async, address, word, size_bytes // 4, self.stream)

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        call(cu.cuMemcpyDtoDAsync, to, source, size_bytes, self.stream)

    def upload(self, address: int, array: np.ndarray) -> None:
        array = np.ascontiguousarray(array)
        call(cu.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self.stream)
        self.synchronize()

    def download(self, address: int, count: int, element: np.dtype | type) -> np.ndarray:
        array: np.ndarray = np.empty(count, element)
        call(cu.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self.stream)
        self.synchronize()
        return array


@cache
def open_gpu() -> Gpu:
    """The one Gpu that all backends in this process share."""
    return Gpu()
