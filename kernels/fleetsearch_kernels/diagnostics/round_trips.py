"""Sending the same data to the device and back, between pinned buffers."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
from cuda.bindings import driver as cu

from fleetsearch_kernels.runtime.device import MIB, Gpu
from fleetsearch_kernels.runtime.driver import call

COPY_BYTES = 32 * MIB  # long enough that starting a copy hardly counts


class RoundTrips:
    """Copies to the device and back. Each trip sends what the last brought, so errors persist.

    It takes over the arena, and its host memory lasts until the arena is next claimed.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._device = gpu, gpu.claim(COPY_BYTES)
        self._sent, self._returned = _pinned(gpu.tenancy), _pinned(gpu.tenancy)
        self._sent.view(np.uint64)[:] = np.random.PCG64(0).random_raw(COPY_BYTES // 8)
        self._returned[:] = 0
        gpu.set_words(self._device, COPY_BYTES, 0)
        self._source = self._sent

    def run(self, count: int, meanwhile: Callable[[], None]) -> tuple[list[float], list[float]]:
        """The seconds of each copy to the device, and of each back.

        `meanwhile` is called once all is queued.
        """
        stream, events = self._gpu.stream, self._gpu.events(2 * count + 1)
        call(cu.cuEventRecord, events[0], stream)
        for there, back in zip(events[1::2], events[2::2], strict=True):
            call(cu.cuMemcpyHtoDAsync, self._device, self._source.ctypes.data, COPY_BYTES, stream)
            call(cu.cuEventRecord, there, stream)
            call(cu.cuMemcpyDtoHAsync, self._returned.ctypes.data, self._device, COPY_BYTES, stream)
            call(cu.cuEventRecord, back, stream)
            self._source = self._returned
        meanwhile()
        self._gpu.synchronize()
        seconds = [call(cu.cuEventElapsedTime, *pair) / 1e3 for pair in pairwise(events)]
        return seconds[::2], seconds[1::2]

    def wrong_bytes(self) -> int:
        return int(np.count_nonzero(self._sent != self._returned))


def _pinned(owner: ExitStack) -> np.ndarray:
    address = int(call(cu.cuMemHostAlloc, COPY_BYTES, 0))
    owner.callback(cu.cuMemFreeHost, address)
    return np.ctypeslib.as_array((ctypes.c_uint8 * COPY_BYTES).from_address(address))
