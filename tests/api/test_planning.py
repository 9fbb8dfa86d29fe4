"""Forecasts find what is planted: effects of other columns, sudden changes and the calendar.

Most of a `fit` goes into the method that fills gaps, which forecasts do not use. So most cases go straight to
the forecaster, and a few of each sort go through the public functions.
"""

import holidays
import numpy as np
import pandas as pd
import pytest
import torch
from dateutil.easter import easter

import fewbayes
from fewbayes.likelihoods.restricted import restricted
from fewbayes.likelihoods.support import Support, is_whole
from fewbayes.likelihoods.tabulated import Tabulated
from fewbayes.methods.forecasting import KNOTS, Forecaster, Panel, SeriesTraits

pytestmark = pytest.mark.usefixtures("rough_fits")

QUICK = {"steps": 1, "shots": 1}


def shops(count, steps, seed=0, freq="D", start="2023-01-02", levels=(80, 240), **options):
    """Each row has its shop's `level`, and the number of its `step`."""
    rng, dates = np.random.default_rng(seed), pd.date_range(start, periods=steps, freq=freq, **options)
    shop, step = np.divmod(np.arange(count * steps), steps)
    level = np.exp(rng.uniform(*np.log(levels), count))[shop]
    return pd.DataFrame({"shop": shop, "date": dates[step], "step": step, "level": level}), rng


def forecast(table, mean, sold, ahead, unknown=(), **options):
    """The last rows of each shop, with their true `mean` and what was `sold`."""
    later = table["step"] > table["step"].max() - ahead
    given = table.drop(columns=["step", "level"]).assign(sold=pd.Series(sold, dtype=float).mask(later))
    given = given.assign(**{name: given[name].mask(later) for name in unknown})
    truth = table.assign(mean=mean, sold=sold)[later]
    if table["shop"].nunique() == 1:
        alone = fewbayes.adapt(
            given[~later], target="sold", time="date", ignore="shop", method="ensemble", steps=1, **options
        )
        return truth.join(alone.predict(given[later]).to_frame()), None, given
    prior = fewbayes.fit(given, task="shop", target="sold", time="date", **QUICK, **options)
    return truth.join(prior.fill(given)[["prediction", "std", "lower", "upper"]]), prior, given


def in_public(*arguments, **options):
    return forecast(*arguments, **options)[0]


def directly(table, mean, sold, ahead, unknown=(), holidays=None):
    """The rows that `forecast` gives, from the forecaster alone."""
    later, sold = (table["step"] > table["step"].max() - ahead).to_numpy(), np.asarray(sold, float)
    x = table.drop(columns=["shop", "date", "step", "level"])
    x = (pd.get_dummies(x, drop_first=True) if x.shape[1] else x).astype(float)
    x = (x - x[~later].mean()) / x[~later].std()
    x = x.assign(**{name: x[name].mask(later) for name in unknown})
    days = table["date"].to_numpy("datetime64[D]").astype(float)
    panel = Panel(table["shop"].to_numpy(), days, np.where(later, np.nan, sold), x.to_numpy(float))
    past, support = panel.take(~later), Support(0.0, step=1.0) if is_whole(sold) else Support()
    forecaster = Forecaster.fit(past, SeriesTraits(True, support, holidays=holidays))
    quantiles = torch.tensor(forecaster.forecast(past, panel.take(later)).quantiles)[None]
    found = restricted(Tabulated(quantiles, KNOTS[-1], 0 * quantiles[..., 0]), support)
    lower, upper = found.quantile(quantiles.new_tensor([0.05, 0.95]))[0].T.numpy()
    truth = table.assign(mean=mean, sold=sold)[later]
    return truth.assign(prediction=found.mean[0].numpy(), lower=lower, upper=upper)


def cases(names, values, public):
    """Parametrises a test over `values`, and gives it the `route` that each one takes."""
    routed = [(in_public if each in public else directly, *each) for each in values]
    return pytest.mark.parametrize(("route", *names), routed)


def relative_error(rows):
    return (rows["prediction"] / rows["mean"] - 1).abs().mean()


def coverage(rows):
    return rows["sold"].between(rows["lower"], rows["upper"]).mean()


def width(rows):
    return (rows["upper"] - rows["lower"]).mean()


@cases(("count", "factor"), [(1, 2), (6, 2), (40, 0.4), (12, 1.3)], public=[(1, 2), (6, 2)])
def test_an_event_that_all_shops_share_keeps_its_effect(route, count, factor):
    table, rng = shops(count, 130, seed=count)
    table["event"] = ((rng.random(130) < 0.12) | (np.arange(130) == 125))[table["step"]].astype(int)
    mean = table["level"] * factor ** table["event"]
    rows = route(table, mean, rng.poisson(mean * rng.lognormal(0, 0.03, 130)[table["step"]]), 10)
    assert rows.groupby("event").apply(relative_error).max() < 0.06
    assert coverage(rows) >= 0.8


def test_a_promotion_multiplies_for_slow_and_fast_movers_alike(monkeypatch):
    monkeypatch.undo()  # This test judges the inferred kind, so its fit is not a rough one.
    table, rng = shops(40, 90, freq="W", levels=(0.4, 80))
    table["promo"] = np.where(table["step"] < 82, rng.random(len(table)) < 0.12, table["step"] % 2).astype(
        int
    )
    mean = table["level"] * 2.5 ** table["promo"]
    rows, prior, _ = forecast(table, mean, rng.poisson(mean), 8)
    totals = rows.groupby([pd.cut(rows["level"], [0, 2, 15, 99]), "promo"], observed=True)["prediction"].sum()
    np.testing.assert_allclose(totals.unstack()[1] / totals.unstack()[0], 2.5, rtol=0.12)
    assert relative_error(rows[rows["level"] < 2]) < 0.25
    assert prior.kind == "count"


@cases(["offset"], [(0,), (-150,)], public=[(0,)])
def test_an_effect_may_bend(route, offset):
    table, rng = shops(6, 130, levels=(80, 160))
    table["degrees"] = rng.normal(15, 6, len(table)).round(1)
    mean = offset + table["level"] + 3 * (table["degrees"] - 16).abs()
    rows = route(table, mean, mean + rng.normal(0, 2, len(table)), 14)
    assert (rows["prediction"] - rows["mean"]).abs().mean() < 1.5
    assert coverage(rows) >= 0.8


@cases(["other"], [("rain",), ("kind",), ("weekend",)], public=[("kind",)])
def test_an_effect_may_depend_on_another_column_or_on_the_weekday(route, other):
    table, rng = shops(10, 140)
    table["promo"] = (rng.random(len(table)) < 0.3).astype(int)
    table["rain"], table["kind"] = rng.random(len(table)) < 0.4, np.where(table["shop"] % 2, "town", "mall")
    doubles = {
        "rain": table["rain"],
        "kind": table["kind"] == "mall",
        "weekend": table["date"].dt.day_of_week > 4,
    }
    mean = table["level"] * np.where(doubles[other], 2, 1.1) ** table["promo"]
    rows = route(table, mean, rng.poisson(mean), 14)
    assert rows.groupby(["promo", doubles[other]]).apply(relative_error).max() < 0.05


def test_each_shop_may_have_its_own_elasticity():
    table, rng = shops(12, 120, freq="W", levels=(300, 900))
    table["price"] = rng.choice([2.0, 2.5, 3.0, 3.5], len(table))
    mean = table["level"] * (table["price"] / 3) ** np.linspace(-2.2, -0.8, 12)[table["shop"]]
    rows = directly(table, mean, rng.poisson(mean), 8)
    assert rows.groupby("shop").apply(relative_error).max() < 0.05


def test_an_unknown_column_is_averaged_over_and_a_known_one_still_counts():
    table, rng = shops(20, 100, freq="W")
    table["promo"], table["rain"] = (rng.random(len(table)) < 0.25).astype(int), rng.normal(size=len(table))
    expected = table["level"] * 2.5 ** table["promo"]
    sold = rng.poisson(expected * np.exp(-0.3 * table["rain"]))
    rows = directly(table, expected * np.exp(0.045), sold, 10, unknown=["rain"])
    assert rows.groupby("promo").apply(relative_error).max() < 0.08
    assert 0.84 <= coverage(rows) <= 0.96
    rows = in_public(table, table["level"] * 1.375 * np.exp(-0.3 * table["rain"]), sold, 10, ["promo"])
    assert rows["prediction"].sum() == pytest.approx(rows["mean"].sum(), rel=0.06)
    assert 0.84 <= coverage(rows) <= 0.97


def test_an_unknown_column_keeps_its_season_or_its_last_value():
    table, rng = shops(8, 180, freq="W", levels=(400, 900))
    table["degrees"] = 10 + 10 * np.sin(table["step"] / 52.18 * 2 * np.pi) + rng.normal(0, 1, len(table))
    table["price"] = np.where(table["step"] < rng.integers(100, 150, 8)[table["shop"]], 2.0, 3.0)
    mean = table["level"] * np.exp(0.04 * table["degrees"]) / table["price"]
    rows = directly(table, mean, rng.poisson(mean), 20, unknown=["degrees", "price"])
    assert relative_error(rows) < 0.07


def test_the_total_allows_for_an_unknown_column_that_shops_share():
    table, rng = shops(30, 120)
    table["rain"] = rng.normal(size=120)[table["step"]]
    mean = table["level"] * np.exp(0.2 * table["rain"])
    _, prior, given = forecast(table, mean, rng.poisson(mean), 1, unknown=["rain"])
    total = prior.predict(given).total()
    assert total.std[0] / total.mean[0] == pytest.approx(0.2, rel=0.3)


@pytest.mark.parametrize(
    ("marks", "kind"), [((1, 0), "count"), (("open", "shut"), "amount"), ((8.5, 0.0), "regression")]
)
def test_a_closed_day_is_zero_and_does_not_widen_the_others(marks, kind):
    table, rng = shops(6, 130)
    is_closed = rng.random(len(table)) < 0.12
    table["state"] = np.where(is_closed, marks[1], marks[0])
    mean = table["level"] * np.where(table["date"].dt.day_of_week == 5, 1.4, 1) * ~is_closed
    rows, prior, given = forecast(table, mean, rng.poisson(mean), 14, kind=kind)
    closed, others = rows[rows["mean"] == 0], rows[rows["mean"] > 0]
    assert (closed[["prediction", "std", "upper"]] == 0).all(axis=None)
    assert relative_error(others) < 0.03
    assert width(others) < 1.25 * 3.29 * np.sqrt(others["mean"]).mean()
    unknown = prior.fill(given.dropna(), horizon=14)
    assert unknown["prediction"].sum() == pytest.approx(14 * mean.mean() * 6, rel=0.06)
    assert (unknown["lower"] == 0).mean() > 0.8


def test_shops_that_never_open_on_sundays_are_closed_then_unless_the_table_says_otherwise():
    table, rng = shops(8, 98)
    is_closed = (table["date"].dt.day_of_week == 6) & (table["shop"] < 5)
    mean = table["level"] * ~is_closed
    rows = directly(table, mean, sold := rng.poisson(mean), 7)
    assert ((rows["upper"] == 0) == (rows["mean"] == 0)).all()
    assert relative_error(rows[rows["mean"] > 0]) < 0.04
    table["open"] = (~is_closed | (table["step"] > 90)).astype(int)
    assert relative_error(directly(table, table["level"], sold, 7)) < 0.04


def test_zeros_that_come_by_chance_close_nothing():
    table, rng = shops(30, 100, levels=(0.2, 0.6))
    table["promo"] = (rng.random(len(table)) < 0.03).astype(int)
    rows = directly(table, table["level"], rng.poisson(table["level"]), 14)
    assert rows["prediction"].min() > 0
    assert rows["prediction"].mean() == pytest.approx(rows["mean"].mean(), rel=0.15)


@cases(
    ("count", "stepping", "size", "since"),
    [
        (*who, *step)
        for who in [(1, 1), (2, 1), (8, 3), (8, 8), (30, 2)]
        for step in [(45, 3), (-30, 3), (14, 4), (-20, 12)]
    ],
    public=[(1, 1, 45, 3), (8, 3, -30, 3)],
)
def test_a_step_is_followed_after_three_labels_and_widens_nothing(route, count, stepping, size, since):
    table, rng = shops(count, 104, seed=count + since, levels=(45, 65))
    mean = table["level"] + size * ((table["shop"] < stepping) & (table["step"] >= 90 - since))
    rows = route(table, mean, mean + rng.normal(0, 2, len(table)), 14)
    assert (rows["prediction"] - rows["mean"]).abs().groupby(rows["shop"]).mean().max() < 3.5
    assert rows.groupby("shop").apply(width).max() < 2.5 * 3.29 * 2  # the noise may grow with the level


@cases(
    ("count", "size", "ago"),
    [
        (count, *spike)
        for count in (1, 8)
        for spike in [(40, 1), (-25, 1), (5000, 1), (40, 2), (15, 5), (5000, 90)]
    ],
    public=[(1, 5000, 90), (8, 5000, 1)],
)
def test_a_spike_is_only_a_spike(route, count, size, ago):
    table, rng = shops(count, 104, seed=ago, levels=(45, 65))
    sold = table["level"] + rng.normal(0, 2, len(table)) + size * (table.index == 90 - ago)
    rows = route(table, table["level"], sold, 14)
    assert (rows["prediction"] - rows["mean"]).abs().max() < 2.5
    assert rows.groupby("shop").apply(width).max() < 1.5 * 3.29 * 2


@pytest.mark.parametrize("count", [1, 14])
def test_a_launch_is_forecast_from_its_own_labels(count):
    table, rng = shops(count, 88, freq="W")
    launch = np.r_[77, 74, 60, 20, 99, np.zeros(9)][table["shop"]]
    mean = table["level"] * (table["step"] >= launch)
    rows = in_public(table, mean, rng.poisson(mean), 8)
    selling = rows[rows["mean"] > 0]
    assert selling.groupby("shop").apply(relative_error).max() < 0.15
    # Three labels alone cannot show the noise, or that there is no trend.
    assert count == 1 or width(selling) < 1.3 * 3.29 * np.sqrt(selling["mean"]).mean()
    assert (rows.loc[rows["mean"] == 0, "prediction"] < 0.5).all()


def test_a_product_that_has_stopped_selling_is_forecast_near_zero():
    table, rng = shops(8, 104)
    mean = table["level"] * np.where(table["date"].dt.day_of_week == 5, 1.5, 1)
    mean *= (table["shop"] > 1) | (table["step"] < 86 - 20 * table["shop"])
    rows = directly(table, mean, rng.poisson(mean), 14)
    assert (rows["prediction"] / rows["level"])[rows["mean"] == 0].mean() < 0.06
    assert relative_error(rows[rows["mean"] > 0]) < 0.04


@pytest.mark.parametrize("start", ["2024-03-17", "2024-10-13"])
def test_hours_follow_the_local_clock(start):
    table, rng = shops(3, 17 * 24, freq="h", start=start, levels=(15, 30), tz="Europe/Berlin")
    mean = table["level"] * table["date"].dt.hour.map({8: 6, 17: 4}).fillna(1)
    rows = in_public(table, mean, rng.poisson(mean), 48)
    assert relative_error(rows) < 0.1
    assert relative_error(rows[rows["date"].dt.hour == 8]) < 0.12


@cases(
    ("count", "steps", "day"),
    [(*extent, day) for extent in [(1, 800), (4, 200)] for day in (1, 15, "last")],
    public=[(4, 200, "last")],
)
def test_the_day_of_the_month_is_a_season(route, count, steps, day):
    table, rng = shops(count, steps)
    is_paid = table["date"].dt.is_month_end if day == "last" else table["date"].dt.day == day
    mean = table["level"] * np.where(is_paid, 2.5, 1) * np.where(table["date"].dt.day_of_week == 5, 1.3, 1)
    rows = route(table, mean, rng.poisson(mean), 62)
    assert rows.groupby(is_paid).apply(relative_error).max() < 0.07


def test_shops_may_feel_pay_day_unequally():
    table, rng = shops(6, 400)
    mean = table["level"] * np.where(table["date"].dt.day == 25, 1.5 + 0.3 * table["shop"], 1)
    rows = directly(table, mean, rng.poisson(mean), 31)
    assert (rows["prediction"] / rows["mean"] - 1).abs().max() < 0.15


def test_a_holiday_and_the_day_before_it():
    table, rng = shops(4, 850, start="2022-01-01")
    days = pd.to_datetime(list(holidays.country_holidays("DE", years=range(2022, 2025))))
    is_holiday, is_eve = table["date"].isin(days), table["date"].isin(days - pd.Timedelta(days=1))
    mean = table["level"] * np.where(is_holiday, 0.3, np.where(is_eve, 1.6, 1))
    rows, prior, _ = forecast(table, mean, rng.poisson(mean), 45, holidays="DE")
    assert "with effects of public holidays." in prior.summary
    assert (rows["mean"] < 0.5 * rows["level"]).sum() == 2 * 4  # Good Friday and Easter Monday
    assert rows.groupby([is_holiday, is_eve]).apply(relative_error).max() < 0.08
    closed = directly(table, mean * ~is_holiday, rng.poisson(mean * ~is_holiday), 45, holidays="DE")
    assert ((closed["upper"] == 0) == (closed["mean"] == 0)).all()


@cases(
    ("freq", "start", "steps", "ahead"),
    [("W-MON", "2019-01-07", 282, 16), ("W-SUN", "2019-01-06", 282, 16), ("MS", "2004-01-01", 150, 6)],
    public=[("MS", "2004-01-01", 150, 6)],
)
def test_easter_moves_in_weeks_and_months(route, freq, start, steps, ahead):
    table, rng = shops(5, steps, freq=freq, start=start, levels=(300, 900))
    sunday = pd.to_datetime(table["date"].dt.year.map(easter))
    period = "M" if freq == "MS" else "W"
    is_easter = table["date"].dt.to_period(period) == sunday.dt.to_period(period)
    mean = (
        table["level"] * np.where(is_easter, 1.5, 1) * (1 + 0.2 * np.sin(table["date"].dt.day_of_year / 58.1))
    )
    rows = route(table, mean, rng.poisson(mean), ahead, holidays="DE")
    assert rows.groupby(is_easter).apply(relative_error).max() < 0.06


def test_one_daily_series_leaves_monthly_ones_as_they_were():
    table, rng = shops(12, 36, freq="MS", start="2021-01-01")
    sold = rng.poisson(table["level"] * (1 + 0.3 * np.sin(table["step"] * np.pi / 6)))
    monthly = table[["shop", "date"]].assign(sold=sold)
    daily = pd.DataFrame({"shop": 99, "date": pd.date_range("2021-01-01", "2023-12-01")})
    both = pd.concat([monthly, daily.assign(sold=rng.poisson(5, len(daily)))], ignore_index=True)
    alone, beside = (
        fewbayes.fit(each, task="shop", target="sold", **QUICK).fill(each, horizon=6).query("shop < 99")
        for each in (monthly, both)
    )
    assert beside["date"].tolist() == alone["date"].tolist()
    assert (abs(beside["prediction"].to_numpy() - alone["prediction"]) / alone["std"]).mean() < 0.3


def test_a_short_history_says_that_it_shows_no_yearly_season(caplog):
    for steps, is_short in ((40, True), (130, False)):
        caplog.clear()
        table, rng = shops(4, steps, freq="W")
        prior = forecast(table, table["level"], rng.poisson(table["level"]), 4)[1]
        assert ("too short to show a yearly season" in prior.summary) == is_short
        assert ("forecasts and their intervals leave out" in caplog.text) == is_short
        assert "then held" not in prior.summary


def test_effects_are_saved_and_a_posterior_gives_what_the_prior_does(tmp_path):
    table, rng = shops(5, 420)
    table["price"], table["open"] = rng.lognormal(1, 0.4, len(table)), rng.random(len(table)) > 0.05
    mean = table["level"] / table["price"] * table["open"] * np.where(table["date"].dt.day == 1, 2, 1)
    _, prior, given = forecast(table, mean, rng.poisson(mean), 10, holidays="US-CA")
    given.loc[given.index[-4:], "price"] = np.nan
    own = given[given["shop"] == 4]
    prior.adapt(own.dropna()).save(tmp_path / "shop.fewbayes")
    alone = fewbayes.load(tmp_path / "shop.fewbayes").predict(own[-10:]).to_frame()
    np.testing.assert_allclose(alone, prior.fill(given).loc[alone.index, alone.columns], rtol=1e-5, atol=1e-9)


def test_labels_without_noise_give_their_effect_exactly():
    table, rng = shops(5, 70)
    table["promo"], table["idle"] = rng.integers(0, 2, len(table)), rng.lognormal(size=len(table))
    mean = table["level"] * 2 ** table["promo"]
    assert relative_error(in_public(table, mean, mean, 5)) < 0.002
