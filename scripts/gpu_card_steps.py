"""The steps of gpu_check.py for the audit's card tests. They assume a healthy, idle card."""

import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import TypeVar

import numpy as np
from gpu_run import Check, Checks, Run, Step

from fleetsearch.hardware.peaks import bandwidth_gbs
from fleetsearch.records.setup import Setup
from fleetsearch.worker import card_tests
from fleetsearch.worker.session import Session

T = TypeVar("T")
PLANTED_OFFSET, PLANTED_BITS = 1_234_568, 1 << 41


def _session() -> Session:
    session = Session(Setup("cublas"), 0)
    session.open()
    return session


def _timed(job: Callable[[], T | None]) -> tuple[T, float]:
    start, result = time.monotonic(), job()
    assert result is not None
    print(result, file=sys.stderr)
    return result, time.monotonic() - start


def _none(what: str, count: int) -> Check:
    return Check(what, count, most=0, is_speed=False)


def memory(run: Run) -> Checks:
    """Test all free memory, then find a bit that was flipped on purpose."""
    from fleetsearch_kernels.diagnostics import memory_sweep
    from fleetsearch_kernels.runtime.device import open_gpu

    session, gpu = _session(), open_gpu()
    gpu.load(memory_sweep.KERNELS)
    result, seconds = _timed(lambda: card_tests.memory(session))
    yield _none("bad reads", result.bad_reads)
    yield Check("share of the memory tested", result.tested_bytes / result.total_bytes, least=0.98)
    yield Check("seconds", seconds, most=4)
    if result.gbs and (peak_gbs := bandwidth_gbs(session.open()[1])):
        yield Check("share of the datasheet's bandwidth", result.gbs / peak_gbs, least=0.75, most=1)
    if run.small:  # the stand-in sweeps only where it has planted a fault itself
        return
    (pattern,) = memory_sweep.patterns(1)
    with memory_sweep.borrowed(gpu, 2**30) as chunks:
        address = chunks[0].address + PLANTED_OFFSET
        memory_sweep.sweep(gpu, chunks, None, pattern)
        gpu.upload(address, np.array([pattern.word(address) ^ PLANTED_BITS], np.uint64))
        errors, _ = memory_sweep.sweep(gpu, chunks, pattern, None)
    found = errors == [(chunks[0], 1, PLANTED_BITS, address, PLANTED_BITS)]
    yield Check("the flipped bit was found", int(found), least=1, is_speed=False)


def sms(run: Run) -> Checks:
    """Compare the bits of every SM, in every type."""
    session = _session()
    _, seconds = _timed(lambda: card_tests.sms(session, 0.0, every_type=not run.small))
    yield Check("seconds, with any compiling", seconds, most=10)
    result, seconds = _timed(lambda: card_tests.sms(session, every_type=not run.small))
    yield _none("wrong tiles", result.wrong_tiles)
    yield _none("SMs left out", result.sm_count - len(result.covered))
    yield Check("seconds", seconds, most=2)


def links(_run: Run) -> Checks:
    """Read the card's history, and copy to and from the host."""
    session = _session()
    history, seconds = _timed(lambda: card_tests.history(session))
    known = [value for value in asdict(history).values() if value is not None]
    yield Check("facts in the history", len(known), least=15)
    yield Check("active NVLinks", len([link for link in history.nvlinks or () if link.active]))
    yield Check("seconds to read it", seconds, most=1)
    link, seconds = _timed(lambda: card_tests.host_link(session))
    yield _none("wrong bytes", link.wrong_bytes)
    yield Check("GB/s to the device", link.to_device_gbs)
    yield Check("GB/s to the host", link.to_host_gbs)
    if link.pcie and link.pcie.gbs:
        share = min(link.to_device_gbs, link.to_host_gbs) / link.pcie.gbs
        yield Check("share of the PCIe link's rate", share, least=0.3, most=1, is_speed=False)
    yield Check("seconds to copy", seconds, most=1)


CARD_STEPS = {
    step.function.__name__: step for step in (Step(memory, 30), Step(sms, 40), Step(links, 20))
}
