import ctypes
import os
import subprocess
import sys

import pytest

from fleetsearch.backends import cuda_extra
from fleetsearch.backends.nvidia import nvml, requirements
from fleetsearch.backends.nvidia.nvml_history import read_history
from fleetsearch.backends.nvidia.nvml_sensors import Sensors
from fleetsearch.records.errors import RunError
from fleetsearch.records.health import Health
from fleetsearch.records.history import History, NvLink, PcieLink
from fleetsearch.records.reading import Reading
from tests.standin import Card, Machine
from tests.standin.child import needs_compiler, on_standin, process_environment
from tests.standin.machine import current

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, NOT_FOUND, LOST, MISMATCH = 3, 4, 9, 13, 15, 18
UUID = Card.numbered(0).uuid


@on_standin(
    Machine(
        [
            Card.numbered(0, mig_mode=True),
            Card.numbered(1, nvml_errors={"*": LOST}),
            Card.numbered(2, nvml_errors={"*": NO_PERMISSION}),
            Card.numbered(3, name="Tesla T4", nvml_errors={"nvmlDeviceGetMigMode": NOT_SUPPORTED}),
        ],
        nvml_reversed=True,
    ),
    CUDA_VISIBLE_DEVICES="0",
)
def test_listing_keeps_a_lost_card_and_never_loads_cuda():
    t4, lost, sliced = nvml.local_gpus()
    assert t4 == (0, Card.numbered(3).uuid, "Tesla T4", False, ())
    assert (lost.index, "unreadable" in lost.uuid) == (2, True)
    assert (sliced.index, sliced.uuid, sliced.mig) == (3, UUID, True)
    assert nvml.driver_versions() == ("580.65.06", (13, 0))
    requirements.check_cuda_install()
    with pytest.raises(OSError, match="dlopen"):
        ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)


@on_standin(Machine(nvml_init_error=MISMATCH))
def test_a_gpu_that_nvml_cannot_reach_is_an_error_only_where_it_is_ours():
    for name in ("KUBERNETES_SERVICE_HOST", "container"):
        os.environ.pop(name, None)
    root = nvml.Path(os.environ["STANDIN_FOLDER"])
    card = root / "sys/bus/pci/devices/0000:17:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x068000\n")  # an NVSwitch
    assert nvml.local_gpus(root) == []

    (card / "class").write_text("0x030200\n")
    with pytest.raises(RunError, match="reboot"):
        nvml.local_gpus(root)

    (root / ".dockerenv").touch()  # the card is the host's
    assert nvml.local_gpus(root) == []

    (root / "dev").mkdir()
    (root / "dev/nvidia3").touch()
    current().nvml_init_error = DRIVER_NOT_LOADED
    with pytest.raises(RunError, match="modprobe"):
        nvml.local_gpus(root)


@on_standin(Machine([Card.numbered(0, clock_mhz=1410, throttle=0x44, ecc=[7, 1])]))
def test_sensors_report_changes_once():
    card, sensors = current().cards[0], Sensors(UUID, attached=True)
    assert sensors.read() == Reading(None, 650, 55, 0x44, nvml_clock_mhz=1410)
    clean = Health(0, 0, (), False, False, 0, False)
    assert sensors.health() == clean

    card.ecc, card.xids, card.remapped = [9, 2], [31, 48], [0, 1, 1, 0]
    card.processes += [1, 2]
    assert sensors.health() == Health(2, 1, (31, 48), True, False, 2, False)
    card.remapped, card.processes = [0, 0, 0, 0], [4242]
    assert sensors.health() == clean

    for card.unlisted_bytes, others in (2**29, 0), (20 * 2**30, 1):  # in another container
        assert sensors.health().other_processes == others
    card.processes = []  # not even ours is shown
    assert sensors.health().other_processes is None
    for card.recovery_action, lost in (1, True), (3, False), (4, True):
        assert sensors.health().lost is lost
    assert Health(xids=(109,)).broken
    assert not Health(xids=(13, 63, 94)).broken


@on_standin(Machine([Card.numbered(0, nvml_errors={"*": NOT_SUPPORTED})]))
def test_what_nvml_cannot_tell_is_unknown_and_not_clean():
    for uuid in (UUID, "GPU-not-here"):
        sensors = Sensors(uuid)
        assert (sensors.read(), sensors.health()) == (Reading(), Health())
        assert read_history(sensors) == History()
    current().cards[0].nvml_errors = {"*": LOST}
    assert Sensors(UUID).health() == Health(lost=True)


@on_standin(Machine([Card.numbered(0, capability=(7, 0), throttle=4, remapped=[0, 0, 1, 0])]))
def test_older_cards_and_drivers_use_the_older_queries():
    current().cards[0].nvml_errors = {
        "nvmlDeviceGetCurrentClocksEventReasons": NOT_FOUND,
        "field 186": NOT_SUPPORTED,
        "field 230": NOT_SUPPORTED,
    }
    sensors = Sensors(UUID)
    assert sensors.read() == Reading(None, 400, 55, 4, nvml_clock_mhz=1980)
    health = sensors.health()
    assert (health.remap_pending, health.remap_failed, health.lost) == (True, None, False)
    current().cards[0].nvml["retired_pages"] = [60, 4]
    past = read_history(sensors)
    assert (past.pages_retired_corrected, past.pages_retired_uncorrected) == (60, 4)
    assert (past.retirement_pending, past.remap_pending, past.recovery_action) == (True, None, None)


SCARRED = {
    "serial": "1654322001234",
    "power_limit_w": 500,
    "lifetime_ecc": [5, 1],
    "repair_pending": [0, 1],
    "unrepairable_memory": True,
    "sram_threshold_exceeded": True,
    "pcie": [5, 8],
    "pcie_replays": 7,
    "nvlinks": [{"crc_errors": 2**33, "replays": 2, "recoveries": 3}, {"state": 0}, {"state": 2}],
}


@on_standin(
    Machine(
        [
            Card.numbered(
                0, ecc=[9_000_000_000, 12], remapped=[3, 2, 1, 0], recovery_action=4, nvml=SCARRED
            ),
            Card.numbered(1),
            Card("MIG-00000000-00ff-4000-8000-0123456789ab", nvml={"parent": 0}),
        ]
    )
)
def test_history_holds_what_happened_before_we_came():
    card, clean, sliced = current().cards
    assert read_history(Sensors(UUID)) == History(
        serial="1654322001234",
        pci_address="00000000:18:00.0",
        vbios="96.00.74.00.01",
        power_limit_w=500,
        default_power_limit_w=700,
        ecc_enabled=True,
        ecc_corrected=9_000_000_000,
        ecc_uncorrected=12,
        lifetime_ecc_corrected=9_000_000_005,
        lifetime_ecc_uncorrected=13,
        rows_remapped_corrected=3,
        rows_remapped_uncorrected=2,
        remap_pending=True,
        remap_failed=False,
        repair_pending=True,
        unrepairable_memory=True,
        sram_threshold_exceeded=True,
        recovery_action=4,
        pcie=PcieLink(1, 8, 5, 16),  # idle
        pcie_replays=7,
        nvlinks=(NvLink(0, True, 2**33, 2, 3), NvLink(1, False, 0, 0, 0), NvLink(2, True, 0, 0, 0)),
    )
    past = read_history(Sensors(clean.uuid))
    assert {past.repair_pending, past.unrepairable_memory, past.sram_threshold_exceeded} == {False}
    assert (past.recovery_action, past.nvlinks) == (0, None)

    card.capability = (10, 0)
    assert read_history(Sensors(UUID)).nvlinks[0] == NvLink(0, True, 2**33, None, 3)
    card.mig_mode = True  # which takes every link down
    past = read_history(Sensors(sliced.uuid))
    assert (past.serial, past.nvlinks) == ("1654322001234", None)


@needs_compiler
@pytest.mark.parametrize(
    ("machine", "extra"),
    [
        (Machine(cuda=13020), "cu13"),
        (Machine(cuda=14000), "cu13"),
        (Machine(cuda=12040), "cu12"),
        (Machine([Card.numbered(0), Card.numbered(1, capability=(7, 0))]), "cu12"),
        (Machine(cuda=11080), ""),
        (Machine([]), ""),
        (Machine(nvml_init_error=DRIVER_NOT_LOADED), ""),
    ],
)
def test_the_script_names_the_extra_with_nothing_installed(tmp_path, machine, extra):
    command = [sys.executable, "-S", cuda_extra.__file__]
    environment = process_environment(tmp_path, machine)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == (extra, "")


@on_standin(Machine(driver="550.54.15", cuda=12040))
def test_an_install_that_does_not_fit_names_the_fix():
    cu13 = dict.fromkeys(["numba-cuda", "nvmath-python", "nvidia-cuda-nvcc", "nvidia-cublas"], "1")
    cu12 = {f"{name}-cu12" if "nvidia" in name else name: "1" for name in cu13}
    requirements.package_version = {}.get
    with pytest.raises(RunError, match=r'not installed.*550\.54\.15.*pip install "\.\[cu12\]"'):
        requirements.check_cuda_install()

    requirements.package_version = (cu13 | {"cuda-bindings": "13.0.3"}).get
    with pytest.raises(RunError, match=r'cu13 packages do not fit.*pip install "\.\[cu12\]"'):
        requirements.check_cuda_install()

    requirements.package_version = (cu12 | {"cuda-bindings": "12.9.4"}).get
    for current().cuda in (12040, 13000):
        requirements.check_cuda_install()

    current().cuda = 11080
    with pytest.raises(RunError, match=r"too old.*525"):
        requirements.check_cuda_install()
