"""Which column is the time, how it is read, and the rows that follow the last."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fewbayes.core.errors import InputError
from fewbayes.data.columns.horizon import future_rows, with_horizon
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.files.reading import open_table, read


def panel(times, name="when"):
    frame = pd.concat([pd.DataFrame({"shop": shop, name: times}) for shop in "abc"], ignore_index=True)
    return frame.assign(sold=np.random.default_rng(0).normal(size=len(frame)))


def schema_of(data, **roles):
    return infer_schema(open_table(data), Roles("sold", "shop", **roles))


def dates(start, step, count=14, **zone):
    return pd.date_range(start, periods=count, freq=step, **zone)


CALENDARS = {
    **{
        step: dates("2023-10-02", step)
        for step in ["D", "B", "W-SUN", "2W", "MS", "ME", "BME", "QS", "QE", "YS", "YE", "SMS", "h", "15min"]
    },
    "the 15th": dates("2023-01-01", "MS") + pd.Timedelta(days=14),
    "closed on Sundays": dates("2024-01-01", pd.offsets.CustomBusinessDay(weekmask="1111110"), 21),
    "opening hours": dates("2024-01-01 09:00", "bh", 82),
    "days as the clocks change": dates("2024-03-19", "D", tz="Europe/Oslo"),
    "hours as the clocks change": dates("2024-03-30 14:00", "h", tz="Europe/Oslo"),
    **{
        f"periods of {step}": pd.period_range("2023-10-02", periods=14, freq=step)
        for step in ["D", "W", "M", "Q", "Y", "h"]
    },
    "financial quarters": pd.period_range("2021Q1", periods=14, freq="Q-MAR"),
    "date objects": dates("2024-02-17", "D").date,
    **{
        form: dates("2023-01-01", "MS").strftime(form)
        for form in ("%Y-%m", "%b %Y", "%b-%y", "%m/%Y", "%Y%m")
    },
    **{
        form: dates("2023-12-20", "D").strftime(form)
        for form in ("%d/%m/%Y", "%d.%m.%y", "%d %B %Y", "%Y%m%d")
    },
    "quarters": [f"{2021 + at // 4} Q{at % 4 + 1}" for at in range(14)],
    "weeks": dates("2020-10-12", "7D").strftime("%G-W%V"),
    "months as numbers": dates("2023-01-01", "MS").strftime("%Y%m").astype(int),
    "weeks as numbers": dates("2020-10-05", "7D").strftime("%G%V").astype(int),
    "weeks as floats": dates("2021-10-11", "7D").strftime("%G%V").astype(float),
    "weeks as text": dates("2026-10-05", "7D").strftime("%G%V"),
    "52 weeks in every year": [year * 100 + week for year in range(2020, 2028) for week in range(1, 53)][
        :366
    ],
    "hours as autumn doubles one": dates("2024-10-26 14:00", "h", tz="Europe/Oslo"),
    "hours after autumn's change": dates("2024-10-26 17:00", "h", tz="Europe/Oslo"),
    "quarter hours in autumn": dates("2024-10-27 00:15", "15min", tz="Europe/Oslo"),
    "opening hours as the clocks change": dates("2024-03-18 09:00", "bh", 82).tz_localize("Europe/Oslo"),
    "days in UTC, on a local clock": dates("2024-03-25", "D", tz="UTC").tz_convert("Europe/Oslo"),
    **{
        f"text from {start} in {zone}": dates(start, "h", hours, tz=zone).strftime(form)
        for start, hours, zone, form in [
            ("2024-03-30 20:00", 14, "Europe/Oslo", "%Y-%m-%dT%H:%M:%S%z"),
            ("2023-10-28 00:00", 3724, "Europe/Oslo", "%Y-%m-%d %H:%M%z"),
            ("2024-03-09 00:00", 5738, "America/New_York", "%d/%m/%Y %H:%M %z"),
            ("2024-03-30 00:00", 5067, "Europe/London", "%Y-%m-%d %H:%M%z"),
        ]
    },
    "years": range(1950, 2020, 5),
    "school years": [f"{year}/{(year + 1) % 100:02}" for year in range(2001, 2015)],
    "tenths": [at / 10 for at in range(14)],
    "counted": [f"week {at}" for at in range(14)],
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_horizon_goes_on_in_the_calendar_and_spelling_of_the_table(calendar):
    times = list(CALENDARS[calendar])
    table = open_table(panel(times[:-3]))
    schema = schema_of(table, time="when")
    assert future_rows(schema, table, 3)["when"].tolist() == times[-3:] * 3
    longer = with_horizon(schema, table, 3)
    assert (np.diff(schema.time.read_with_instants(longer)[1][longer.values("shop") == "a"]) > 0).all()


def test_each_task_goes_on_in_its_own_step():
    daily = pd.DataFrame({"shop": "d", "when": dates("2023-09-01", "D", 200), "sold": 1.5})
    new = pd.DataFrame({"shop": "e", "when": dates("2024-02-01", "MS", 1), "sold": 1.5})
    for finer in (daily, daily.sample(frac=0.5, random_state=0), daily[-4:]):
        frame = pd.concat([panel(dates("2023-01-01", "MS")), finer, new])
        later = future_rows(schema_of(frame), open_table(frame), 2).groupby("shop")["when"].agg(list)
        assert later["a"] == later["e"] == list(dates("2024-03-01", "MS", 2))
        assert pd.Timedelta(0) < later["d"][0] - finer["when"].max() <= pd.Timedelta(days=2)


def test_each_task_goes_on_in_its_own_zone():
    zones = ["Europe/Oslo", "America/New_York", "Asia/Kolkata"]
    hours = [dates("2024-01-01", "h", tz="UTC").tz_convert(zone).astype(str) for zone in zones]
    frame = panel(range(13)).assign(when=np.concatenate([each[:-1] for each in hours]))
    assert future_rows(schema_of(frame), open_table(frame), 1)["when"].tolist() == [h[-1] for h in hours]


@pytest.mark.parametrize("start", ["2024-03-29", "2024-10-25"])
@pytest.mark.parametrize("kind", ["datetime64[us, Europe/Oslo]", str])
def test_hours_follow_the_local_clock_but_utc_in_older_models(start, kind):
    hours = dates(start, "h", 100, tz="Europe/Oslo")
    table = open_table(panel(hours.astype(kind)))
    schema = schema_of(table)
    assert (np.round(schema.times(table)[:100] * 24) % 24 == hours.hour).all()
    older = replace(schema, time=replace(schema.time, is_local=False))
    assert np.allclose(np.diff(older.times(table)[:100]), 1 / 24)
    assert future_rows(older, table, 2)["when"].equals(future_rows(schema, table, 2)["when"])


@pytest.mark.parametrize(
    ("name", "numbers", "third"),
    [
        ("week", range(202401, 202413), "2024-01-15"),
        ("period", range(202401, 202413), "2024-03-01"),
        ("t", [202311, 202312, 202401, 202402], "2024-01-01"),
        ("ds", [202051, 202052, 202053, 202101], "2020-12-28"),
        ("yearweek", ["202052", "202053", "202101", "202102"], "2021-01-04"),
        ("wk", ["202052.0", "202053.0", "202101.0"], "2021-01-04"),
    ],
)
def test_numbers_of_weeks_and_months_are_dates_and_stay_as_in_training(name, numbers, third):
    frame = panel(numbers, name)
    for schema in (schema_of(frame), schema_of(frame, time=name)):
        loaded = type(schema).from_json(schema.to_json())
        assert loaded.times(open_table(frame[2:3])) == [np.datetime64(third).astype(int)]


def test_other_numbers_are_no_weeks():
    assert not schema_of(panel([202312, 202313, 202401, 202402], "period")).time.is_date
    assert schema_of(panel([200001, 200020, 200040], "income")).time is None


@pytest.mark.parametrize("week", [53, 0])
def test_a_week_that_iso_lacks_is_named(week):
    with pytest.raises(InputError, match=f"ISO calendar 2021 has no week {week:02}"):
        schema_of(panel([202151, 202152, 202100 + week, 202201], "week"))


def test_future_rows_carry_only_what_is_constant_in_each_task():
    frame = (
        panel(range(4), "week").assign(town=np.repeat(["x", "y", "z"], 4), price=np.arange(12) % 5).drop(3)
    )
    rows = future_rows(schema_of(frame), open_table(frame), 1)
    assert rows[["shop", "week", "town"]].to_numpy().tolist() == [["a", 4, "x"], ["b", 4, "y"], ["c", 4, "z"]]
    assert rows[["price", "sold"]].isna().all(axis=None)
    assert rows.index.tolist() == [12, 13, 14]


@pytest.mark.parametrize(
    ("times", "name", "horizon", "said"),
    [([1, 2], "week", 0, "1 or more"), ([1, 2], "x", 1, "--time"), ([1, 2], "week", 2 * 10**6, "limit")],
)
def test_a_horizon_that_cannot_be_made_is_refused(times, name, horizon, said):
    frame = panel(times, name)
    with pytest.raises(InputError, match=said):
        future_rows(schema_of(frame), open_table(frame), horizon)


@pytest.mark.parametrize(
    "times", [dates("2024-01-01", "D", 5), pd.period_range("2024-01", periods=5, freq="M")]
)
def test_an_index_of_dates_is_a_column(times):
    frame = panel(times[:4]).set_index("when").rename_axis(None)
    for data in (frame, frame.set_index("shop", append=True)):
        schema = schema_of(data)
        assert (schema.time.name, schema.times(open_table(data))[0]) == ("date", 19723)
        assert future_rows(schema, open_table(data), 1).index.get_level_values(0).tolist() == [times[4]] * 3


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("sale", dates("2024-01-01", "D")),
        ("Year", range(2001, 2009)),
        ("time_h", [0, 0.5, 2, 7]),
        ("age", [8, 10]),
    ],
)
def test_a_column_that_clearly_is_the_time_is_inferred(name, times):
    frame = panel(times, name).sample(frac=1, random_state=0)
    assert f"Time: {name}" in schema_of(frame).describe()


def test_no_time_is_inferred_in_doubt():
    frame, random = panel(range(10), "dose"), np.random.default_rng(1)
    days = dates("2024-01-01", "D", 30)
    for columns in (
        {},
        {"time": random.exponential(size=30)},
        {"age": random.permutation(30) + 20},
        {"year": np.arange(30) % 2 + 2020},
        {"date of birth": days},
        {"ordered": days, "paid": random.permutation(days)},
    ):
        assert schema_of(frame.assign(**columns)).time is None, columns


def test_a_time_of_words_is_refused():
    with pytest.raises(InputError, match="'early', and so cannot be the time"):
        schema_of(panel(["early", "late"]), time="when")


def test_weekdays_follow_the_local_clock_but_utc_in_older_models(saved):
    midnights = dates("2024-03-01", "D", 60, tz="Europe/London")
    frame = panel(midnights)
    path = saved(frame.to_csv(index=False))
    for data in (frame, path, read(path)):
        schema = schema_of(data)
        sunday = schema.coded_columns()[0].index("when: weekday Sunday")
        assert (schema.inputs(open_table(data))[:60, sunday] == (midnights.day_of_week == 6)).all()
    stored = schema.to_json()
    del stored["features"][0]["is_local"]
    older = type(schema).from_json(stored)
    assert older.features == (replace(schema.features[0], is_local=False),)
    in_utc = midnights.tz_convert(datetime.UTC).day_of_week == 6
    assert (older.inputs(open_table(frame))[:60, sunday] == in_utc).all()
