"""The multiply-adds of one thread's part of a tile, for each family.

On tensor cores, one instruction takes 32 bytes of K whatever the type. Accumulators come in fours,
one for each 16 by 8 piece: two neighbouring columns of one row, then of the row 8 below.
"""

from typing import Any

from fleetsearch_kernels.dtypes import DType
from fleetsearch_kernels.gemm.device_code.instructions import block, letter, type_name, vector
from fleetsearch_kernels.gemm.variants import STEP_BYTES, Panel, Wgmma
from fleetsearch_kernels.runtime.ptx import ptx

SLICE_BYTES = 32
SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}  # by the swizzle's span in bytes, as PTX numbers them


def _names(types: DType) -> tuple[str, str, int]:
    """The accumulator's and the operands' names in PTX, and the K of one instruction."""
    operand = "tf32" if types.name == "tf32" else type_name(types.operand)
    return type_name(types.accumulator), operand, SLICE_BYTES // types.operand.itemsize


def _describe(name: str, panel: Panel, address: str, slice_index: int) -> list[str]:
    """Set a matrix descriptor for one slice of a panel. All offsets in it count 16 bytes.

    Its low word has the address, and from bit 16 the leading offset, which is the distance between
    a transposed panel's boxes. Its high word has the stride offset, which is the distance between
    groups of 8 rows, and from bit 30 the code of the swizzle.
    """
    span = panel.span_bytes
    swizzle, stride = SWIZZLE_CODES[span], 8 * span
    leading, slice_bytes = (panel.rows * span, 16 * span) if panel.transposed else (0, SLICE_BYTES)
    start = panel.offset_bytes + slice_index * slice_bytes
    return [
        f"add.s32 low, {address}, {leading >> 4 << 16 | start >> 4}",
        f"mov.b32 high, {swizzle << 30 | stride >> 4}",
        f"mov.b64 {name}, {{low, high}}",
    ]


def _wgmma_step(variant: Wgmma, a: str, b: str, add: str) -> list[str]:
    """`a` and `b` place the fixed and the free side, less their panels' offsets, in 16 bytes."""
    (sums, operand, k), n = _names(variant.types), variant.free // variant.parts
    panels = variant.roles
    opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{sums}.{operand}.{operand}"
    # No negation where the type has signs to flip, then the transpositions where it may have them.
    flags = "".join(", 1" if panel.transposed else ", 0" for panel in panels)
    options = {"s8": "", "e4m3": ", 1, 1", "tf32": ", 1, 1"}.get(operand, ", 1, 1" + flags)
    lines = [".reg .pred p", ".reg .b64 a, b", ".reg .b32 low, high", "wgmma.fence.sync.aligned"]
    for i in range(STEP_BYTES // SLICE_BYTES):
        lines += [
            *_describe("a", panels[0], a, i),
            *_describe("b", panels[1], b, i),
            f"setp.ne.b32 p, {1 if i else add}, 0",
            f"{opcode} {vector(range(n // 2))}, a, b, p{options}",
        ]
    return [*lines, "wgmma.commit_group.sync.aligned"]


def wgmma_start(variant: Wgmma) -> Any:
    """(acc, a, b, add) starts acc = (acc if add else 0) + 128 bytes of K."""
    count = variant.free // 2
    lines = _wgmma_step(variant, f"${count}", f"${count + 1}", f"${count + 2}")
    return ptx(block(lines), letter(variant.types.accumulator) * count, "rrr", tied=True)


def wgmma_alone(variant: Wgmma) -> Any:
    """(a, b) gives the finished sums of 128 bytes of K, for one part of the tile."""
    count = variant.free // 2 // variant.parts
    lines = _wgmma_step(variant, f"${count}", f"${count + 1}", "0")
    lines.append("wgmma.wait_group.sync.aligned 0")
    return ptx(block(lines), letter(variant.types.accumulator) * count, "rr")


def add(types: DType, count: int, part: int = 0, parts: int = 1) -> Any:
    """(acc, more) adds to one of several equal parts of the accumulators."""
    register, kind, size = letter(types.accumulator), type_name(types.accumulator), count // parts
    numbers = range(part * size, (part + 1) * size)
    lines = [f"add.{kind} ${number}, ${number}, ${count + i}" for i, number in enumerate(numbers)]
    return ptx(block(lines), register * count, register * size, tied=True, pure=True)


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
