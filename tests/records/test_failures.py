"""Failing shapes: once each, with what they have in common."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.records.failures import in_common
from fleetsearch.records.shape import Shape
from tests.modelled import BACKEND

GRID = [Shape(*each) for each in itertools.product((100, 128, 250, 256, 510, 512, 900), repeat=3)]


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda s: s.m == 256, ("M = 256",)),
        (lambda s: s.k in (100, 512), ("K = 100 or 512",)),
        (lambda s: s.n % 8, ("N is not a multiple of 8",)),
        (lambda s: s.k >= 256, ("K is 256 or more",)),
        (lambda s: s.m <= 256, ("M is 256 or less",)),
        (lambda s: s.m == s.n, ()),
        (lambda s: s == (128, 128, 128), ()),
        (lambda s: True, ()),
    ],
)
def test_what_failing_shapes_have_in_common(fails, words):
    assert in_common([s for s in GRID if fails(s)], [s for s in GRID if not fails(s)]) == words


def holds(rule, shape):
    size, numbers = getattr(shape, rule[0].lower()), [int(w) for w in rule.split() if w.isdigit()]
    if "multiple" in rule:
        return size % numbers[0] != 0
    if "=" in rule:
        return size in numbers
    return size >= numbers[0] if "more" in rule else size <= numbers[0]


@given(st.lists(st.sampled_from(GRID), unique=True, max_size=8), st.integers(0, 8))
def test_a_rule_holds_for_every_failing_shape_and_no_other(shapes, cut):
    for rule in in_common(shapes[:cut], shapes[cut:]):
        assert [each for each in shapes if holds(rule, each)] == shapes[:cut]


def test_the_terminal_lists_each_failing_shape_once(model, cli):
    model(faults=[{"do": 700, "m": [384]}, {"do": "ecc", "card": [2]}])
    space = "--m=128:512:128", "--n=128,256,384", "--k=512", "--sampler=grid", "--no-confirm"
    printed = cli("search", f"--backend={BACKEND}", "--slots=3", *space).stdout
    listing = printed[printed.index("3 failing shapes") : printed.index("Other faults")]
    assert listing.splitlines()[:2] == [
        "3 failing shapes, on 2 cards; 1 card quarantined",
        "  In all of them, and in no shape that passed: M = 384",
    ]
    assert [listing.count(f"384x{n}x512") for n in (128, 256, 384)] == [1, 1, 1]
    assert "[failing shape]" not in printed
