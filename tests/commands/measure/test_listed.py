"""Each row's own type, layout and batch, and the options that replace them."""

import json
import shlex

import pandas as pd
import pytest

import fleetsearch
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape

VARIED = "tests.commands.measure.devices:Varied"
MIXED = "m,n,k,dtype,layout,batch\n" + "".join(
    f"128,256,512,{rest}\n" for rest in ("float8_e4m3fn,nt,", "bf16,tn,1", ",,4", "fp64,nt,1")
)
KINDS = ["dtype", "layout", "batch"]


def test_each_row_is_timed_as_it_is_listed_also_from_a_result_file(model, cli, folder):
    rate = model().rate(Shape(128, 256, 512))
    (folder / "mixed.csv").write_text(MIXED)
    printed = cli("measure", "--shapes", "mixed.csv", "--backend", VARIED, "--out", "a.csv").stdout
    cli("measure", "--shapes", "a.csv", "--backend", VARIED, "--out", "b.parquet")
    for rows in pd.read_csv("a.csv"), pd.read_parquet("b.parquet"):
        assert rows[KINDS].values.tolist() == [
            ["fp8", "nt", 1],
            ["bf16", "tn", 1],
            ["bf16", "nt", 4],
            ["fp64", "nt", 1],
        ]
        assert list(rows.tflops[:3] / rate) == pytest.approx([2, 0.5, 1.25])
        assert "it has no fp64" in rows.reason[3]
        assert f"fleetsearch={fleetsearch.__version__}" in rows.versions[0]
    assert "4 of 128x256x512" in printed


def test_options_replace_columns_and_say_so(model, folder):
    model()
    (folder / "mixed.csv").write_text(MIXED)
    options = {"dtype": "bfloat16,torch.float16", "layout": "nn", "batch": "1,2"}
    rows = fleetsearch.measure(shapes="mixed.csv", backend=VARIED, repeats=1, **options)
    wanted = [[dtype, "nn", batch] for dtype in ("bf16", "fp16") for batch in (1, 2)]
    assert rows[KINDS].values.tolist() == wanted
    assert rows.seconds.notna().all()
    assert "--layout replaces the layout of --shapes (nt, tn)" in rows.attrs["notes"]


def test_a_program_or_table_never_answers_for_a_product_that_it_was_not_told_of(folder):
    (folder / "mixed.csv").write_text(MIXED + "128,256,512,bf16,nt,1\n")
    (folder / "times.csv").write_text("m,n,k,seconds\n128,256,512,1\n")
    program = shlex.join(["sh", "-c", "echo '{\"seconds\": 1}'", "program"])
    for options in {"command": program}, {"table": "times.csv"}:
        rows = fleetsearch.measure(shapes="mixed.csv", **options)
        assert list(rows.seconds.notna()) == [False, False, False, False, True]
    rows = fleetsearch.measure(shapes="mixed.csv", command=program + " {dtype} {layout}")
    assert list(rows.seconds.notna()) == [True, True, False, True, True]


def test_a_study_is_measured_again_and_compared(model, cli):
    model()
    sides = {"m": "128:640:128", "n": 256, "k": 512, "dtype": "fp16", "layout": "nn"}
    (study,) = fleetsearch.search(**sides, backend=VARIED, sampler="grid", study="before")
    model(tflops=90)
    assert "give --backend again" in cli("measure", "--shapes", "before", status=2).stderr
    rows = fleetsearch.measure(shapes="before", backend=VARIED, out="after.csv")
    assert sorted(rows.m) == sorted(trial.shape.m for trial in study.trials)
    assert set(zip(rows.dtype, rows.layout, strict=True)) == {("fp16", "nn")}
    found = json.loads(cli("compare", "before", "after.csv", "--json").stdout)
    assert (found["products"], len(found["regressions"])) == (5, 5)
    assert found["ratio"] == pytest.approx(0.9) == fleetsearch.compare(study, rows).ratio


@pytest.mark.parametrize("command", ["audit", "roofline"])
def test_the_audit_and_the_roofline_honour_a_column_or_refuse_it(model, folder, command):
    model()

    def run(columns, *rows, **options):
        lines = [f"m,n,k,{columns}", *(f"128,256,512,{row}" for row in rows)]
        (folder / "listed.csv").write_text("\n".join(lines))
        getattr(fleetsearch, command)(shapes="listed.csv", backend=VARIED, **options)
        return fleetsearch.load_study().info.dtype

    assert run("dtype,layout,batch", "float16,nt,1") == "fp16"
    for listed, problem in [
        (("batch", 4), "in a batch of 4"),
        (("layout", "nt", "tn"), "in layout tn"),
        (("dtype", "fp8", "bf16"), "bf16, fp8: name the one"),
    ]:
        with pytest.raises(InputError, match=problem):
            run(*listed)
