"""Matrix instructions. The fragment layouts are those of the PTX manual's figures."""

import re
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tests.emulator.access import listed, locator, store
from tests.emulator.copies import read_chunks, swizzled
from tests.emulator.errors import EmulationError
from tests.emulator.program import TYPES, Op, Run, instruction


@cache
def fragment(rows: int, columns: int, run: int) -> np.ndarray:
    """For each [register, lane, element], its flat place in a row-major matrix.

    A register covers 8 rows, each shared by 4 lanes that hold `run` neighbours. Registers go
    down the matrix first.
    """
    register, lane, element = np.ogrid[: rows * columns // (32 * run), :32, :run]
    across, down = divmod(register, rows // 8)
    return (down * 8 + lane // 4) * columns + (across * 4 + lane % 4) * run + element


@cache
def accumulators(rows: int, columns: int) -> np.ndarray:
    """For each [register, lane], its flat place: neighbouring columns are in two registers."""
    return fragment(rows, columns, 2).transpose(0, 2, 1).reshape(-1, 32)


def numbers(raw: np.ndarray, name: str) -> np.ndarray:
    """Operand bits as float64, which holds every product exactly. tf32 ignores 13 low bits."""
    if name == "tf32":
        return (raw.view("u4") & 0xFFFFE000).view("f4").astype(np.float64)
    return raw.view(TYPES[name]).astype(np.float64)


def _shape(op: Op) -> tuple[int, ...]:
    return tuple(map(int, re.search(r"m(\d+)n(\d+)k(\d+)", ".".join(op.parts)).groups()))


@instruction("mma.sync", whole_warp=True)
def mma(op: Op) -> Run:
    (m, n, k), (sum_name, name, *_) = _shape(op), (part for part in op.parts if part in TYPES)
    kind, word = TYPES[sum_name], np.dtype("u8" if name == "f64" else "u4")
    run_length = word.itemsize // TYPES[name].itemsize
    a, b, c = (
        [op.reader(register, read_as) for register in listed(operand)]
        for operand, read_as in zip(op.operands[1:], (word, word, kind), strict=True)
    )
    a_order, b_order = (
        fragment(rows, k, run_length).argsort(axis=None).reshape(rows, k) for rows in (m, n)
    )
    places = accumulators(m, n)

    def run(warp: Any, _lanes: np.ndarray) -> None:
        left = numbers(np.concatenate([read(warp) for read in a]), name)[a_order]
        right = numbers(np.concatenate([read(warp) for read in b]), name)[b_order]
        sums = (left @ right.T).ravel()[places] + [read(warp) for read in c]
        warp.registers.update(zip(op.operands[0], warp.computed(sums.astype(kind)), strict=True))

    return run


@instruction("ldmatrix", "stmatrix", whole_warp=True)
def move_matrices(op: Op) -> Run:
    """Lanes 8i to 8i+7 give the addresses of matrix i's rows, and register i holds it."""
    if "m8n8" not in op.parts:
        raise NotImplementedError(op.text)
    loading = op.parts[0] == "ldmatrix"
    names, address = op.operands if loading else op.operands[::-1]
    locate, giving = locator(op, address, 16), np.arange(32) < 8 * len(names)
    readers = [op.reader(name, "u4") for name in names]

    def turn(words: np.ndarray) -> np.ndarray:
        if "trans" not in op.parts:
            return words
        return (
            words.view("u2").reshape(-1, 8, 8).transpose(0, 2, 1).copy().view("u4").reshape(-1, 32)
        )

    def run(warp: Any, _lanes: np.ndarray) -> None:
        memory, addresses = locate(warp, giving)
        if loading:
            words = memory.load(addresses, 16).view("u4").reshape(-1, 32)
            warp.registers.update(zip(names, turn(words), strict=True))
        else:
            store(warp, memory, addresses, turn(np.array([read(warp) for read in readers])))

    return run


class Future:
    """A register that a wgmma will write. It can be moved, but not read before the wait."""

    __slots__ = ("index", "results")

    def __init__(self, results: list[np.ndarray], index: int) -> None:
        self.results, self.index = results, index

    def view(self, kind: Any) -> np.ndarray:
        if not self.results:
            raise EmulationError("an accumulator was read before wgmma.wait_group")
        return self.results[0][self.index].view(kind)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.view("u4"), name)

    def __array__(self, *_args: Any, **_options: Any) -> np.ndarray:
        return self.view("u4")


@lru_cache(maxsize=4096)
def described(descriptor: int, first: int, count: int, transposed: bool) -> np.ndarray:
    """The chunks that a matrix descriptor points to: 32 bytes of K, for `count` of M or N.

    They come as stored. The layouts are the canonical ones of the PTX manual and of CuTe's
    make_gmma_desc.
    """
    span = {1: 128, 2: 64, 3: 32}.get(descriptor >> 62)
    if not span or descriptor >> 49 & 7:
        raise NotImplementedError("only swizzles with no base offset are modelled")
    start, leading, stride = ((descriptor >> bit & 0x3FFF) << 4 for bit in (0, 16, 32))
    if not transposed:
        return swizzled(start + first // 8 * stride, count, 2, span, stride)
    spans = range(-(-2 * (first + count) // span))
    chunks = np.hstack([swizzled(start + i * leading, 16, span // 16, span, stride) for i in spans])
    return chunks[:, first // 8 : (first + count) // 8].copy()


@instruction("wgmma.mma_async", whole_warp=True)
def wgmma(op: Op) -> Run:
    (_, n, _), (sum_name, name, _) = _shape(op), (part for part in op.parts if part in TYPES)
    names, a, b, add, *modifiers = op.operands
    if isinstance(a, list) or modifiers[:2] not in ([], ["1", "1"]):
        raise NotImplementedError(op.text)
    turns = [each == "1" for each in modifiers[2:]] or [False, False]
    kind, places = TYPES[sum_name], accumulators(16, n)
    read_a, read_b, read_add = op.reader(a, "u8"), op.reader(b, "u8"), op.reader(add, bool)

    def run(warp: Any, lanes: np.ndarray) -> None:
        shared, results = warp.block.shared, []
        chunks = (
            described(int(read_a(warp)[0]), warp.index % 4 * 16, 16, turns[0]),
            described(int(read_b(warp)[0]), 0, n, turns[1]),
        )
        operands = [read_chunks(shared, each) for each in chunks]
        before = [warp.registers[register] for register in names] if read_add(warp)[0] else []

        def finish(_lanes: np.ndarray) -> None:
            left, right = (numbers(each, name) for each in operands)
            sums = (left.T if turns[0] else left) @ (right if turns[1] else right.T)
            for each, then in zip(chunks, operands, strict=True):
                if not np.array_equal(then, read_chunks(shared, each)):
                    raise EmulationError("shared memory changed while a wgmma was reading it")
            sums = sums.ravel()[places]
            if before:
                sums += [register.view(kind) for register in before]
            results.append(warp.computed(sums.astype(kind)))

        warp.groups["wgmma"].add(lanes, finish)
        warp.registers.update({each: Future(results, i) for i, each in enumerate(names)})

    return run
