"""The memory, SM and host link tests as the audit's jobs, on the stand-in with planted faults."""

import sys

import numpy as np
import pytest

from fleetsearch.records.card_tests import BadWord, MemoryTest
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.history import PcieLink
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.worker import card_tests, work
from fleetsearch.worker.session import Session
from tests.standin import Card, Failure, Machine, context
from tests.standin.child import on_standin
from tests.standin.machine import current

MIB, GIB = 2**20, 2**30
SMALL = Shape(40, 48, 64)
OUT_OF_MEMORY, ECC_UNCORRECTABLE = 2, 214


def opened(backend="cublas"):
    session = Session(Setup(backend), 0, shapes=[SMALL])
    session.open()
    return session, current().cards[0]


def test_a_backend_without_these_tests_gives_none():
    session = Session(Setup("cpu"), 0)
    jobs = card_tests.history, card_tests.memory, card_tests.sms, card_tests.host_link
    assert [job(session) for job in jobs] == [None] * 4


@on_standin(Machine([Card.numbered(0, memory_bytes=5 * GIB)]))
def test_all_free_memory_is_tested_and_given_back():
    session, card = opened("numba")
    session.open()[0].gpu.release_arena()
    memory = context.active().memory
    free_bytes = memory.free_bytes
    assert work.trial(session, Gemm(SMALL)).checked  # what it took is tested too
    taken_bytes = free_bytes - memory.free_bytes
    healthy = card_tests.memory(session, seconds=1.0)
    assert 64 * MIB <= free_bytes - healthy.tested_bytes <= 66 * MIB + taken_bytes
    assert (healthy.total_bytes, healthy.patterns, healthy.held_back) == (5 * GIB, 3, "")
    assert (healthy.bad_reads, healthy.first_bad) == (0, None)
    assert healthy.gbs == pytest.approx(50, rel=0.01)
    assert memory.free_bytes >= healthy.tested_bytes + 64 * MIB
    assert work.trial(session, Gemm(SMALL)).checked

    # In the second and third chunks. Whichever its value, the pattern or its inverse shows it.
    last = healthy.tested_bytes - 8
    for value in 0, 1:
        card.planted["stuck_bits"] = [[last, 63, value], [3 * GIB + 24, 37, value]]
        bad = card_tests.memory(session)
        assert (bad.bad_reads >= 2, bad.bad_bits, bad.patterns <= 2) == (True, 2**63 | 2**37, True)
        assert isinstance(bad.first_bad, BadWord)
        assert (bad.first_bad.offset, bad.first_bad.bits) == (3 * GIB + 24, 2**37)
        assert bad.first_bad.found >> 37 & 1 == value


@on_standin()
def test_memory_that_others_need_or_take_is_no_fault():
    session, card = opened()
    session.open()[0].gpu.release_arena()
    memory = context.active().memory
    free_bytes = memory.free_bytes
    for facts, name, words in [
        (card.nvml, "display_active", "display"),
        (card.planted, "integrated", "host"),
    ]:
        facts[name] = True
        result = card_tests.memory(session, 0.1)
        assert 0 <= free_bytes // 2 - result.tested_bytes < 2 * MIB
        assert words in result.held_back
        del facts[name]
    card.processes = [4242, 7]
    assert "another process" in card_tests.memory(session, 0.1).held_back
    card.processes = [4242]  # any other is hidden, so that only the memory in use can tell
    assert not card_tests.memory(session, 0.1).held_back
    memory.size_bytes += 5 * GIB
    theirs = memory.allocate(5 * GIB)
    assert "another process" in card_tests.memory(session, 0.1).held_back
    del memory.blocks[theirs]
    memory.size_bytes -= 5 * GIB

    allocate = memory.allocate

    def taken_meanwhile(size_bytes):
        memory.size_bytes = GIB
        return allocate(size_bytes)

    memory.allocate = taken_meanwhile
    result = card_tests.memory(session, 0.1)
    assert (0 <= free_bytes - GIB - result.tested_bytes < 2 * MIB, result.bad_reads) == (True, 0)

    current().failures = [Failure(OUT_OF_MEMORY, "cuMemAlloc")]
    assert card_tests.memory(session) == MemoryTest(0, GIB, held_back="too little memory is free")

    current().failures = [Failure(ECC_UNCORRECTABLE, "cuMemcpyDtoHAsync")]
    assert session.run(card_tests.memory).kind is FaultKind.HARDWARE
    assert memory.free_bytes == free_bytes - GIB


@on_standin()
def test_the_host_link_is_timed_checked_and_read_under_load():
    session, card = opened()
    from tests.standin.extra_card_tests import pinned  # once the driver has loaded it

    assert card_tests.history(session).pcie == PcieLink(1, 16, 5, 16)
    card.planted["link_gbs"] = [55, 20]
    healthy = card_tests.host_link(session, 0.05)
    assert (healthy.to_device_gbs, healthy.to_host_gbs) == pytest.approx((55, 20), rel=0.01)
    assert (healthy.wrong_bytes, healthy.replays, healthy.pcie) == (0, 0, PcieLink(5, 16, 5, 16))
    assert not pinned

    card.planted, card.nvml = {"bad_copy": 7}, {"pcie": [3, 4]}
    narrow = card_tests.host_link(session, 0.3)
    assert (narrow.wrong_bytes, narrow.replays, narrow.pcie) == (1, 1, PcieLink(3, 4, 5, 16))
    assert narrow.to_host_gbs < narrow.pcie.gbs == pytest.approx(3.94)

    card.planted = {"coherent": True}  # a GH200, whose PCIe link is idle and narrow
    assert card_tests.host_link(session, 0.01).pcie is None


@on_standin(Machine([Card.numbered(0, sm_count=3, planted={"bad_sm": 2})]))
def test_a_lone_card_names_the_sm_that_is_always_a_little_wrong():
    session, card = opened()
    bad = card_tests.sms(session, 0.0, every_type=False)
    (wrong,) = bad.wrong_sms
    assert (wrong.sm, wrong.kernels, bad.covered) == (2, bad.kernels, (0, 1, 2))
    assert wrong.kernels[0].startswith("wgmma_bf16")
    assert 4 <= wrong.wrong_tiles == bad.wrong_tiles <= wrong.tiles == 8

    card.planted = {}
    healthy = card_tests.sms(session, 0.0, every_type=False)
    assert (healthy.tiles, healthy.wrong_tiles, healthy.covered) == (24, 0, (0, 1, 2))


@pytest.mark.exhaustive
@on_standin(Machine([Card.numbered(0, planted={"bad_sm": 0, "bad_lane": 5})]))
def test_sums_that_cancel_show_last_bits_that_rounding_to_bf16_hides():
    from fleetsearch_kernels.diagnostics import same_tiles

    gpu = opened()[0].open()[0].gpu
    product = same_tiles.SameTiles(gpu, same_tiles.marked_variants(gpu.capability)["bf16"])
    wrong_elements = []
    for seed in 0, 1:
        product.fill(seed)
        (_, _, good), (_, _, bad) = product.run(0)
        wrong_elements.append((good != bad).sum())
    plain, cancelling = wrong_elements
    assert plain < 10 < 500 < cancelling <= len(good) // 32


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("machine", "count"),
    [
        (Machine([Card.numbered(0)]), 7),
        (Machine([Card.numbered(0, name="NVIDIA A100-SXM4-80GB", capability=(8, 0))]), 6),
    ],
    ids=["Hopper", "Ampere"],
)
@on_standin()
def test_every_type_gives_right_and_equal_tiles(machine, count):
    from fleetsearch_kernels.diagnostics import same_tiles
    from tests.kernels.emulated import assert_product

    session, card = opened()
    result = card_tests.sms(session, 0.0)
    assert (len(result.kernels), result.covered, result.wrong_tiles) == (count, (0, 1), 0)

    card.planted["emulate"] = True
    gpu = session.open()[0].gpu
    for dtype, variant in same_tiles.marked_variants(gpu.capability).items():
        product = same_tiles.SameTiles(gpu, variant)
        a, b = product.fill(0)
        (sm, place, first), (other_sm, next_place, second) = product.run(3)
        assert (sm, place, other_sm, next_place) == (1, 3, 0, 4)
        assert np.array_equal(first, second)
        assert_product(dtype, a, b, first.view(variant.types.output).reshape(len(a), -1))


@pytest.mark.exhaustive
@on_standin()
def test_the_steps_of_gpu_check_hold_on_a_healthy_card():
    sys.path.insert(0, "scripts")
    from gpu_card_steps import CARD_STEPS, Run

    for step in CARD_STEPS.values():
        checks = list(step.function(Run(current().cards[0].uuid, small=True, out=None)))
        assert {check.met for check in checks if not check.is_speed} == {True}
