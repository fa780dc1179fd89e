"""Fixtures for the whole suite. The fleet runs in the test's process, unless it is marked `ray`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from fleetsearch.backends.nvidia.nvml import local_gpus
from fleetsearch.records.errors import RunError
from tests.inprocess import in_process, run_cli
from tests.modelled import Model
from tests.postgres import postgres, postgres_server, url  # noqa: F401
from tests.standin.machine import FOLDER as STANDIN

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    needy = [item for item in items if item.get_closest_marker("gpu")]
    try:
        present = needy and local_gpus()
    except RunError:
        present = True  # a GPU that cannot be used is a failure, not a skip
    for item in [] if present else needy:
        item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU"))


@pytest.fixture(autouse=True)
def hosts(request, monkeypatch):
    """The in-process hosts on which every command runs, or None for a test of real Ray."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    if any(map(request.node.get_closest_marker, ("ray", "cluster", "gpu"))):
        yield None
    else:
        with in_process() as pretended:
            yield pretended


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, from which workers and commands can import the tests' backends."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return tmp_path


@pytest.fixture
def model(folder, monkeypatch):
    """Call with a Model's settings before starting a run on the modelled backend."""

    def configure(**values):
        configured = Model(folder=str(folder), **values)
        for name, value in configured.environment().items():
            monkeypatch.setenv(name, value)
        return configured

    return configure


@pytest.fixture
def cli(folder, hosts):
    """Run `fleetsearch ARGUMENTS`, require the exit status, and return the finished process.

    The stand-in driver cannot be loaded here, so with it the command is a process, on real Ray.
    """

    def run(*arguments, status=0):
        if hosts and STANDIN not in os.environ:
            return run_cli(*arguments, status=status)
        command = [sys.executable, "-m", "fleetsearch", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
