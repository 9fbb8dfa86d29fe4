"""Every way in gives the same numbers for a table with empty cells, an outlier and rows to forecast."""

import numpy as np
import pandas as pd
import pytest

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.parts import ForecastPart
from fewbayes.data.columns.roles import Roles
from fewbayes.data.files.reading import open_table
from fewbayes.evaluation.protocol.dataset import open_dataset
from fewbayes.evaluation.protocol.episodes import make_splits
from fewbayes.evaluation.protocol.method_episodes import scores_of_tasks
from fewbayes.labelling.learners import FromModel
from fewbayes.labelling.worklist import Worklist
from fewbayes.sklearn import FewBayesRegressor

VISITS = 18
GAPS, LATER, OUTLIER = [3, 9], [16, 17], 7  # rows of the first patient


def awkward_table():
    rng, (patient, visit) = np.random.default_rng(0), np.divmod(np.arange(12 * VISITS), VISITS)
    pulse = rng.normal(70, 8, len(visit))
    y = rng.normal(120, 9, 12)[patient] + 0.3 * visit + 0.5 * (pulse - 70) + rng.normal(0, 1, len(visit))
    table = pd.DataFrame({"patient": patient, "visit": visit, "pulse": pulse.round(1), "y": y.round(1)})
    table.loc[[GAPS[0], LATER[0]], "pulse"] = np.nan
    table.loc[OUTLIER, "y"] *= 10
    return table


@pytest.mark.parametrize("method", ["hierarchical-gp", "maml"])
def test_all_ways_in_give_the_same_numbers(method, caplog):
    table, asked = awkward_table(), np.array(GAPS + LATER)
    training = table[(table["visit"] < LATER[0]) & ~table.index.isin(GAPS)]
    estimator = FewBayesRegressor(task="patient", time="visit", kind="regression", method=method, steps=5)
    prior = estimator.fit(training.drop(columns="y"), training["y"]).model_
    own = table[:VISITS].assign(y=training["y"])
    examples, rows = own.dropna(subset="y"), own.loc[asked]

    expected = prior.predict(own)
    assert sum(isinstance(part, ForecastPart) for part in expected._parts) == 1
    assert f"index {OUTLIER}: the target" in caplog.text
    assert "Column 'pulse' is empty" in caplog.text

    def assert_same(mean, std, chosen=slice(None)):
        np.testing.assert_allclose([mean, std], [expected.mean[chosen], expected.std[chosen]], rtol=1e-4)

    adapted = prior.adapt(examples).predict(rows)
    assert_same(adapted.mean, adapted.std)

    assert_same(*estimator.predict(rows.drop(columns="y"), return_std=True))

    page = Worklist(open_table(own), FromModel(prior), "variance", seed=0).posterior_at(0, {}).predict(rows)
    assert_same(page.mean, page.std)

    rng = np.random.default_rng(0)
    dataset = open_dataset(table, Roles("y", "patient"), 0, lambda _: np.inf, rng)
    splits, shown = make_splits(dataset, [2], None, rng), examples.index.to_numpy()
    scores = scores_of_tasks(prior._fitted, splits, np.zeros((1, 1), int), shown[None], asked[None])
    np.testing.assert_allclose(scores["mae"][0], abs(expected.mean - table["y"][asked]), atol=0.01)
    np.testing.assert_allclose(scores["width"][0], np.ptp(expected.interval(0.9), axis=0), rtol=1e-4)

    # An explanation and a check make no forecasts, so they are asked about gaps.
    probe = Counterfactuals(prior._fitted, prior._fitted.pipeline.schema, open_table(table), rng)
    explained = probe._predict(shown, np.array(GAPS), {})
    assert_same(explained.mean, explained.std, slice(len(GAPS)))

    if method == "hierarchical-gp":  # MAML's five steps explain too little to show an outlier's effect
        shares = [prior.explain(each).variation["share"] for each in (training, training.drop(OUTLIER))]
        np.testing.assert_allclose(*shares, atol=0.01)

    checked = prior.check(own).loc[OUTLIER]
    without = prior.fill(own.assign(y=own["y"].mask(own.index == OUTLIER))).loc[OUTLIER]
    columns = ["prediction", "lower", "upper"]
    np.testing.assert_allclose(checked[columns].astype(float), without[columns].astype(float), rtol=1e-4)
