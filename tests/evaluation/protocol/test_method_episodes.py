"""A comparison scores what `predict` gives for the same examples."""

import numpy as np
import pandas as pd
import pytest
from panels import same_visit
from tiny_encoders import WORDS, save_text_encoder

from fewbayes import Prior
from fewbayes.data.columns.roles import Roles
from fewbayes.evaluation.protocol.dataset import open_dataset
from fewbayes.evaluation.protocol.episodes import make_splits
from fewbayes.evaluation.protocol.fold_models import fit_method
from fewbayes.methods.registry import resolve


def splits_of(table, shots, **roles):
    rng = np.random.default_rng(0)
    return make_splits(open_dataset(table, Roles(**roles), 0, lambda _: np.inf, rng), [shots], None, rng)


def first_fold(table, method, shots, **roles):
    splits = splits_of(table, shots, **roles)
    model = fit_method(resolve(method), splits, splits.folds[0], {"steps": 10})
    return model, Prior(model.fitted)


@pytest.mark.parametrize("method", ["hierarchical-gp", "maml"])
def test_empty_cells_outliers_and_rows_to_forecast_are_treated_as_in_predict(method, caplog):
    table = same_visit(72, 0)
    table = table.assign(patient=table["patient"] // 3, visit=table.index % 24)
    fold = splits_of(table, 14, task="patient", target="pressure").folds[0]
    examples, query = fold.examples(14)[0], fold.query[0]
    table.loc[examples[0], "pressure"] *= 10
    table.loc[query[:3], "pulse"] = np.nan
    model, prior = first_fold(table, method, 14, task="patient", target="pressure")
    later = np.sort(np.r_[examples, query])
    for shown, asked in [(examples, query), (later[:14], later[14:])]:
        rows, truth = table.loc[asked].assign(pressure=np.nan), table["pressure"][asked]
        expected = prior.predict(pd.concat([table.loc[shown], rows]))
        scores = model.row_scores(fold.groups[:1], shown[None], asked[None])
        np.testing.assert_allclose(scores["uncertainty"][0], expected.std, rtol=1e-5)
        np.testing.assert_allclose(scores["mae"][0], abs(expected.mean - truth), rtol=1e-5)
    assert f"index {examples[0]}" in caplog.text
    assert "Column 'pulse' is empty" in caplog.text


def test_the_names_of_classes_count_as_in_predict(tmp_path):
    rng, label = np.random.default_rng(0), np.repeat(WORDS[:10], 8)
    table = pd.DataFrame({"text": [f"{each} {each} {rng.choice(WORDS)}" for each in label], "label": label})
    roles = {"text": "text", "target": "label", "encoder": save_text_encoder(tmp_path)}
    model, prior = first_fold(table, "class-blend", 1, **roles)
    groups, examples, query = model.fold.groups[:1], model.fold.examples(1)[:1], model.fold.query[:1]
    posterior = prior.adapt(table.loc[examples[0]])
    expected = -posterior.predict(table.loc[query[0]]).log_prob(label[query[0]])
    assert posterior._belief.state["names"].any()
    np.testing.assert_allclose(model.row_scores(groups, examples, query)["nll"][0], expected, atol=1e-6)
