"""Mistyped labels, rows pasted twice, columns that are not yet known, and very few tasks."""

import numpy as np
import pandas as pd
import pytest
from brief_fits import brief_fit
from panels import blanked, coverage, same_visit, weights

SEEDS = (0, 1, 2)


def with_typos(table):
    mistyped = table.copy()
    mistyped.loc[[210, 219], "weight"] = table["weight"][210] + 14, table["weight"][219] * 10
    return mistyped


@pytest.mark.parametrize("seed", SEEDS)
def test_mistyped_labels_are_named_and_move_nothing(seed, caplog):
    truth = weights(30, seed)
    table = pd.concat([truth[:200], blanked(truth[200:], 4)])
    prior = brief_fit(with_typos(table), seed=seed)
    assert [f"index {row}:" in caplog.text for row in (209, 210, 219)] == [False, True, True]
    clean, filled = prior.fill(table.drop(index=[210, 219])), prior.fill(with_typos(table))
    np.testing.assert_allclose(filled["prediction"], clean["prediction"], atol=1e-3)
    assert (filled["upper"] - filled["lower"]).mean() < 4.5
    own = with_typos(table)[216:224]
    np.testing.assert_allclose(
        prior.adapt(own).predict(own[4:]).mean, clean["prediction"].loc[220:223], atol=1e-3
    )


def test_any_method_sets_outliers_aside():
    table = blanked(weights(30, 0), 6)
    prior = brief_fit(with_typos(table), method="versa")
    clean, filled = prior.fill(table.drop(index=[210, 219])), prior.fill(with_typos(table))
    np.testing.assert_allclose(filled["prediction"], clean["prediction"], atol=1e-3)


@pytest.mark.usefixtures("rough_fits")
def test_rows_pasted_twice_count_once(caplog):
    table = blanked(weights(30, 0), 5)
    twice = pd.concat([table, table.dropna()], ignore_index=True)
    prior = brief_fit(twice, steps=1)
    pd.testing.assert_frame_equal(prior.fill(twice), prior.fill(table))
    assert "on 150 labelled rows" in prior.summary
    assert "150 exact duplicates" in caplog.text


@pytest.mark.parametrize("seed", SEEDS)
def test_intervals_allow_for_a_column_that_is_not_known_yet(seed, caplog):
    prior, new = brief_fit(same_visit(40, seed), seed=seed), same_visit(150, seed + 10)
    unknown, known = prior.fill(blanked(new, 4, "pulse")), prior.fill(blanked(new, 4))
    assert "'pulse'" in caplog.text
    assert 0.85 <= coverage(unknown, new) <= 0.95
    assert known["std"].mean() < unknown["std"].mean() / 3


def test_intervals_hold_on_average_with_three_tasks_to_learn_from():
    new = weights(100, 99).sample(frac=1, random_state=0)
    covered = [
        coverage(brief_fit(weights(3, seed), seed=seed).fill(blanked(new, 2)), new) for seed in range(5)
    ]
    assert 0.84 <= np.mean(covered) <= 0.98
