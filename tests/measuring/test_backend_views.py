"""Second backends and types on a fleet's cards."""

from dataclasses import replace

import pytest

import fleetsearch
from fleetsearch.records.faults import DeviceError, FaultKind
from tests.modelled import BACKEND, Modelled

ONE = {"m": 256, "n": 256, "k": 256}


class Rival(Modelled):
    def describe(self):
        return replace(super().describe(), versions={"rival": "7"})


class OnTheCpu(Modelled):
    def describe(self):
        return replace(super().describe(), model="Xeon", kind="cpu")


class Deaf(Modelled):
    def describe(self):
        return replace(super().describe(), dtype="fp32")


class Absent(Modelled):
    def describe(self):
        raise DeviceError(FaultKind.SETUP, "its library is missing")


class AbsentFromOne(Rival):
    def describe(self):
        return Absent.describe(self) if self.index == 2 else super().describe()


def rival_row(name, **options):
    rows = fleetsearch.measure(**ONE, backend=[BACKEND, f"{__name__}:{name}"], **options)
    assert rows.tflops[0] > 0
    assert not rows.attrs["faults"]
    return rows.iloc[1]


@pytest.mark.parametrize(("name", "slots"), [("Rival", 1), ("AbsentFromOne", 3)])
def test_a_second_backends_row_has_its_own_versions(model, name, slots):
    model()
    row = rival_row(name, slots=slots)
    assert row.tflops > 0
    assert "rival=7" in row.versions


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("OnTheCpu", "it drives Xeon, not Modelled GPU"),
        ("Deaf", "it multiplies fp32 only"),
        ("Absent", "setup: its library is missing"),
    ],
)
def test_a_backend_that_would_time_something_else_gets_no_figure(model, name, why):
    model()
    row = rival_row(name)
    assert (row.isna().seconds, row.reason) == (True, why)
