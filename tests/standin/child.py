"""Running a test's body in a new process that has the stand-ins under it."""

import functools
import inspect
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.standin.machine import Machine
from tests.standin.shim import HERE, compiler, environment

needs_compiler = pytest.mark.skipif(not compiler(), reason="the stand-ins need cc or ziglang")
# Assertions are rewritten as pytest does it, so that a failed one shows its values.
CHILD = """
import ast, pickle, sys, types
from _pytest.assertion import rewrite
path, name, arguments = pickle.load(sys.stdin.buffer)
source = open(path, "rb").read()
tree = ast.parse(source, path)
rewrite.rewrite_asserts(tree, source, path)
module = sys.modules["standin_test"] = types.ModuleType("standin_test")
module.__file__ = path
exec(compile(tree, path, "exec"), vars(module))
getattr(module, name).__wrapped__(**arguments)
"""


def process_environment(folder: Path, machine: Machine, **variables: str) -> dict[str, str]:
    """A whole environment for a process on `machine`, without the real machine's mask."""
    inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    return inherited | environment(folder, machine) | variables


def on_standin(machine: Machine | None = None, **variables: str):
    """Decorate a test. Its arguments must pickle; one named `machine` or `mask` is also applied."""

    def decorate(test):
        @needs_compiler
        @functools.wraps(test)
        def parent(**arguments):
            mask = {"CUDA_VISIBLE_DEVICES": arguments["mask"]} if "mask" in arguments else {}
            chosen = arguments.get("machine", machine or Machine())
            with tempfile.TemporaryDirectory() as folder:
                done = subprocess.run(
                    [sys.executable, "-c", CHILD],
                    input=pickle.dumps((inspect.getfile(test), test.__name__, arguments)),
                    env=process_environment(Path(folder), chosen, **variables, **mask),
                    cwd=HERE.parents[1],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    check=False,
                )
            if done.returncode:
                pytest.fail(f"status {done.returncode}\n{done.stdout.decode()}", pytrace=False)

        return parent

    return decorate
