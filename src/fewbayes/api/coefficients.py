"""A linear model's coefficients, in the units of the user's columns."""

from statistics import NormalDist

import numpy as np
import pandas as pd
from torch import Tensor

from fewbayes.data.labels import Classes
from fewbayes.data.stages.pipeline import Pipeline


def coefficient_table(
    mean: Tensor, covariance: Tensor, pipeline: Pipeline, classes: Classes, level: float
) -> pd.DataFrame:
    """From the Gaussian over coded weights, `mean` (outputs, features + 1), whose intercept comes last."""
    names, centres, scales = pipeline.feature_units()
    uncode = np.diag(np.append(1 / np.asarray(scales), 1))
    uncode[-1, :-1] = -np.asarray(centres) / scales
    estimate = (mean.cpu().double().numpy() @ uncode.T).ravel()
    std = np.sqrt(((uncode @ covariance.cpu().double().numpy()) * uncode).sum(-1)).ravel()
    reach = NormalDist().inv_cdf((1 + level) / 2) * std
    index = pd.MultiIndex.from_product(
        [classes[-len(mean) :], [*names, "(intercept)"]], names=["class", "term"]
    )
    columns = {"estimate": estimate, "std": std, "lower": estimate - reach, "upper": estimate + reach}
    return pd.DataFrame(columns, index=index)
