"""The one rule for which card supplies a figure."""

from statistics import fmean, median_high

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.measuring.card_choice import MATCHED, matched_cards, median_card

near_rates = st.lists(st.integers(950, 1050) | st.floats(1, 2000), min_size=1, max_size=20)
fleets = near_rates.map(lambda rates: {str(card): rate for card, rate in enumerate(rates)})


@given(fleets)
def test_matched_cards_are_the_median_card_and_those_close_to_it(rates):
    kept = [rates[card] for card in matched_cards(rates)]
    assert kept[0] == median_high(rates.values())
    assert min(kept) >= max(kept) * (1 - MATCHED)


@given(fleets)
def test_no_card_that_matches_all_the_kept_ones_is_left_out(rates):
    kept = matched_cards(rates)
    for card in rates.keys() - kept:
        together = [rates[each] for each in (card, *kept)]
        assert min(together) < max(together) * (1 - MATCHED)


@pytest.mark.parametrize("cards", [2, 3, 4])
def test_choosing_among_equal_cards_favours_no_luck(cards):
    rng, chosen = np.random.default_rng(0), []
    for _ in range(4000):
        earlier, fresh = (dict(enumerate(rng.normal(100, 1, cards))) for _ in range(2))
        chosen.append(fresh[median_card(fresh, earlier)])
    assert fmean(chosen) == pytest.approx(100, abs=0.05)
