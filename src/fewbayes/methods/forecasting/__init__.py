"""Forecasts of many related series.

What the other columns and the calendar do is taken out first (`effects`), which leaves a `baseline`. That is
split into a path that all tasks share, each task's season, its `shocks`, and a remainder that a `state_space`
model and a `direct` regression forecast. This is done in two views, which `blend` joins and `backtests`
calibrate.

A constant with no other reason beside it is a judgement. The named priors and thresholds were tuned together,
on `benchmarks.tables.competitions --sets M1` and on
`benchmarks.tables.accuracy --set tuning --situations future`.
"""

from fewbayes.methods.forecasting.forecast import KNOTS, Forecast
from fewbayes.methods.forecasting.forecaster import Forecaster, SeriesTraits
from fewbayes.methods.forecasting.mixture import Mixture
from fewbayes.methods.forecasting.series import Panel

__all__ = ["KNOTS", "Forecast", "Forecaster", "Mixture", "Panel", "SeriesTraits"]
