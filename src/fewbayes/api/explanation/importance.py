"""How much worse held-out predictions get when a column is not known.

The column's cell is replaced by those of a few random rows, and the mixture of the resulting predictions
is scored: by CRPS for numbers, and by log loss for classes.
"""

import numpy as np
import pandas as pd

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.intervals import jackknife
from fewbayes.api.prediction import Prediction
from fewbayes.metrics import SMALLEST_PROBABILITY, Floats

# These are judgements. All but the last trade precision against time.
_DONORS = 4  # random rows that lend their cell
_QUANTILES = (np.arange(9) + 0.5) / 9  # which stand for a predicted distribution
_PREDICTIONS = 50_000  # rows scored, times their copies
_FEWEST_ROWS, _MOST_ROWS = 200, 2500  # to score
_TERMS_OF_A_COLUMN = 8  # roughly the coefficients with which a prior can overfit a column


def column_importance(probe: Counterfactuals, rng: np.random.Generator) -> pd.DataFrame:
    content = probe.schema.content_column
    names = [*probe.columns, content.name] if content else probe.columns
    copies = 1 + _DONORS * len(names)
    places = probe.spread(int(np.clip(_PREDICTIONS // copies, _FEWEST_ROWS, _MOST_ROWS)))
    rows = probe.sample[places]
    donors = {name: np.tile(rows, (copies, 1)) for name in names}
    for index, source in enumerate(donors.values()):
        source[1 + _DONORS * index :][:_DONORS] = rng.integers(len(probe.y), size=(_DONORS, len(rows)))

    def read(prediction: Prediction) -> Floats:
        return prediction.probs if probe.classes else prediction.quantile(_QUANTILES)

    flat = probe.held_out(np.tile(rows, copies), {name: each.ravel() for name, each in donors.items()}, read)
    predicted, loss = flat.reshape(copies, len(rows), -1), _log_loss if probe.classes else _crps
    blinded = predicted[1:].reshape(len(names), _DONORS, *predicted.shape[1:])
    rises = np.reshape([loss(each, probe.y[rows]) for each in blinded], (len(names), len(rows)))
    knowing = loss(predicted[:1], probe.y[rows])
    importance, lower, upper = jackknife((rises - knowing).T, probe.clusters[places]).T
    # The prior has likely seen these rows, and then even an idle column seems to help by about this much.
    lower -= knowing.mean() * _TERMS_OF_A_COLUMN / len(probe.y)
    frame = pd.DataFrame({"column": names, "importance": importance, "lower": lower, "upper": upper})
    return frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _crps(quantiles: Floats, y: Floats) -> Floats:
    """`quantiles` is (donors, rows, levels). The spread is taken across donors, which keeps it unbiased."""
    spread = np.abs(quantiles[..., None] - np.roll(quantiles, 1, 0)[..., None, :]).mean((0, 2, 3))
    return np.abs(quantiles - y).mean((0, 2)) - spread / 2


def _log_loss(probs: Floats, y: Floats) -> Floats:
    return -np.log((probs.mean(0) * y).sum(1).clip(SMALLEST_PROBABILITY))
