"""The audit on the CUDA backends, over a stand-in driver."""

import copy
import json
import os
from unittest import mock

import pytest

import fleetsearch
from fleetsearch.backends.base import CardTests
from fleetsearch.worker import timing
from tests.backends.nvidia.test_end_to_end import install, two_cards  # noqa: F401
from tests.commands.audit.fleets import codes
from tests.inprocess import in_process
from tests.standin.child import needs_compiler, on_standin
from tests.standin.machine import FOLDER, Card, Machine, current

pytestmark = needs_compiler


@pytest.mark.exhaustive
def test_the_audit_compares_bits_and_reads_each_cards_own_sensors(install, cli):  # noqa: F811
    machine = two_cards()
    for card in machine.cards:
        card.name = "Stand-in"
    machine.cards[1].tflops /= 2
    install(machine)
    options = "--local", "--m=32", "--n=32", "--k=32", "--time=0.003", "--json"
    audit = json.loads(cli("audit", *options, status=1).stdout)
    good, slow = sorted(audit["cards"], key=lambda card: card["device"]["uuid"])
    assert (audit["backend"], good["verdict"], slow["verdict"]) == ("cublas", "pass", "fail")
    assert good["outputs"] == slow["outputs"] != []
    assert [card["reading"]["sm_clock_mhz"] for card in (good, slow)] == [1900, 1901]
    assert good["bandwidth_gbs"] > 0


def audited(**options):
    with in_process() as hosts:
        hosts.gpus = 1
        storage = f"sqlite:///{os.environ[FOLDER]}/a.db"
        return fleetsearch.audit(local=True, storage=storage, **options)


def small(**facts):
    return Machine([Card.numbered(0, l2_bytes=1024, tflops=0.0005, **facts)])


@pytest.mark.exhaustive
@on_standin(small())
def test_what_the_driver_says_of_a_card_decides_its_verdict():
    card, options = current().cards[0], {"shapes": [(32, 32, 32)], "time": 0.003, "quick": True}
    healthy = copy.deepcopy(vars(card))
    for facts, verdict, words in [
        ({}, "pass", ""),
        ({"ecc": [0, 12]}, "fail", "12 uncorrectable ECC errors"),
        ({"ecc": [9_000_000_000, 0]}, "warn", "9000000000 corrected ECC errors"),
        ({"recovery_action": 4}, "fail", "drain and reset"),
        ({"remapped": [0, 1, 1, 0]}, "fail", "row remap is pending"),
        ({"clock_mhz": 345}, "fail", "slow clock: 345 MHz"),
        ({"nvml": {"power_limit_w": 500}}, "fail", "power limit is 500 W"),
        ({"planted": {"bad_copy": 7}}, "fail", "came back wrong"),
    ]:
        vars(card).update(copy.deepcopy(healthy) | facts)
        (found,) = audited(**options, min_tflops=None if verdict == "fail" else 1e-6).cards
        assert (found.verdict, words in "".join(found.reasons)) == (verdict, True), found.findings
        assert found.history.serial


@pytest.mark.exhaustive
@on_standin(Machine([Card.h200()], compute=False))
def test_the_recorded_h200_passes_a_default_audit_and_a_slower_one_is_below_the_floor():
    # This machine computes nothing, so it has no answers and no tests of its parts.
    timing.check_product, timing.output_digest = lambda *_: True, lambda _: None
    probes = mock.patch("fleetsearch.backends.nvidia.cuda.CudaBackend.probe", return_value=None)
    with probes, mock.patch("fleetsearch.worker.card_tests._tests", return_value=CardTests()):
        healthy = audited()
        current().cards[0].tflops = 600  # which sustains 500
        slow = audited()
    (card,) = healthy.cards
    assert (healthy.summary, card.spells.count) == ("The audit passed: 1 pass.", 0), card.findings
    assert card.reading.sm_clock_mhz == pytest.approx(1370, abs=25)
    assert (slow.passed, codes(slow.cards[0])) == (False, {"rate_below_floor"})
