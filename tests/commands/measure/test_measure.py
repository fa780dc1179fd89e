"""`measure`: its rows, its backends and its refusals."""

import json
import shlex
import sys

import pandas as pd
import pytest

import fleetsearch
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from tests.modelled import BACKEND, shapes_of

HALF, MISSING, LIAR = (
    f"tests.commands.measure.devices:{name}" for name in ("Half", "Missing", "LateLiar")
)
NK = "--n", 256, "--k", 512


def test_each_model_gets_each_shape_and_the_table_replays(model, cli, folder):
    device = model(models=["A", "B", "B"], speeds=[1, 0.5, 0.5], power_loss=0.2)
    (folder / "shapes.csv").write_text("\ufeffMy layers\nK;N;M\n512;256;384\n;;\n512;256;100\n")
    options = "--shapes", "shapes.csv", "--layout", "tn", "--dtype", "fp16", "--out", "rows.csv"
    cli("measure", *options, "--backend", BACKEND, "--slots", 3, "--objective", "sustained")
    rows = pd.read_csv("rows.csv")
    assert list(rows.columns[:5]) == ["m", "n", "k", "seconds", "tflops"]
    assert list(zip(rows.model, rows.m, strict=True)) == [(a, b) for a in "AB" for b in (384, 100)]
    truth = [0.8 * device.rate(Shape(r.m, r.n, r.k), r.model == "B") for r in rows.itertuples()]
    assert list(rows.tflops) == pytest.approx(truth, rel=0.005)
    assert set(rows.timing) == {"sustained"}
    for index in range(3):  # each card was warmed first
        first = shapes_of(run for run in device.log() if run["card"] == index)[0]
        assert first == (4096, 4096, 4096)

    assert (
        "line 4: model is 'b'"
        in cli("measure", *NK, "--m", 1, "--table", "rows.csv", status=2).stderr
    )
    rows[:2].to_csv("a.csv", index=False)
    done = cli("measure", *NK, "--m", "100,101", "--table", "a.csv", "--json")
    found, absent = json.loads(done.stdout)["measurements"]
    assert found["seconds"] == pytest.approx(rows.seconds[1], rel=1e-12)
    assert (found["dtype"], found["layout"], found["device_kind"]) == ("fp16", "tn", "replay")
    assert (absent["seconds"], absent["tflops"], found["tflops_low"]) == (None, None, None)
    assert "no row for 101x256x512" in absent["reason"]


def test_backends_take_turns_and_one_that_fails_spoils_no_other(model, cli):
    device = model()
    backends = "--backend", f"{HALF},{MISSING},{BACKEND}"
    printed = cli("measure", *NK, "--m", "128,200,300", *backends, "--out", "rows.json").stdout
    rows = pd.read_json("rows.json").set_index(["backend", "m"])
    truth = [device.rate(Shape(m, 256, 512)) for m in (128, 200, 300)]
    assert list(rows.tflops[BACKEND]) == pytest.approx(truth)
    assert rows.ratio[HALF, 128] == pytest.approx(0.5)
    assert rows.seconds.isna().sum() == 5
    assert "no kernel for it" in rows.reason[HALF, 200]
    assert "CUDA error 700" in rows.reason[HALF, 300]
    assert all("library is missing" in each for each in rows.reason[MISSING])
    assert f"{HALF} / {BACKEND}: 0.500" in printed
    assert "5 of 9 rows have no time" in printed


def test_what_a_card_measured_before_its_wrong_answer_is_measured_again(model):
    device = model(speeds=[2, 1], sleep_s=0.1)
    rows = fleetsearch.measure(m="128:2560:128", n=256, k=512, backend=LIAR, slots=2, repeats=1)
    assert set(rows["index"]) == {1}
    assert list(rows.tflops) == pytest.approx([device.rate(Shape(128, 256, 512), 1)] * 20)
    assert "gave a wrong answer" in rows.attrs["notes"][0]


def test_a_lone_card_that_gave_a_wrong_answer_supplies_nothing(model, cli, folder):
    model()
    done = cli("measure", *NK, "--m", "1:4:1", "--backend", LIAR, "--out", "rows.csv", status=1)
    assert "nothing could be measured: withheld" in done.stderr
    assert not (folder / "rows.csv").exists()


def test_a_declined_shape_never_becomes_a_programs_control(folder, cli):
    program = """
import sys
m, layout = int(sys.argv[1]), sys.argv[2]
print('{"unsupported": true}' if m == 1 else '{"seconds": %d}' % (m + (layout == "nn")))
sys.exit(m == 3)
"""
    command = shlex.join([sys.executable, "-c", program, "{m}", "{layout}"])
    done = cli("measure", *NK, "--m", "1:4:1", "--command", command, "--layout", "nn", "--json")
    document = json.loads(done.stdout)
    assert [row["seconds"] for row in document["measurements"]] == [None, 3, None, 5]
    assert document["notes"] == []


ONE = {"m": 8, "n": 8, "k": 8}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 8}, "all of --m, --n and --k"),
        (ONE | {"shapes": "t.csv"}, "either"),
        ({"m": "1:9999:1", "n": "1:9999:1", "k": 8}, "1 to 100,000 shapes"),
        ({"shapes": [(8, 8)]}, "three sizes"),
        ({"shapes": [(8, 8, 0)]}, "--k"),
        (ONE | {"layout": "tt"}, "unknown --layout"),
        (ONE | {"dtype": "bf16,float8_e5m2"}, "unknown --dtype 'float8_e5m2'"),
        (ONE | {"dtype": "bf16,fp8", "peak": 989}, "--peak is that of one type"),
        (ONE | {"batch": 0}, "--batch"),
        ({"m": "1:9999:1", "n": 8, "k": 8, "batch": "1:99:1"}, "1 to 100,000 shapes"),
        ({"shapes": "absent.csv"}, "absent.csv is no file"),
        (ONE | {"backend": "cpu,command"}, "command"),
        (ONE | {"repeats": 0}, "--repeats"),
        (ONE | {"backend": "cpu,"}, "unknown --backend"),
        (ONE | {"backend": "cublas,cpu"}, "cannot take turns"),
        (ONE | {"backend": "cpu,nowhere:Class"}, "cannot load"),
        (ONE | {"out": "absent/rows.csv"}, "absent"),
        (ONE | {"out": "rows.xlsx"}, "rows.xlsx"),
        ({"shapes": "t.csv", "out": "t.csv"}, "would overwrite"),
        (ONE | {"table": "t.csv", "objective": "sustained"}, "cannot measure a sustained"),
        (ONE | {"table": "t.csv", "layout": "nt"}, "times are for nn"),
        (ONE | {"table": "t.csv", "dtype": "bf16"}, "times are for fp8"),
        (ONE | {"command": "true {m}", "layout": "nn"}, "has no {layout}"),
    ],
)
def test_bad_input_is_refused_before_ray_starts(folder, monkeypatch, options, message):
    monkeypatch.delattr("fleetsearch.fleet.connect.Connection.open")
    (folder / "t.csv").write_text("m,n,k,seconds,dtype,layout\n8,8,8,1,fp8,nn\n")
    with pytest.raises(InputError, match=message):
        fleetsearch.measure(**options)
