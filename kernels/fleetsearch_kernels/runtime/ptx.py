"""Inline PTX for numba.cuda. Importing this loads numba, so only kernel bodies import it."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
from llvmlite import ir

# Through importlib, because a type checker would find numba's own, older, numba.cuda.
cuda: Any = import_module("numba.cuda")
cgutils: Any = import_module("numba.cuda.cgutils")
types: Any = import_module("numba.cuda.types")
intrinsic: Any = import_module("numba.cuda.extending").intrinsic

# numba-cuda 0.30 looks this up on its first compile, and NumPy 2.5 has removed it.
vars(np).setdefault("row_stack", np.vstack)

REGISTER = {
    "h": types.int16,
    "r": types.int32,
    "l": types.int64,
    "f": types.float32,
    "d": types.float64,
}
TENSOR_MAP = types.CPointer(types.UniTuple(types.uint64, 16))

# Inlined before typing. A separately compiled device function would ask for the current GPU.
inline = cuda.jit(device=True, inline="always")


def ptx(text: str, out: str = "", ins: str = "", *, tied: bool = False, pure: bool = False) -> Any:
    """Make an intrinsic of inline PTX, with one letter of REGISTER for each operand.

    Operands count from $0, outputs first. Arguments are cast to their registers, tuples are
    flattened, and several outputs come back as a tuple. With `tied`, the leading arguments share
    the outputs' registers and take no numbers of their own; `ins` lists only the rest. `pure` lets
    the compiler move, merge or drop an instruction that touches no memory and no other thread.
    """
    reads = [*ins, *map(str, range(len(out)))] if tied else list(ins)
    # Text of several instructions may write an output before it has read every input.
    writes = [("=&" if text.count(";") > 1 else "=") + letter for letter in out]
    constraints = ",".join([*writes, *reads, *([] if pure else ["~{memory}"])])
    wanted = [REGISTER[letter] for letter in (out + ins if tied else ins)]
    results = [REGISTER[letter] for letter in out] or [types.void]
    result = types.BaseTuple.from_types(results) if len(out) > 1 else results[0]

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(_flatten(builder, args[0], signature.args[0]), wanted, strict=True)
        values = [context.cast(builder, value, kind, to) for (value, kind), to in given]
        if tied:
            values = values[len(out) :] + values[: len(out)]
        outs = [context.get_value_type(REGISTER[letter]) for letter in out] or [ir.VoidType()]
        returns = ir.LiteralStructType(outs) if len(outs) > 1 else outs[0]
        prototype = ir.FunctionType(returns, [value.type for value in values])
        asm = ir.InlineAsm(prototype, text, constraints, side_effect=not pure)
        # `convergent` stops LLVM from cloning a warp-wide instruction into divergent branches.
        call = builder.call(asm, values, attrs=("readnone",) if pure else ("convergent",))
        if len(out) > 1:
            parts = cgutils.unpack_tuple(builder, call, len(out))
            return context.make_tuple(builder, result, parts)
        return call if out else context.get_dummy_value()

    @intrinsic
    def instruction(_typing: Any, *args: Any) -> Any:
        return result(types.StarArgTuple.from_types(args)), lower

    return instruction


clock64 = ptx("mov.u64 $0, %clock64;", "l")  # this SM's cycles
globaltimer = ptx("mov.u64 $0, %globaltimer;", "l")  # nanoseconds
smid = ptx("mov.u32 $0, %smid;", "r")
nsmid = ptx("mov.u32 $0, %nsmid;", "r")  # above every smid, and perhaps above the number of SMs


def _flatten(builder: Any, value: Any, kind: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(kind, types.BaseTuple):
        for part in zip(cgutils.unpack_tuple(builder, value, len(kind)), kind, strict=True):
            yield from _flatten(builder, *part)
    else:
        yield value, kind


@intrinsic
def shared_base(_typing: Any) -> Any:
    """The address of dynamic shared memory, aligned to 1024 as the 128-byte swizzle requires."""

    def lower(_context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        if "smem" not in builder.module.globals:
            memory = ir.GlobalVariable(builder.module, ir.ArrayType(ir.IntType(8), 0), "smem", 3)
            memory.linkage, memory.align = "external", 1024
        return builder.ptrtoint(builder.module.globals["smem"], ir.IntType(32))

    return types.int32(), lower


def _annotate(builder: Any, key: str, value: Any) -> None:
    """Attach an NVVM property to the kernel being lowered."""
    module = builder.module
    entry = module.add_metadata([builder.function, ir.MetaDataString(module, key), value])
    cgutils.get_or_insert_named_metadata(module, "nvvm.annotations").add(entry)


def cluster_of(blocks: int) -> Any:
    """Make an intrinsic that fixes the cluster size, so that an ordinary launch forms clusters."""

    def lower(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        for axis, extent in zip("xyz", (blocks, 1, 1), strict=True):
            _annotate(builder, f"cluster_dim_{axis}", ir.IntType(32)(extent))
        return context.get_dummy_value()

    @intrinsic
    def declare(_typing: Any) -> Any:
        return types.void(), lower

    return declare


class _ByValue(ir.values.ArgumentAttributes):
    """Attributes that spell `byval` without the type, which NVVM's LLVM 7 parser rejects."""

    def _to_list(self, _type: Any) -> list[str]:
        return ["byval", "align 64"]


@intrinsic
def grid_constants(_typing: Any, *maps: Any) -> Any:
    """Make the kernel's leading parameters by-value tensor maps, and return their addresses."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = range(1, len(maps) + 1)  # argument 0 is numba's return slot, later dropped
        for number in numbers:
            builder.function.args[number].attributes = _ByValue()
        listed = builder.module.add_metadata([ir.IntType(32)(number) for number in numbers])
        _annotate(builder, "grid_constant", listed)
        pointers = cgutils.unpack_tuple(builder, args[0])
        addresses = [builder.ptrtoint(pointer, ir.IntType(64)) for pointer in pointers]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, len(maps))(types.StarArgTuple.from_types(maps)), lower
