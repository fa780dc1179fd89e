"""It starts, and ends, on the hosts where people work."""

import json
import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest

from fleetsearch.fleet import start_node
from fleetsearch.fleet.discovery.machine import MASK, translate_amd_mask
from fleetsearch.fleet.ray import handover
from tests.fleet.cluster.lab import until
from tests.modelled import BACKEND
from tests.standin import Card, Failure, Machine, environment, read_log
from tests.standin.child import needs_compiler, on_standin

SLOW_CARD = {"l2_bytes": 1024, "tflops": 0.0005}


def with_bad_card_0(error):
    return Machine([Card.numbered(0, nvml_errors={"*": error}), Card.numbered(1, **SLOW_CARD)])


@pytest.mark.ray
@needs_compiler
def test_on_a_shared_host_with_gpu_0_dead_the_other_opens_while_ray_starts(
    folder, cli, monkeypatch
):
    temporary = folder / ("long" * 30)
    temporary.mkdir()
    (temporary / "ray").touch()  # no more usable than another user's folder
    machine = with_bad_card_0(999)
    job = {"runtime_env": {"working_dir": "gcs://_ray_pkg_elsewhere.zip"}}
    monkeypatch.delenv(MASK, raising=False)
    for name, value in environment(folder, machine).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(job))
    done = cli("doctor", "--local", "--backend", "cublas", "--devices", 1, "--json")
    (tested,) = json.loads(done.stdout)["devices"]
    assert (tested["device"]["uuid"], tested["passed"]) == (machine.cards[1].uuid, True)
    assert len(read_log(folder, "cuInit")) == 1, "the process with the head start did the work"
    assert [path.name for path in temporary.iterdir()] == ["ray"]


@pytest.mark.ray
@pytest.mark.parametrize(
    ("machine", "offered"),
    [(with_bad_card_0(15), 2), pytest.param(with_bad_card_0(4), 1, marks=pytest.mark.exhaustive)],
    ids=["lost", "forbidden"],
)
@on_standin()
def test_a_cluster_node_is_described_without_its_gpu_0(machine, offered):
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec
    from ray._private.thirdparty.pynvml import NVMLError

    from fleetsearch.fleet.ray import internals

    def describe():
        return ResourceAndLabelSpec(num_gpus=offered).resolve(False, "127.0.0.1").num_gpus

    os.environ.update(start_node.offer_every_gpu())
    assert os.environ[MASK].split(",")[offered - 1 :] == [machine.cards[1].uuid]
    with pytest.raises(NVMLError):
        describe()
    with internals.guarded_detection():
        assert describe() == offered


@pytest.mark.ray
@pytest.mark.parametrize(("mask", "seen"), [("4,6", ["0", "1"]), ("GPU-ab", ["0"]), ("", [])])
def test_ray_accepts_slurms_mask_for_amd_cards(monkeypatch, mask, seen):
    from ray._private.accelerators import AMDGPUAcceleratorManager

    monkeypatch.setattr(os, "environ", {"ROCR_VISIBLE_DEVICES": mask})
    translate_amd_mask()
    assert AMDGPUAcceleratorManager.get_current_process_visible_accelerator_ids() == seen


@pytest.mark.ray
@pytest.mark.exhaustive
@needs_compiler
def test_a_hardware_fault_during_the_head_start_is_not_lost(folder, cli, monkeypatch):
    machine = Machine(
        [Card.numbered(0, **SLOW_CARD)], failures=[Failure(214, "cuStreamCreate", once=True)]
    )
    monkeypatch.delenv(MASK, raising=False)
    for name, value in environment(folder, machine).items():
        monkeypatch.setenv(name, value)
    done = cli("doctor", "--local", "--backend", "cublas", status=1)
    assert "is quarantined: hardware" in done.stderr


def test_a_worker_whose_head_start_is_gone_starts_as_usual(folder):
    (folder / "worker.py").write_text("import sys; print(sys.argv[1:], 'site' in sys.modules)")
    stub = [sys.executable, "-I", "-S", handover.__file__, "no-socket", "worker.py", "--a=1"]
    assert subprocess.check_output(stub, text=True) == "['--a=1'] True\n"


@pytest.mark.ray
@pytest.mark.exhaustive
def test_a_signal_to_every_process_ends_a_run_as_ctrl_c_does(model, monkeypatch):
    """As Slurm ends a job."""
    settings = model(sleep_s=0.05)
    search = ["search", "--backend", BACKEND, "--sampler", "random", "--trials", "9999", "--json"]
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        monkeypatch.setenv("RAY_TMPDIR", temporary)
        driver = psutil.Popen(
            [sys.executable, "-m", "fleetsearch", *search],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        until(lambda: len(settings.log()) > 10 or driver.poll() is not None, settings.log)
        family = driver.children(recursive=True)
        for process in *family, driver:
            process.send_signal(signal.SIGTERM)
        output, errors = driver.communicate(timeout=120)
        assert os.listdir(temporary) == []
    (study,) = json.loads(output)["studies"]
    assert (driver.returncode, study["faults"]) == (143, []), errors
    assert study["trials"] > 0
    assert "SIGTERM received" not in errors
    assert [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
