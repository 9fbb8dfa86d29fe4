"""Whether contrasts, totals and updates are calibrated, on simulated data whose truth is known.

contrasts  Trials of 40 to 120 patients at five visits, half with no effect, some with slopes of their own.
totals     The total of 300 new shops, from 15 known ones.
updates    A fit on 15 or 50 of 100 tasks and an update with the rest, against one fit on all of them.
"""

import logging

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.options import parser

WEEKS = np.array([0, 2, 4, 8, 12])
DRUG, PLACEBO = ({"arm": arm, "week": 12} for arm in ("drug", "placebo"))


def trial(rng, patients, effect, own_slopes=0.0):
    """The drug changes the level by `effect` in twelve weeks."""
    patient = np.repeat(np.arange(patients), len(WEEKS))
    week, is_drug = np.tile(WEEKS, patients), (rng.permutation(patients) % 2)[patient]
    slope = -0.07 + effect / 12 * is_drug + rng.normal(0, own_slopes, patients)[patient]
    level = 7 + rng.normal(0, 0.6, patients)[patient] + slope * week + rng.normal(0, 0.3, len(week))
    arm = np.where(is_drug, "drug", "placebo")
    return pd.DataFrame({"patient": patient, "week": week, "arm": arm, "level": level})


def contrasts(repeats):
    rows = []
    for seed in range(repeats):
        rng, effect = np.random.default_rng(seed), (0, -0.96, 0, -0.4)[seed % 4]
        table = trial(rng, (40, 80, 120)[seed % 3], effect, own_slopes=0.03 * (seed % 8 > 3))
        found = fewbayes.fit(table, task="patient", target="level").contrast(table, DRUG, PLACEBO)
        (lower,), (upper,) = found.interval(0.9)
        rows.append((effect, found.mean[0], lower <= effect <= upper, upper < 0 or lower > 0))
    scores = pd.DataFrame(rows, columns=["effect", "estimate", "holds the truth", "excludes 0"])
    print(
        scores.groupby("effect").mean().round(2),
        f"\nIn all, {scores['holds the truth'].mean():.1%} hold it.\n",
    )


def shops(rng, count, days, first=0):
    shop, size = np.repeat(np.arange(count), days), rng.normal(0, 1, count * days)
    sold = 100 + rng.normal(0, 15, count)[shop] + 3 * size + rng.normal(0, 5, count * days)
    return pd.DataFrame({"shop": shop + first, "size": size, "sold": sold})


def totals(repeats):
    rows = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        prior, new = fewbayes.fit(shops(rng, 15, 4), task="shop", target="sold"), shops(rng, 300, 1, first=15)
        total = prior.predict(new.assign(sold=np.nan)).total()
        (lower,), (upper,) = total.interval(0.9)
        rows.append((lower <= new["sold"].sum() <= upper, total.std[0]))
    held, spread = np.mean(rows, 0)
    print(
        f"{held:.1%} of {repeats} totals hold the truth, with a mean standard deviation of {spread:,.0f}.\n"
    )


def updates(repeats):
    for first in (15, 50):
        gaps = []
        for seed in range(max(1, repeats // 20)):
            table, keywords = (
                trial(np.random.default_rng(seed), 140, -0.96, 0.03),
                {"task": "patient", "target": "level"},
            )
            known, new = table[table["patient"] < 100], table[table["patient"] >= 100]
            new = new.assign(level=new["level"].where(new["week"] < 4 * (new["patient"] % 2)))
            whole = fewbayes.fit(known, **keywords).predict(new)
            early = fewbayes.fit(known[known["patient"] < first], **keywords)
            stepwise = early.update(known[known["patient"] >= first]).predict(new)
            gaps.append(np.mean(np.abs(stepwise.mean - whole.mean) / whole.std))
        print(f"From {first} tasks, the gap is {np.mean(gaps):.3f} deviations, and {max(gaps):.3f} at worst.")


if __name__ == "__main__":
    checks = {each.__name__: each for each in (contrasts, totals, updates)}
    options = parser(__doc__)
    options.add_argument("names", nargs="*", default=list(checks))
    options.add_argument("--repeats", type=int, default=200)
    arguments = options.parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    for name in arguments.names:
        checks[name](arguments.repeats)
