"""Means over held-out tasks, with intervals."""

import pandas as pd
from scipy import stats


def half_width(values: pd.Series) -> float:
    """Half the width of the 95% interval of the mean."""
    return stats.t.ppf(0.975, len(values) - 1) * values.sem()


def mean_and_interval(values: pd.Series, decimals: int) -> str:
    return f"{values.mean():.{decimals}f} ± {half_width(values):.{decimals}f}"


def against(scores: pd.DataFrame, reference: str, decimals: int) -> str:
    """A table of each column's mean over tasks (the rows), and its paired difference from `reference`."""
    differences = scores.drop(columns=reference).sub(scores[reference], axis=0)
    columns = {"mean ± 95%": scores, f"minus {reference}": differences}
    table = pd.DataFrame(
        {name: part.apply(mean_and_interval, args=[decimals]) for name, part in columns.items()}
    )
    return table.loc[scores.columns].fillna("").to_string()
