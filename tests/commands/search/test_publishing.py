"""What makes a search's figures fit to publish: several types, versions and warnings."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

import fleetsearch
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.reading import Throttle
from fleetsearch.records.study import CardState
from tests.modelled import Modelled

BACKEND = f"{__name__}:Typed"
SIZES = {"m": "256:4096:256", "n": 1024, "k": 1024}
OPTIONS = [f"--backend={BACKEND}", *(f"--{side}={size}" for side, size in SIZES.items())]


class Typed(Modelled):
    """Twice as fast in fp8, with no int8. Its driver, and what ails card 1, are in variables."""

    def __init__(self, setup, index):
        if setup.dtype == "int8":
            raise DeviceError(FaultKind.SETUP, "it has no int8")
        super().__init__(setup, index)
        self.model.tflops *= 2 if setup.dtype == "fp8" else 1
        ailment = os.environ.get("AILMENT") if index == 1 else None
        self.model.throttle = Throttle.HARDWARE_THERMAL if ailment == "hot" else 0
        if ailment == setup.dtype == "fp8":
            self.model.faults = [{"do": "wrong", "times": 1}]

    def describe(self):
        versions = {"driver": os.environ.get("DRIVER", "580")}
        return replace(super().describe(), versions=versions, notes=("It is a slice.",))


def search(**options):
    return fleetsearch.search(**SIZES | {"backend": BACKEND, "trials": 4} | options)


def test_each_type_gets_a_study_in_the_same_workers_and_one_table_ends_the_run(model, cli):
    device = model(models=["A|B", "A|B", "C"])
    shown = cli("search", *OPTIONS, "--slots=3", "--dtype=bf16,fp8", "--trials=4", "--study=s")
    assert len({run["pid"] for run in device.log()}) == 3
    table = fleetsearch.export(rows="summary", out="table.md")
    assert list(table.study) == ["s", "s-c", "s-fp8", "s-fp8-c"]
    assert list(zip(table.model, table.dtype, table.cards, strict=True)) == [
        *(("A|B", "bf16", 2), ("C", "bf16", 1), ("A|B", "fp8", 2), ("C", "fp8", 1))
    ]
    assert list(table.burst / table.burst[0]) == pytest.approx([1, 1, 2, 2])
    printed = shown.stdout.partition("\nSummary\n")[2].splitlines()
    assert printed[3].split()[:6] == ["A|B,", "median", "of", "2", "fp8", "188.2"]
    assert (len(printed), printed[1].count("driver 580")) == (5, 1)
    lines = Path("table.md").read_text().splitlines()
    assert lines[2].startswith(r"| A\|B | 2 | bf16 | nt | TFLOP/s | 94.12 |")
    assert len({line.replace(r"\|", "").count("|") for line in lines}) == 1


def test_types_are_continued_in_any_order_and_a_study_keeps_its_own(model):
    model()
    search(dtype="fp8,bf16", study="s")
    again = search(dtype=["bf16", "fp8"], study="s", trials=6)
    assert [(each.name, each.info.dtype, len(each.trials)) for each in again] == [
        *(("s-bf16", "bf16", 6), ("s", "fp8", 6))
    ]
    (kept,) = search(study="s", trials=7)
    assert {each.dtype for each in kept.measurements} == {"fp8"}
    assert len(fleetsearch.export("s", rows="summary")) == 2


def test_a_study_keeps_its_backend(folder):
    Path("times.csv").write_text("m,n,k,seconds\n8,8,8,1\n")
    fleetsearch.search(table="times.csv", study="s")
    with pytest.raises(fleetsearch.InputError, match="used the replay backend"):
        fleetsearch.search(study="s")


@pytest.mark.parametrize("dtypes", ["int8,bf16,fp8", "bf16,int8,fp8"])
def test_a_type_that_the_cards_lack_is_named_and_costs_no_other(model, dtypes):
    model()
    with pytest.raises(fleetsearch.RunError, match=r"^int8: .*it has no int8") as error:
        search(dtype=dtypes, slots=2)
    assert [each.headline.burst.cards for each in error.value.results] == [2, 2]


def test_a_card_that_broke_in_one_type_stays_out_of_the_next(model):
    model(faults=[{"do": 214, "card": [1], "times": 1}])
    for study in search(dtype="bf16,fp8", slots=2):
        assert study.cards["GPU-modelled-1"].state == CardState.QUARANTINED
        assert study.headline.burst.cards == 1


def test_a_wrong_answer_in_a_later_type_marks_the_cards_earlier_figure(model, monkeypatch):
    model(speeds=[1, 1.01])
    monkeypatch.setenv("AILMENT", "fp8")
    search(dtype="bf16,fp8", slots=2)
    assert list(fleetsearch.export(rows="summary").flag_codes) == [
        *("wrong_card not_checked", "not_checked")
    ]


@pytest.mark.parametrize("options", [{"peak": 5}, {"backend": None, "command": "true {m}"}])
def test_what_suits_one_type_only_is_refused(options):
    with pytest.raises(fleetsearch.InputError, match=r"several"):
        search(dtype="bf16,fp8", **options)


def test_each_figure_keeps_the_driver_that_it_was_measured_with(model, cli, monkeypatch):
    model()
    search(study="s", trials=12)
    monkeypatch.setenv("DRIVER", "590")
    shown = cli("search", *OPTIONS, "--study=s", "--trials=16").stdout

    def drivers(rows):
        return list(fleetsearch.export("s", rows=rows).versions.str.extract(r"driver=([^;]+)")[0])

    assert drivers("trials") == ["580"] * 12 + ["590"] * 4
    assert (drivers("summary"), drivers("headline")) == (["580", "590"], ["580"] * 2 + ["590"] * 2)
    assert "\n\nMeasured with driver 590" in shown
    assert "12 trials were run with earlier versions" in shown
    assert "With driver 580" in fleetsearch.report("s").read_text()
    assert "s has figures of driver 580 and 590." in fleetsearch.compare("s", "s").notes
    search(study="s", trials=16)
    assert drivers("summary") == ["580", "590"]


def test_the_summary_holds_the_devices_notes_and_the_other_cards_warnings(model, cli, monkeypatch):
    model(speeds=[1, 0.9, 1.1])
    monkeypatch.setenv("AILMENT", "hot")
    shown = cli("search", *OPTIONS, "--slots=3", "--trials=4").stdout
    notes = [line for line in shown.splitlines() if line.startswith("Note: ")]
    assert (len(notes), notes[0]) == (2, "Note: It is a slice.")
    assert notes[1].endswith(":1, throttled: hardware thermal.")


def test_a_card_that_breaks_among_the_finalists_is_named_once(model, cli, monkeypatch):
    model()
    prepare = Typed.prepare_gemm

    def break_in_the_comparison(card, gemm, seed):
        if card.index == 1 and not gemm.stock_only:
            raise DeviceError(FaultKind.HARDWARE, "CUDA error 214", 214)
        return prepare(card, gemm, seed)

    monkeypatch.setattr(Typed, "prepare_gemm", break_in_the_comparison)
    shown = cli("search", *OPTIONS, "--slots=3", "--trials=4").stdout
    assert "left out" not in shown
    assert shown.count("quarantined, hardware") == 1
    assert "the median of 2 cards" in shown
