"""The multiply-adds of one thread's part of a tile, for each family.

On tensor cores, one instruction takes 32 bytes of K whatever the type. Accumulators come in fours,
one for each 16 by 8 piece: two neighbouring columns of one row, then of the row 8 below.
"""

from typing import Any

from fleetsearch_kernels.dtypes import DType
from fleetsearch_kernels.gemm.device_code.instructions import block, letter, type_name, vector
from fleetsearch_kernels.ptx import ptx

SLICE_BYTES = 32


def _names(types: DType) -> tuple[str, str, int]:
    """The accumulator's and the operands' names in PTX, and the K of one instruction."""
    operand = "tf32" if types.name == "tf32" else type_name(types.operand)
    return type_name(types.accumulator), operand, SLICE_BYTES // types.operand.itemsize


def _wgmma_step(types: DType, n: int, a: str, b: str, add: str) -> list[str]:
    sums, operand, k = _names(types)
    opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{sums}.{operand}.{operand}"
    # No negation where the type has signs to flip, and no transposition where it could have one.
    options = {"s8": "", "e4m3": ", 1, 1", "tf32": ", 1, 1"}.get(operand, ", 1, 1, 0, 0")
    lines = [".reg .pred p", ".reg .b64 a, b", "wgmma.fence.sync.aligned"]
    for offset in range(0, 128, SLICE_BYTES):
        lines += [
            f"add.s64 a, {a}, {offset >> 4}",
            f"add.s64 b, {b}, {offset >> 4}",
            f"setp.ne.b32 p, {1 if offset else add}, 0",
            f"{opcode} {vector(range(n // 2))}, a, b, p{options}",
        ]
    return [*lines, "wgmma.commit_group.sync.aligned"]


def wgmma_start(types: DType, n: int) -> Any:
    """(acc, A's descriptor, B's, add) starts acc = (acc if add else 0) + 128 bytes of K."""
    count = n // 2
    lines = _wgmma_step(types, n, f"${count}", f"${count + 1}", f"${count + 2}")
    return ptx(block(lines), letter(types.accumulator) * count, "llr", tied=True)


def wgmma_alone(types: DType, n: int) -> Any:
    """(A's descriptor, B's) gives the finished sums of 128 bytes of K."""
    count = n // 2
    lines = _wgmma_step(types, n, f"${count}", f"${count + 1}", "0")
    lines.append("wgmma.wait_group.sync.aligned 0")
    return ptx(block(lines), letter(types.accumulator) * count, "ll")


def add(types: DType, count: int) -> Any:
    """(acc, more) gives their sums."""
    registers = letter(types.accumulator) * count
    lines = [f"add.{type_name(types.accumulator)} ${i}, ${i}, ${count + i}" for i in range(count)]
    return ptx(block(lines), registers, registers, tied=True, pure=True)


def _serpentine(rows: int, columns: int) -> list[tuple[int, int]]:
    """Neighbours in this order share an operand, which then comes from the reuse cache."""
    return [(i, columns - 1 - j if i % 2 else j) for i in range(rows) for j in range(columns)]


def mma(types: DType, m: int, n: int, instruction_m: int) -> Any:
    """(acc, A's fragments, B's) adds one slice of K to a warp's `m` by `n` sums."""
    sums, operand, k = _names(types)
    opcode = f"mma.sync.aligned.m{instruction_m}n8k{k}.row.col.{sums}.{operand}.{operand}.{sums}"
    register, per_8_rows = ("d", 1) if operand == "f64" else ("r", 2)
    count, a_count, b_count = m * n // 32, m // 8 * per_8_rows, n // 8 * per_8_rows
    height = instruction_m // 8
    lines = []
    for j, i in _serpentine(n // 8, m // instruction_m):
        first = (i * height // 2 * (n // 8) + j) * 4 + i * height % 2 * 2
        c = range(first, first + 2 * height)
        a = vector(count + i * height * per_8_rows + r for r in range(height * per_8_rows))
        b = vector(count + a_count + j * per_8_rows + r for r in range(per_8_rows))
        lines.append(f"{opcode} {vector(c)}, {a}, {b}, {vector(c)}")
    inputs = register * (a_count + b_count)
    return ptx(block(lines), letter(types.accumulator) * count, inputs, tied=True)


def outer_product(types: DType, m: int, n: int) -> Any:
    """(acc, a column of A, a row of B) adds their product to a thread's `m` by `n` sums."""
    register, kind, count = letter(types.accumulator), type_name(types.accumulator), m * n
    lines = [
        f"fma.rn.{kind} ${i * n + j}, ${count + i}, ${count + m + j}, ${i * n + j}"
        for i, j in _serpentine(m, n)
    ]
    return ptx(block(lines), register * count, register * (m + n), tied=True)
