"""Pairs of columns that act together: the effect of one depends on the value of the other."""

import math
from dataclasses import dataclass

import numpy as np

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.effects import Grid, drawn_means, summarised
from fewbayes.api.fitted import Fitted
from fewbayes.api.population import Setting
from fewbayes.metrics import Floats

_MOST_PAIRS, _MOST_ALONG, _LINES_OF_A_NUMBER, _MOST_LINES = 4, 12, 3, 6
_STRONG = math.log(20)  # as a Bayes factor (Kass and Raftery 1995), which the number of pairs multiplies


@dataclass(frozen=True)
class Pair:
    """For the output, such as a class, on which they act together most."""

    lines: Grid
    along: Grid
    output: int
    means: Floats  # (3, lines, along): the average target, and the ends of its interval
    compared: tuple[int, int]  # the two lines whose gap changes most
    narrowest_and_widest: tuple[int, int]  # where along them it does so

    def gap(self, at: int) -> float:
        return float(self.means[0, self.compared[0], at] - self.means[0, self.compared[1], at])


def pairs_acting_together(fitted: Fitted, probe: Counterfactuals, grids: list[Grid]) -> list[Pair]:
    """The best supported first."""
    by_name, strongest = {grid.name: grid for grid in grids if len(grid.cells) > 1}, {}
    first = fitted.preprocessor.problem.features - probe.schema.width  # an embedding comes before them
    column_of = {first + at: name for name, span in probe.schema.spans().items() for at in span}
    evidence = fitted.model.pair_evidence()
    for features, log_factor in sorted(evidence.items(), key=lambda each: -each[1]):
        names = frozenset(column_of.get(each) for each in features)
        if len(names) == 2 and names <= by_name.keys() and log_factor > _STRONG + math.log(len(evidence)):
            strongest[names] = [grid for name, grid in by_name.items() if name in names]
    pairs = (_traced(fitted, probe, both) for both in list(strongest.values())[:_MOST_PAIRS])
    return [pair for pair in pairs if pair]


def _traced(fitted: Fitted, probe: Counterfactuals, both: list[Grid]) -> Pair | None:
    """None where they act together only on the model's scale, and not in the target's own units."""
    time = probe.schema.time and probe.schema.time.name
    lines, along = sorted(both, key=lambda grid: (grid.ordered, grid.name == time, len(grid.cells)))
    lines, along = lines.few(_LINES_OF_A_NUMBER if lines.ordered else _MOST_LINES), along.few(_MOST_ALONG)
    settings: list[Setting] = [
        {lines.name: line, along.name: at} for line in lines.cells for at in along.cells
    ]
    drawn = drawn_means(fitted, probe, settings, _MOST_PAIRS * len(settings))
    draws = drawn.reshape(len(lines.cells), len(along.cells), *drawn.shape[1:])[
        ..., int(len(probe.classes) == 2) :
    ]
    gaps = draws.mean(2)[:, None] - draws.mean(2)
    changes = np.ptp(gaps, axis=2)
    one, other, output = map(int, np.unravel_index(changes.argmax(), changes.shape))
    ends = sorted(
        (int(pick(gaps[one, other, :, output])) for pick in (np.argmin, np.argmax)),
        key=lambda at: abs(gaps[one, other, at, output]),
    )
    change = np.diff((draws[one] - draws[other])[ends], axis=0)
    _, lower, upper = summarised(change)[:, 0, output]
    if lower <= 0 <= upper:
        return None
    compared = (one, other) if gaps[one, other, ends[1], output] > 0 else (other, one)
    output += len(probe.classes) == 2
    means = summarised(drawn)[..., output].reshape(3, *draws.shape[:2])
    return Pair(lines, along, output, means, compared, (ends[0], ends[1]))
