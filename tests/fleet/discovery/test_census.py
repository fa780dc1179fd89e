"""Every device is measured or named."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest

import fleetsearch
from fleetsearch.backends.nvidia import nvml
from fleetsearch.fleet import start_node
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.discovery import census, survey
from fleetsearch.fleet.discovery.census import Census, take_census
from fleetsearch.fleet.options import FleetOptions
from tests.modelled import GPU_BACKEND, Modelled


class OnTorch(Modelled):
    wraps_function = True


class Twins(Modelled):
    def describe(self):
        return replace(super().describe(), uuid="GPU-same")


def test_the_cards_that_torch_sees_and_ray_does_not_each_get_a_slot(model, monkeypatch):
    model()
    torch = SimpleNamespace(accelerator=SimpleNamespace(device_count=lambda: 4))
    monkeypatch.setattr(census, "sys", SimpleNamespace(modules=sys.modules | {"torch": torch}))
    monkeypatch.setattr("fleetsearch.fleet.discovery.machine.local_gpus", list)
    for devices, expected in (None, [0, 1, 2, 3]), ("1,3", [1, 3]):
        tested = fleetsearch.doctor(backend=f"{__name__}:OnTorch", devices=devices).devices
        assert [(each.device.index, each.passed) for each in tested] == [
            (i, True) for i in expected
        ]


class OnCpu(OnTorch):
    def describe(self):
        return replace(super().describe(), uuid="CPU", kind="cpu")


def test_a_torch_that_cannot_use_the_gpus_measures_the_cpu_but_not_for_a_dead_card(
    model, monkeypatch
):
    model()
    gpus = [nvml.LocalGpu(index, f"GPU-{index}", "H100", mig=False) for index in range(2)]
    monkeypatch.setattr("fleetsearch.fleet.discovery.machine.local_gpus", lambda: gpus)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    diagnosis = fleetsearch.doctor(backend=f"{__name__}:OnCpu")
    assert ([each.device.uuid for each in diagnosis.devices], diagnosis.problems) == (["CPU"], [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"{nvml.UNREADABLE}-host-0")
    assert "does not answer" in fleetsearch.doctor(backend=f"{__name__}:OnCpu").problems[0]


def test_a_slot_that_opens_anothers_card_is_named(model, cli):
    model()
    errors = cli("doctor", "--backend", f"{__name__}:Twins", "--slots", 2, status=1).stderr
    assert "slot 1 is not used, since it opened" in errors


def test_other_makers_cards_are_named_when_the_cpu_is_measured_in_their_place(
    tmp_path, monkeypatch
):
    for number, vendor in enumerate(["0x1002", "0x1002", "0x8086", "0x1002", "0x1a03"], 128):
        (device := tmp_path / f"sys/class/drm/renderD{number}/device").mkdir(parents=True)
        (device / "vendor").write_text(f"{vendor}\n")
        if number != 131:  # another container's
            (tmp_path / f"dev/dri/renderD{number}").mkdir(parents=True)
    for module in "census", "machine":
        monkeypatch.setattr(f"fleetsearch.fleet.discovery.{module}.local_gpus", lambda *_: [])
    monkeypatch.setattr(survey, "take_census", lambda: take_census(tmp_path))
    for backend, named in (None, ["2 AMD and 1 Intel GPUs are not measured"]), ("cpu", []):
        with Connection(FleetOptions(backend=backend, local=True)).open() as fleet:
            fleet.open_all()
        assert len(fleet.unserved) == len(named)
        assert all(text in fleet.unserved[0] for text in named)


@pytest.mark.parametrize(
    ("found", "offered", "said"),
    [
        (Census(nvidia=2), 2, None),
        (Census(nvidia=7, sliced=True), 1, "Ray offers 1 of its 7 NVIDIA GPUs and MIG slices"),
        (Census(others={"AMD": 8}), 1, "Ray offers 1 of its 8 AMD GPUs"),
        (Census(nvidia=1, others={"Intel": 2}), 1, None),
    ],
)
def test_what_a_clusters_ray_does_not_offer_is_named(
    model, hosts, monkeypatch, found, offered, said
):
    model()
    hosts.gpus = offered
    monkeypatch.setattr(survey, "take_census", lambda: found)
    with Connection(FleetOptions(backend=GPU_BACKEND, address="cluster:6379")).open() as fleet:
        assert len(fleet.open_all()) == offered
    assert [problem.split(": ")[1] for problem in fleet.unserved] == ([said] if said else [])


def test_a_node_offers_each_mig_slice(monkeypatch):
    def piece(card, index):
        if index not in (0, 2):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return f"MIG-{index}"

    answers = {
        "GetCount": lambda: 2,
        "GetHandleByIndex": "GPU-{}".format,
        "GetUUID": str,
        "GetName": str,
        "GetMigMode": lambda card: [int(card == "GPU-0")] * 2,
        "GetMaxMigDeviceCount": lambda card: 7,
        "GetMigDeviceHandleByIndex": piece,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answer)
    monkeypatch.setattr(nvml, "start", lambda: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert start_node.offer_every_gpu() == {"CUDA_VISIBLE_DEVICES": "MIG-0,MIG-2,GPU-1"}
    assert (take_census().nvidia, take_census().sliced) == (3, True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert start_node.offer_every_gpu() == {}


def test_an_audit_does_not_pass_while_ray_withholds_gpus(model, hosts, monkeypatch):
    model()
    hosts.gpus = 2
    monkeypatch.setattr(survey, "take_census", lambda: Census(nvidia=8))
    options = {"backend": GPU_BACKEND, "address": "cluster:6379", "m": 32, "n": 32, "k": 32}
    audit = fleetsearch.audit(**options, time=0.1)
    assert [card.verdict for card in audit.cards] == ["pass", "pass"]
    assert (audit.passed, audit.fleet_findings[0].code) == (False, "gpus_unused")
    assert "Ray offers 2 of its 8" in audit.findings[0]
    assert fleetsearch.audit(**options, time=0.1, devices="0").passed
