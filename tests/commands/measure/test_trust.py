"""Rows can be compared with each other, and what was measured is not lost."""

import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import fleetsearch
from fleetsearch.records.shape import Shape
from tests.modelled import BACKEND, Modelled

SIZES = {"m": "1024:4096:1024", "n": 1024, "k": 1024}
# Card 1 runs at half of card 0's 100 TFLOP/s. Sizes above M=3 wait while the file `slow` exists.
PROGRAM = """#!/bin/sh
echo "$2" >> calls
[ "$2" -gt 3 ] && [ -e slow ] && sleep 60
echo "{\\"seconds\\": $((2 * $2 * $3 * $4 * (1 + $1)))e-14}"
"""


@pytest.fixture
def command(folder):
    (folder / "card").write_text(PROGRAM)
    (folder / "card").chmod(0o755)
    return f"{folder}/card {{device}} {{m}} {{n}} {{k}}"


def test_a_program_on_a_slow_card_supplies_no_row(command):
    rows = fleetsearch.measure(**SIZES, command=command, slots=2)
    assert list(rows.tflops) == pytest.approx([100] * 4)
    assert ":1 (-50%)" in rows.attrs["notes"][-1]


@pytest.mark.parametrize("speeds", [[1, 0.5], [0.5, 1, 1], [1, 1, 1.2]])
def test_rows_come_from_cards_of_one_speed(model, speeds):
    rate = model(speeds=speeds).rate(Shape(1024, 1024, 1024), speeds.index(1))
    rows = fleetsearch.measure(**SIZES, backend=BACKEND, slots=len(speeds))
    assert list(rows.tflops) == pytest.approx([rate] * 4)
    assert "another speed were not used" in rows.attrs["notes"][-1]


@pytest.mark.parametrize("cards", [1, 3])
@pytest.mark.parametrize("wrong_m", [1024, 3072])
def test_a_kernel_that_is_wrong_on_one_shape_loses_only_that_row(model, cards, wrong_m):
    model(faults=[{"do": "wrong", "m": [wrong_m]}])
    rows = fleetsearch.measure(**SIZES, backend=BACKEND, slots=cards).set_index("m")
    assert list(rows.index[rows.seconds.isna()]) == [wrong_m]
    assert "checksums off" in rows.reason[wrong_m]
    assert rows.attrs["notes"] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_what_was_measured(folder, command, number):
    (folder / "slow").touch()
    calls = folder / "calls"
    words = "measure", "--m=1:50:1", "--n=64", "--k=64", "--out=rows.csv", "--command", command
    line = [sys.executable, "-m", "tests.inprocess", *words]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (calls.exists() and "4" in calls.read_text()):
            time.sleep(0.05)
        process.send_signal(number)
        printed = process.communicate()[0]
    rows = pd.read_csv("rows.csv")
    assert (process.returncode, len(rows)) == (128 + number, 50)
    assert list(rows.m[rows.seconds.notna()]) == [1, 2, 3]
    assert rows.reason.iloc[-1] == "interrupted"
    assert "more rows in the file" in printed


def signal_at(monkeypatch, m):
    prepare = Modelled.prepare

    def signalling(self, shape, layout, seed):
        if shape.m == m:
            monkeypatch.setattr(Modelled, "prepare", prepare)
            signal.raise_signal(signal.SIGTERM)
        return prepare(self, shape, layout, seed)

    monkeypatch.setattr(Modelled, "prepare", signalling)


def measuring(last_m, out):
    return "measure", f"--m=1:{last_m}:1", "--n=8", "--k=8", "--backend", BACKEND, "--out", out


def test_a_signal_during_the_warm_up_measures_and_writes_nothing(model, cli, folder, monkeypatch):
    device = model()
    signal_at(monkeypatch, 4096)
    cli(*measuring(5, "rows.csv"), status=143)
    assert not list(folder.glob("rows*"))
    assert [run for run in device.log() if run["shape"] and run["shape"][1] == 8] == []


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_stopped_run_never_replaces_a_fuller_file(model, cli, folder, monkeypatch, suffix):
    model()
    out = folder / f"rows{suffix}"
    cli(*measuring(6, out))
    whole = out.read_bytes()
    for name in "partial", "partial-2":
        signal_at(monkeypatch, 4)
        assert f"rows.{name}{suffix}" in cli(*measuring(20, out), status=143).stdout
        assert fleetsearch.compare(out, folder / f"rows.{name}{suffix}").products == 3
    assert out.read_bytes() == whole
    signal_at(monkeypatch, 10)
    cli(*measuring(20, out), status=143)
    assert fleetsearch.compare(out, out).products == 9
    cli(*measuring(2, out))  # a whole run replaces it, as was asked
    assert fleetsearch.compare(out, out).products == 2


def test_a_run_whose_last_card_fails_keeps_the_fuller_file(model, cli, folder):
    model()
    cli(*measuring(6, "rows.csv"))
    model(faults=[{"do": "ecc", "m": [3]}])
    assert "The new rows are in rows.partial.csv" in cli(*measuring(6, "rows.csv"), status=1).stdout
    counts = [pd.read_csv(name).seconds.count() for name in ("rows.csv", "rows.partial.csv")]
    assert counts == [6, 2]
