"""Barriers, mbarriers, and the instructions by which lanes exchange values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.emulator.access import listed
from tests.emulator.errors import EmulationError
from tests.emulator.machine import LANE
from tests.emulator.memory import OFFSET_MASK, RANK_SHIFT
from tests.emulator.program import BLOCKED, Op, Run, instruction


@instruction("bar.warp.sync", "wgmma.fence", "setmaxnreg", whole_warp=True)
def meet(_op: Op) -> Run:
    return lambda _warp, _lanes: None


def _all_arrived(warp: Any, warps: list[Any], barrier: Any) -> bool:
    return all(
        other.passed[barrier] >= warp.passed[barrier] or other.live is None for other in warps
    )


@instruction("bar.sync", "barrier.sync", whole_warp=True)
def block_barrier(op: Op) -> Run:
    if len(op.operands) > 1:
        raise NotImplementedError(op.text)
    barrier = op.operands[0]

    def run(warp: Any, _lanes: np.ndarray) -> str | None:
        warp.passed[barrier] += not warp.waiting
        warp.waiting = not _all_arrived(warp, warp.block.warps, barrier)
        return BLOCKED if warp.waiting else None

    return run


@instruction("barrier.cluster.arrive", whole_warp=True)
def cluster_arrive(_op: Op) -> Run:
    return lambda warp, _lanes: warp.passed.update(["cluster"])


@instruction("barrier.cluster.wait", whole_warp=True)
def cluster_wait(_op: Op) -> Run:
    return lambda warp, _lanes: (
        None if _all_arrived(warp, warp.block.cluster.warps, "cluster") else BLOCKED
    )


@instruction("griddepcontrol.wait")
def wait_for_previous_kernel(_op: Op) -> Run:
    return lambda warp, _lanes: setattr(warp, "early", False)


@instruction("elect", whole_warp=True)
def elect(op: Op) -> Run:
    write = op.writer(op.operands[0][1])
    return lambda warp, lanes: write(warp, lanes, lanes.argmax() == LANE)


@instruction("shfl.sync", whole_warp=True)
def shuffle(op: Op) -> Run:
    writers = [op.writer(name) for name in listed(op.operands[0])]
    value, other, control = (op.reader(operand, "i4") for operand in op.operands[1:4])
    mode = op.parts[2]

    def run(warp: Any, lanes: np.ndarray) -> None:
        b, clamp, segment = other(warp) & 31, control(warp) & 31, control(warp) >> 8 & 31
        limit = LANE & segment | clamp & ~segment
        sources = {"up": LANE - b, "down": LANE + b, "bfly": LANE ^ b}
        source = sources.get(mode, LANE & segment | b & ~segment)
        valid = source >= limit if mode == "up" else source <= limit
        results = value(warp)[np.where(valid, source, LANE)], valid
        for write, result in zip(writers, results, strict=False):
            write(warp, lanes, result)

    return run


@instruction("vote.sync", whole_warp=True)
def vote(op: Op) -> Run:
    write, read = op.writer(op.operands[0]), op.reader(op.operands[1], bool)

    def run(warp: Any, lanes: np.ndarray) -> None:
        votes = read(warp)[lanes]
        ballot = np.uint32((1 << LANE[lanes][votes]).sum())
        results = {"all": votes.all(), "any": votes.any(), "ballot": ballot}
        write(warp, lanes, np.full(32, results[op.parts[2]]))

    return run


@dataclass
class MBarrier:
    count: int
    arrived: int = 0
    owed_bytes: int = 0
    phase: int = 0

    def update(self, arrivals: int, owed_bytes: int) -> None:
        self.arrived, self.owed_bytes = self.arrived + arrivals, self.owed_bytes + owed_bytes
        if self.arrived > self.count:
            raise EmulationError("too many arrivals in one phase")
        if self.arrived == self.count and self.owed_bytes == 0:
            self.arrived, self.phase = 0, self.phase ^ 1


def mbarrier_at(cluster: Any, address: int) -> MBarrier:
    block = cluster.blocks[address >> RANK_SHIFT]
    if not block.alive:
        raise EmulationError("signalled a block that has ended")
    if address & OFFSET_MASK not in block.mbarriers:
        raise EmulationError("used an mbarrier before it was initialised")
    return block.mbarriers[address & OFFSET_MASK]


@instruction("mbarrier.init")
def mbarrier_init(op: Op) -> Run:
    address, count = (op.reader(operand, "u4") for operand in op.operands)

    def run(warp: Any, lanes: np.ndarray) -> None:
        warp.block.shared.load(address(warp)[lanes].astype(int), 8)
        for at, expected in zip(address(warp)[lanes], count(warp)[lanes], strict=True):
            warp.block.mbarriers[int(at) & OFFSET_MASK] = MBarrier(int(expected))

    return run


@instruction("mbarrier.inval")
def mbarrier_invalidate(op: Op) -> Run:
    address = op.reader(op.operands[0], "u4")

    def run(warp: Any, lanes: np.ndarray) -> None:
        for at in address(warp)[lanes].tolist():
            del warp.block.mbarriers[at & OFFSET_MASK]

    return run


@instruction("mbarrier.arrive")
def mbarrier_arrive(op: Op) -> Run:
    address = op.reader(op.operands[1], "u4")
    owed = op.reader(op.operands[2] if "expect_tx" in op.parts else "0", "u4")

    def run(warp: Any, lanes: np.ndarray) -> None:
        for at, size in zip(address(warp)[lanes].tolist(), owed(warp)[lanes].tolist(), strict=True):
            mbarrier_at(warp.block.cluster, at).update(1, size)

    return run


@instruction("mbarrier.try_wait.parity")
def mbarrier_wait(op: Op) -> Run:
    write = op.writer(op.operands[0])
    address, parity = (op.reader(operand, "u4") for operand in op.operands[1:3])

    def run(warp: Any, lanes: np.ndarray) -> str | None:
        waits = zip(address(warp)[lanes].tolist(), parity(warp)[lanes].tolist(), strict=True)
        if any(mbarrier_at(warp.block.cluster, at).phase == phase for at, phase in set(waits)):
            return BLOCKED
        return write(warp, lanes, lanes)

    return run
