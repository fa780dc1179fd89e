"""Which CUDA extra fits the driver. Run as a script, it prints `cu12`, `cu13` or nothing.

The Makefile runs this before anything is installed, so it uses only the standard library. Its
folder is then first on `sys.path`, so it must import nothing that shares a name with a neighbour.
"""

import ctypes

OLDEST_CUDA = 12
NEWEST_CUDA = 13
_OLDEST_CAPABILITY_OF_CUDA_13 = (7, 5)


def fitting_extra(cuda_major: int, capabilities: list[tuple[int, int]]) -> str | None:
    """The newest extra that the driver can run and that still compiles for all these GPUs."""
    if cuda_major < OLDEST_CUDA:
        return None
    dropped = any(capability < _OLDEST_CAPABILITY_OF_CUDA_13 for capability in capabilities)
    return f"cu{OLDEST_CUDA if dropped else min(cuda_major, NEWEST_CUDA)}"


def local_extra() -> str | None:
    """The extra for this machine. None: no GPU, no working driver, or one that is too old."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    version, count = ctypes.c_int(), ctypes.c_uint()
    if (
        nvml.nvmlInit_v2()
        or nvml.nvmlSystemGetCudaDriverVersion(ctypes.byref(version))
        or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        or not count.value
    ):
        return None
    capabilities = []
    for index in range(count.value):
        handle, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        if not (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
            or nvml.nvmlDeviceGetCudaComputeCapability(
                handle, ctypes.byref(major), ctypes.byref(minor)
            )
        ):
            capabilities.append((major.value, minor.value))
    return fitting_extra(version.value // 1000, capabilities)


if __name__ == "__main__":
    print(local_extra() or "", end="")
