"""Audits through the command line and the storage."""

import json
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

import fleetsearch
from fleetsearch.records.audit import Audit
from fleetsearch.records.backend_traits import BUILT_IN
from fleetsearch.records.json_text import to_json
from tests.commands.audit.fleets import (
    BACKEND,
    SHAPES,
    VARIABLE,
    Traits,
    audit_of,
    installed,
    verdicts,
)
from tests.inprocess import in_process

FLEET = "--local", "--backend", BACKEND, "--m", 32, "--n", 32, "--k", 32
PROGRAM = """case $1 in
  0) echo '{"seconds": 1.0}';; 1) echo '{"seconds": 1.25}';; *) echo '{"seconds": 0}';;
esac"""


def lines_by_card(done):
    rows = [
        line
        for line in done.stdout.splitlines()
        if line.split()[2:3] and line.split()[2][:4] == "GPU-"
    ]
    return {int(row.split()[1].rpartition(":")[2]): row for row in rows}


@pytest.mark.ray
@pytest.mark.exhaustive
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
    assert audit.cards[0].remarks == ["answers not checked"]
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
    assert "50.0% below its own" in done.stdout
    assert "replay, not a measurement" in done.stdout
    assert "64x8x8, 16x8x8" in done.stdout
    with pytest.raises(fleetsearch.InputError, match="already"):
        fleetsearch.audit(table=table, local=True, name="first")


@pytest.fixture
def pretend(folder, monkeypatch):
    """The options for card.sh's scenario."""
    monkeypatch.setenv("CARD_LOG", str(folder))
    script = shlex.quote(str(Path(__file__).with_name("card.sh")))
    return lambda name: ("--local", "--command", f"{script} {name} {{device}} {{m}} {{n}} {{k}}")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("scenario", "seconds", "code"),
    [("late", 15, "turned_slow"), ("stutter", 8, "slow_repeatedly")],
)
def test_a_program_that_is_slow_part_of_the_time(cli, pretend, scenario, seconds, code):
    done = cli("audit", *pretend(scenario), "--slots", 2, "--time", seconds, "--json", status=1)
    good, slow = msgspec.json.decode(done.stdout, type=Audit).cards
    assert (good.verdict, slow.verdict, slow.findings[0].code) == ("pass", "fail", code)
    assert slow.reproduce.endswith('--command "$COMMAND"')
    assert "card.sh " not in slow.reproduce


def test_a_program_against_its_own_past(cli, pretend):
    cli("audit", *pretend("fast0"), "--slots", 3, "--name", "before")
    aged = cli("audit", *pretend("aged0"), "--slots", 3, "--baseline", "before", status=1).stdout
    assert "11.1% below its own 110.0 TFLOP/s" in aged
    assert "did not pass: 1 fail, 2 pass." in aged
    short = cli("audit", *pretend("healthy"), "--slots", 2, "--baseline", "before", status=1).stdout
    assert "-2) was in the baseline and is missing" in short
    assert "did not pass: 1 missing, " in short
    assert "Note on every card: answers not checked" in short


def test_no_gpu_is_a_failure_unless_the_cpu_was_asked_for(cli, monkeypatch):
    monkeypatch.setattr("fleetsearch.fleet.discovery.machine.local_gpus", list)
    done = cli("audit", "--local", "--expect", 1, "--name", "none", status=1)
    assert "No GPU was found" in done.stdout
    assert "did not pass: no GPU, 1 missing." in done.stdout
    assert not fleetsearch.audit(local=True).passed
    assert "No GPU was found" in Path(fleetsearch.report("none")).read_text()
    asked = cli("audit", "--local", "--backend=cpu", "--m=64", "--n=64", "--k=64", "--time=0.1")
    assert "CPU, not a GPU" in asked.stdout


def test_a_backend_that_falls_back_on_the_cpu_does_not_pass_for_a_gpu(cli, monkeypatch):
    on_the_cpu = replace(BUILT_IN["torch"], location=BUILT_IN["cpu"].location)
    monkeypatch.setitem(BUILT_IN, "torch", on_the_cpu)
    monkeypatch.setattr("fleetsearch.fleet.discovery.machine.find_spec", lambda _: True)
    assert "No GPU was found" in cli("audit", "--local", "--backend=torch", status=1).stdout


@pytest.mark.parametrize(
    "traits", [Traits(speed=0.8), Traits(flip=[0, 0]), Traits(memory={"bad_reads": 1})]
)
def test_the_command_to_reproduce_a_fault_does(cli, traits):
    cards = [Traits(), Traits(), traits]
    failed = audit_of(cards, shapes=SHAPES).cards[2]
    setup, command = failed.reproduce.split(" && ")
    subprocess.run(setup, shell=True, check=True)
    with installed(cards):
        again = json.loads(cli(*shlex.split(command)[1:], "--json", status=1).stdout)
    assert [card["verdict"] for card in again["cards"]][-1:] == ["fail"]
    assert again["shapes"] == {"Modelled GPU": [list(shape) for shape in SHAPES]}


def test_files_are_only_for_merging(cli):
    assert "files are for --merge" in cli("audit", "a.json", status=2).stderr
    assert "needs the files" in cli("audit", "--merge", status=2).stderr


def stored():
    try:
        return msgspec.convert(fleetsearch.load_study("burn").sections["audit"], Audit)
    except (fleetsearch.InputError, fleetsearch.RunError, KeyError):
        return Audit(False, [])


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGKILL, -9),
        pytest.param(signal.SIGTERM, 143, marks=pytest.mark.exhaustive),
        pytest.param(signal.SIGINT, 130, marks=pytest.mark.exhaustive),
        pytest.param(signal.SIGHUP, 129, marks=pytest.mark.exhaustive),
    ],
)
def test_a_burn_in_that_is_ended_leaves_its_evidence_and_no_pass(folder, number, status):
    cards, files = [Traits(), Traits(), Traits(flip=[0, 0])], ["a.json", "a.prom"]
    audit_of([Traits()] * 3, out=files)
    before = Path("a.json").read_text()
    words = [sys.executable, "-m", "tests.inprocess", "audit", *map(str, FLEET), "--slots=3"]
    words += ["--time=86400", "--name=burn", *(f"--out={name}" for name in files)]
    with installed(cards), subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        try:
            while not any(len(card.rounds_tflops) > 2 for card in stored().cards):
                assert process.poll() is None
                time.sleep(0.2)
        finally:
            process.send_signal(number)
    assert process.returncode == status
    beside = msgspec.json.decode(Path("a.unfinished.json").read_text(), type=Audit)
    for audit in stored(), beside:
        assert (audit.passed, audit.complete) == (False, False)
        assert verdicts(audit) == ["untested", "untested", "fail"]
        assert all(card.timeline and card.history.serial for card in audit.cards)
    assert Path("a.json").read_text() == before
    assert "fleetsearch_audit_passed 0.0" in Path("a.prom").read_text()
    assert "Not passed" in Path(fleetsearch.report("burn")).read_text()
    assert not fleetsearch.audit(merge="a.json").passed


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
        ({"out": "a.csv"}, "must end in .json or .prom"),
        ({"out": "nowhere/a.json"}, "cannot write"),
        ({"out": "other.prom"}, "it holds node_load1"),
        ({"merge": []}, "needs the files"),
        ({"merge": "good.json", "time": 5}, "runs nothing"),
        ({"merge": "good.json", "backend": "cpu"}, "runs nothing"),
        ({"merge": "good.json", "out": "./good.json"}, "one of the files to merge"),
        ({"baseline": "program.json"}, "needs --command"),
        ({"baseline": "cpu.json"}, "give --backend cpu"),
        ({"baseline": "absent"}, "is no file"),
        ({"baseline": "other.json"}, "is not an audit"),
        ({"baseline": "failed.json"}, "no card that passed"),
        ({"baseline": "good.json"}, "give --backend again"),
        ({"baseline": "good.json", "backend": "cpu"}, "do the same"),
        ({"baseline": "good.json", "backend": BACKEND, "dtype": "fp64"}, "do the same"),
        ({"baseline": "good.json", "backend": BACKEND, "shapes": [(8, 8, 8)]}, "other shapes"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(folder, earlier, options, words):
    for name, text in earlier.items():
        (folder / name).write_text(text)
    with pytest.raises(fleetsearch.InputError, match=words):
        fleetsearch.audit(**options)
    assert {path.name: path.read_text() for path in folder.iterdir()} == earlier


@pytest.fixture(scope="module")
def earlier():
    with in_process():
        good, failed = audit_of([Traits()]), audit_of([Traits(nan_runs=[1])])
    audits = {"good": good, "failed": failed, "cpu": replace(good, backend="cpu")}
    audits["program"] = replace(good, backend="command")
    files = {f"{name}.json": to_json(audit) for name, audit in audits.items()}
    return files | {"other.json": '{"studies": []}', "other.prom": "node_load1 0.5\n"}
