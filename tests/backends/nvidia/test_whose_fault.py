"""Failing plans and the default backend, with the real backends and Ray on stand-in GPUs."""

import json

import pytest

from tests.backends.nvidia.test_end_to_end import install  # noqa: F401
from tests.standin import Card, Failure, Machine
from tests.standin.child import needs_compiler

pytestmark = [needs_compiler, pytest.mark.ray, pytest.mark.exhaustive]
SHAPES = "--local", "--m=16,32", "--n=16", "--k=16", "--json"
# So little memory is shown as free that even a warm-up is small enough to emulate.
SMALL = {"l2_bytes": 1024, "tflops": 0.0005, "facts": {"shown_free_bytes": 2**19}}
B200 = {"name": "NVIDIA B200", "capability": (10, 0)}


@pytest.fixture
def run(install, cli):  # noqa: F811
    def on(machine, *arguments, status=0):
        install(machine)
        return json.loads(cli(*arguments, status=status).stdout)

    return on


def cards(*facts):
    return [Card.numbered(number, **SMALL | each) for number, each in enumerate(facts)]


def test_a_family_that_faults_leaves_the_search_to_cublas(run):
    machine = Machine(cards({}), failures=[Failure(700, kernel="wgmma*")])
    (study,) = run(machine, "search", *SHAPES)["studies"]
    assert study["headline"]["sustained"]["measurement"]["backend"] == "cublas"
    assert [card["state"] for card in study["cards"]] == ["ready"]
    assert all(note.startswith("Our plan wgmma_bf16_") for note in study["notes"][:3])


def test_measure_by_default_gives_cublas_rows_when_our_kernels_write_nothing(run):
    machine = Machine(cards({}, {}), failures=[Failure(0, kernel="wgmma*")])
    document = run(machine, "measure", *SHAPES, "--repeats=1")
    assert [(row["backend"], row["checked"]) for row in document["measurements"]] == [
        ("cublas", True)
    ] * 2
    assert "the fault is ours" in document["notes"][0]


@pytest.mark.parametrize("failure", [{"code": 700}, {"code": 0, "hangs": True}], ids=str)
def test_a_racer_that_fails_costs_no_row(run, failure):
    machine = Machine(cards({}), failures=[Failure(kernel="wgmma_bf16_64x64x*", **failure)])
    options = "--backend=numba,cublas", "--repeats=1", "--trial-timeout=6"
    document = run(machine, "measure", *SHAPES, *options)
    assert [row["backend"] for row in document["measurements"] if row["tflops"]] == [
        "numba",
        "cublas",
    ] * 2
    assert "Our plan wgmma_bf16_64x64x" in document["notes"][0]


def test_each_model_gets_its_own_default_and_a_study_keeps_what_it_had(run):
    def backends(*options):
        search = "search", *SHAPES, "--no-confirm", *options
        studies = run(Machine(cards({}, B200)), *search)["studies"]
        return {each["info"]["model"].split()[1]: each["info"]["backend"] for each in studies}

    assert backends() == {"H100": "numba", "B200": "cublas"}
    for backend in "numba", "cublas":
        named = backends(f"--backend={backend}", "--dtype=fp16", f"--study={backend}", "--trials=1")
        assert named == backends(f"--study={backend}") == {"H100": backend, "B200": backend}


def test_measure_uses_cublas_on_turing_and_a_second_type_opens_in_the_same_worker(run):
    turing = {"name": "Tesla T4", "capability": (7, 5), "shared_bytes": 64 * 1024}
    (row, _) = run(Machine(cards(turing)), "measure", *SHAPES, "--repeats=1")["measurements"]
    assert (row["backend"], row["dtype"]) == ("cublas", "fp16")
    search = "search", *SHAPES, "--dtype=bf16,fp16", "--no-confirm"
    studies = run(Machine(cards({})), *search)["studies"]
    assert [(each["info"]["dtype"], each["trials"]) for each in studies] == [
        ("bf16", 2),
        ("fp16", 2),
    ]


def test_audit_roofline_advise_and_doctor_name_the_plan_and_blame_no_card(run):
    machine = Machine(cards({}, {}), failures=[Failure(700, kernel="wgmma*", shape=[32, 16, 16])])
    ours = "--local", "--json", "--backend=numba"
    sides = "--m=32", "--n=16", "--k=16"
    audit = run(machine, "audit", *ours, *sides, "--quick", "--time=0.01", status=1)
    assert [card["verdict"] for card in audit["cards"]] == ["untested"] * 2
    (roofline,) = run(machine, "roofline", *ours, *sides, "--dtype=bf16", status=1)["rooflines"]
    (advice,) = run(machine, "advise", *ours, *sides, status=1)["advice"]
    machine = Machine(cards({"facts": {}}, {"facts": {}}), failures=[Failure(700, kernel="wgmma*")])
    problems = run(machine, "doctor", *ours, status=1)["problems"]
    for notes in audit["findings"], roofline["notes"], advice["notes"], problems:
        assert any("the fault is ours" in note for note in notes)
        assert not any("quarantined" in note for note in notes)
