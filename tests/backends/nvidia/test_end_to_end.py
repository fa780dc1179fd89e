"""The real command line and real Ray workers, on stand-in GPUs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.standin import Card, Failure, Machine, environment, read_log
from tests.standin.child import needs_compiler

pytestmark = [needs_compiler, pytest.mark.ray]
SPACE = "--local", "--m", "16:32:16", "--n", "16:32:16", "--k", "16", "--json"


def two_cards(**facts):
    cards = [Card.numbered(i, clock_mhz=1900 + i, l2_bytes=1024, tflops=0.0005) for i in range(2)]
    return Machine(cards, nvml_reversed=True, **facts)


@pytest.fixture
def install(folder, monkeypatch):
    def put_under_new_processes(machine):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in environment(folder, machine).items():
            monkeypatch.setenv(name, value)
        return machine

    return put_under_new_processes


@pytest.mark.exhaustive
def test_the_default_search_confirms_both_figures_beside_cublas(install, cli, folder):
    machine = install(two_cards())
    (study,) = json.loads(cli("search", *SPACE, "--trials", 2).stdout)["studies"]
    assert (study["info"]["backend"], study["info"]["dtype"]) == ("numba", "bf16")
    assert (study["trials"], study["faults"]) == (2, [])
    assert {each["backend"] for each in study["headline"]["finalists"]} == {"numba", "cublas"}
    clocks = {card.uuid: card.clock_mhz for card in machine.cards}
    for name in ("burst", "sustained"):
        figure = study["headline"][name]
        measured = figure["measurement"]
        assert measured["checked"]
        assert measured["reading"]["sm_clock_mhz"] == clocks[measured["card"]]
        assert 0.0002 < figure["tflops"] < 0.0005
        assert figure["peak_tflops"] == pytest.approx(989.4)
    indices = {card["device"]["uuid"]: card["device"]["index"] for card in study["cards"]}
    assert [indices[uuid] for uuid in clocks] == [1, 0]
    # One warm worker for each card, each seeing only its own. No other process started CUDA.
    starts = read_log(folder, "cuInit")
    assert sorted((each["uuid"], each["visible"]) for each in starts) == [(u, 1) for u in clocks]


def test_a_shape_that_crashes_every_card_is_blamed_in_new_processes(install, cli, folder):
    install(two_cards(failures=[Failure(700, shape=[32, 48, 16])]))
    space = "--m", "32", "--n", "16:64:16", "--k", "16", "--sampler", "grid"
    done = cli("search", "--local", "--backend", "cublas", *space, "--no-confirm", "--json")
    (study,) = json.loads(done.stdout)["studies"]
    assert (study["trials"], study["failed_trials"]) == (3, 1)
    assert {(each["fault"]["code"], each["verdict"]) for each in study["faults"]} == {
        (700, "failing shape")
    }
    assert "quarantined" not in {card["state"] for card in study["cards"]}
    crashes = read_log(folder, "failure")
    assert len({each["pid"] for each in crashes}) == len({each["uuid"] for each in crashes}) == 2
    assert {each["visible"] for each in read_log(folder, "cuInit")} == {1}


@pytest.mark.exhaustive
def test_a_card_with_an_ecc_error_is_left_out(install, cli):
    machine = install(two_cards(failures=[Failure(214, card=1)]))
    done = cli("search", *SPACE, "--backend", "cublas", "--trials", 3, "--no-confirm")
    (study,) = json.loads(done.stdout)["studies"]
    assert {each["card"] for each in study["top"]} == {machine.cards[0].uuid}
    states = {card["device"]["uuid"]: card["state"] for card in study["cards"]}
    assert states[machine.cards[1].uuid] == "quarantined"


@pytest.mark.exhaustive
def test_code_too_new_for_the_driver_stops_the_node_with_both_versions(install, cli):
    install(two_cards(failures=[Failure(222, "cuModuleLoadData")]))
    done = cli("search", *SPACE, "--backend", "cublas", status=1)
    assert all(word in done.stderr for word in ("222", "driver 580.65.06", "toolkit", "pip"))
    assert "quarantined" not in done.stderr + done.stdout


def test_a_driver_that_is_too_old_is_an_error_and_never_a_cpu_figure(install, cli, folder):
    install(Machine(driver="470.57.02", cuda=11040))
    assert "install driver 525 or newer" in cli("search", "--local", status=1).stderr
    assert not read_log(folder, "cuInit")


def gpu_check(*arguments):
    command = [sys.executable, ROOT / "scripts/gpu_check.py", "--small", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, json.loads(Path("gpu_check.json").read_text())["steps"]


@pytest.mark.exhaustive
def test_gpu_check_recovers_from_a_real_illegal_address(install):
    install(Machine([Card.numbered(0, name="Stand-in", l2_bytes=1024, tflops=0.002)]))
    done, steps = gpu_check("recovery")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [step["outcome"] for step in steps] == ["passed"]
    assert "error 700" in done.stdout


@pytest.mark.exhaustive
def test_gpu_check_falls_back_from_kernels_that_really_trap(install):
    install(Machine([Card.numbered(0, name="Stand-in", l2_bytes=1024, tflops=0.002)]))
    done, steps = gpu_check("fall_back")
    assert [step["outcome"] for step in steps] == ["passed"], done.stdout + done.stderr


@pytest.mark.exhaustive
def test_gpu_check_goes_on_after_a_failed_step(install):
    install(Machine([Card.numbered(0)], failures=[Failure(0)]))
    done, steps = gpu_check("versus", "probes")
    assert done.returncode == 1
    assert steps[0]["outcome"] == "failed"
    assert "wrong answer" in steps[0]["note"]
    assert len(steps[1]["checks"]) >= 6


@pytest.mark.exhaustive
def test_the_other_steps_of_gpu_check_run(install):
    install(Machine([Card.numbered(0, name="Stand-in", l2_bytes=1024, tflops=0.002)]))
    names = "build versus search trials probes torch audit repeat sustained grid kernels"
    names += " long_range types"
    done, steps = gpu_check(*names.split())
    assert {step["outcome"] for step in steps} <= {"passed", "skipped"}, done.stdout + done.stderr
    assert len(Path("gpu_check.grid.csv").read_text().splitlines()) == 1 + 8


@pytest.mark.exhaustive
def test_the_tests_for_a_real_gpu_pass_on_the_stand_in(install):
    install(Machine([Card.numbered(0, l2_bytes=1024)]))
    command = [sys.executable, "-m", "pytest", "-q", "tests/backends/nvidia/test_on_gpu.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout
