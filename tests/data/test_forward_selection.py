import numpy as np
import pandas as pd
import pytest
from fewbayes.data.forward_selection import informative_columns, outcomes_of

import fewbayes

TASK = np.arange(600) // 15


def drawn(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(600, 300))
    x[:, 150:] = x[:40, 150:][TASK]  # these tell tasks apart, and seem to explain their levels
    return x, rng.normal(size=40)[TASK] + rng.normal(0, 0.3, 600)


@pytest.mark.parametrize("is_numeric", [True, False])
def test_a_slope_and_a_bend_are_found(is_numeric):
    x, noise = drawn(0)
    y = x[:, 3] - x[:, 8] ** 2 + noise
    outcomes = outcomes_of(y if is_numeric else np.digitize(y, [-2, 0]), is_numeric)
    assert informative_columns(x, outcomes, TASK) == [3, 8]


def test_columns_are_seldom_chosen_by_luck():
    chosen = [informative_columns(x, outcomes_of(y, True), TASK) for x, y in map(drawn, range(20))]
    assert sum(map(bool, chosen)) <= 2


@pytest.mark.parametrize("slope", [1, 0])
def test_intervals_hold_on_a_table_with_too_many_columns(slope, caplog):
    x, noise = drawn(2)
    table = pd.DataFrame(x).add_prefix("x").assign(task=TASK, y=slope * x[:, 0] + noise)
    blanked = table.assign(y=table["y"].where(table.index % 3 > 0))
    filled = fewbayes.fit(blanked, task="task", target="y", steps=100).fill(blanked)
    truth = table["y"][filled.index]
    assert 0.83 < truth.between(filled["lower"], filled["upper"]).mean() < 0.97
    assert (truth - filled["prediction"]).std() < 0.4
    assert f"300 columns of numbers, so {300 - slope} that add nothing clear are left out" in caplog.text
