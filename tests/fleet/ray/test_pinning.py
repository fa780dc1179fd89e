"""Each worker keeps to one device, and local Ray to this machine."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest
import ray

import fleetsearch
from fleetsearch.backends.external import children
from fleetsearch.fleet.ray import pinned, tasks
from fleetsearch.fleet.ray.local import local_ray
from tests.modelled import BACKEND, GPU_BACKEND, shapes_of


@pytest.mark.ray
def test_a_worker_only_ever_touches_one_gpu_and_stays_warm(model, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")  # as some clusters do
    settings = model(sleep_s=0.05, faults=[{"do": 700, "card": [2], "times": 1}])
    with local_ray(num_gpus=4):
        (study,) = fleetsearch.search(backend=GPU_BACKEND, sampler="random", trials=100)
        assert ray.is_initialized()
    cards = defaultdict(set)
    for run in settings.log():
        cards[run["pid"]].add((run["card"], run["mask"]))
    assert sorted(map(list, cards.values())) == [[(card, str(card))] for card in (0, 1, 2, 2, 3)]
    assert len({each.shape for each in study.measurements}) == 100
    # The card has 1 GiB, which most of the default range exceeds.
    assert max(2 * (m * k + n * k + m * n) for m, n, k in shapes_of(settings.log())) <= 2**30


def test_a_slow_card_holds_up_no_other(cli, folder):
    (folder / "gemm.sh").write_text(
        # Card 0 does not answer its first trial until card 1 has done ten.
        'echo >> "runs$1"; if [ "$1" = 1 ]; then until [ -e runs0 ]; do sleep 0.05; done; '
        'else until [ "$(cat runs1 | wc -l)" -ge 10 ]; do sleep 0.05; done; fi\n'
        """echo '{"seconds": 0.001}'"""
    )
    done = cli("search", "--command", "sh gemm.sh {device}", "--slots", 2, "--trials", 20, "--json")
    (study,) = json.loads(done.stdout)["studies"]
    assert (study["trials"], study["faults"]) == (20, [])


def test_each_model_gets_a_study_and_a_fast_card_flatters_no_shape(model):
    settings = model(models=["Big", "Big", "Small"], speeds=[1, 1.3, 0.5], sleep_s=0.02)
    space = {"m": "96:512:32", "n": "96:256:32", "k": "256,512", "sampler": "grid"}
    studies = fleetsearch.search(backend=BACKEND, slots=3, study="mixed", **space)
    by_model = {study.info.model: study for study in studies}
    assert {study.name for study in studies} in ({"mixed", "mixed-small"}, {"mixed", "mixed-big"})
    for name, card in (("Big", 1), ("Small", 2)):
        headline = by_model[name].headline
        assert len(by_model[name].measurements) == 14 * 6 * 2
        assert all(f.shape.m % 128 == f.shape.n % 128 == 0 for f in headline.finalists)
        assert all(f.shape.k == 512 for f in headline.finalists)
        assert headline.burst.tflops == pytest.approx(settings.rate((128, 128, 512), card))


@pytest.mark.ray
@pytest.mark.exhaustive
def test_a_worker_finds_a_backend_wherever_the_driver_did(folder, monkeypatch):
    (folder / "elsewhere").mkdir()
    (folder / "elsewhere" / "far_away.py").write_text("from tests.modelled import Modelled as Far")
    monkeypatch.syspath_prepend(folder / "elsewhere")
    assert fleetsearch.doctor(backend="far_away:Far").problems == []


@pytest.mark.ray
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_local_mode_uses_loopback_only(folder):
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,listen,sendto",
        "-o",
        "trace",
    ]
    search = [sys.executable, "-m", "fleetsearch", "search", "--backend", BACKEND, "--trials", "3"]
    subprocess.run([*trace, *search], check=True)
    found, unheard = [], {}
    for line in (folder / "trace").read_text().splitlines():
        if not (call := re.match(r"(\d+) +(\w+)\((\d+)", line)):
            continue
        process, name, descriptor = call.groups()
        named = re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"(.*?)"', line)
        if name == "bind" and named == ["0.0.0.0"]:  # older versions look for a free port so
            unheard[process, descriptor] = named
        else:
            bound = unheard.pop((process, descriptor), [])
            found += bound if name == "listen" else named
    addresses = {ipaddress.ip_address(text.removeprefix("::ffff:")) for text in found}
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []


def test_a_process_that_was_not_greeted_runs_nothing(monkeypatch):
    exits = []
    monkeypatch.setattr(tasks, "leave", lambda: exits.append(True))
    pid, started = children.identity(os.getpid())
    assert isinstance(tasks.in_greeted((pid, started), pytest.fail), tasks.Stray)
    assert tasks.in_greeted((pid, "long ago"), pytest.fail).kind == "lost worker"
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join(5)
    assert len(exits) == 2


@pytest.mark.ray
@pytest.mark.exhaustive
def test_another_threads_garbage_does_not_end_the_driver_as_ray_stops():
    script = """
import threading, time, ray
from fleetsearch.fleet.ray.local import local_ray

def litter():
    while references:
        cycle = [references.pop(), [[] for _ in range(1000)]]
        cycle.append(cycle)
        del cycle
        time.sleep(0.001)

with local_ray(0):
    references = [ray.put(0) for _ in range(1000)]
    threading.Thread(target=litter, daemon=True).start()
print("alive")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout == b"alive\n"


@pytest.mark.ray
@pytest.mark.exhaustive
def test_a_worker_that_the_kernel_killed_for_memory_is_named_so(model, monkeypatch):
    model(faults=[{"do": "exit", "times": 1}])
    monkeypatch.setattr(pinned, "oom_kills", lambda: 10**9)  # asked only once a worker has died
    (study,) = fleetsearch.search(backend=BACKEND, sampler="random", trials=1, confirm=False)
    assert [(each.fault.kind, each.verdict) for each in study.incidents] == [
        ("out of host memory", "passed on retry")
    ]


def test_a_worker_that_ray_killed_for_memory_is_named_so(monkeypatch):
    monkeypatch.setattr(ray, "get", mock.Mock(side_effect=ray.exceptions.OutOfMemoryError("low")))
    assert pinned.result_of(None).kind == "out of host memory"


@pytest.mark.ray
def test_a_running_task_is_ended_by_its_process_and_never_cancelled(model, monkeypatch):
    """Ray aborts a driver that cancels a task just as it finishes."""
    rules = [{"do": "hang", "m": [64], "times": 1}, {"do": 214, "m": [128], "times": 1}]
    settings, cancelled = model(faults=rules), []
    monkeypatch.setattr(ray, "cancel", lambda task, **_: cancelled.append(task))
    sizes = {"m": [64, 128], "n": 64, "k": 64, "sampler": "grid", "confirm": False}
    (study,) = fleetsearch.search(backend=BACKEND, trial_timeout=3, reset_command="true", **sizes)
    assert (len(study.measurements), cancelled) == (2, [])
    assert not any(children.identity(run["pid"]) for run in settings.log())


@pytest.mark.ray
@pytest.mark.exhaustive
def test_no_other_user_can_enter_the_folder_of_a_local_ray():
    with local_ray(num_gpus=0):
        (node,) = ray.nodes()
        folders = Path(node["RayletSocketName"]).parents
        (ours,) = [each for each in folders if each.name.startswith("fleetsearch-")]
        assert ours.stat().st_mode & 0o077 == 0
    assert not ours.exists()
