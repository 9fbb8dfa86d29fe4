"""A weighted mixture of forecasters, which is what the forecaster of a file of format 2 becomes."""

from dataclasses import dataclass, replace

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.forecast import KNOTS, Forecast
from fewbayes.methods.forecasting.forecaster import Forecaster
from fewbayes.methods.forecasting.series import Panel
from fewbayes.metrics import Floats


@dataclass(frozen=True)
class Mixture:
    members: tuple[Forecaster, ...]
    columns: Indices
    weights: Floats  # (2, members); for a row that has all of those columns, and for one that does not

    @property
    def end(self) -> float:
        return self.members[0].end

    def forecast(self, history: Panel, rows: Panel) -> Forecast:
        """The members' quantiles are averaged, and widened by how far the members disagree."""
        weights = self.weights[np.isnan(rows.x[:, self.columns]).any(1).astype(int)].T[..., None]
        # The first member is needed whatever its weight, since it says how the errors are correlated.
        needed = np.union1d(0, np.flatnonzero(weights.any((1, 2))))
        found, weights = [self.members[at].forecast(history, rows) for at in needed], weights[needed]
        quantiles = np.array([each.quantiles for each in found])
        centres = quantiles[..., KNOTS == 0]
        centre, offsets = (weights * centres).sum(0), (weights * (quantiles - centres)).sum(0)
        discord = np.sqrt((weights * (centres - centre) ** 2).sum(0)) * KNOTS
        return replace(found[0], quantiles=centre + np.sign(KNOTS) * np.hypot(offsets, discord))
