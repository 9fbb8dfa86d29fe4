"""Models that released formats fitted on tables open, with all their parts, and predict as they did then.

The files are never rewritten. For a new table or format, add its files by running this module:
    PYTHONPATH=tests python tests/contract/test_old_table_files.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import panels
import pytest
from clinic import clinic, graded
from method_cases import numbers_of

import fewbayes
from fewbayes.core.tensor_file import FORMAT

SAVED = Path(__file__).parents[1] / "saved"


def untidy():
    table = clinic(20).assign(age=np.repeat(np.arange(40.0, 60), 8))
    table.loc[[3, 21, 158], "week"] = np.nan
    table.loc[[10, 153], "score"] *= 10
    return untimed(table[["patient", "week", "drug", "age", "score"]])


def monthly():
    table = panels.drifting(8, 0)
    shock = np.tile(np.random.default_rng(1).lognormal(0, 0.4, 30), 8)
    table["revenue"] *= shock * (1 + 0.3 * np.sin(table["month"].dt.month * np.pi / 6))
    return table.assign(month=table["month"].dt.strftime("%Y-%m-%d")).round(1)


def promoted():
    """With a column whose effect multiplies, and which is unknown beyond the table."""
    table = monthly()
    promotion = (np.random.default_rng(2).random(len(table)) < 0.25).astype(int)
    table.insert(2, "promotion", promotion)
    return table.assign(revenue=(table["revenue"] * 1.8**promotion).round(1))


def crossed():
    rng, (rater, film) = np.random.default_rng(0), panels.grid(30, 18)
    score = rng.normal(0, 1, 30)[rater] + rng.normal(0, 2, 18)[film] + rng.normal(0, 0.5, len(film))
    return pd.DataFrame({"rater": rater, "film": [f"Film {each}" for each in film], "score": score.round(2)})


def nested():
    rng, (patient, dose) = np.random.default_rng(0), panels.grid(36, 8)
    ward = np.array(["Alder", "Birch", "Cedar", "Damson", "Elm", "Fir"])[patient // 6]
    level = rng.normal(70, 9, 6)[patient // 6] + rng.normal(0, 2, 36)[patient]
    pulse = (level - 0.5 * dose + rng.normal(0, 1, len(dose))).round(1)
    return pd.DataFrame({"ward": ward, "patient": patient % 6, "dose": dose, "pulse": pulse})


def cut(table, edges, labels):
    target = table.columns[-1]
    return table.assign(**{target: np.array(labels)[np.searchsorted(edges, table[target])]})


def spending():
    """Often zero, and otherwise proportional to a skewed column."""
    rng, (home, _) = np.random.default_rng(0), panels.grid(20, 12)
    income = rng.lognormal(3, 0.8, len(home))
    spent = income * rng.lognormal(0, 0.5, 20)[home] * rng.lognormal(0, 0.2, len(home)) * (income > 8)
    return pd.DataFrame({"home": home, "income": income, "spent": spent}).round(2)


def untimed(table):
    """With no forecaster, which is most of a file's size."""
    return table.rename(columns={"week": "dose"})


NESTED = {"task": ["ward", "patient"]}
TABLES = {
    "untidy": (untidy, {"kind": "regression"}),
    "forecaster": (monthly, {"time": "month"}),
    "forecaster-with-column": (promoted, {"time": "month"}),
    "crossed": (crossed, {}),
    "crossed-maml": (crossed, {"method": "maml"}),
    "crossed-classes": (lambda: cut(crossed(), [0], ["no", "yes"]), {}),
    "nested": (nested, NESTED),
    "nested-classes": (lambda: cut(nested(), [66, 72], ["low", "fair", "high"]), NESTED),
    "amount": (spending, {"kind": "amount"}),
    "count": (lambda: panels.fading_counts(20, 0), {"kind": "count"}),
    "exposure": (lambda: untimed(panels.fading_counts(20, 0)).eval("dose = dose + 1"), {"exposure": "dose"}),
    "trials": (lambda: untimed(panels.fading_counts(20, 0)).eval("dose = dose + 200"), {"trials": "dose"}),
    "bounded": (lambda: untimed(panels.rising_shares(20, 0)), {"kind": "bounded"}),
    "rating": (lambda: cut(untimed(clinic(20)), [45, 50, 55, 60], [1, 2, 3, 4, 5]), {"kind": "rating"}),
    "classes": (lambda: graded(clinic(20)), {}),
    "series-alone": (lambda: monthly().query("branch == 0").iloc[:, 1:], {"task": None, "time": "month"}),
}


def all_numbers(prediction):
    ends = [] if hasattr(prediction, "probs") else prediction.interval(0.9)
    return np.column_stack([numbers_of(prediction), *ends])


def answers(folder, stem, given):
    """Of the stored posterior, before and after a further label; and of the prior, for new and old tasks."""
    examples, further, rows, blanked = (
        pd.DataFrame(given[name]) for name in ("examples", "further", "rows", "blanked")
    )
    posterior = fewbayes.load(folder / f"{stem}.posterior")
    found = {"posterior": posterior.predict(rows), "updated": posterior.update(further).predict(rows)}
    if (path := folder / f"{stem}.prior").exists():
        prior = fewbayes.load(path)
        found |= {"adapted": prior.adapt(examples).predict(rows), "filled": prior.predict(blanked)}
        if given["horizon"]:
            found["forecast"] = prior.predict(blanked.dropna(), horizon=given["horizon"])
    return {name: all_numbers(prediction) for name, prediction in found.items()}, posterior.kind


@pytest.mark.parametrize(
    "record", sorted(SAVED.glob("*/tables/*.json")), ids=lambda path: f"{path.parts[-3]}-{path.stem}"
)
def test_a_model_of_a_table_predicts_as_it_did(record):
    then = json.loads(record.read_text())
    now, kind = answers(record.parent, record.stem, then)
    assert (now.keys(), kind) == (then["predictions"].keys(), then["kind"])
    slack = (
        0.01 if kind == "classification" else 2e-4
    )  # wide logits are integrated more finely than they were
    if then["horizon"] and record.parts[-3] == "format-2":  # whose forecasters had a model more
        for name, numbers in now.items():
            earlier = np.array(then["predictions"][name])
            assert (abs(numbers - earlier)[:, :2] < earlier[:, 1:2] / 4).all(), name
        return
    for name, numbers in now.items():
        np.testing.assert_allclose(numbers, then["predictions"][name], rtol=2e-3, atol=slack, err_msg=name)


def test_an_earlier_prior_must_be_fitted_again_to_be_updated():
    with pytest.raises(fewbayes.InputError, match=r"earlier release.*Fit it again"):
        fewbayes.load(SAVED / "format-2" / "tables" / "crossed.prior").update(crossed())


@pytest.mark.parametrize("name", TABLES)
def test_each_table_has_files_in_the_current_format(name):
    assert (SAVED / f"format-{FORMAT}" / "tables" / f"{name}.json").exists()


def add_files(folder, name, table, options):
    """The last task is new to the prior, and the first is not."""
    options = {"task": table.columns[0], "target": table.columns[-1], "steps": 60} | options
    task, target = options.pop("task"), options["target"]
    number = table.groupby(task, sort=False).ngroup() if task else pd.Series(0, table.index)
    own, both = table[number == number.max()], table[number.isin([0, number.max()])]
    examples, further, rows = own[:-4], own[-4:-3], own[-3:].drop(columns=target)
    if task:
        prior = fewbayes.fit(table[number < number.max()], task=task, **options)
        prior.save(folder / f"{name}.prior")
    posterior = prior.adapt(examples) if task else fewbayes.adapt(examples, **options)
    posterior.save(folder / f"{name}.posterior")
    is_blank = both.groupby(number).cumcount(ascending=False).isin([0, 2])
    blanked = both.assign(**{target: both[target].mask(is_blank)})
    frames = {"examples": examples, "further": further, "rows": rows, "blanked": blanked}
    given = {key: json.loads(frame.to_json(orient="records")) for key, frame in frames.items()}
    given["horizon"] = 3 if "time" in options else None
    found, kind = answers(folder, name, given)
    numbers = {key: each.round(7).tolist() for key, each in found.items()}
    (folder / f"{name}.json").write_text(json.dumps(given | {"kind": kind, "predictions": numbers}) + "\n")


if __name__ == "__main__":
    (folder := SAVED / f"format-{FORMAT}" / "tables").mkdir(parents=True, exist_ok=True)
    for name, (make, options) in TABLES.items():
        if not (folder / f"{name}.json").exists():
            add_files(folder, name, make(), options)
