"""The pure parts of the guided sampler, each against a plain statement of what it should do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import IntDistribution

from fleetsearch.samplers.axis import Axis
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.posterior import Fit, Posterior
from fleetsearch.samplers.prior import covariance, describe, variance
from fleetsearch.samplers.proposals import LONGEST_ROUND, log_expected_gain, round_start
from fleetsearch.samplers.stopping import GAIN, PATIENCE, stalled

OUTCOMES = st.lists(st.floats(-5, 5) | st.just(-np.inf), max_size=40)
POINTS = describe(np.random.default_rng(0).integers(8, 64, (200, 3)) * 128, Facts(108, 312, 2039))


@given(OUTCOMES, st.integers(0, 64))
def test_a_record_buys_a_full_wait_and_more_for_trials_in_flight(before, in_flight):
    outcomes = [*before, 6, *[np.nan] * in_flight, *[6 + 0.9 * GAIN] * (PATIENCE + in_flight)]
    assert stalled(np.array(outcomes))
    assert not stalled(np.array(outcomes[:-1]))


@pytest.mark.parametrize(("total_gain", "stops"), [(0.5 * GAIN, True), (2 * GAIN, False)])
def test_small_gains_add_up(total_gain, stops):
    assert stalled(np.arange(500) * total_gain / PATIENCE) == stops


@given(st.integers(0, 10**6))
def test_a_round_is_short_and_has_one_start(trials):
    start = round_start(trials)
    assert 0 <= trials - start < LONGEST_ROUND
    assert {round_start(count) for count in range(start, trials + 1)} == {start}


@given(
    st.integers(-20, 300),
    st.integers(1, 50),
    st.integers(1, 40),
    st.integers(1, 96),
    st.integers(0, 3000),
)
def test_a_range_acts_as_the_list_of_its_positive_sizes(low, step, steps, unit, size):
    high = low + step * (steps + 20)
    listed = tuple(x for x in range(low, high + 1, step) if x > 0)
    multiples = tuple(x for x in listed if x % unit == 0)
    for axis in (Axis.of("m", IntDistribution(low, high, step=step)), Axis(listed)):
        found = axis.multiples(unit)
        assert (tuple(found.sizes) if found else ()) == multiples
        assert axis.floor(size) == max((x for x in listed if x <= size), default=listed[0])


@pytest.mark.parametrize("lead", [-0.04, 0, 0.03, 0.5])
def test_expected_gain_matches_sampling(lead):
    gains = np.maximum(np.random.default_rng(0).normal(lead, 0.02, 10**6), 0)
    assert np.exp(log_expected_gain(np.array(lead), np.array(0.02))) == pytest.approx(
        gains.mean(), rel=0.03
    )


def test_updates_match_a_gaussian_process_solved_afresh():
    seen, pool = POINTS[:12], POINTS[12:]
    outcomes = seen.mean + 0.01 * np.sin(np.arange(12))
    fit = Fit(seen[:7], outcomes[:7])
    posterior = Posterior(fit, pool, room=5)
    for i in range(7, 12):
        posterior.add(seen[i : i + 1])
    outcomes[[8, 10]] = np.nan, -np.inf  # these narrow the variance, but do not move the mean
    mean, sd, _ = posterior.predict(outcomes)

    noise = fit.scatter / fit.scale + np.pad(fit.distrust, (0, 5))
    gram, cross = covariance(seen, seen) + np.diag(noise), covariance(seen, pool)
    known = np.isfinite(outcomes)
    weights = np.linalg.solve(gram[known][:, known], (outcomes - seen.mean)[known])
    left = variance(pool) - (cross * np.linalg.solve(gram, cross)).sum(axis=0)
    assert mean == pytest.approx(pool.mean + weights @ cross[known])
    assert sd**2 == pytest.approx(fit.scale * left + fit.quirk)


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_the_noise_level_is_learned(noise):
    outcomes = POINTS.mean + np.random.default_rng(0).normal(0, noise, len(POINTS))
    order = np.argsort(-outcomes)
    assert 0.5 * noise < Fit(POINTS[order], outcomes[order]).scatter ** 0.5 < 1.5 * noise
