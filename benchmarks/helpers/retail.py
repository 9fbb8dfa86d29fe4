"""Made-up daily sales of many items, which share a week and a drifting level."""

import numpy as np
import pandas as pd

STEPS, HORIZON, REGIONS = 100, 12, 8


def sales(items: int, first: int = 0, steps: int = STEPS) -> pd.DataFrame:
    """The items from number `first` on. Each has a level of its own, which wanders."""
    rng, numbers = np.random.default_rng([1, first]), range(first, first + items)
    week = 0.2 * np.sin(np.arange(steps) * 2 * np.pi / 7)
    shared = week + np.random.default_rng(0).normal(0, 0.02, steps).cumsum()
    own = rng.normal(2, 1, (items, 1)) + rng.normal(0, 0.02, (items, steps)).cumsum(1)
    return pd.DataFrame(
        {
            "item": np.repeat([f"item {each}" for each in numbers], steps),
            "region": np.repeat([f"region {each % REGIONS}" for each in numbers], steps),
            "day": np.tile(pd.date_range("2024-01-01", periods=steps), items),
            "sold": rng.poisson(np.exp(own + shared)).ravel(),
        }
    )
