"""Moves a thread's share of the operands: global to shared memory, and shared to registers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fleetsearch_kernels.dtypes import DType
from fleetsearch_kernels.gemm.device_code.instructions import block, letter, type_name, vector
from fleetsearch_kernels.gemm.variants import VECTOR_BYTES
from fleetsearch_kernels.runtime.ptx import ptx


def _vector_loads(opcode: str, element: np.dtype, offsets: Sequence[int]) -> list[str]:
    run = VECTOR_BYTES // element.itemsize
    opcode, address = f"{opcode}.v{run}.{type_name(element)}", f"${run * len(offsets)}"
    return [
        f"{opcode} {vector(range(i * run, (i + 1) * run))}, [{address}+{offset}]"
        for i, offset in enumerate(offsets)
    ]


def load_vectors(element: np.dtype, offsets: Sequence[int]) -> Any:
    """(shared address) gives the 16 bytes at each offset."""
    count = len(offsets) * VECTOR_BYTES // element.itemsize
    return ptx(block(_vector_loads("ld.shared", element, offsets)), letter(element) * count, "r")


def load_sums(element: np.dtype, count: int) -> Any:
    """(global address, existing) gives `count` elements if `existing` is positive, else zeros."""
    lines = [".reg .pred p", f"setp.gt.s32 p, ${count + 1}, 0"]
    lines += [f"mov.b{8 * element.itemsize} ${i}, 0" for i in range(count)]
    offsets = range(0, count * element.itemsize, VECTOR_BYTES)
    lines += _vector_loads("@p ld.global.cg", element, offsets)
    return ptx(block(lines), letter(element) * count, "lr")


def load_fragments(types: DType, rows: int, row_bytes: int) -> Any:
    """(the lane's address) gives one slice of `rows` rows, as mma wants it."""
    if types.name == "fp64":  # ldmatrix would part a double's halves between two lanes
        count = rows // 8
        lines = [f"ld.shared.f64 ${i}, [${count}+{8 * i * row_bytes}]" for i in range(count)]
        return ptx(block(lines), "d" * count, "r")
    count, opcode = rows // 4, "ldmatrix.sync.aligned.m8n8.x4.shared.b16"
    lines = [
        f"{opcode} {vector(range(i, i + 4))}, [${count}+{4 * i * row_bytes}]"
        for i in range(0, count, 4)
    ]
    if types.name == "tf32":  # mma itself would truncate
        lines += [f"cvt.rna.tf32.f32 ${i}, ${i}" for i in range(count)]
    return ptx(block(lines), "r" * count, "r")


def load_transposed_fragments(columns: int) -> Any:
    """(the lane's address) gives the same from a swizzled tile that has one row for each K."""
    count, opcode = columns // 4, "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16"
    lines = [".reg .b32 at"]
    for i in range(0, count, 4):
        lines += [f"xor.b32 at, ${count}, {8 * i}", f"{opcode} {vector(range(i, i + 4))}, [at]"]
    return ptx(block(lines), "r" * count, "r")


def copy_rows(rows: Sequence[int], shared_stride: int, *, ragged: bool, transposed: bool) -> Any:
    """(shared address, global address, pitch, rows in bounds) starts copying 16 bytes of each row.

    If `ragged`, a last argument says how much of K exists, in bytes or, if `transposed`, in rows,
    and the rest becomes zeros. Rows out of bounds are skipped: what they leave in shared memory
    reaches no sum that is stored.
    """
    lines = [".reg .pred p", ".reg .b64 at", ".reg .b32 size"]
    for i, row in enumerate(rows):
        if ragged and transposed:
            lines += [f"setp.gt.s32 p, $4, {row}", "selp.b32 size, 16, 0, p"]
        size = (", size" if transposed else ", $4") if ragged else ""
        lines += [
            f"mad.wide.s32 at, $2, {row}, $1",
            f"setp.gt.s32 p, $3, {0 if transposed else row}",
            f"@p cp.async.cg.shared.global.L2::128B [$0+{i * shared_stride}], [at], 16{size}",
        ]
    return ptx(block(lines), "", "rlrrr" if ragged else "rlrr")


def fetch_rows(types: DType, rows: Sequence[int], run: int, *, ragged: bool) -> Any:
    """(address, pitch, last row, existing) gives `run` elements of each row, or of the last row.

    If `ragged`, all but the first `existing` are zeros. If not, nothing is read unless `existing`
    is positive.
    """
    count, bits = len(rows) * run, 8 * types.operand.itemsize
    address, pitch, last, existing = (f"${count + i}" for i in range(4))
    lines = [".reg .pred p", ".reg .b32 row", ".reg .b64 at"]
    for i, row in enumerate(rows):
        lines += [f"min.s32 row, {last}, {row}", f"mad.wide.s32 at, {pitch}, row, {address}"]
        numbers = range(i * run, (i + 1) * run)
        if ragged:
            for j, number in enumerate(numbers):
                lines += [
                    f"mov.b{bits} ${number}, 0",
                    f"setp.gt.s32 p, {existing}, {j}",
                    f"@p ld.global.nc.b{bits} ${number}, [at+{j * bits // 8}]",
                ]
        else:
            lines += [
                f"setp.gt.s32 p, {existing}, 0",
                f"@p ld.global.nc.v{run}.b{bits} {vector(numbers)}, [at]",
            ]
    return ptx(block(lines), letter(types.operand) * count, "lrrr")


def stash_columns(types: DType, rows: Sequence[int], run: int, pitch_bytes: int) -> Any:
    """(shared address, what fetch_rows gave) stores it transposed, as the accumulator's type."""
    kind, size = type_name(types.accumulator), types.accumulator.itemsize
    widen = "mov" if types.operand == types.accumulator else f"cvt.{kind}"
    lines = [f".reg .{kind} wide"]
    for i, row in enumerate(rows):
        for j in range(run):
            lines += [
                f"{widen}.{type_name(types.operand)} wide, ${1 + i * run + j}",
                f"st.shared.{kind} [$0+{j * pitch_bytes + row * size}], wide",
            ]
    return ptx(block(lines), "", "r" + letter(types.operand) * len(rows) * run)
