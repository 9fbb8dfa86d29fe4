import pickle

import numpy as np
import pandas as pd
import polars
import pytest
from brief_fits import rough_fits  # noqa: F401
from compared_data import clinic
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fewbayes
from fewbayes.methods import Logistic
from fewbayes.sklearn import FewBayesClassifier, FewBayesRegressor

pytestmark = pytest.mark.xdist_group("sklearn")  # so that only one worker fits the shared priors

TABLE = clinic(8)
X, Y = TABLE[["patient", "week"]], TABLE["score"]
LATER = pd.DataFrame({"patient": ["p3", "new", "p0"], "week": [4.5, 4.5, 7.5]})
QUICK = {"kind": "regression", "steps": 1, "shots": 1}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        FewBayesRegressor(method="streaming-gp", kind="regression", steps=2),
        FewBayesClassifier(method=Logistic(inference="map")),
    ],
)
@pytest.mark.usefixtures("rough_fits")
def test_every_check_of_scikit_learn_passes(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert len(results) > 40


@pytest.fixture(scope="module")
def regressor():
    return FewBayesRegressor(task="patient", **QUICK).fit(X, Y)


def test_a_known_task_is_predicted_from_its_rows_and_a_new_one_from_the_prior(regressor):
    expected = fewbayes.fit(TABLE, task="patient", target="score", **QUICK).fill(pd.concat([TABLE, LATER]))
    mean, std = regressor.predict(LATER, return_std=True)
    np.testing.assert_allclose(np.c_[mean, std], expected[["prediction", "std"]], rtol=1e-5)
    np.testing.assert_allclose(
        regressor.predict_interval(LATER, 0.9), expected[["lower", "upper"]], rtol=1e-5
    )
    assert std[1] > 1.5 * std[0]


def test_it_can_be_pickled_and_cloned(regressor):
    np.testing.assert_allclose(pickle.loads(pickle.dumps(regressor)).predict(LATER), regressor.predict(LATER))
    assert clone(regressor).get_params() == regressor.get_params()
    assert not hasattr(clone(regressor), "model_")


def test_in_a_pipeline_and_a_search_the_task_is_a_position():
    columns = make_column_transformer((StandardScaler(), ["week"]), remainder="passthrough")
    pipeline = make_pipeline(columns, FewBayesRegressor(task=-1, **QUICK))
    search = GridSearchCV(
        pipeline,
        {"fewbayesregressor__ignore": [0, None]},
        cv=KFold(2, shuffle=True, random_state=0),
        refit=False,
    )
    assert search.fit(X, Y).best_params_ == {"fewbayesregressor__ignore": None}
    assert search.best_score_ > 0.8


def test_classes_keep_their_labels_in_cross_validation():
    labels = np.where(Y > 50, "high", "low")
    folds = KFold(2, shuffle=True, random_state=0)
    assert (
        cross_val_score(FewBayesClassifier(task="patient", steps=2, shots=1), X, labels, cv=folds).mean()
        > 0.7
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "patent"}, "Did you mean 'patient'"),
        ({"task": 2}, "none at position 2"),
        ({"shots": 3}, "name the task"),
    ],
)
def test_mistakes_in_the_options_are_named(options, message):
    with pytest.raises(fewbayes.InputError, match=message):
        FewBayesRegressor(**options).fit(X, Y)


@pytest.mark.parametrize("name", ["Total", "Average"])
def test_a_row_that_looks_like_a_summary_is_a_row(regressor, name):
    rows = pd.concat([LATER, pd.DataFrame({"patient": [name], "week": [LATER["week"].sum()]})])
    expected = regressor.predict(rows.assign(patient=rows["patient"].replace(name, "other")))
    np.testing.assert_allclose(regressor.predict(rows), expected)
    fitted = FewBayesRegressor(task="patient", **QUICK).fit(pd.concat([X, rows[-1:]]), [*Y, 50.0])
    assert f"{len(X) + 1} labelled rows" in fitted.model_.summary


@pytest.mark.parametrize(
    "form",
    [
        lambda columns: polars.DataFrame(columns),
        lambda columns: polars.DataFrame(columns, schema_overrides={"patient": polars.Int128}),
        lambda columns: [list(row) for row in zip(*columns.values(), strict=True)],
    ],
    ids=["polars", "Int128", "lists"],
)
def test_long_ids_beside_floats_stay_apart(regressor, form):
    ids = [2**60 + int(name[1:]) for name in X["patient"]]
    rows = form({"patient": ids, "week": X["week"].astype(float).tolist()})
    fitted = FewBayesRegressor(task=0, time=1, **QUICK).fit(rows, Y)
    assert "of 8 tasks" in fitted.model_.summary
    np.testing.assert_allclose(fitted.predict(rows), regressor.predict(X), rtol=1e-4)


def test_long_ids_stay_apart_when_later_rows_have_another_type(regressor):
    signed = X.assign(patient=[2**60 + int(name[1:]) for name in X["patient"]])
    fitted = FewBayesRegressor(task="patient", **QUICK).fit(signed, Y)
    np.testing.assert_allclose(fitted.predict(signed.astype({"patient": "uint64"})), fitted.predict(signed))
