"""Loads, stores and atomics."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tests.emulator.errors import IllegalAddress
from tests.emulator.machine import ALL
from tests.emulator.memory import OFFSET_MASK, RANK_SHIFT, Memory
from tests.emulator.program import PARAMETER_WINDOW, Address, Op, Run, instruction
from tests.emulator.scalar import SIMPLE, elementwise

SHARED_WINDOW = 0x7D << 56  # where shared memory lies among generic addresses

Locate = Callable[[Any, np.ndarray], tuple[Memory, np.ndarray]]


def locator(op: Op, operand: Address, size: int, space: str | None = None) -> Locate:
    """Make a function from (warp, lanes) to a memory and the active lanes' addresses in it."""
    spaces = [part.split("::")[0] for part in op.parts]
    space = space or next((name for name in ("shared", "global") if name in spaces), None)
    if "local" in spaces or "const" in spaces:
        raise NotImplementedError(op.text)
    read, named = op.reader(operand, np.int64), operand.base in op.program.symbols

    def locate(warp: Any, lanes: np.ndarray) -> tuple[Memory, np.ndarray]:
        addresses = read(warp)
        if space == "shared" or (not space and addresses[lanes.argmax()] >= SHARED_WINDOW):
            addresses = (addresses & 0xFFFFFFFF) + (warp.block.base if named else 0)
            memory = warp.block.shared
            memory.check_banks(addresses, lanes, size)
        else:
            memory = warp.memory
        return memory, addresses if lanes is ALL else addresses[lanes]

    return locate


def store(warp: Any, memory: Memory, addresses: np.ndarray, rows: np.ndarray) -> None:
    memory.store(addresses, rows)
    if memory is warp.block.shared:
        memory.unfenced[(addresses & OFFSET_MASK) >> 4] = warp.index + 1


def spread(lanes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows of the active lanes as rows of all 32."""
    if lanes is ALL:
        return rows
    whole = np.zeros((32, *rows.shape[1:]), rows.dtype)
    whole[lanes] = rows
    return whole


def listed(operand: str | list[str]) -> list[str]:
    return operand if isinstance(operand, list) else [operand]


def parameter(warp: Any, address: int, size: int) -> bytes:
    index, offset = divmod(address - PARAMETER_WINDOW, 256)
    if not 0 <= index < len(warp.grid.params):
        raise IllegalAddress(f"{address:#x} is not a parameter")
    return warp.grid.params[index][offset : offset + size]


@instruction("ld.param")
def load_parameter(op: Op) -> Run:
    kind, write, read = op.types[-1], op.writer(op.operands[0]), op.reader(op.operands[1], "i8")

    def run(warp: Any, lanes: np.ndarray) -> None:
        value = parameter(warp, int(read(warp)[0]), kind.itemsize)
        write(warp, lanes, np.frombuffer(value * 32, kind))

    return run


@instruction("ld", "ldu")
def load(op: Op) -> Run:
    kind, writers = op.types[-1], [op.writer(name) for name in listed(op.operands[0])]
    size = kind.itemsize * len(writers)
    locate = locator(op, op.operands[1], size)

    def run(warp: Any, lanes: np.ndarray) -> None:
        memory, addresses = locate(warp, lanes)
        columns = spread(lanes, memory.load(addresses, size)).view(kind).T.copy()
        for write, column in zip(writers, columns, strict=True):
            write(warp, lanes, column)

    return run


@instruction("st")
def store_registers(op: Op) -> Run:
    kind = op.types[-1]
    readers = [op.reader(name, kind) for name in listed(op.operands[1])]
    locate = locator(op, op.operands[0], kind.itemsize * len(readers))

    def run(warp: Any, lanes: np.ndarray) -> None:
        store(warp, *locate(warp, lanes), np.array([read(warp) for read in readers]).T[lanes])

    return run


@instruction("atom", "red")
def atomic(op: Op) -> Run:
    kind = op.types[-1]
    result, address, *sources = op.operands if op.parts[0] == "atom" else ["_", *op.operands]
    updates = SIMPLE | {
        "exch": lambda _old, new: new,
        "cas": lambda old, expected, new: np.where(old == expected, new, old),
        "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    }
    update = next(updates[part] for part in op.parts if part in updates)
    locate, write = locator(op, address, kind.itemsize), op.writer(result)
    readers = [op.reader(source, kind) for source in sources]

    def run(warp: Any, lanes: np.ndarray) -> None:
        memory, addresses = locate(warp, lanes)
        values, before = np.array([read(warp)[lanes] for read in readers]), []
        for i in range(len(addresses)):
            before.append(memory.load(addresses[i : i + 1], kind.itemsize).view(kind)[0])
            memory.store(addresses[i : i + 1], update(before[-1], *values[:, i : i + 1]))
        write(warp, lanes, spread(lanes, np.concatenate(before)))

    return run


@instruction("cvta")
def convert_address(op: Op) -> Run:
    if "shared" not in op.parts:
        return elementwise(op, lambda address: address)
    if "to" in op.parts:
        return elementwise(op, lambda address: address & 0xFFFFFFFF)
    return elementwise(op, lambda address: address | SHARED_WINDOW)


@instruction("mapa")
def map_to_block(op: Op) -> Run:
    return elementwise(op, lambda address, rank: address & OFFSET_MASK | rank << RANK_SHIFT)
