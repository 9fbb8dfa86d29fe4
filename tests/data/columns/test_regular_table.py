"""Parts are summed, absent steps become zeros, and far dates are set aside."""

import numpy as np
import pandas as pd
import pytest
from series_tables import DAYS, MONTHS, in_parts, mistyped, sales, without_zeros

from fewbayes import InputError
from fewbayes.data.columns.horizon import future_rows
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.files.reading import open_table


def schema_of(frame, **roles):
    return infer_schema(open_table(frame), Roles("sold", "shop", **{"time": "date"} | roles))


def rows_of(schema, table):
    values, labelled = schema.targets(table)
    rows = zip(schema.tasks(table), schema.times(table), np.where(labelled, values, -1), strict=True)
    return sorted(rows)


def steps(start, step, count=80, **zone):
    return pd.date_range(start, periods=count, freq=step, **zone)


CALENDARS = {
    **{step: steps("2015-01-01", step) for step in ["D", "B", "W", "2W", "MS", "ME", "QS", "YE", "15min"]},
    "opening hours": steps("2024-01-01 09:00", "bh", 240),
    "spring": steps("2024-03-29", "h", tz="Europe/Oslo"),
    "autumn": steps("2024-10-25", "h", tz="Europe/Oslo").astype(str),
    "days in a zone": steps("2024-03-01", "D", tz="America/New_York").astype(str),
    "periods": pd.period_range("2015-01", periods=80, freq="M"),
    "text": steps("2024-01-01", "D").strftime("%d/%m/%Y"),
    "weeks": steps("2020-06-01", "7D").strftime("%G%V").astype(int),
    "52 weeks": [year * 100 + week for year in (2020, 2021) for week in range(1, 53)],
    "numbers": range(0, 400, 5),
    "tenths": [at / 10 for at in range(80)],
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_absent_steps_come_back_as_zeros(calendar):
    whole = sales(CALENDARS[calendar], 12, mean=3, selling=0.4)
    sparse = open_table(without_zeros(whole).sample(frac=1, random_state=0))
    schema = schema_of(sparse, absent="zero")
    found, expected = rows_of(schema, regularised(schema, sparse).table), rows_of(schema, open_table(whole))
    assert found == expected
    later = (future_rows(schema, table, 3)["date"].tolist() for table in (sparse, open_table(whole)))
    assert next(later) == next(later)


def test_zeros_lie_between_a_tasks_first_row_and_the_last_label():
    frame = pd.DataFrame(
        {"shop": list("aaabbb"), "date": [1, 5, 9, 3, 4, 7], "sold": [2, 2, None, 3, None, 3]}
    )
    schema = schema_of(frame, absent="zero")
    table = regularised(schema, open_table(frame)).table
    assert [row[:2] for row in rows_of(schema, table) if row[2] == 0] == [
        *[("a", time) for time in (2, 3, 4, 6, 7)],
        *[("b", time) for time in (5, 6)],
    ]
    assert regularised(schema, table).table is table


def test_a_few_later_rows_keep_the_steps_of_training():
    schema = schema_of(
        without_zeros(sales(pd.bdate_range("2024-01-01", periods=90), selling=0.5)), absent="zero"
    )
    schema = type(schema).from_json(schema.to_json())
    mondays = pd.DataFrame({"shop": "new", "date": DAYS[:15:7], "sold": 2})
    assert len(regularised(schema, open_table(mondays)).table) == 11


def test_a_monthly_series_gets_no_daily_zeros():
    daily = without_zeros(sales(pd.date_range(MONTHS[0], MONTHS[-1]), 1, selling=0.5)).assign(shop="daily")
    frame = pd.concat([sales(MONTHS), daily])
    table = regularised(schema_of(frame, absent="zero"), open_table(frame)).table
    assert table.cells["shop"].value_counts()[["s0", "daily"]].tolist() == [24, 700]


def test_one_row_off_the_steps_makes_them_no_finer():
    for times in (MONTHS, steps("2024-01-01", "W", 24)):
        frame = sales(times.insert(5, times[4] + pd.Timedelta(days=3)), 1)
        assert len(regularised(schema_of(frame, absent="zero"), open_table(frame)).table) == 25


def test_zeros_have_the_columns_of_their_task_and_time():
    whole = sales(shops=20, selling=0.5)
    whole = whole.assign(town=whole["shop"] < "s3", promotion=whole["date"].dt.day % 3, price=whole.index % 7)
    frame = without_zeros(whole).set_index("date")
    filled = regularised(schema_of(frame, absent="zero"), open_table(frame)).table.cells.reset_index(
        drop=True
    )
    filled, whole = (each.sort_values(["shop", "date"], ignore_index=True) for each in (filled, whole))
    assert filled[["town", "promotion"]].equals(whole[["town", "promotion"]])
    assert (filled["price"] == whole["price"].where(whole["sold"] > 0).ffill()).all()


def test_too_many_zeros_are_refused_before_they_are_made():
    frame = sales([*range(20), *range(10**12, 10**12 + 20)])
    with pytest.raises(InputError, match="with its absent steps as zeros, has more than the limit"):
        regularised(schema_of(frame, absent="zero"), open_table(frame))


def test_times_of_single_events_have_no_absent_steps():
    seconds = np.sort(np.random.default_rng(0).integers(0, 10**6, 50))
    frame = sales(DAYS[0] + pd.to_timedelta(seconds, "s"))
    with pytest.raises(InputError, match="no regular step"):
        regularised(schema_of(frame, absent="zero"), open_table(frame))


def test_parts_are_summed_and_their_numbers_averaged():
    whole = sales(MONTHS)
    parts = in_parts(whole).assign(price=np.repeat([1.0, 2.0], len(whole)))
    parts["receipt"] = [f"R{at}" for at in parts.index]
    schema = schema_of(parts, time=None, repeats="sum")
    table = regularised(schema, open_table(parts)).table
    assert rows_of(schema, table) == rows_of(schema, open_table(whole))
    assert (table.cells["price"] == 1.5).all()


def test_sums_and_zeros_go_together():
    whole = sales(selling=0.3)
    parts = in_parts(without_zeros(whole)).sample(frac=1, random_state=0)
    schema = schema_of(parts, time=None, repeats="sum", absent="zero")
    assert rows_of(schema, regularised(schema, open_table(parts)).table) == rows_of(schema, open_table(whole))


def test_a_sum_with_an_empty_part_is_no_label(caplog):
    parts = in_parts(sales(MONTHS)).astype({"sold": float})
    parts.loc[5, "sold"] = np.nan
    schema = schema_of(parts, repeats="sum")
    assert schema.targets(regularised(schema, open_table(parts)).table).labelled.sum() == 6 * 24 - 1
    assert "index 5 shares its task and time" in caplog.text


def test_the_hour_that_autumn_doubles_is_not_summed():
    table = open_table(sales(steps("2024-10-26", "h", tz="Europe/Oslo")))
    schema = schema_of(table, repeats="sum", absent="zero")
    assert regularised(schema, table).table is table


@pytest.mark.parametrize("years", [-100, -10, -1, 1, 9, 200])
@pytest.mark.parametrize(("times", "shops"), [(MONTHS, 6), (DAYS, 6), (DAYS, 1)])
def test_a_mistyped_year_is_named_and_moves_no_dates(times, shops, years, caplog):
    whole, row = sales(times, shops), 3 if years < 0 else len(times) - 3
    table = open_table(mistyped(whole, row, years))
    schema = schema_of(table, absent="zero")
    regular = regularised(schema, table)
    assert np.flatnonzero(regular.is_far).tolist() == [row]
    assert len(regular.believed) == len(whole)
    assert f"index {row}: column 'date' holds" in caplog.text
    assert future_rows(schema, table, 1)["date"].tolist() == [times[-1] + times.freq] * shops


def test_several_mistyped_years_are_found_also_among_numbers():
    frame = sales(range(2000, 2024))
    frame.loc[[3, 30, 70], "date"] = [2032, 20006, 1922]
    assert np.flatnonzero(regularised(schema_of(frame), open_table(frame)).is_far).tolist() == [3, 30, 70]


def test_a_far_row_to_predict_is_kept_but_moves_no_dates(caplog):
    frame = mistyped(sales(MONTHS).astype({"sold": float}), 5, 10)
    frame.loc[5, "sold"] = np.nan
    schema, table = schema_of(frame), open_table(frame)
    assert regularised(schema, table).believed is table
    assert set(future_rows(schema, table, 1)["date"]) == {pd.Timestamp("2024-01-01")}
    assert "index 5" in caplog.text


NO_MISTAKES = {
    "two seasons": sales(DAYS[:30].append(DAYS[:30] + pd.DateOffset(years=1))),
    "all reopened": sales(DAYS.append(DAYS[:1] + pd.DateOffset(years=2)), 2),
    "one reopened": pd.concat([sales(), sales(DAYS[:5] + pd.DateOffset(years=2), 1)]),
    "blanks far ahead": pd.concat([sales(), sales(DAYS[:1] + pd.DateOffset(years=5)).assign(sold=np.nan)]),
    "scattered": sales(DAYS[[0, 1, 2, 4, 119]], 1),
    "one late sample": pd.concat([sales([0.5, 1, 2, 4, 8, 12, 24]), sales([48], 1)]),
    "months among days": pd.concat([sales(MONTHS, 1).assign(shop="m"), sales(DAYS - pd.Timedelta(days=130))]),
}


@pytest.mark.parametrize("case", NO_MISTAKES)
def test_a_real_gap_is_no_mistake(case, caplog):
    frame = NO_MISTAKES[case]
    assert not regularised(schema_of(frame), open_table(frame)).is_far.any()
    assert "far from all" not in caplog.text
