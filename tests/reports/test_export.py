"""Tables, and the files that both commands write."""

import csv
import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import fleetsearch
from fleetsearch import InputError, RunError
from fleetsearch.records.study import Trial
from fleetsearch.tables.result_files import MEASUREMENT_COLUMNS, measurement_row, write_table
from tests.reports import studies
from tests.reports.studies import AWKWARD, add_failure, audit, roofline, search, store

pytestmark = pytest.mark.usefixtures("folder")
READERS = {
    "csv": lambda path: pd.read_csv(
        path, converters={"seconds": lambda text: float(text or "nan")}
    ),
    "json": lambda path: pd.DataFrame(json.loads(Path(path).read_text())),
    "parquet": pd.read_parquet,
}


def test_a_row_has_the_listed_columns():
    (device,) = studies.devices(1)
    row = measurement_row(studies.measured(studies.WINNER, 700.0, device), device, {})
    assert tuple(row) == MEASUREMENT_COLUMNS
    assert (row["tflops_low"], row["tflops_high"]) == pytest.approx((697.2, 702.8))


@pytest.mark.parametrize("suffix", READERS)
def test_every_format_holds_the_exact_times(suffix):
    study = store(add_failure(search()))
    frame = fleetsearch.export(out=f"out.{suffix}")
    back = READERS[suffix](f"out.{suffix}")
    assert list(back)[:5] == ["m", "n", "k", "seconds", "tflops"]
    assert list(back) == list(frame)
    assert back.seconds[:60].tolist() == [each.seconds for each in study.measurements]
    assert back[["m", "n", "k"]].values.tolist() == [list(t.shape) for t in study.trials]
    failed = back.iloc[60]
    assert pd.isna(failed.tflops)
    assert (failed.state, failed.fault) == ("failing shape", "CUDA error 700")


@pytest.mark.parametrize("suffix", READERS)
def test_an_empty_study_is_an_empty_table(suffix):
    store(search(trials=0, confirmed=False))
    assert "seconds" in fleetsearch.export(out=f"out.{suffix}")
    assert len(READERS[suffix](f"out.{suffix}")) == 0


def test_rows_from_a_card_that_gave_a_wrong_answer_are_flagged():
    study = search(trials=4, kind="cpu")
    study.cards["GPU-00000001"].wrong_answers = 1
    frame = fleetsearch.export(study)
    assert frame["flags"].str.contains("wrong answer").tolist() == [False, True, False, False]
    assert set(frame.device_kind) == {"cpu"}


def test_the_other_tables():
    for study in add_failure(search()), audit(), roofline():
        store(study)
    headline = fleetsearch.export("s", rows="headline").query("headline")
    assert headline.timing.tolist() == ["burst", "sustained"]
    assert headline.tflops.tolist() == pytest.approx([studies.BURST, studies.SUSTAINED])
    assert fleetsearch.export("s", rows="faults").code.tolist() == [700]
    cards = fleetsearch.export("a")
    assert cards.verdict[:3].tolist() == ["pass", "fail", "untested"]
    assert (cards.tflops[1], cards.card[1], cards.power_w[1]) == (522, "GPU-00000001", 690)
    assert fleetsearch.export("r").tflops.tolist() == pytest.approx([750])
    assert fleetsearch.export("r", rows="transfers").gbs.tolist()[-2:] == [2950, 2900]
    with pytest.raises(InputError, match="has no headline"):
        fleetsearch.export("a", rows="headline")


def test_a_rate_is_judged_by_its_own_type_s_peak():
    study = roofline(tflops=1400.0, dtype="fp8")  # its device was opened for bf16
    study.trials = [Trial(0, studies.WINNER, 0, 1, study.sections["roofline"].compute["fp8"])]
    (row,) = fleetsearch.export(study, rows="trials").to_dict("records")
    assert (row["flags"], row["limit"]) == (
        "",
        "compute-bound: the tensor cores are busy in 74% of cycles, and the clock is 1,755 MHz",
    )


@pytest.mark.parametrize(
    "text", ["=A1", "+1+1", "-1+1", "@SUM(1)", " =A1", "\t=A1", "a;=A1", "a\r=1"]
)
@pytest.mark.parametrize("delimiter", ",;")
def test_no_spreadsheet_cell_is_a_formula(text, delimiter):
    write_table(pd.DataFrame({"gain": [-1.5], "name": [text]}), "out.csv")
    with open("out.csv", newline="") as file:
        _, (number, *cells) = csv.reader(file, delimiter=delimiter)
    assert number.startswith("-1.5")
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize(("suffix", "guard"), [("csv", "'"), ("json", ""), ("parquet", "")])
def test_names_come_back_as_typed(suffix, guard):
    fleetsearch.export(search(AWKWARD), out=f"out.{suffix}")
    assert set(READERS[suffix](f"out.{suffix}").study) == {guard + AWKWARD}


def test_a_failed_write_keeps_the_earlier_file(monkeypatch):
    def fill_the_disk(_, path, **options):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_parquet", fill_the_disk)
    Path("out.parquet").write_text("earlier")
    with pytest.raises(RunError, match="No space left"):
        write_table(pd.DataFrame(), "out.parquet")
    assert (os.listdir(), Path("out.parquet").read_text()) == (["out.parquet"], "earlier")


@pytest.mark.parametrize(("command", "suffix"), [("report", "html"), ("export", "csv")])
def test_bad_outputs_are_refused_and_the_database_is_never_one(command, suffix):
    database = Path(f"data.{suffix}")
    store(search(trials=2), url := f"sqlite:///{database}")
    Path(f"link.{suffix}").symlink_to(database)
    Path(f"folder.{suffix}").mkdir()
    before = database.read_bytes()
    for out, why in {
        database: "it is a database",
        f"link.{suffix}": "it is a database",
        f"folder.{suffix}": "not a plain file",
        f"missing/out.{suffix}": "No such file",
        "out.xlsx": "must end in",
    }.items():
        with pytest.raises(InputError, match=why):
            getattr(fleetsearch, command)(storage=url, out=out)
    assert database.read_bytes() == before


@pytest.mark.parametrize("command", ["report", "export"])
def test_a_missing_database_is_one_line_and_is_not_created(cli, command):
    assert cli(command, status=2).stderr.startswith("error: there is no database")
    assert os.listdir() == []


def test_the_commands_take_the_newest_study_unless_one_is_named(cli):
    store(search("first", trials=3))
    store(replace(search("second", trials=5), headline=None))
    document = json.loads(cli("report", "--json").stdout)
    assert (document["study"], document["out"]) == ("second", "fleetsearch-report.html")
    assert "No confirmed figure" in Path(document["out"]).read_text("utf-8")
    assert len(pd.read_csv(io.StringIO(cli("export").stdout))) == 5
    document = json.loads(cli("export", "--study", "first", "--json", "--out", "t.csv").stdout)
    assert len(document["rows"]) == len(pd.read_csv("t.csv")) == 3


def test_neither_imports_ray_or_cuda():
    for study in search(), audit(), roofline():
        store(study)
    program = (
        "import sys, fleetsearch as f\n"
        "for name in 'sar': f.report(name), f.export(name)\n"
        "print(*{'ray', 'numba', 'cuda', 'pynvml', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
