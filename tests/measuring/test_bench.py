"""The measuring layer, on the in-process fleet."""

from contextlib import contextmanager

import pytest

from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.measuring.run import Run
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.errors import RunError
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Shape
from tests.modelled import BACKEND, shapes_of

A, B, C = (Gemm(Shape(m, 256, 512)) for m in (128, 384, 640))


@contextmanager
def warm_bench(slots):
    with Run() as run:
        bench = run.connect(Connection(FleetOptions(BACKEND, slots=slots)))
        bench.open()
        bench.warm_up()
        yield bench


def test_products_take_turns_on_one_card(model):
    device = model()
    with warm_bench(3) as bench:
        bench.run([turns := Turns("Modelled GPU", (A, B, C), 2)], "")
    runs = [run for run in device.log() if run["shape"] and run["shape"][1] == 256]
    assert shapes_of(runs) == [gemm.shape for gemm in (A, B, C, C, B, A)]
    assert {run["card"] for run in runs} == {turns.card.device.index}


def test_a_fault_names_its_own_product_and_spoils_no_other(model):
    model(faults=[{"do": 700, "m": [384]}])
    with warm_bench(1) as bench:
        bench.run([turns := Turns("Modelled GPU", (A, B, C), 3)], "")
        assert {each.shape for each in bench.fleet.incidents} == {B.shape}
    assert {gemm: len(each) for gemm, each in turns.believed().items()} == {A: 3, C: 3}


@pytest.mark.parametrize(
    ("faults", "card"),
    [
        ([], 0),
        ([{"do": 700, "m": [128], "times": 1}], 0),
        ([{"do": 214, "m": [9], "card": [0]}], 1),
    ],
    ids=["healthy", "retried on the slow card", "the fast card breaks"],
)
def test_all_figures_come_from_matched_cards(model, faults, card):
    model(speeds=[1, 0.5], faults=faults)
    rows = [Turns("Modelled GPU", (Gemm(Shape(m, 256, 512)),), 2) for m in (128, 5, 7, 9, 11)]
    with warm_bench(2) as bench:
        bench.run(rows, "")
    cards = [sample.card for each in rows for sample in each.believed()[each.gemms[0]]]
    assert cards == [f"GPU-modelled-{card}"] * 10


@pytest.mark.parametrize("error", [KeyboardInterrupt, RunError])
def test_what_ends_a_run_as_it_closes_still_carries_the_results(error):
    def fail():
        raise error

    run = Run()
    run.callback(fail)
    with pytest.raises(error) as raised, run:
        run.results = [1]
    assert raised.value.results == [1]


def test_turns_whose_card_leaves_are_taken_again_on_another(model):
    model(speeds=[1.01, 1], faults=[{"do": 214, "m": [384], "card": [0]}])
    with warm_bench(2) as bench:
        bench.run([turns := Turns("Modelled GPU", (A, B, C), 2)], "")
    assert [[each.card for each in turns.believed()[gemm]] for gemm in (A, B, C)] == [
        ["GPU-modelled-1"] * 2
    ] * 3


def test_cards_of_another_speed_are_named_with_their_difference(model):
    model(speeds=[0.8, 1, 1])
    with warm_bench(3) as bench:
        (note,) = bench.choice.notes()
    assert note.endswith(":0 (-20%)")
