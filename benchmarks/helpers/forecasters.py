"""Rival forecasters. Each takes series, the length of a season and a horizon.

They return quantiles of shape (series, horizon, LEVELS). Their packages are imported on first use.
"""

from functools import cache

import numpy as np
from scipy.stats import norm

from benchmarks.helpers.quantiles import LEVELS, normal_quantiles


def auto_ets(series: list[np.ndarray], season: int, horizon: int) -> np.ndarray:
    from statsforecast.models import AutoETS

    found = []
    for values in series:
        ends = AutoETS(season).forecast(values, horizon, level=[90])
        middle, half_width = (ends["hi-90"] + ends["lo-90"]) / 2, (ends["hi-90"] - ends["lo-90"]) / 2
        found.append(normal_quantiles(middle, (half_width / norm.ppf(0.95)) ** 2))
    return np.array(found)


@cache
def _chronos_model():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2")


def chronos(series: list[np.ndarray], season: int, horizon: int) -> np.ndarray:
    """The pretrained model sees all series together, and finds the season itself."""
    inputs = [values.astype(np.float32) for values in series]
    found, _ = _chronos_model().predict_quantiles(inputs, horizon, LEVELS.tolist(), cross_learning=True)
    return np.array([each[0].double().numpy() for each in found])


FORECASTERS = {"AutoETS": auto_ets, "Chronos-2": chronos}
