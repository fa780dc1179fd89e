"""What no driver call tells the stand-in: which product is prepared, and when the host rests."""

from fleetsearch.backends.nvidia.cuda import CudaBackend
from fleetsearch.hardware.rests import Rests
from tests.standin import context

_prepare_gemm = CudaBackend.prepare_gemm


def install() -> None:
    CudaBackend.prepare_gemm = _announced
    CudaBackend.rests, CudaBackend.rest = Rests(lambda: context.active().host_s), _rest


def _announced(backend, gemm, seed):
    context.thread.preparing = gemm
    try:
        return _prepare_gemm(backend, gemm, seed)
    finally:
        context.thread.preparing = None


def _rest(_backend, seconds: float) -> None:
    context.active().host_s += seconds
