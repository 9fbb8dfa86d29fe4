"""Amounts, counts, bounded targets and ratings, from the public functions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from brief_fits import brief_fit
from panels import blanked, coverage, fading_counts, grid, rising_shares
from scipy import stats

import fewbayes
from fewbayes import InputError

SEEDS = (0, 1, 2)


@cache
def count_prior(seed):
    return brief_fit(fading_counts(30, seed), seed=seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("fewest_draws")
def test_counts_that_fade_are_whole_and_never_negative(seed):
    prior, new = count_prior(seed), fading_counts(50, seed + 10)
    prediction = prior.predict(blanked(new, 4))
    filled, drawn = prediction.to_frame(), prior.predict(blanked(new[:36], 4)).total("week").sample(20)
    assert prior.kind == "count"
    assert "kind=" in prior.summary
    assert filled["lower"].min() == 0
    assert not (filled[["lower", "upper"]] % 1).any(axis=None)
    assert not (drawn % 1).any()
    assert coverage(filled, new) >= 0.88  # whole ends hold a little more than they must


@pytest.mark.parametrize("seed", SEEDS)
def test_shares_that_level_off_stay_below_one(seed):
    prior, new = brief_fit(rising_shares(30, seed), seed=seed), rising_shares(100, seed + 10)
    filled = prior.fill(blanked(new, 4))
    assert prior.kind == "bounded"
    assert filled["upper"].max() <= 1
    assert 0.84 <= coverage(filled, new) <= 0.96


def test_counts_follow_the_gamma_poisson_posterior():
    rng, (task, _), shape, rate = np.random.default_rng(0), grid(400, 6), 3.0, 0.4
    prior = brief_fit(
        pd.DataFrame({"shop": task, "sold": rng.poisson(rng.gamma(shape, 1 / rate, 400)[task])})
    )
    counts = np.arange(80)
    for seen in ([], [2, 4], [7, 9, 6, 8], [15, 12, 17]):
        exact = stats.nbinom(shape + sum(seen), (rate + len(seen)) / (rate + len(seen) + 1))
        found = prior.adapt(pd.DataFrame({"sold": seen})).predict(pd.DataFrame({"shop": counts * 0}))
        log_probs = found.log_prob(counts)
        assert found.mean[0] == pytest.approx(exact.mean(), rel=0.08)
        assert found.std[0] == pytest.approx(exact.std(), rel=0.2)
        assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-3)
        assert exact.pmf(counts) @ (exact.logpmf(counts) - log_probs) < 0.03


def test_the_spread_of_an_amount_follows_its_level_and_zeros_keep_their_share():
    def takings(seed):
        rng, (task, _) = np.random.default_rng(seed), grid(120, 10)
        paid = np.exp(rng.normal(4, 1.2, 120)[task] + rng.normal(0, 0.4, len(task)))
        return pd.DataFrame({"shop": task, "paid": paid.round(2)})

    prior, new = brief_fit(takings(0)), takings(1)
    filled = prior.fill(blanked(new, 4))
    is_large = filled["prediction"] > filled["prediction"].median()
    assert prior.kind == "amount"
    for part in (filled[is_large], filled[~is_large]):
        assert 0.85 <= coverage(part, new) <= 0.95
    sparse = new.assign(paid=new["paid"] * (np.random.default_rng(2).random(len(new)) < 0.6))
    assert brief_fit(sparse).predict(blanked(sparse, 4)).cdf(0).mean() == pytest.approx(0.4, abs=0.05)


def test_ratings_have_a_probability_for_each_point_even_after_an_outlier(caplog):
    rng, (task, _) = np.random.default_rng(0), grid(80, 10)
    stars = np.digitize(rng.normal(0, 0.7, 80)[task] + rng.normal(0, 1, len(task)), [-1.8, -1.4, 0, 0.4]) + 1
    table = pd.DataFrame({"rater": task, "stars": stars})
    table.loc[17, "stars"] = 44
    prior = brief_fit(table, bounds=(1, 50), steps=1)
    assert prior.kind == "bounded"
    prior = brief_fit(table.drop(index=17), bounds=(1, 5))
    chances = np.exp(prior.adapt().predict(table[:5]).log_prob([1, 2, 3, 4, 5]))
    assert prior.kind == "rating"
    assert "index 17: the target 44" in caplog.text
    np.testing.assert_allclose(chances, np.bincount(stars)[1:] / len(stars), atol=0.04)


def test_a_stated_kind_refuses_a_label_by_row_and_an_inferred_one_copes(caplog):
    table, odd = fading_counts(8, 0), pd.DataFrame({"week": [0, 1, 2], "sold": [4, -2.5, -3]})
    with pytest.raises(
        InputError, match=r"index 1: the target is -2\.5, but the kind 'count' allows only whole"
    ):
        brief_fit(table, kind="count", steps=1).adapt(odd)
    with pytest.raises(InputError, match=r"index \d+: .* from 0 to 3"):
        brief_fit(table, bounds=(0, 3))
    assert count_prior(0).adapt(odd).predict(odd).interval()[0].min() == 0
    assert "index 2: the target -3 is far" in caplog.text
    amounts = brief_fit(table.assign(sold=table["sold"] * 0.37))
    assert amounts.adapt(odd).predict(odd).interval()[0].min() < 0
    assert "Their tasks are predicted as numbers" in caplog.text
    assert amounts.adapt(odd[:1]).predict(odd).interval()[0].min() >= 0


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("noise", [0, 0.3])
def test_tiny_amounts_are_not_taken_for_ratings_of_zero(noise):
    rng, (task, day) = np.random.default_rng(0), grid(6, 4)
    charge = 1e-15 * (1 + task) * rng.lognormal(0, noise, len(task))
    table = pd.DataFrame({"cell": task, "day": day, "charge": charge})
    assert brief_fit(table, steps=1).kind in ("amount", "regression")


@pytest.mark.parametrize("size", [1e-7, 1e-10])
def test_tiny_shares_with_stated_bounds_are_predicted(size):
    rng, (task, _) = np.random.default_rng(0), grid(8, 5)
    table = pd.DataFrame({"line": task, "share": size * (1 + task) * rng.lognormal(0, 0.05, len(task))})
    posterior = brief_fit(table, bounds=(0, 1)).adapt(table[task == 3])
    assert posterior.kind == "bounded"
    np.testing.assert_allclose(posterior.predict(table[task == 3]).mean, 4 * size, rtol=0.1)


def test_stated_regression_is_unrestricted():
    table = fading_counts(20, 0)
    prior = brief_fit(table, kind="regression")
    assert prior.kind == "regression"
    assert prior.fill(blanked(table, 4))["lower"].min() < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "counts"}, "is unknown; pass"),
        ({"bounds": (5, 1)}, "the lowest and the highest"),
        ({"bounds": 100}, "the lowest and the highest"),
        ({"kind": "count", "bounds": (0, 99)}, "leave one out"),
        ({"kind": "rating", "bounds": (0, 99.5)}, "whole numbers"),
    ],
)
def test_a_kind_and_bounds_that_make_no_sense_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        brief_fit(fading_counts(8, 0), **options)


def test_one_task_takes_a_kind_through_updating_suggesting_and_saving(tmp_path):
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 3, 60)
    table = pd.DataFrame({"dose": dose, "cells": rng.poisson(np.exp(dose))})
    posterior = fewbayes.adapt(table[:40], target="cells", method="streaming-gp", steps=10).update(table[40:])
    posterior.save(tmp_path / "cells.fewbayes")
    opened = fewbayes.load(tmp_path / "cells.fewbayes")
    assert opened.kind == "count"
    assert len(opened.suggest(table, 2)) == 2
    np.testing.assert_array_equal(opened.predict(table).interval(), posterior.predict(table).interval())
    assert coverage(opened.predict(table).to_frame(), table) >= 0.85


@pytest.mark.usefixtures("rough_fits")
def test_one_row_for_each_task_is_refused_by_name_and_one_longer_task_is_enough():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.arange(9000), "takings": rng.lognormal(size=9000)})
    with pytest.raises(fewbayes.InputError, match="only one labelled row"):
        fewbayes.fit(table[:40], task="shop", target="takings")
    longer = pd.concat([table, table[:1].assign(takings=2.5)])
    assert "9,000 tasks" in fewbayes.fit(longer, task="shop", target="takings", steps=1, shots=1).summary


def test_a_scale_ends_where_many_labels_pile_up():
    (task, _), ratings = grid(5, 10), np.random.default_rng(0).choice([1, 2, 3, 4, 5, 6, 6, 6, 6, 6], 50)
    prediction = (
        brief_fit(pd.DataFrame({"rater": task, "stars": ratings}))
        .adapt()
        .predict(pd.DataFrame({"rater": [9]}))
    )
    assert prediction.quantile([0.001, 0.999]).tolist() == [[1, 6]]
