"""A Dask DataFrame gives what pandas gives, however it is divided."""

from functools import cache

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from clinic import blanked, clinic, clinic_prior, graded, graded_prior
from series_tables import DAYS, MONTHS, in_parts, mistyped, sales, without_zeros

import fewbayes
from fewbayes import InputError
from fewbayes.api.filling import Asked
from fewbayes.api.partitioned.totals import totals

SHORT = DAYS[:30]
SHOPS = {"task": "shop", "target": "sold"}


@pytest.fixture(autouse=True)
def _small_budgets(monkeypatch):
    """The even sample is three tasks, so that only witnesses can show what is rare."""
    for module in ("job", "learning"):
        monkeypatch.setattr(f"fewbayes.api.partitioned.{module}.SAMPLE_ROWS", 10)
    monkeypatch.setattr("fewbayes.data.partitions.reference._FEWEST_TASKS", 3)
    monkeypatch.setattr("fewbayes.data.partitions.partitioned_table._BATCH_ROWS", 400)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def sample_of(monkeypatch):
    return lambda rows: monkeypatch.setattr("fewbayes.api.partitioned.learning.SAMPLE_ROWS", rows)


def shuffled(frame):
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def divided(frame, count=3):
    return dd.from_pandas(frame, npartitions=count, sort=False)


@cache
def shop_prior():
    return fewbayes.fit(sales(SHORT, shops=12), **SHOPS, kind="count", steps=2)


def assert_same(found, expected, by=()):
    if by:
        found, expected = (each.sort_values(list(by), ignore_index=True) for each in (found, expected))
    pd.testing.assert_frame_equal(
        found, expected, check_dtype=False, check_index_type=False, check_column_type=False, rtol=1e-6
    )


def of_shop(frame, name):
    return frame.assign(shop=name)


def late_shop():
    return pd.concat([sales(SHORT, 30), of_shop(sales(DAYS[:33], 1), "late")])


def monthly_shop():
    return pd.concat([sales(SHORT, 30), of_shop(sales(MONTHS, 1), "monthly")])


def wrong_year():
    return mistyped(sales(SHORT, 30), 100, 18)


def pasted_twice():
    return pd.concat([sales(SHORT, 30, mean=3000.0), sales(SHORT, 30, mean=3000.0)[95:105]])


def one_shop_moves():
    frame = sales(SHORT, 30).assign(town="Ely", size=lambda each: each["shop"].str.len())
    frame.loc[400, "town"] = "Bath"
    return frame


def new_shop_and_gaps():
    frame = sales(SHORT, 30).astype({"sold": float})
    frame.loc[[5, 299, 600], "sold"] = np.nan
    return pd.concat([frame, of_shop(frame[:3], "new").assign(sold=np.nan)])


def dates_as_text():
    return sales(SHORT, 30).assign(date=lambda each: each["date"].dt.strftime("%d/%m/%Y"))


def categories_and_nullables():
    return sales(SHORT, 30).astype({"shop": "category", "sold": "Int32"})


SERIES = [
    late_shop,
    monthly_shop,
    wrong_year,
    pasted_twice,
    one_shop_moves,
    new_shop_and_gaps,
    dates_as_text,
    categories_and_nullables,
]


@pytest.mark.parametrize("table", SERIES)
def test_a_horizon_is_settled_by_the_whole_table(table):
    frame, prior = shuffled(table()), shop_prior()
    found = prior.fill(divided(frame), horizon=2).compute()
    assert_same(found, prior.fill(frame, horizon=2), by=["shop", "date"])


def test_parts_are_summed_and_absent_steps_are_zeros_up_to_the_last_date_of_any_task():
    frame = without_zeros(in_parts(sales(SHORT, 30, mean=3.0, selling=0.4)))
    frame = shuffled(frame.assign(offer=(frame["date"].dt.day % 5 == 0) * 1.0))
    frame["sold"] *= 1 + 3 * frame["offer"].astype(int)
    prior = fewbayes.fit(frame, **SHOPS, time="date", kind="count", absent="zero", repeats="sum", steps=2)
    assert_same(
        prior.fill(divided(frame), horizon=2).compute(), prior.fill(frame, horizon=2), ["shop", "date"]
    )
    assert_same(prior.check(divided(frame)).compute(), prior.check(frame), ["shop", "date"])


@pytest.mark.parametrize("count", [1, 2, 7])
def test_blanks_keep_their_order_and_their_index(count):
    frame = shuffled(blanked(clinic(20, seed=1), 5)).rename(index="row {}".format).rename_axis("id")
    filled = clinic_prior().fill(divided(frame, count), level=0.8)
    found = filled.compute()
    assert list(filled.columns) == list(found.columns)
    assert_same(found, clinic_prior().fill(frame, level=0.8))


def test_the_result_is_in_one_order_however_the_table_is_divided():
    frame = shuffled(new_shop_and_gaps())
    first, second = (shop_prior().fill(divided(frame, count), horizon=2).compute() for count in (2, 5))
    assert_same(first, second)
    assert first.index.tolist() == frame.index[frame["sold"].isna()].tolist() + [-1] * 62


def test_an_index_of_dates_goes_on():
    frame = sales(SHORT, 8).set_index("date")
    found, expected = (
        shop_prior().fill(divided(frame), horizon=2).compute(),
        shop_prior().fill(frame, horizon=2),
    )
    assert_same(found.reset_index(), expected.reset_index(), ["shop", "date"])


def test_classes_are_filled_and_checked():
    frame, prior = shuffled(blanked(graded(clinic(10, seed=1)), 6, "grade")), graded_prior()
    found, expected = (prior.fill(each, conformal=True, reject=0.1) for each in (divided(frame), frame))
    assert_same(found.compute(), expected)
    assert_same(prior.check(divided(frame)).compute(), prior.check(frame))


def test_suspects_are_judged_among_all_rows():
    frame = shuffled(clinic(60, seed=1))
    frame.loc[:29, "score"] += np.linspace(2, 9, 30)
    expected = clinic_prior().check(frame)
    assert_same(clinic_prior().check(divided(frame, 5)).compute(), expected)
    apart = pd.concat(clinic_prior().check(own) for _, own in frame.groupby(frame["patient"].str[-1]))
    assert 0 < expected["suspect"].sum() < 30
    assert not apart["suspect"].sort_index().equals(expected["suspect"].sort_index())


def test_filling_and_checking_compute_nothing():
    def refuse(*_, **__):
        raise AssertionError

    frame = divided(blanked(clinic(), 5))
    with dask.config.set(scheduler=refuse):
        assert isinstance(clinic_prior().fill(frame), dd.DataFrame)
        assert isinstance(clinic_prior().check(frame), dd.DataFrame)


@cache
def shops_that_move_together():
    frame = sales(SHORT, 30, mean=300.0).assign(town=lambda each: each["shop"].str[-1])
    frame["sold"] += np.tile(np.random.default_rng(0).integers(0, 100, 30), 30)
    return frame, fewbayes.fit(frame, **SHOPS, ignore="town", steps=2)


@pytest.mark.parametrize("by", [[], ["date"], ["town", "date"], ["shop"]])
def test_totals_keep_the_error_that_tasks_share(by):
    frame, prior = shops_that_move_together()
    prediction = prior.predict(frame, horizon=2)
    total = prediction.total(by or None)
    found = totals(prior._fitted, divided(shuffled(frame), 4), Asked(0.9), 2, by).compute()
    assert_same(found, pd.concat([total.rows, total.to_frame()], axis=1))
    assert by or found["std"].item() > 2 * np.sqrt(np.sum(prediction.std**2))


def test_a_small_table_is_fitted_as_pandas_fits_it(sample_of):
    sample_of(1000)
    found = fewbayes.fit(divided(clinic()), task="patient", target="score", steps=150)
    frame = blanked(clinic(5, seed=1), 3)
    assert found.summary == clinic_prior().summary
    assert_same(found.fill(frame), clinic_prior().fill(frame))


def effect_of_drug(prior):
    effect = prior.contrast(clinic(), {"drug": "active"}, {"drug": "placebo"})
    return effect.mean.item(), effect.std.item()


def test_the_trend_rests_on_all_tasks_and_the_summary_names_the_sample(sample_of):
    sample_of(600)
    frame = shuffled(clinic(600))
    whole = fewbayes.fit(frame, task="patient", target="score")
    first, second = (fewbayes.fit(divided(frame, count), task="patient", target="score") for count in (2, 5))
    (mean, std), (expected, expected_std) = effect_of_drug(first), effect_of_drug(whole)
    assert effect_of_drug(second) == pytest.approx((mean, std), rel=1e-6)
    assert mean == pytest.approx(expected, abs=expected_std)
    assert std == pytest.approx(expected_std, rel=0.25)  # the sample alone would give 2.8 times as much
    assert "an even sample of the table's 600" in first.summary
    assert "all 4,800 labelled rows of 600 tasks" in first.summary
    with pytest.raises(InputError, match="already seen"):
        first.update(frame[frame["patient"] == "p0-77"])


def test_levels_outside_the_sample_get_their_effects(sample_of):
    sample_of(600)
    frame, rng = clinic(400), np.random.default_rng(0)
    nurse, effects = rng.integers(0, 40, 400).repeat(8) + 40 * rng.integers(0, 2, 3200), rng.normal(0, 3, 80)
    frame = frame.assign(nurse=[f"n{each}" for each in nurse], score=frame["score"] + effects[nurse])
    priors = (fewbayes.fit(each, task="patient", target="score") for each in (divided(frame), frame))
    found, expected = (prior._fitted.model.trend for prior in priors)
    assert torch.equal(found.keys, expected.keys)
    assert (found.level_mean - expected.level_mean).std() < 0.2 * expected.level_mean.std()


def test_a_rare_class_and_a_rare_level_are_learnt():
    frame = graded(clinic(60))
    frame.loc[300, "grade"], frame.loc[400, "drug"] = "critical", "double"
    prior = fewbayes.fit(divided(frame), task="patient", target="grade", steps=2)
    assert "p_critical" in prior.fill(blanked(frame[:8], 4, "grade"))
    assert "drug (3)" in prior.summary


def test_an_update_adds_all_further_tasks_once(sample_of):
    sample_of(600)
    frame = clinic(500, seed=1)
    found, expected = (effect_of_drug(clinic_prior().update(each)) for each in (divided(frame), frame))
    assert found[0] == pytest.approx(expected[0], abs=expected[1])
    assert found[1] == pytest.approx(expected[1], rel=0.25)
    with pytest.raises(InputError, match=r"already seen 1 task.*'p0-7'"):
        clinic_prior().update(divided(pd.concat([frame, clinic()[56:64]], ignore_index=True)))


def test_another_method_gives_the_numbers_of_pandas():
    frame = blanked(clinic(12), 6)
    prior = fewbayes.fit(divided(frame), task="patient", target="score", method="alpaca", steps=5)
    assert_same(prior.fill(divided(frame)).compute(), prior.fill(frame))


def test_a_note_is_given_once_for_all_partitions(caplog):
    shop_prior()
    caplog.clear()
    shop_prior().fill(divided(sales(SHORT, 30)), horizon=60).compute()
    assert caplog.text.count("further ahead than backtests") == 1


def test_bad_input_names_its_partition_and_its_row():
    frame = blanked(clinic(), 5).astype({"week": str})
    frame.loc[300, "week"] = "soon"
    with pytest.raises(InputError, match="partition 2, index 300: column 'week' holds 'soon'"):
        clinic_prior().fill(divided(frame)).compute()


def test_the_limit_on_rows_holds_for_one_task(monkeypatch):
    monkeypatch.setattr("fewbayes.data.partitions.partitioned_table.MOST_ROWS", 8)
    frame = blanked(clinic(), 5)
    assert len(clinic_prior().fill(divided(frame)).compute()) == 120
    with pytest.raises(InputError, match="more than 8 rows, the limit for one task"):
        clinic_prior().fill(divided(pd.concat([frame, frame[:1]], ignore_index=True))).compute()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: clinic_prior().fill(frame).compute(), "Nothing to predict"),
        (lambda frame: clinic_prior().fill(frame[frame["week"] < 0]).compute(), "Nothing to predict"),
        (lambda frame: clinic_prior().check(frame.assign(score=np.nan)).compute(), "no labelled rows"),
        (lambda frame: clinic_prior().fill(frame, level=90), "The level"),
        (lambda frame: clinic_prior().fill(frame, horizon=0), "The horizon is 0"),
        (lambda frame: clinic_prior().fill(frame["score"]), "only a DataFrame"),
        (lambda frame: clinic_prior().fill(frame.drop(columns="score")), "no column 'score'"),
        (lambda frame: fewbayes.fit(frame, task="patients", target="score"), "Did you mean 'patient'"),
        (lambda frame: fewbayes.fit(frame, target="score"), "without a task"),
        (lambda frame: fewbayes.fit(frame[frame["week"] < 0], task="patient", target="score"), "no labels"),
    ],
)
def test_slips_get_a_clear_error(call, message):
    with pytest.raises(InputError, match=message):
        call(divided(clinic()))
