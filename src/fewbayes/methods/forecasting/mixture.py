"""Several forecasters as one. A file of format 2 holds them: with and without its columns, on each scale."""

from dataclasses import dataclass, replace

import numpy as np

from fewbayes.methods.forecasting.forecast import KNOTS, Forecast
from fewbayes.methods.forecasting.forecaster import Forecaster
from fewbayes.methods.forecasting.series import Array, Indices, Panel


@dataclass(frozen=True)
class Mixture:
    members: tuple[Forecaster, ...]
    columns: Indices
    weights: Array  # (2, members); for a row that has all of those columns, and for one that does not

    @property
    def end(self) -> float:
        return self.members[0].end

    def forecast(self, history: Panel, rows: Panel) -> Forecast:
        """The members' quantiles are averaged, and widened by how far the members disagree."""
        found = [member.forecast(history, rows) for member in self.members]
        weights = self.weights[np.isnan(rows.x[:, self.columns]).any(1).astype(int)].T[..., None]
        quantiles = np.array([each.quantiles for each in found])
        centres = quantiles[..., KNOTS == 0]
        centre, offsets = (weights * centres).sum(0), (weights * (quantiles - centres)).sum(0)
        discord = np.sqrt((weights * (centres - centre) ** 2).sum(0)) * KNOTS
        return replace(found[0], quantiles=centre + np.sign(KNOTS) * np.hypot(offsets, discord))
