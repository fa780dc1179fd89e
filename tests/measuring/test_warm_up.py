"""How long a card is warmed, and on what."""

import pytest

import fleetsearch
from fleetsearch.measuring.warm_up import busy_shapes, warm_up_s
from fleetsearch.records.device import Device
from tests.commands.audit import fleets
from tests.modelled import BACKEND


@pytest.mark.parametrize(
    ("kind", "objective", "seconds"),
    [("gpu", "burst", 0.3), ("gpu", "sustained", 4.5), ("cpu", "sustained", 0.3)],
)
def test_only_a_gpu_is_heated_and_only_for_a_sustained_rate(kind, objective, seconds):
    assert warm_up_s(Device("a", "A", "bf16", kind), objective) == seconds


@pytest.mark.parametrize(
    ("kind", "memory_bytes", "first"),
    [("gpu", None, 4096), ("cpu", None, 512), ("gpu", 2**25, 2048), ("gpu", 1, 1)],
)
def test_the_shapes_are_the_cubes_that_fit(kind, memory_bytes, first):
    device = Device("a", "A", "bf16", kind, memory_bytes=memory_bytes)
    sides = [shape.m for shape in busy_shapes(device)]
    assert sides == [first >> halvings for halvings in range(first.bit_length())]


def test_an_audits_shapes_share_its_warm_up():
    (card,) = fleets.audit_of([fleets.Traits()], time=3).cards
    assert card.loaded_s == pytest.approx(3, rel=0.05)


def test_a_card_that_could_not_be_warmed_is_named(model):
    model(faults=[{"do": 700, "m": [4096]}])
    (note,) = fleetsearch.measure(m=64, n=64, k=64, backend=BACKEND).attrs["notes"]
    assert "was not warmed up: 4096x4096x4096" in note
