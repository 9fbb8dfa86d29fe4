import base64
import re

import numpy as np
import pandas as pd
import pytest
from brief_fits import brief_fit

import fewbayes
from fewbayes.api.explanation import effects, importance
from fewbayes.methods import MAML

pytestmark = pytest.mark.xdist_group("explanation")  # so that only one worker fits the shared priors

TASKS, ROWS = 30, 12


@pytest.fixture(scope="module", autouse=True)
def few_predictions():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(importance, "_PREDICTIONS", 0)
        patch.setattr(effects, "_PREDICTIONS", 0)
        yield


@pytest.fixture(scope="module")
def truth():
    """The parts of a target, of which the table shows only the columns."""
    rng, count = np.random.default_rng(0), TASKS * ROWS
    shop = np.repeat(np.arange(TASKS), ROWS)
    parts = pd.DataFrame({"shop": [f"s{each}" for each in shop], "idle": rng.normal(size=count)})
    parts = parts.assign(price=rng.normal(10, 2, count), shelf=rng.choice(["low", "top"], count))
    return parts.assign(
        columns=1.5 * (parts["price"] - 10) + 2.5 * ((parts["shelf"] == "top") - 0.5),
        tasks=rng.normal(0, 2, TASKS)[shop],
        noise=rng.normal(size=count),
    )


def table_of(truth, warp=lambda y: y):
    return truth.iloc[:, :4].assign(y=warp(truth[["columns", "tasks", "noise"]].sum(axis=1)))


@pytest.fixture(scope="module")
def prior(truth):
    return brief_fit(table_of(truth))


@pytest.fixture(scope="module")
def found(prior, truth):
    return prior.explain(table_of(truth))


def test_columns_come_in_their_true_order_and_an_idle_one_is_worth_nothing(found):
    table = found.importance.set_index("column")
    assert table.index.tolist() == ["price", "shelf", "idle"]
    assert table.loc["shelf", "lower"] > 0.1
    assert -0.05 < table.loc["idle", "lower"] < 0 < table.loc["idle", "upper"] < 0.05


def test_effects_are_the_true_slope_and_step_in_the_targets_units(found, truth):
    price, shelf = (found.effects[found.effects["column"] == name] for name in ("price", "shelf"))
    values = price["value"].astype(float)
    assert np.polyfit(values, price["effect"], 1)[0] == pytest.approx(1.5, rel=0.1)
    assert (1.5 * (values - truth["price"].mean())).between(price["lower"], price["upper"]).mean() > 0.7
    assert shelf["value"].tolist() == ["low", "top"]
    assert shelf["effect"].diff().iloc[1] == pytest.approx(2.5, rel=0.1)
    # Least squares gives half of a step between equal groups the standard error noise / √rows.
    assert ((shelf["upper"] - shelf["effect"]) * len(truth) ** 0.5 / 1.645).between(0.9, 1.6).all()


def test_tasks_lie_at_their_true_levels(found, truth):
    tasks, levels = found.tasks.set_index("shop"), truth.groupby("shop", sort=False)["tasks"].first()
    levels -= levels.mean()
    assert (tasks["rows"] == ROWS).all()
    assert (tasks["effect"] - levels).abs().mean() < 0.3
    assert levels.between(tasks["lower"], tasks["upper"]).mean() > 0.75
    expected = 1.645 / ROWS**0.5  # of the mean of a task's noise
    assert (tasks["upper"] - tasks["effect"]).mean() == pytest.approx(expected, rel=0.15)


def test_the_shares_of_variation_are_the_true_ones(found, truth):
    shares = found.variation.set_index("source")["share"]
    variances = truth[shares.index].var()
    np.testing.assert_allclose(shares, variances / variances.sum(), atol=0.04)
    assert shares.sum() == pytest.approx(1)


def test_a_column_keeps_its_share_where_a_few_tasks_differ_by_orders_of_magnitude():
    rng = np.random.default_rng(0)
    shop, price = np.repeat(np.arange(8), 30), np.tile(np.linspace(-1, 1, 30), 8)
    size = np.geomspace(100, 10_000, 8)[shop]
    table = pd.DataFrame({"shop": shop, "price": price, "y": rng.poisson(size * np.exp(price))})
    shares = brief_fit(table).explain(table).variation.set_index("source")["share"]
    true_share = np.var(size.mean() * np.exp(price)) / table["y"].var()
    assert shares["columns"] == pytest.approx(true_share, abs=0.02)


def test_the_sentences_name_the_strongest_column_and_claim_no_cause(found):
    assert str(found).startswith("For predicting y, price matters most, then shelf.")
    assert "associations, not causes" in str(found)
    assert "<td>price</td>" in found._repr_html_()
    titles = [part.get_suptitle() for part in found.plot().subfigs]
    assert titles[-3:] == ["price", "shelf", "idle"]


def test_one_task_alone_has_no_share_for_tasks(prior, truth):
    found = prior.explain(table_of(truth).head(ROWS))
    assert found.variation.set_index("source")["share"]["tasks"] == pytest.approx(0, abs=1e-9)
    assert found.importance["column"][0] == "price"


def test_the_effects_on_a_count_are_in_counts(truth):
    table = table_of(truth, lambda y: np.exp(3 + y / 8).round())
    found = brief_fit(table, kind="count").explain(table)
    step = found.effects.query("column == 'shelf'")["effect"].diff().iloc[1]
    assert step == pytest.approx(table["y"].mean() * 2.5 / 8, rel=0.2)


@pytest.mark.parametrize("edges", [[0], [-2, 2]])
def test_the_effects_on_classes_are_chances(truth, edges):
    table = table_of(truth, lambda y: np.array(["a", "b", "c"])[np.digitize(y, edges)])
    found = brief_fit(table).explain(table)
    assert found.importance["column"][0] == "price"
    price = found.effects.query("column == 'price'")
    if len(edges) > 1:
        np.testing.assert_allclose(price.groupby("value")["effect"].sum(), 0, atol=1e-5)
        price = price[price["class"] == "c"]
    assert -0.6 < price["effect"].iloc[0] < -0.15 < 0.15 < price["effect"].iloc[-1] < 0.8


def test_every_level_is_shown_and_every_class_is_spoken_of():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(60), 12)
    item, effects = rng.integers(30, size=720), rng.normal(0, 1, 30)
    table = pd.DataFrame(
        {"task": task, "x": rng.normal(size=720), "item": [f"item {each:02}" for each in item]}
    )
    y = effects[item] + rng.normal(0, 1, 60)[task] + rng.normal(0, 0.7, 720)
    found = brief_fit(table.assign(y=y)).explain(table.assign(y=y)).effects.query("column == 'item'")
    truth = effects - effects[item].mean()
    assert ((found["lower"] <= truth) & (truth <= found["upper"])).mean() >= 0.8
    assert (found["upper"] - found["lower"]).mean() < 0.7
    graded = table.assign(
        y=pd.cut(2 * table["x"] + y / 2, [-99, -1, 1, 99], labels=["low", "mid", "high"]).astype(str)
    )
    words = str(brief_fit(graded).explain(graded))
    assert all(
        f"the chance that y is {label} is highest where x is" in words for label in ("low", "mid", "high")
    )


@pytest.mark.usefixtures("rough_fits")
def test_a_method_that_needs_examples_is_explained_and_names_stay_text_on_the_page(truth, tmp_path):
    script, maths = "<script>alert(1)</script>", "$\\x^{$"
    table = (
        table_of(truth).head(4 * ROWS)[["shop", "price", "y"]].rename(columns={"price": script, "y": maths})
    )
    table["shop"] += script
    method = MAML(hidden=(4,), inner_steps=1, calibrate=False)
    found = brief_fit(table, method=method, steps=1).explain(table)
    found.save(path := tmp_path / "why.html")
    page = path.read_text(encoding="utf-8")
    pictures = b"".join(map(base64.b64decode, re.findall('base64,([^"]+)"', page))).decode()
    assert "associations, not causes" in page.partition("</header>")[0]
    assert all("<script" not in each and "&lt;script" in each for each in (page, pictures))
    assert "<script" not in found._repr_html_()
    assert all(link.startswith("data:") for link in re.findall('(?:src|href)="([^"]*)"', page))
    with pytest.raises(fewbayes.InputError, match=r"ends in \.html"):
        found.save(tmp_path / "shops.csv")


@pytest.mark.parametrize(("y", "message"), [(np.nan, "needs 8 labelled rows"), (2.5, "is the same")])
def test_a_table_with_nothing_to_explain_is_refused(prior, truth, y, message):
    with pytest.raises(fewbayes.InputError, match=message):
        prior.explain(table_of(truth).assign(y=y))
