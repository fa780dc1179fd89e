"""Both commands on the CUDA backends, over a stand-in driver."""

import json

from tests.cuda.test_end_to_end import install, two_cards  # noqa: F401
from tests.standin.child import needs_compiler

pytestmark = needs_compiler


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
