"""Imports point up the table in docs/architecture.md, and never round a circle."""

import ast
from graphlib import TopologicalSorter

import pytest

from tests.conftest import ROOT

LAYERS = (
    "records hardware statistics model",
    *("tables", "backends", "worker", "fleet", "storage", "samplers"),
    *("measuring", "commands", "reports", "cli"),
)
FOLDERS = {"fleetsearch": ROOT, "fleetsearch_kernels": ROOT / "kernels"}
MODULES = {
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path
    for package, folder in FOLDERS.items()
    for path in (folder / package).rglob("*.py")
    if path.name != "__main__.py"
}


def imported(path):
    """Every module that the file names, also within a function or only for annotations."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in MODULES else node.module


@pytest.fixture(scope="module")
def imports():
    return {name: set(imported(path)) for name, path in MODULES.items()}


def height(module):
    package, _, inner = module.partition(".")
    if package == "fleetsearch_kernels":
        return -1
    part = inner.partition(".")[0] or "records"
    return next(number for number, row in enumerate(LAYERS) if part in row.split())


def test_imports_point_up_the_table(imports):
    downward = [
        f"{name} imports {other}"
        for name, others in imports.items()
        for other in others & MODULES.keys()
        if height(other) > height(name)
    ]
    assert downward == []


def test_no_imports_go_round_a_circle(imports):
    own = {name: others & MODULES.keys() for name, others in imports.items()}
    assert set(TopologicalSorter(own).static_order()) == MODULES.keys()


def test_only_one_package_imports_ray(imports):
    users = {n for n, others in imports.items() if "ray" in {o.partition(".")[0] for o in others}}
    assert {name.rpartition(".")[0] for name in users} == {"fleetsearch.fleet.ray"}
