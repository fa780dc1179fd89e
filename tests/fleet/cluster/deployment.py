"""What a user does: fill in the shipped cluster.yaml in a checkout, and run commands there."""

import json
import platform
import re
import shutil
import sys
from importlib import metadata

from fleetsearch.backends.cuda_extra import local_extra
from tests.fleet.cluster.lab import HOME, ROOT, SYSTEM_PATH, until
from tests.modelled import Model

PYTHON = "{}.{}".format(*sys.version_info)
GPUS = {"head": 1, "worker": 2}


def filled_in(head, workers=()):
    text = (ROOT / "cluster.yaml").read_text()
    values = {"head_ip": head, "worker_ips": json.dumps(list(workers))}
    values |= {"ssh_user": "root", "ssh_private_key": "/tmp/key"}
    for key, value in values.items():
        text, count = re.subn(rf"{key}: .*# EDIT.*", f"{key}: {value}", text)
        assert count == 1
    return text


def add_backend(folder):
    for file in "tests/modelled.py", "tests/fleet/cluster/cards.py":
        shutil.copy(ROOT / file, folder)
    (folder / "tests").mkdir()
    shutil.copy(ROOT / "tests/limiter.py", folder / "tests")


def prepare(lab):
    laptop, checkout = lab.laptop, lab.laptop.home / "checkout"
    for name in "fleetsearch", "kernels", "scripts":
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "cluster.yaml":
        shutil.copy(ROOT / name, checkout)
    (checkout / "scripts/cluster_python.txt").write_text(PYTHON)
    (checkout / "scripts/cluster_ray.txt").write_text(metadata.version("ray"))
    add_backend(checkout)
    laptop.lend_libraries("venv")
    laptop.export(PATH=f"{HOME}/venv/bin:{SYSTEM_PATH}")
    laptop.export(PYTHONPATH=f"{HOME}/checkout:{HOME}/checkout/kernels")
    laptop.export(RAY_CLIENT_RECONNECT_GRACE_PERIOD="5")
    laptop.folder = "checkout"
    for host in lab.head, lab.worker:
        # The install script finds this, and pip then has only fleetsearch itself to install.
        venv = f"python{PYTHON}-{platform.machine()}-{local_extra() or 'cpu'}"
        host.lend_libraries(f".fleetsearch/{venv}")
        host.export(PIP_NO_INDEX="1", PIP_NO_BUILD_ISOLATION="0", PIP_CONFIG_FILE="/dev/null")
        host.export(RAY_OVERRIDE_RESOURCES=json.dumps({"GPU": GPUS[host.name]}))
    # A silent host is dead after about 25 s, in place of a minute.
    lab.head.export(RAY_health_check_timeout_ms="5000", RAY_health_check_period_ms="1000")
    lab.head.export(RAY_health_check_failure_threshold="4")
    return checkout


def steer(host, faults=(), slow=False):
    """Start the log of the host's cards afresh, and return a function that reads it."""
    folder = host.tmp / "cards"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "faults").write_text(json.dumps(faults))
    if slow:
        (folder / "slow").touch()
    return Model(folder=str(folder)).log


def hurry(*hosts):
    for host in hosts:
        (host.tmp / "cards/slow").unlink()


class Driver:
    """A command that runs on a host while the test acts."""

    def __init__(self, host, command):
        self.host, self.out, self.errors = host, host.tmp / "out", host.tmp / "errors"
        self.errors.write_text("")
        self.process = host.start(f"echo $$ >/tmp/pid; exec {command} >/tmp/out 2>/tmp/errors")

    def until(self, condition):
        until(lambda: condition() or self.process.poll() is not None, self.errors.read_text)
        assert condition(), self.errors.read_text()

    def until_said(self, text, times=1):
        self.until(lambda: self.errors.read_text().count(text) >= times)

    def kill(self):
        self.host.run("kill -9 $(cat /tmp/pid)")
        self.process.wait()

    def finish(self, status=0):
        """Its JSON document."""
        self.until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.errors.read_text()
        assert "Traceback" not in self.errors.read_text()
        return json.loads(self.out.read_text() or "null")
