"""Sudden change: a spike, which one label shows, or a step, which lasts (Chen and Liu 1993).

Each label is set against the level before it and the level after it, as a local-level model estimates them.
The clearest shock of each series is taken out, and the search is repeated.
"""

from typing import NamedTuple

import numpy as np

from fewbayes.methods.forecasting.series import (
    Mask,
    Panel,
    Series,
    changes,
    group_sums,
    log_gamma,
    smoothed,
    starts,
)
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.metrics import Floats

SPIKE, STEP = 4.4, 4.5  # A shock must reach so many standard errors.
LAUNCH = 1.0  # A launch must reach this log Bayes factor.
FAT_TAILS = 7.0  # This multiplies a pure random walk's variance, so that its occasional jumps are not shocks.
LEAST_SHARE = 0.01  # The noise and the level each have at least this share of a change's variance.
LARGEST_SHARE = 0.04  # At most this share of a task's changes is expected to be shocks.
MOST_SHOCKS = 8  # in one task; each takes a pass over the series
LAG = 4  # Changes over so many labels are set against single ones, to tell the level from the noise.
PRIOR_CHANGES = 3  # The other tasks are worth so many of a task's own changes.


class WithoutShocks(NamedTuple):
    series: Series  # without spikes, and with the labels before each step moved to the level after it
    steps: Mask  # (tasks, length); the first label at each new level
    variance: Floats  # (tasks,); of the level, from not knowing the last step's size


def since_launch(panel: Panel) -> Panel:
    """A sorted panel, without each first run of zeros that a step has ended.

    Unlike other labels before a step, those zeros say nothing about the season or the noise.
    """
    is_zero, labels = panel.y == 0, np.bincount(panel.task).astype(float)
    others = np.cumsum(~is_zero)
    is_before = others == (others - ~is_zero)[starts(panel.task)][panel.task]
    before, zeros = (group_sums(panel.task, each) for each in (is_before, is_zero))
    after = labels - before
    # This sets separate chances of a zero before and after the step against a single chance throughout.
    odds = log_chance(before, before) + log_chance(zeros - before, after) - log_chance(zeros, labels)
    # The step might have been at any label, which divides its odds by their number.
    is_launched = (after > 0) & (odds > np.log(labels) + LAUNCH)
    return panel.take(~(is_before & is_launched[panel.task]))


def log_chance(zeros: Floats, labels: Floats) -> Floats:
    """The log probability of a given sequence with so many zeros, under Jeffreys' prior on their rate."""
    return log_gamma(zeros + 0.5) + log_gamma(labels - zeros + 0.5) - log_gamma(labels + 1) - np.log(np.pi)


def without_shocks(series: Series, volatility: Volatility, nonzero_share: Floats) -> WithoutShocks:
    """Takes out spikes and steps. `nonzero_share` is the share of each task's labels that are not zero."""
    values, steps = series.values.copy(), np.zeros_like(series.seen)
    variance, expected = np.zeros(len(values)), volatility.expected(series.size)
    tasks, places = np.flatnonzero(series.seen.sum(1) > 2), np.arange(values.shape[1])
    for _ in range(MOST_SHOCKS):
        if not len(tasks):
            break
        sizes, variances, of_level = _shocks(
            series.holding(values).take(tasks), expected[tasks], nonzero_share[tasks]
        )
        odds = sizes**2 / variances - np.array([SPIKE, STEP])[:, None, None] ** 2
        odds = odds.transpose(1, 0, 2).reshape(len(tasks), -1)
        found = np.flatnonzero(odds.max(1) > 0)
        (is_step, at), tasks = np.divmod(odds.argmax(1)[found], len(places)), tasks[found]
        # The padding repeats a task's first label, and moves with it.
        place = np.maximum(places, series.seen[tasks].argmax(1)[:, None])
        moved = np.where(is_step[:, None], 1.0 * (place < at[:, None]), -1.0 * (place == at[:, None]))
        values[tasks] += sizes[is_step, found, at][:, None] * moved
        steps[tasks, at] |= is_step == 1
        variance[tasks] = np.maximum(variance[tasks], is_step * of_level[found, at])
    return WithoutShocks(series.holding(values), steps, variance)


def _shocks(series: Series, expected: Floats, nonzero_share: Floats) -> tuple[Floats, Floats, Floats]:
    """The size of a spike and of a step at each label, and their variances if there is no shock.

    Both are (2, tasks, length). The third result is the variance that a step would leave in the last level.
    """
    gaps, seen = np.maximum(series.gaps, 1), series.seen
    drift, noise, wander = (each[:, None] for each in _local_level(series, expected, nonzero_share))
    values = (series.values - drift * series.time) * seen
    ratio = wander / noise
    rate = (np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2  # the Kalman filter's steady gain
    before, of_before = _level_before(values, seen, rate, noise)
    after, of_after = (each[:, ::-1] for each in _level_before(values[:, ::-1], seen[:, ::-1], rate, noise))
    jumps = wander * FAT_TAILS ** (wander / (wander + 2 * noise))
    of_before = of_before + jumps * gaps
    of_after = of_after + jumps * np.roll(gaps, -1, 1)
    between = 1 / (1 / of_before + 1 / of_after)
    spike = values - between * (before / of_before + after / of_after)
    onward = 1 / (1 / noise + 1 / of_after)
    step = onward * (values / noise + after / of_after) - before
    left = onward * (1 - rate) ** (2 * np.arange(values.shape[1])[::-1])
    return np.array([spike, step]) * seen, np.array([between + noise, of_before + onward]), left


def _level_before(values: Floats, seen: Mask, rate: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The level at the label before each one, and its variance."""
    both = np.pad(np.dstack([values, seen]), ((0, 0), (1, 0), (0, 0)))[:, :-1]
    sums, weights = smoothed(both, rate).transpose(2, 0, 1)
    forgotten = (1 - weights) ** 2
    return sums / (weights + 1e-300), rate * noise * (1 + forgotten) / (1 - forgotten + 1e-12)


def _local_level(series: Series, expected: Floats, nonzero_share: Floats) -> tuple[Floats, Floats, Floats]:
    """Each task's drift, and the variances of its noise and of its level's changes.

    A change over several labels holds as much noise as one over a single label, and more of the level.
    """
    gaps, moves = series.gaps, changes(series.values)
    drift = _winsorised(moves, gaps > 0, nonzero_share, 2).sum(1) / gaps.sum(1)
    values, squares = series.values - drift[:, None] * series.time, list[Floats]()
    for lag in (1, lags := min(LAG, gaps.shape[1] - 1)):
        moves = (values[:, lag:] - values[:, :-lag]) / np.sqrt(np.maximum(gaps[:, lag:], 1))
        real = series.seen[:, :-lag]
        total = np.sum(_winsorised(moves, real, nonzero_share, 1 + lag) ** 2, 1)
        # The prior is a random walk as volatile as other tasks. A normal's variance is π/2 × its mean size².
        prior = np.pi / 2 * expected**2 if lag == 1 else squares[0] * lag
        squares.append((total + PRIOR_CHANGES * prior) / (real.sum(1) + PRIOR_CHANGES))
    share = np.clip((squares[1] / squares[0] - 1) / (lags - 1), LEAST_SHARE, 1 - LEAST_SHARE)
    # Where most labels are zero, any other label is far from them, so the variances are those of the others.
    return drift, (1 - share) / 2 * squares[0] / nonzero_share, share * squares[0] / nonzero_share


def _winsorised(moves: Floats, real: Mask, nonzero_share: Floats, fewest: int) -> Floats:
    """Clips the largest changes to the next largest, so that a shock does not inflate its own yardstick."""
    moves, count = moves * real, real.sum(1)
    most = np.maximum(2 * LARGEST_SHARE * count, np.minimum(2, count // 2))
    largest = np.minimum(fewest + LARGEST_SHARE * count * nonzero_share, most).astype(int)
    limit = np.sort(abs(moves))[np.arange(len(moves)), -1 - largest][:, None]
    return np.clip(moves, -limit, limit)
