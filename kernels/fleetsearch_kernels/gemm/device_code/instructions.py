"""Single instructions, each named after its entry in the PTX manual."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fleetsearch_kernels.runtime.ptx import ptx

# For each number type: its name in PTX, and the letter of the register that holds it.
_PTX_TYPES = {
    "bfloat16": ("bf16", "h"),
    "float16": ("f16", "h"),
    "float8_e4m3fn": ("e4m3", "h"),
    "int8": ("s8", "h"),
    "int32": ("s32", "r"),
    "float32": ("f32", "f"),
    "float64": ("f64", "d"),
}


def type_name(element: np.dtype) -> str:
    return _PTX_TYPES[element.name][0]


def letter(element: np.dtype) -> str:
    return _PTX_TYPES[element.name][1]


def vector(numbers: Iterable[int]) -> str:
    """The PTX for a vector operand: the names in braces."""
    return "{" + ", ".join(f"${number}" for number in numbers) + "}"


def block(lines: Iterable[str]) -> str:
    """Instructions in a scope of their own, so that they may declare registers."""
    return "{\n" + "".join(f"{line};\n" for line in lines) + "}"


def zeros(element: np.dtype, count: int) -> Any:
    lines = [f"mov.b{8 * element.itemsize} ${i}, 0" for i in range(count)]
    return ptx(block(lines), letter(element) * count, pure=True)


# Python's // and % would add fix-ups for signs and for zero, in 64 bits.
divide = ptx("div.u32 $0, $1, $2;", "r", "rr")
load_four = ptx("ld.global.nc.v4.b32 {$0, $1, $2, $3}, [$4];", "rrrr", "l")
from_lane0 = ptx("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "r", "r")
elect_one = ptx("{ .reg .pred p; elect.sync _|p, -1; selp.b32 $0, 1, 0, p; }", "r")
# Hides a main loop's count. For Blackwell, NVVM would unroll the loop and run out of registers.
count_down = ptx("sub.s32 $0, $1, 1;", "r", "r")

warp_sync = ptx("bar.warp.sync -1;")
block_sync = ptx("bar.sync 0;")
cluster_arrive = ptx("barrier.cluster.arrive.relaxed;")
cluster_wait = ptx("barrier.cluster.wait;")
mapa = ptx("mapa.shared::cluster.u32 $0, $1, $2;", "r", "rr")
wait_for_previous_kernel = ptx("griddepcontrol.wait;")
let_next_kernel_start = ptx("griddepcontrol.launch_dependents;")

mbarrier_init = ptx("mbarrier.init.shared::cta.b64 [$0], $1;", "", "rr")
mbarrier_init_fence = ptx("fence.mbarrier_init.release.cluster;")
mbarrier_expect = ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "", "rr")
mbarrier_arrive = ptx("mbarrier.arrive.shared::cluster.b64 _, [$0];", "", "r")
mbarrier_wait = ptx(
    "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }",
    "",
    "rr",
)

prefetch_tensor_maps = ptx(block(f"prefetch.tensormap [${i}]" for i in range(5)), "", "lllll")
tma_store = ptx(
    "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [$0, {$1, $2}], [$3];", "", "lrrr"
)
tma_store_commit = ptx("cp.async.bulk.commit_group;")
async_proxy_fence = ptx("fence.proxy.async.shared::cta;")
cp_async_commit = ptx("cp.async.commit_group;")


def tma_load(rank: int, *, multicast: bool) -> Any:
    """(shared address, map, `rank` coordinates, mbarrier, the blocks that a multicast reaches)."""
    opcode = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    operands = f"[$0], [$1, {vector(range(2, 2 + rank))}], [${2 + rank}]"
    if multicast:
        opcode, operands = f"{opcode}.multicast::cluster", f"{operands}, ${3 + rank}"
    return ptx(f"{opcode} {operands};", "", "rl" + "r" * rank + "rh")


def tma_store_wait(pending: int) -> Any:
    """Make the instruction that waits until all but `pending` stores have read their boxes."""
    return ptx(f"cp.async.bulk.wait_group.read {pending};")


def cp_async_wait(pending: int) -> Any:
    return ptx(f"cp.async.wait_group {pending};")


def wgmma_wait(pending: int, registers: str) -> Any:
    """Make the wait for wgmma. It passes the accumulators through, so no read moves above it."""
    return ptx(f"wgmma.wait_group.sync.aligned {pending};", registers, tied=True)


def setmaxnreg(direction: str, count: int) -> Any:
    return ptx(f"setmaxnreg.{direction}.sync.aligned.u32 {count};")
