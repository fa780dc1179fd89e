"""What is sent to the workers."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

from fleetsearch.fleet.ray.shipping import gathered_code

OWN = {"fleetsearch", "fleetsearch_kernels"}


@pytest.fixture
def shipped(folder, monkeypatch):
    files = {"rig/card.py": "import beside, numpy", "beside.py": "", "unused.py": ""}
    for name, text in (files | dict.fromkeys(["rig/a.db", "rig/.venv/b", "rig/a.ptx"], "")).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.syspath_prepend(folder)
    import_module("rig.card")

    def names(backend):
        with gathered_code(backend) as code:
            inside = {path.name for path in Path(code).glob("rig/*")}
            return {path.name for path in Path(code).iterdir()} - OWN, inside

    yield names
    for name in "rig", "rig.card", "beside":
        del sys.modules[name]


def test_a_users_backend_goes_with_its_data_and_the_neighbours_it_imports(shipped):
    assert shipped("rig.card:Card") == ({"rig", "beside.py"}, {"card.py", "a.ptx"})
    assert shipped("cublas") == (set(), set())


def test_an_installed_backend_goes_without_the_other_libraries(shipped, folder):
    (folder / "beside-1.0.dist-info").mkdir()
    assert shipped("rig.card:Card")[0] == {"rig"}
