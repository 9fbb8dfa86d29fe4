"""Forecasts of many related series, from a few unlike forecasters that backtests weigh and calibrate.

A series is split into the effect of its other columns, a path that all tasks share, its own season, and
a remainder (`decomposition`). The remainder is forecast by a `state_space` model, a `direct` regression
and a `forest`. All this is done on the plain target and on a `warp` of it, and `blend` joins the results.
"""

from fewbayes.methods.forecasting.forecast import KNOTS, Forecast
from fewbayes.methods.forecasting.forecaster import Forecaster, Setting
from fewbayes.methods.forecasting.series import Panel

__all__ = ["KNOTS", "Forecast", "Forecaster", "Panel", "Setting"]
