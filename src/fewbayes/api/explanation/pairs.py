"""Pairs of columns that act together: the effect of one depends on the value of the other."""

import math

import numpy as np
import pandas as pd

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.effects import Grid, drawn_means
from fewbayes.api.explanation.intervals import from_draws
from fewbayes.api.fitted import Fitted
from fewbayes.plots.findings import Outcome, Pair

_STRONG = math.log(20)  # as a Bayes factor (Kass and Raftery 1995), which the number of pairs multiplies
# The other limits keep the charts readable.
_MOST_PAIRS = 4
_MOST_POINTS = 12  # on a curve
_CURVES_OF_A_NUMBER = 3  # for a low, a middle and a high value
_MOST_CURVES = 6  # one for each colour of the charts


def pairs_acting_together(
    fitted: Fitted, probe: Counterfactuals, grids: list[Grid], outcomes: list[Outcome]
) -> list[Pair]:
    """The best supported pair comes first."""
    by_name, strongest = {grid.name: grid for grid in grids if len(grid.cells) > 1}, {}
    first = fitted.pipeline.problem.features - probe.schema.width  # an embedding comes before them
    column_of = {first + at: name for name, span in probe.schema.spans().items() for at in span}
    evidence = fitted.model.pair_evidence()
    for features, log_factor in sorted(evidence.items(), key=lambda each: -each[1]):
        names = frozenset(column_of.get(each) for each in features)
        if len(names) == 2 and names <= by_name.keys() and log_factor > _STRONG + math.log(len(evidence)):
            strongest[names] = [grid for name, grid in by_name.items() if name in names]
    pairs = (_traced(fitted, probe, both, outcomes) for both in list(strongest.values())[:_MOST_PAIRS])
    return [pair for pair in pairs if pair]


def _traced(fitted: Fitted, probe: Counterfactuals, both: list[Grid], outcomes: list[Outcome]) -> Pair | None:
    """None where they act together only on the model's scale, and not in the target's own units."""
    time = probe.schema.time and probe.schema.time.name
    lines, along = sorted(both, key=lambda grid: (grid.ordered, grid.name == time, len(grid.cells)))
    lines, along = lines.few(_CURVES_OF_A_NUMBER if lines.ordered else _MOST_CURVES), along.few(_MOST_POINTS)
    settings = [{lines.name: line, along.name: at} for line in lines.cells for at in along.cells]
    draws = np.stack(
        np.split(drawn_means(fitted, probe, settings, _MOST_PAIRS * len(settings)), len(lines.cells))
    )
    means = from_draws(draws)  # (lines, along, outcomes, 3)
    gaps = means[:, None, ..., 0] - means[..., 0]
    changes = np.ptp(gaps, axis=2)
    one, other, outcome = map(int, np.unravel_index(changes.argmax(), changes.shape))
    gap, drawn_gap = gaps[one, other, :, outcome], draws[one] - draws[other]
    _, lower, upper = from_draws(drawn_gap[gap.argmax()] - drawn_gap[gap.argmin()])[outcome]
    if lower <= 0 <= upper:
        return None
    if gap.max() < -gap.min():  # The widest gap is to be told as a positive one.
        one, other = other, one
    curves = {
        value: pd.DataFrame(own[:, outcome], along.values, ["mean", "lower", "upper"])
        for value, own in zip(lines.values, means, strict=True)
    }
    return Pair(lines.name, along.name, outcomes[outcome], curves, (lines.values[one], lines.values[other]))
