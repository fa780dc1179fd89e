"""The kind of fault that each error code of CUDA and cuBLAS stands for."""

from enum import IntEnum

from fleetsearch.records.faults import FaultKind


class CudaStatus(IntEnum):
    """The values of CUresult that need not poison a process. The runtime's are the same."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    STUB_LIBRARY = 34
    CALL_REQUIRES_NEWER_DRIVER = 36
    DEVICE_UNAVAILABLE = 46
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    NO_BINARY_FOR_GPU = 209
    ECC_UNCORRECTABLE = 214
    INVALID_PTX = 218
    NVLINK_UNCORRECTABLE = 220
    JIT_COMPILER_NOT_FOUND = 221
    UNSUPPORTED_PTX_VERSION = 222
    INSUFFICIENT_LOADER_VERSION = 227
    LAUNCH_OUT_OF_RESOURCES = 701
    NOT_SUPPORTED = 801
    SYSTEM_NOT_READY = 802
    SYSTEM_DRIVER_MISMATCH = 803
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804
    MPS_CONNECTION_FAILED = 805
    MPS_RPC_FAILURE = 806
    MPS_SERVER_NOT_READY = 807
    MPS_MAX_CLIENTS_REACHED = 808
    MPS_MAX_CONNECTIONS_REACHED = 809
    FABRIC_NOT_READY = 919


class CublasStatus(IntEnum):
    """The values of cublasStatus_t with which the library declines a product."""

    ALLOC_FAILED = 3
    INVALID_VALUE = 7
    ARCH_MISMATCH = 8
    NOT_SUPPORTED = 15


_INFEASIBLE = (
    CudaStatus.INVALID_VALUE,
    CudaStatus.OUT_OF_MEMORY,
    CudaStatus.LAUNCH_OUT_OF_RESOURCES,
    CudaStatus.NOT_SUPPORTED,
)
_HARDWARE = CudaStatus.ECC_UNCORRECTABLE, CudaStatus.NVLINK_UNCORRECTABLE
_BUSY = CudaStatus.DEVICE_UNAVAILABLE, CudaStatus.NO_DEVICE, CudaStatus.INVALID_DEVICE


def cuda_fault_kind(code: int) -> FaultKind:
    """The kind of a CUresult. The sticky errors and the unknown ones poison the process."""
    if code in _INFEASIBLE:
        return FaultKind.INFEASIBLE
    if code in _HARDWARE:
        return FaultKind.HARDWARE
    if code in _BUSY:
        return FaultKind.BUSY
    return FaultKind.SETUP if code in list(CudaStatus) else FaultKind.POISONED


def cublas_fault_kind(status: int) -> FaultKind:
    return FaultKind.INFEASIBLE if status in list(CublasStatus) else FaultKind.POISONED
