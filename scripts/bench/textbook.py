"""The floor: the shared-memory kernel of a first CUDA course, one element of C to a thread."""

from collections.abc import Callable

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm.arguments import Operands, Output
from fleetsearch_kernels.gemm.device_code.instructions import type_name
from fleetsearch_kernels.runtime.ptx import cuda, ptx, types


def make(dtype: str, side: int) -> Callable[..., None]:
    kind, size = type_name(DTYPES[dtype].operand), DTYPES[dtype].operand.itemsize
    # Numba's arrays have no bf16, so elements are converted as they are read and written.
    widen, narrow = ("mov", "mov") if size == 4 else ("cvt.f32", f"cvt.rn.{kind}")
    x, bits = f".reg .b{8 * size} x", f"b{8 * size}"
    load = ptx(f"{{ {x}; ld.global.{bits} x, [$1]; {widen}.{kind} $0, x; }}", "f", "l")
    store = ptx(f"{{ {x}; {narrow}.f32 x, $1; st.global.{bits} [$0], x; }}", "", "lf")
    padded = side + 1

    def gemm(operands: Operands, output: Output) -> None:
        a = cuda.shared.array((side, padded), types.float32)
        b = cuda.shared.array((side, padded), types.float32)
        y, x = divmod(cuda.threadIdx.x, side)
        top, left = cuda.blockIdx.y * side, cuda.blockIdx.x * side
        total = types.float32(0)
        for start in range(0, operands.depth_bytes, side * size):
            k = start + x * size
            a[y, x] = b[y, x] = 0
            if k < operands.depth_bytes and top + y < output.rows:
                a[y, x] = load(operands.a + (top + y) * operands.a_pitch_bytes + k)
            if k < operands.depth_bytes and left + y < output.columns:
                b[y, x] = load(operands.b + (left + y) * operands.b_pitch_bytes + k)
            cuda.syncthreads()
            for i in range(side):
                total += a[y, i] * b[x, i]
            cuda.syncthreads()
        if top + y < output.rows and left + x < output.columns:
            store(output.c + (top + y) * output.pitch_bytes + (left + x) * size, total)

    return gemm
