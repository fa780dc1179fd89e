"""Rooflines through real Ray, the storage and the command line."""

import json

import msgspec
import pytest

import fleetsearch
from fleetsearch.records.roofline import Roofline
from tests.commands.audit.fleets import BACKEND, VARIABLE


def test_known_roofs_are_recovered_for_each_model_from_a_card_that_answers_rightly(
    model, monkeypatch
):
    model(tflops=10, models=["A", "A", "B"])
    small = {"device": {"memory_bytes": 2**23 + 2**20}}
    traits = {0: small | {"wrong_copy": True}, 1: small, 2: small | {"bandwidth": 0.5}}
    monkeypatch.setenv(VARIABLE, json.dumps(traits))
    shapes = [(1, 512, 512), (512, 512, 512)]
    a, b = fleetsearch.roofline(backend=BACKEND, slots=3, local=True, shapes=shapes, name="r")
    assert (a.device.index, b.study) == (1, "r-b")
    assert "GPU-modelled-0) gave a wrong answer" in a.notes[-1]
    assert [a.memory_gbs, a.cache_gbs, b.memory_gbs] == pytest.approx([1000, 3000, 500])
    assert a.compute["fp32"].tflops == pytest.approx(10 * 512 / (512 + 64))
    assert [each.share_of_roof for each in a.operators] == pytest.approx([1] * 6)
    assert [each.reason.split(":")[0] for each in a.shapes] == ["memory-bound", "compute-bound"]
    study = fleetsearch.load_study("r")
    assert msgspec.convert(study.sections["roofline"], Roofline) == a
    assert (len(study.cards), len(study.measurements), bool(study.incidents)) == (2, 3, True)


def test_the_cpu_has_two_roofs_and_six_operators_and_says_that_it_is_a_cpu(cli):
    shown = cli("roofline", "--local", "--backend", "cpu", "--m=1", "--n=512", "--k=512").stdout
    first_words = [line.split()[0] for line in shown.splitlines() if line.startswith("  ")]
    operators = "copy", "add", "row_sum", "to_fp16", "to_bf16", "to_int8"
    assert {"fp32", "fp64", "1x512x512", *operators} <= set(first_words)
    assert "CPU, not a GPU" in shown


def test_a_backend_without_probes_gives_its_roof_and_explains_a_stored_study(folder, cli):
    (folder / "t.csv").write_text("m,n,k,seconds\n1000,1000,1000,1e-3\n500,1000,1000,2e-3\n")
    fleetsearch.search(table="t.csv", local=True, sampler="grid", study="s")
    done = cli("roofline", "--local", "--table", "t.csv", "--study", "s", "--json")
    (found,) = msgspec.convert(json.loads(done.stdout)["rooflines"], list[Roofline])
    assert {dtype: each.tflops for dtype, each in found.compute.items()} == {"bf16": 2}
    assert (found.memory_gbs, found.operators) == (None, [])
    assert [each.reason.split(":")[0] for each in found.shapes] == ["compute-bound", "unknown"]


def test_a_program_that_runs_nothing_is_an_error(cli):
    done = cli("roofline", "--local", "--command", """echo '{"unsupported": true}'""", status=1)
    assert "no roof could be measured" in done.stderr
