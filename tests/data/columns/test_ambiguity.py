"""Which tables leave open what an absent step, or several rows at one time, mean."""

import numpy as np
import pandas as pd
import pytest
from series_tables import DAYS, MONTHS, in_parts, sales, without_zeros

from fewbayes.data.columns.roles import Roles
from fewbayes.data.training_data import read_training_data


def unsettled(frame, target="sold", **roles):
    frame = frame.rename(columns={"sold": target})
    return read_training_data(frame, Roles(target, "shop", **roles), 0, True).schema.time.unsettled


BUSINESS_DAYS = pd.bdate_range("2024-01-01", periods=120)
HOURS = pd.date_range("2024-01-01 09:00", periods=240, freq="bh")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shops", [1, 2, 30])
@pytest.mark.parametrize(("mean", "selling"), [(4, 0.25), (2, 0.9), (20, 0.4)])
@pytest.mark.parametrize(
    "times", [DAYS, BUSINESS_DAYS, HOURS, pd.date_range("2010", periods=120, freq="ME"), range(120)]
)
def test_counts_with_gaps_and_no_zero_are_ambiguous(times, mean, selling, shops, seed):
    assert unsettled(without_zeros(sales(times, shops, mean, selling, seed))) == ("absent",)


def visits():
    days = np.random.default_rng(0).integers(20, 90, (10, 12)).cumsum(1).ravel()
    return sales(range(12), 10, mean=2).assign(date=DAYS[0] + pd.to_timedelta(days, "D"))


SPARSE = without_zeros(sales(mean=3, selling=0.3))
CLEAR = {
    "zeros are written": sales(mean=3, selling=0.3).sample(frac=0.5, random_state=0),
    "fractions": SPARSE.assign(sold=SPARSE["sold"] + 0.5),
    "whole measurements": without_zeros(sales(mean=120, selling=0.3)),
    "large counts with a few lost": without_zeros(sales(mean=20, selling=0.95)),
    "visits": visits(),
    "a schedule": sales([0, 1, 2, 4, 8, 12, 16, 24, 36], 12, mean=2),
    "business days": sales(BUSINESS_DAYS, 1, mean=2),
    "with holidays": sales(BUSINESS_DAYS.delete([10, 31, 52, 53, 99]), 3, mean=2),
    "opening hours": sales(HOURS, 1, mean=2),
    "short Fridays": sales(HOURS[(HOURS.day_of_week < 4) | (HOURS.hour < 13)], 1, mean=2),
    "one closed at weekends": pd.concat([sales(mean=2), sales(BUSINESS_DAYS, 1, mean=2).assign(shop="x")]),
    "months among days": pd.concat([sales(mean=2), sales(MONTHS, 1, mean=2).assign(shop="x")]),
    "late starts and early ends": sales(mean=2).query("10 < index % 120 + index // 120 * 5 < 110"),
    "clocks change": sales(pd.date_range("2021", "2024", freq="h", tz="Europe/Oslo"), 1, mean=2),
    "rows to predict": sales(mean=2).assign(sold=lambda rows: rows["sold"].where(rows.index % 2 == 0)),
    "a few rows": SPARSE[:10],
    "told apart": in_parts(sales(MONTHS)).assign(till=np.repeat(["left", "right"], 6 * 24)),
    "pasted twice": pd.concat([sales(MONTHS)] * 2),
}


@pytest.mark.parametrize("case", CLEAR)
def test_other_tables_are_not(case):
    assert unsettled(CLEAR[case], time="date") == ()


def test_what_is_said_of_the_target_settles_it():
    assert unsettled(SPARSE, absent="unknown") == unsettled(SPARSE, absent="zero") == ()
    assert unsettled(SPARSE, kind="amount") == unsettled(SPARSE, "pain score") == ()


def test_rows_that_nothing_tells_apart_are_ambiguous():
    parts = in_parts(sales(MONTHS))
    with_receipts = parts.assign(receipt=[f"R{at}" for at in parts.index])
    assert unsettled(parts) == unsettled(parts, time="date") == unsettled(with_receipts) == ("repeats",)
    assert unsettled(parts, repeats="sum") == unsettled(parts, repeats="mean") == ()
    assert unsettled(in_parts(SPARSE).query("sold > 0")) == ("absent", "repeats")
