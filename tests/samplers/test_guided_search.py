"""How well the guided sampler searches made-up devices, over the whole default range."""

from functools import cache

import numpy as np
import pytest
from optuna.distributions import IntDistribution

from fleetsearch.model.waves import Costs, Tile
from fleetsearch.samplers.guided import GuidedSampler
from tests.samplers.landscapes import Cpu, Gpu, new_study, run

FACTS = {"sm_count": 120, "peak_tflops": 600, "bandwidth_gbs": 2500}
SMALL = {side: IntDistribution(8, 2048, step=8) for side in "mnk"}
SLOW = pytest.mark.exhaustive
best = cache(Gpu.best)


def search(device, trials, facts=FACTS, seed=0, **options):
    study = new_study(GuidedSampler(**facts, seed=seed))
    return run(study, device, trials, **{"noise": 0.01} | options)


def reaches_the_peak(device, trials, facts, **options):
    """For at least two seeds of three."""
    found = [device(search(device, trials, facts, seed, **options)).max() for seed in range(3)]
    return np.median(found) >= 0.98 * best(device)


@pytest.mark.parametrize(
    ("device", "facts", "trials"),
    [
        pytest.param(Gpu(), FACTS, 8, id="as expected"),
        pytest.param(Gpu(throttle=0.4, throttle_after_s=1e-4), FACTS, 20, id="throttles early"),
        pytest.param(Gpu(throttle=0, half_rate_k=1500), FACTS, 20, id="never throttles"),
        pytest.param(Gpu(), FACTS | {"peak_tflops": 20}, 12, id="wrong peak"),
        pytest.param(Gpu(), FACTS | {"sm_count": 127}, 100, id="wrong SM count", marks=SLOW),
        pytest.param(Gpu(), {}, 100, id="no facts", marks=SLOW),
        pytest.param(
            Gpu(tiles=(Tile(192, 192), Tile(128, 160))), FACTS, 100, id="rare tiles", marks=SLOW
        ),
    ],
)
def test_finds_the_peak(device, facts, trials):
    assert reaches_the_peak(device, trials, facts)


def test_uses_the_tiles_that_it_is_given():
    costs = Costs(store=20, start=1e5, partial=60, reduce=4e6)
    tiles = (Tile(96, 352, 64, cluster=2, split_k=8, costs=costs), Tile(64, 64, 64, speed=0.6))
    device = Gpu(tiles=tiles)
    assert reaches_the_peak(device, 8, FACTS | {"tiles": tiles})
    assert not reaches_the_peak(device, 8, FACTS)


def test_very_slow_results_do_not_mislead_it():
    device = Gpu(throttle=0.4, throttle_after_s=1e-4)

    def disturbed(shape):
        return device(shape) * (0.3 if hash(shape) % 5 == 0 else 1)

    assert device(search(disturbed, 40)).max() >= 0.98 * best(device)


@pytest.mark.parametrize("alignment", [(1, 48, 32), (24, 40, 16)])
def test_learns_an_unknown_alignment(alignment):
    space = {side: IntDistribution(1, 2048) for side in "mnk"}
    shapes = search(Cpu(alignment), 100, {"dtype": "fp32"}, space=space)
    assert (shapes[60:] % alignment == 0).all(axis=1).mean() > 0.7


def test_keeps_trials_short_on_an_unknown_slow_device():
    shapes = search(Cpu(), 60, {"dtype": "fp32"})
    assert (2e-12 * shapes.prod(axis=1) / Cpu()(shapes)).sum() < 2  # the largest alone takes 700 s


@pytest.mark.parametrize(
    "fails",
    [
        pytest.param(lambda m, n, k: k > 6000, id="long K"),
        pytest.param(lambda m, n, k: m * n < 2e7, id="small C", marks=SLOW),
        pytest.param(lambda m, n, k: m * n * k > 1e10, id="nearly all", marks=SLOW),
        pytest.param(lambda m, n, k: n % 1024 != 0, id="alignment"),
    ],
)
def test_leaves_a_failing_region(fails):
    unhindered = search(Gpu(), 40)
    assert fails(*unhindered.T).mean() > 0.5
    assert fails(*search(Gpu(), 80, fails=fails)[40:].T).mean() < 0.25


def test_64_in_flight_spread_out():
    shapes = search(Gpu(), 128, in_flight=64)
    assert len(np.unique(shapes, axis=0)) == 128
    assert len(np.unique(shapes[:64, :2], axis=0)) > 32
    assert Gpu()(shapes).max() >= 0.99 * best(Gpu())


def test_stops_at_the_peak_of_a_gpu():
    shapes = search(Gpu(), 500, stop=True)
    assert len(shapes) < 200
    assert Gpu()(shapes).max() >= 0.995 * best(Gpu())


def test_stops_on_a_noisy_cpu():
    shapes = search(Cpu(), 500, {"dtype": "fp32"}, space=SMALL, noise=0.1, stop=True)
    assert len(shapes) < 400
    assert Cpu()(shapes).max() >= 0.99 * Cpu()((624, 624, 640))


def test_stops_when_everything_fails():
    assert len(search(Gpu(), 500, fails=lambda *_: True, stop=True)) < 350


def test_tries_long_and_deep_products_although_the_results_favour_short_ones():
    gpu = Gpu(throttle=0.5, throttle_after_s=2e-4)
    sampler = GuidedSampler(gpu.sm_count, gpu.peak_tflops, 3000)
    space = {side: IntDistribution(16, 65536, step=16) for side in "mnk"}
    shapes = run(new_study(sampler), gpu, 50, space)
    product_s = 2e-12 * shapes.prod(axis=1) / gpu(shapes)
    assert product_s[[16, 32, 48]].min() > 4 * np.median(product_s)
    assert shapes[[24, 40], 2].min() > 20480
