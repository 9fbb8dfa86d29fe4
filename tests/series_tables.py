"""Tables of sales as they are exported: with days left out, in parts, or with a wrong date."""

import numpy as np
import pandas as pd

DAYS = pd.date_range("2024-01-01", periods=120)
MONTHS = pd.date_range("2022-01-01", periods=24, freq="MS")


def sales(times=DAYS, shops=6, mean=30.0, selling=1.0, seed=0):
    """A row for every shop and time. Each sells at the first time, and at a share `selling` of the rest."""
    rng, count = np.random.default_rng(seed), len(times)
    sells = rng.random((shops, count)) < selling
    sells[:, 0] = sells[0, -1] = True
    frame = pd.DataFrame(
        {"shop": np.repeat([f"s{at}" for at in range(shops)], count), "date": list(times) * shops}
    )
    return frame.assign(sold=(sells * (1 + rng.poisson(mean - 1, sells.shape))).ravel())


def without_zeros(frame):
    return frame[frame["sold"] > 0]


def in_parts(frame, seed=0):
    first = np.random.default_rng(seed).binomial(frame["sold"], 0.5)
    return pd.concat([frame.assign(sold=first), frame.assign(sold=frame["sold"] - first)], ignore_index=True)


def mistyped(frame, row, years):
    frame = frame.copy()
    frame.loc[row, "date"] += pd.DateOffset(years=years)
    return frame
