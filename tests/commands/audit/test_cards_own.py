"""What is judged of a card alone: floors, power, clock, history, memory, SMs and links."""

from dataclasses import replace

import pytest

from fleetsearch.commands.audit.verdicts.evidence import Standards
from fleetsearch.commands.audit.verdicts.judge import judge
from fleetsearch.records.audit import Audit, CardAudit, Series
from fleetsearch.records.device import Device
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.history import History
from fleetsearch.records.reading import Throttle
from fleetsearch.records.shape import Shape
from tests.commands.audit.fleets import (
    PCIE,
    Traits,
    audit_of,
    codes,
    last_of,
    reported,
    side_by_side,
    verdicts,
)

H100 = "NVIDIA H100 80GB HBM3"
MODULE = {"model": H100}


def links(*states, **counters):
    return {"nvlinks": [{"number": i, "active": on, **counters} for i, on in enumerate(states)]}


def rising(**counters):
    before = links(True, **dict.fromkeys(counters, 5))
    after = links(True, **{name: 5 + rise for name, rise in counters.items()})
    return Traits(history=before, history_after=after)


BAD_WORD = {"address": 0x7F00, "offset": 0, "expected": 0xF0, "found": 0xF4}
WRONG_SM = {"sm": 57, "kernels": ["bf16"], "wrong_tiles": 3, "tiles": 9, "expected": 1, "found": 3}


LONE_CARDS = [
    (Traits(history={"ecc_uncorrected": 12}), "fail", "ecc_uncorrected", "12 uncorrectable"),
    (Traits(history={"ecc_corrected": 9 * 10**9}), "warn", "ecc_corrected", "9000000000"),
    (Traits(history={"ecc_corrected": 3, "lifetime_ecc_uncorrected": 1}), "pass", None, ""),
    (Traits(history={"remap_pending": True}), "fail", "remap_pending", "pending"),
    (Traits(history={"remap_failed": True}), "fail", "remap_failed", "failed"),
    (Traits(history={"rows_remapped_uncorrected": 2}), "pass", None, ""),
    (Traits(history={"rows_remapped_uncorrected": 512}), "warn", "memory_worn", "512 rows"),
    (Traits(history={"pages_retired_corrected": 63}), "fail", "memory_worn", "63 pages"),
    (Traits(history={"unrepairable_memory": True}), "fail", "memory_unrepairable", "repair"),
    (Traits(history={"recovery_action": 4}), "fail", "recovery_action", "drain and reset"),
    (Traits(history={"recovery_action": 3}), "warn", "recovery_action", "peer-to-peer"),
    (Traits(history={"sram_threshold_exceeded": True}), "warn", "sram_errors", "SRAM"),
    (
        Traits(history={"retirement_pending": True}, health={"remap_pending": True}),
        "warn",
        "repair_pending",
        "page retirement",
    ),
    (Traits(history_after={"ecc_uncorrected": 1}), "fail", "ecc_uncorrected", "1 unc"),
    (Traits(history={"power_limit_w": 500}), "fail", "power_limit_low", "500 W, where the"),
    (Traits(history={"power_limit_w": 650}), "warn", "power_limit_low", "default is 700 W"),
    (Traits(history_after={"power_limit_w": 500}), "fail", "power_limit_low", "500 W"),
    (Traits(model={"clock_share": 0.17}), "fail", "clock_low", "340 MHz, 17% of its maximum"),
    (Traits(model={"clock_share": 0.55, "throttle": 2}), "fail", "clock_low", "1100 MHz"),
    (Traits(model={"clock_share": 0.2, "throttle": 4}), "fail", "clock_low", "400 MHz"),
    (Traits(model={"clock_share": 0.4, "throttle": 4}), "pass", "clock_low", "power cap"),
    (
        Traits(memory={"bad_reads": 2, "bad_bits": 4, "first_bad": BAD_WORD}),
        "fail",
        "memory_errors",
        "bits 0x0000000000000004, first at address 0x7f00",
    ),
    (Traits(memory={"tested_bytes": 0}), "pass", "not_tested", "only 0% of its memory"),
    (Traits(sms={"wrong_tiles": 3, "wrong_sms": [WRONG_SM]}), "fail", "sm_wrong", "SM 57 got"),
    (Traits(sms={"wrong_tiles": 1}), "fail", "sm_wrong", "no one SM"),
    (Traits(sms={"covered": [0, 1]}), "pass", "not_tested", "only 2 of its 132 SMs"),
    (Traits(link={"wrong_bytes": 7}), "fail", "link_errors", "7 bytes"),
    (Traits(link={"pcie": PCIE | {"width": 8}}), "pass", None, ""),
    (Traits(link={"to_host_gbs": 5}), "warn", "link_slow", "5 back"),
    (Traits(link={"to_host_gbs": 5, "pcie": None}), "pass", None, ""),
    (
        Traits(history={"pcie_replays": 900}, history_after={"pcie_replays": 990}),
        "warn",
        "link_replays",
        "90 PCIe replays",
    ),
    (Traits(history=links(True, False)), "pass", None, ""),
    (rising(crc_errors=0, replays=0), "pass", None, ""),
    (rising(crc_errors=3), "warn", "nvlink_errors", "3 CRC errors"),
    (rising(crc_errors=5000), "fail", "nvlink_errors", "5000 CRC errors"),
    (rising(recoveries=1), "fail", "nvlink_errors", "1 recoveries"),
]


@pytest.fixture(scope="module")
def loners():
    return side_by_side([[traits] for traits, *_ in LONE_CARDS], time=0.03)


@pytest.mark.parametrize("row", range(len(LONE_CARDS)), ids=lambda i: f"{i}-{LONE_CARDS[i][2]}")
def test_a_lone_card(loners, row):
    (card,), (_, verdict, code, words) = loners[row], LONE_CARDS[row]
    assert card.verdict == verdict, card.findings
    assert [each.code for each in card.findings] == ([code] if code else [])
    assert words in "".join(each.text for each in card.findings)


@pytest.mark.parametrize(
    ("traits", "found"),
    [
        ({"link": {"pcie": PCIE | {"width": 8}}}, {"link_degraded"}),
        ({"link": {"pcie": PCIE | {"generation": 3}}}, {"link_degraded"}),
        ({"history": links(True, False)}, {"nvlink_down"}),
        ({"history": links(False, False)}, set()),
    ],
)
def test_a_module_has_all_its_lanes_and_links(traits, found):
    assert codes(last_of(Traits(device=MODULE, **traits), min_tflops=1e-3)) == found


def test_a_card_with_less_of_a_link_than_like_cards_warns():
    bridged = Traits(history=links(True, True))
    odd = Traits(history=links(False, False), link={"pcie": PCIE | {"width": 8}})
    card = last_of(bridged, odd)
    assert (card.verdict, codes(card)) == ("warn", {"link_degraded", "nvlink_down"})


def test_a_broken_card_keeps_what_its_provider_asks_for():
    card = last_of(Traits(), Traits(health={"xids": (79,)}, history={"lifetime_ecc_corrected": 7}))
    past = card.history
    assert (past.serial, past.pci_address, past.vbios) == ("S1", "0000:01:00.0", "1")
    assert (past.power_limit_w, past.lifetime_ecc_corrected) == (700, 7)
    assert "--devices GPU-modelled-1" in card.reproduce


def test_an_error_that_the_memory_test_provokes_is_collected(monkeypatch):
    def provoke(tests, seconds):
        tests.traits.health = {"ecc_uncorrected": 1}

    monkeypatch.setattr("tests.commands.audit.fleets.AuditedTests.memory", provoke)
    assert codes(reported(Traits())) == {"hardware_fault"}


def test_a_test_that_cannot_run_leaves_its_card_untested(monkeypatch):
    monkeypatch.setattr("tests.commands.audit.fleets.AuditedTests.sms", lambda *_, **__: 1 / 0)
    card = reported(Traits())
    assert (card.verdict, card.reasons[0][:23]) == ("untested", "the SM test did not run")


def test_a_test_for_which_there_is_no_memory_is_named_and_counts_for_nothing(monkeypatch):
    def decline(*_):
        raise DeviceError(FaultKind.INFEASIBLE, "no pinned memory")

    monkeypatch.setattr("tests.commands.audit.fleets.AuditedTests.host_link", decline)
    card = reported(Traits())
    assert (card.verdict, card.remarks) == ("pass", ["not tested: host link"])


def test_whoever_caps_their_cards_states_their_own_floor():
    capped = Traits(history={"power_limit_w": 400}, model={"clock_share": 0.5})
    assert verdicts(audit_of([capped] * 2)) == ["fail"] * 2
    assert verdicts(audit_of([capped] * 2, min_tflops=0.01)) == ["warn"] * 2
    assert verdicts(audit_of([capped] * 2, min_tflops=0.02)) == ["fail"] * 2


def fleet(model, tflops, count=1, backend="cublas", side=8192, **record):
    series = Series(Shape(side, side, side), *[[]] * 6)
    rounds = {"rounds_tflops": [tflops] * 2, "rounds_start_s": [3, 6], "timeline": [series]}
    device = Device("", model, "fp16", "gpu", cache_bytes=2**25)
    cards = [
        CardAudit(replace(device, uuid=f"GPU-{i}"), "untested", tflops=tflops, **rounds, **record)
        for i in range(count)
    ]
    return judge(Audit(False, cards, backend=backend), Standards())


@pytest.mark.parametrize(
    ("model", "tflops", "count", "more", "verdict"),
    [
        (H100, 620, 1, {}, "pass"),
        ("NVIDIA H200", 653.6, 1, {}, "pass"),
        (H100, 500, 1, {}, "fail"),
        (H100, 500, 8, {}, "fail"),
        (H100, 500, 8, {"backend": "numba", "kernels": ["wgmma_fp16"]}, "fail"),
        (H100, 620, 8, {"rounds_gbs": [1400] * 2, "bandwidth_gbs": 1400}, "fail"),
        (H100, 620, 8, {"rounds_gbs": [2700] * 2, "bandwidth_gbs": 2700}, "pass"),
        ("NVIDIA GB300", 1500, 8, {"history": History(None, None, None, 500, 1400)}, "fail"),
        ("NVIDIA GH200 480GB", 620, 1, {"history": History(None, None, None, 700, 900)}, "warn"),
        ("Tesla T4", 22, 1, {}, "pass"),
        ("Tesla V100-PCIE-32GB", 45, 1, {}, "pass"),
        ("Tesla V100-SXM2-32GB", 55, 1, {}, "warn"),
        ("Tesla V100-SXM2-32GB", 45, 1, {}, "fail"),
        ("NVIDIA A100-PCIE-40GB", 150, 1, {}, "pass"),
        ("NVIDIA B200", 500, 1, {"backend": "numba", "kernels": ["mma_fp16"]}, "untested"),
        ("NVIDIA B200", 500, 8, {"backend": "numba", "kernels": ["mma_fp16"]}, "warn"),
    ],
)
def test_a_fleet_that_is_slow_all_over_does_not_pass(model, tflops, count, more, verdict):
    assert verdicts(fleet(model, tflops, count, **more)) == [verdict] * count


def test_the_summary_says_where_speed_could_not_be_judged():
    assert fleet(H100, 620).summary == "The audit passed: 1 pass."
    for audit in fleet("New GPU", 620, 8), fleet(H100, 500, side=2048), fleet("MI300X", 90):
        assert audit.summary.endswith("Speed was not judged against a floor.")
        assert audit.cards[0].device.model in audit.findings[0]


def test_the_power_cap_excuses_a_slow_clock_only_if_it_lasts():
    brief = Traits(model={"clock_share": 0.5}, throttled=[[0, 0.03, Throttle.POWER_CAP]])
    assert last_of(brief).verdict == "fail"
