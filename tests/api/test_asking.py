"""A forecast from an ambiguous table stops, and `holidays=`, `absent=` and `repeats=` hold on every path."""

import numpy as np
import pandas as pd
import pytest
from brief_fits import shorten_fits
from series_tables import DAYS, MONTHS, in_parts, mistyped, sales, without_zeros

import fewbayes
from fewbayes import InputError
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.files.reading import open_table
from fewbayes.evaluation.protocol import origins

pytestmark = pytest.mark.xdist_group("asking")  # so that only one worker fits the shared priors

WHOLE = {"absent": sales(DAYS[:60], mean=4, selling=0.3), "repeats": sales(MONTHS)}
GIVEN = {"absent": without_zeros(WHOLE["absent"]), "repeats": in_parts(WHOLE["repeats"])}
MEANT, AS_BEFORE = {"absent": "zero", "repeats": "sum"}, {"absent": "unknown", "repeats": "mean"}


def fit(frame, **keywords):
    return fewbayes.fit(frame, task="shop", target="sold", steps=1, shots=1, **keywords)


def first_shop(frame):
    return frame[frame["shop"] == "s0"]


def next_row(frame):
    return pd.DataFrame({"date": [frame["date"].max() + pd.Timedelta(days=31)]})


@pytest.fixture(scope="module", autouse=True)
def _rough_methods():
    """Only forecasts are judged here, and they do not use the method."""
    with pytest.MonkeyPatch.context() as patch:
        shorten_fits(patch)
        yield


@pytest.fixture(scope="module", params=list(GIVEN))
def keyword(request):
    return request.param


@pytest.fixture(scope="module")
def unsettled(keyword):
    return fit(GIVEN[keyword])


@pytest.fixture(scope="module")
def settled(keyword):
    return fit(GIVEN[keyword], **{keyword: MEANT[keyword]})


@pytest.fixture(scope="module")
def clear(keyword):
    return fit(WHOLE[keyword])


def test_no_path_forecasts_from_an_ambiguous_table(keyword, unsettled, clear, tmp_path):
    given, later = GIVEN[keyword], next_row(GIVEN[keyword])
    unsettled.save(tmp_path / "prior")
    clear.adapt(first_shop(given)).save(tmp_path / "posterior")
    for forecast in (
        lambda: unsettled.fill(given, horizon=1),
        lambda: fewbayes.load(tmp_path / "prior").predict(WHOLE[keyword], horizon=1),
        lambda: unsettled.adapt(given[:3]).predict(later),
        lambda: clear.predict(given, horizon=1),
        lambda: fewbayes.load(tmp_path / "posterior").predict(later),
        lambda: fewbayes.adapt(first_shop(given), target="sold", steps=1).predict(later),
        lambda: fewbayes.compare(given, task="shop", target="sold", split="future"),
    ):
        with pytest.raises(InputError, match=f"--{keyword} {MEANT[keyword]} \\({keyword}="):
            forecast()


def test_all_but_forecasts_go_on(keyword, unsettled, clear):
    given = GIVEN[keyword]
    gaps = given.assign(sold=given["sold"].mask(np.arange(len(given)) % 10 == 3))
    assert len(unsettled.fill(gaps)) == gaps["sold"].isna().sum()
    assert len(unsettled.check(given)) == len(given)
    assert len(unsettled.adapt(given[:9:3]).predict(given[:12])) == 12
    assert len(clear.adapt(given[:9:3]).predict(next_row(given))) == 1


def test_the_meaning_of_earlier_releases_can_be_stated(keyword):
    given = GIVEN[keyword]
    forecast = fit(given, **{keyword: AS_BEFORE[keyword]}).predict(given, horizon=1)
    assert forecast.mean.mean() == pytest.approx(given["sold"].mean(), rel=0.25)


def test_forecasts_are_those_of_the_table_written_in_full(keyword, settled, clear):
    given, whole = GIVEN[keyword], WHOLE[keyword]
    found, expected = settled.fill(given, horizon=2), clear.fill(whole, horizon=2)
    assert found[["shop", "date"]].to_numpy().tolist() == expected[["shop", "date"]].to_numpy().tolist()
    assert found["prediction"].to_numpy() == pytest.approx(expected["prediction"].to_numpy(), rel=0.2)
    assert found["prediction"].to_numpy() == pytest.approx(settled.predict(whole, horizon=2).mean, rel=1e-3)


def test_adapting_and_updating_read_rows_alike(keyword, settled):
    given, whole, later = first_shop(GIVEN[keyword]), first_shop(WHOLE[keyword]), next_row(GIVEN[keyword])
    is_early = given["date"] <= given["date"].median()
    expected = settled.adapt(whole).predict(later).mean
    for posterior in (settled.adapt(given), settled.adapt(given[is_early]).update(given[~is_early])):
        assert f"from {len(whole)} examples" in repr(posterior)
        assert posterior.predict(later).mean == pytest.approx(expected, rel=1e-3)
    with pytest.raises(InputError, match="has a value already"):
        posterior.update(given[:1])
    alone = fewbayes.adapt(given, target="sold", steps=1, **{keyword: MEANT[keyword]})
    assert f"from {len(whole)} examples" in repr(alone)


def test_outputs_have_the_users_own_rows(keyword, settled):
    given = GIVEN[keyword].astype({"date": str})
    asked = pd.DataFrame({"shop": ["s2", "s1"], "date": "2024-03-05"}, index=[-1, -2])
    filled = settled.fill(pd.concat([asked[:1], given, asked[1:]]))
    assert filled[["shop", "date"]].equals(asked)
    checked = settled.check(given).merge(WHOLE[keyword].astype({"date": str}), on=["shop", "date"])
    assert len(checked) == len(given.drop_duplicates(["shop", "date"]))
    assert (checked["sold_x"] == checked["sold_y"]).all()


def test_a_comparison_scores_the_table_written_in_full(keyword, monkeypatch):
    monkeypatch.setattr(origins, "_ORIGINS", 2)
    options = {
        "task": "shop",
        "target": "sold",
        "split": "future",
        "horizon": 2,
        "steps": 1,
        "kind": "regression",
    }
    found = fewbayes.compare(GIVEN[keyword], **options, **{keyword: MEANT[keyword]})
    assert "hierarchical-gp" in set(found.table["method"])
    assert f"{keyword}={MEANT[keyword]!r}" in found.verdict


def test_a_mistyped_year_spoils_no_forecast():
    whole = WHOLE["repeats"]
    wrong = mistyped(whole, 5, 10)
    found, expected = (fit(each).fill(each, horizon=1) for each in (wrong, whole.drop(5)))
    assert found["date"].tolist() == expected["date"].tolist()
    assert found["prediction"].to_numpy() == pytest.approx(expected["prediction"].to_numpy(), rel=0.02)


def test_a_streams_row_after_a_long_pause_is_named_and_kept(caplog):
    rows = first_shop(WHOLE["repeats"])
    posterior = fewbayes.adapt(rows[:-1], target="sold", steps=1).update(mistyped(rows, 23, 5)[-1:])
    assert "from 24 examples" in repr(posterior)
    assert "index 23: column 'date'" in caplog.text


def test_weeks_as_numbers_give_the_forecasts_of_dates():
    dated = sales(pd.date_range("2019-01-07", periods=102, freq="7D"), 4)
    numbered = dated.assign(date=dated["date"].dt.strftime("%G%V").astype(int))
    found, expected = (fit(each).fill(each, horizon=3) for each in (numbered, dated))
    assert found["date"].tolist()[:3] == [202052, 202053, 202101]
    assert found["prediction"].tolist() == expected["prediction"].tolist()


def test_the_keywords_are_kept_with_the_model(tmp_path):
    fit(WHOLE["repeats"], holidays="de-by", absent="unknown", repeats="mean").save(tmp_path / "prior")
    prior = fewbayes.load(tmp_path / "prior")
    assert "Time: date (holidays of DE-BY; absent steps are unknown; the mean of rows" in prior.summary
    with pytest.raises(InputError, match="start was made with holidays='DE-BY', not 'FR'"):
        fit(WHOLE["repeats"], start=prior, holidays="FR")


@pytest.mark.parametrize(
    "damage", [{"absent": "nil"}, {"holidays": "XX"}, {"unsettled": ["x"]}, {"steps": {"length": 0}}]
)
def test_stored_keywords_are_checked(damage):
    schema = infer_schema(open_table(WHOLE["repeats"]), Roles("sold", "shop"))
    stored = schema.to_json()
    with pytest.raises(InputError, match="damaged"):
        type(schema).from_json(stored | {"time": stored["time"] | damage})


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"absent": 0}, "absent is 0; pass 'zero' or 'unknown'"),
        ({"repeats": "total"}, "pass 'sum' or 'mean'"),
        ({"holidays": True}, "pass one code"),
        ({"holidays": "Germany"}, "To list them"),
        ({"absent": "zero", "ignore": ["date", "year"]}, "needs a column of times"),
        ({"holidays": "DE", "time": "year"}, "needs dates"),
        ({"repeats": "sum", "kind": "classification"}, "holds classes"),
        ({"absent": "zero", "exposure": "year"}, "an exposure"),
    ],
)
def test_a_keyword_that_cannot_hold_is_refused(keywords, said):
    frame = WHOLE["repeats"].assign(year=lambda rows: rows["date"].dt.year)
    for call in (fewbayes.fit, fewbayes.compare):
        with pytest.raises(InputError, match=said):
            call(frame, task="shop", target="sold", **keywords)
