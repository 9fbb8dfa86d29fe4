"""A small grouped table whose truth is known: each patient has a level and a slope."""

from functools import cache

import numpy as np
import pandas as pd

import fewbayes

NOISE = 1.0


def clinic(patients=40, visits=8, seed=0):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), visits)
    week, drug = rng.uniform(0, 10, len(patient)).round(1), rng.choice(["placebo", "active"], len(patient))
    level, slope = rng.normal(50, 8, patients), rng.normal(1, 0.4, patients)
    score = (
        level[patient] + slope[patient] * week - 4 * (drug == "active") + rng.normal(0, NOISE, len(patient))
    )
    names = [f"p{seed}-{number}" for number in patient]
    return pd.DataFrame({"patient": names, "week": week, "drug": drug, "score": score.round(2)})


def blanked(table, keep, column="score"):
    """Only each patient's first `keep` rows keep their target."""
    return table.assign(**{column: table[column].where(table.groupby("patient").cumcount() < keep)})


@cache
def clinic_prior():
    return fewbayes.fit(clinic(), task="patient", target="score", steps=150)


@cache
def graded_prior():
    return fewbayes.fit(graded(clinic()), task="patient", target="grade", steps=80)


def graded(table):
    grade = pd.cut(table["score"], [-np.inf, 49, 57, np.inf], labels=["low", "fair", "high"]).astype(str)
    return table.drop(columns="score").assign(grade=grade)
