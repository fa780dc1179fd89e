"""Audits through real Ray, the storage and the command line."""

import json
import shlex
import signal
import subprocess
import sys

import msgspec
import pytest

import fleetsearch
from fleetsearch.model.audit_records import Audit
from tests.audit.fleets import BACKEND, SHAPES, VARIABLE, Traits, audit_of

FLEET = "--local", "--backend", BACKEND, "--m", 32, "--n", 32, "--k", 32
PROGRAM = """case $1 in
  0) echo '{"seconds": 1.0}';; 1) echo '{"seconds": 1.25}';; *) echo '{"seconds": 0}';;
esac"""


def lines_by_card(done):
    rows = [line for line in done.stdout.splitlines() if " GPU-modelled-" in line]
    return {int(row.split()[1].rpartition(":")[2]): row for row in rows}


def test_a_wrong_and_a_hung_card_are_named_and_stored(model, cli, monkeypatch):
    model(tflops=1, faults=[{"do": "hang", "card": [3], "times": 1}])
    monkeypatch.setenv(VARIABLE, json.dumps({2: {"flip": [9, 0]}}))
    limits = "--time", 0.3, "--trial-timeout", 10, "--expect", 5
    done = cli("audit", *FLEET, "--slots", 4, *limits, "--name", "a", status=1)
    rows = lines_by_card(done)
    assert [rows[i].split()[0] for i in range(4)] == ["pass", "pass", "fail", "untested"], rows
    assert "output bits" in rows[2]
    assert "it hung" in rows[3]
    assert "Found 4 of the 5 cards expected." in done.stdout
    study = fleetsearch.load_study("a")
    stored = msgspec.convert(study.sections["audit"], Audit)
    assert (study.info.kind, stored.passed, stored.cards[2].verdict) == ("audit", False, "fail")
    assert (len(study.cards), len(study.measurements)) == (4, 4)
    assert [each.card for each in study.incidents if each.fault.kind == "hang"] == [
        "GPU-modelled-3"
    ]


def test_a_program_that_is_slow_on_one_device_and_gives_zero_on_another(cli):
    command = shlex.join(["sh", "-c", PROGRAM, "sh", "{device}"])
    done = cli("audit", "--local", "--command", command, "--slots", 3, "--json", status=1)
    audit = msgspec.json.decode(done.stdout, type=Audit)
    assert [card.verdict for card in audit.cards] == ["pass", "fail", "fail"]
    assert audit.cards[0].reasons == ["answers not checked"]
    assert (audit.cards[1].of_median, audit.load_s) == (pytest.approx(0.8), None)


def test_cards_that_never_open_are_listed_as_untested(model, cli):
    model(faults=[{"do": 222, "open": True}])
    done = cli("audit", *FLEET, "--json", status=1)
    (card,) = json.loads(done.stdout)["cards"]
    assert (card["verdict"], "222" in card["reasons"][0]) == ("untested", True)


def test_a_replayed_audit_is_labelled_and_serves_as_a_baseline(folder, cli):
    table = folder / "t.csv"
    table.write_text("m,n,k,seconds\n8,8,8,1e-9\n64,8,8,1e-9\n16,8,8,1e-9\n")
    first = fleetsearch.audit(table=table, local=True, name="first")
    assert (first.passed, *first.shapes.values()) == (True, [(64, 8, 8), (16, 8, 8)])
    table.write_text("m,n,k,seconds\n8,8,8,1e-12\n64,8,8,2e-9\n16,8,8,2e-9\n")
    done = cli("audit", "--local", "--table", table, "--baseline", "first", status=1)
    assert "50.0% below the baseline" in done.stdout
    assert "replay, not a measurement" in done.stdout
    assert "64x8x8, 16x8x8" in done.stdout
    with pytest.raises(fleetsearch.InputError, match="already"):
        fleetsearch.audit(table=table, local=True, name="first")


def test_ctrl_c_ends_a_burn_in_with_nothing_passed(model):
    model(tflops=1, sleep_s=0.2)
    words = [sys.executable, "-m", "fleetsearch", "audit", *map(str, FLEET), "--time=9000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*words, "--json"], **pipes) as process:
        assert any("warming up" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        audit = json.loads(process.communicate()[0])
    assert (process.returncode, audit["passed"]) == (130, False)
    assert audit["cards"][0]["reasons"][0] == "the audit was interrupted"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"expect": 0}, "--expect must be above 0"),
        ({"min_tflops": float("nan")}, "--min-tflops"),
        ({"time": 1e9}, "at most"),
        ({"m": 8}, "all of --m, --n and --k"),
        ({"m": "1:99:1", "n": 8, "k": 8}, "1 to 16 shapes"),
        ({"shapes": SHAPES, "study": "s"}, "not both"),
        ({"study": "s"}, "no database"),
        ({"name": ""}, "name"),
        ({"baseline": "absent"}, "is no file"),
        ({"baseline": "other.json"}, "is not an audit"),
        ({"baseline": "failed.json"}, "no card that passed"),
        ({"baseline": "good.json"}, "give --backend again"),
        ({"baseline": "good.json", "backend": "cpu"}, "do the same"),
        ({"baseline": "good.json", "backend": BACKEND, "dtype": "fp64"}, "do the same"),
        ({"baseline": "good.json", "backend": BACKEND, "shapes": [(8, 8, 8)]}, "other shapes"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(folder, options, words):
    (folder / "other.json").write_text('{"studies": []}')
    for name, card in {"good": Traits(), "failed": Traits(nan_runs=[1])}.items():
        encoded = msgspec.json.encode(audit_of([card]), enc_hook=float)
        (folder / f"{name}.json").write_bytes(encoded)
    with pytest.raises(fleetsearch.InputError, match=words):
        fleetsearch.audit(**options)
    assert not (folder / "fleetsearch.db").exists()
