import numpy as np
import pytest
from scipy import stats

from fewbayes.core.keyed_normals import WINDOW, independent, keys_of, stratified, walking

KEYS = keys_of(0, np.arange(4000))


@pytest.mark.parametrize(
    "draw", [independent, lambda keys, count: walking(keys, np.full(len(keys), 7.0), count)]
)
def test_the_draws_of_different_keys_are_independent_standard_normals(draw):
    drawn = draw(KEYS, WINDOW)
    assert stats.kstest(drawn[:, 0], "norm").pvalue > 0.01
    assert stats.kstest(drawn[0], "norm").pvalue > 0.01
    assert np.array_equal(draw(KEYS[5:7], 9), drawn[5:7, :9])
    assert drawn.reshape(40, 100, -1).sum(1).std() == pytest.approx(10, rel=0.03)


def test_a_sum_over_more_keys_than_the_ring_has_places_keeps_its_variance():
    parts = (keys_of(part, np.arange(50_000)) for part in range(60))
    sums = sum(independent(keys, 200).sum(0, dtype=float) for keys in parts) / np.sqrt(3e6)
    assert (sums.mean(), sums.std()) == pytest.approx((0, 1), abs=0.2)


@pytest.mark.parametrize(("early", "late"), [(1, 2), (0.5, 12), (11, 12), (1000, 100_000)])
def test_a_walk_has_the_correlation_of_brownian_motion(early, late):
    first, second = (walking(KEYS, np.full(len(KEYS), float(time)), 64).ravel() for time in (early, late))
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(np.sqrt(early / late), abs=0.02)


def test_stratified_draws_fill_every_interval_and_one_alone_is_still_normal():
    drawn = stratified(independent(KEYS[:3], 100), KEYS[3:6])
    assert (np.sort(stats.norm.cdf(drawn) * 100).astype(int) == np.arange(100)).all()
    assert stats.kstest(stratified(independent(KEYS, 1), keys_of(KEYS)).ravel(), "norm").pvalue > 0.01
