"""Sudden change: a spike, which one label shows, or a step, which lasts (Chen and Liu 1993).

Each label is set against the level before it and the level after it, as a local-level model estimates them.
The clearest shock of each series is taken out, and the search is repeated.
"""

from typing import NamedTuple

import numpy as np

from fewbayes.methods.forecasting.series import (
    Array,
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

SPIKE, STEP, LAUNCH = 4.4, 4.5, 1.0  # the first two in standard errors, and the last as a log Bayes factor
FAT_TAILS = 7.0  # multiplies the variance of a pure random walk, whose occasional jumps are no shocks
LEAST_SHARE = 0.01  # of a change's variance that is noise, and that is the level's
LARGEST_SHARE = 0.04  # of the changes that may be shocks
MOST_SHOCKS = 8
LAG = 4
PRIOR_CHANGES = 3  # how many of a task's own changes the other tasks are worth


class Calm(NamedTuple):
    series: Series  # without spikes, and with the labels before each step moved to the level after it
    steps: Mask  # (tasks, length); the first label at each new level
    variance: Array  # (tasks,); of the level, from not knowing the last step's size


def since_launch(panel: Panel) -> Panel:
    """A sorted panel, without each first run of zeros that a step has ended.

    Unlike other labels before a step, those zeros say nothing about the season or the noise.
    """
    is_zero, labels = panel.y == 0, np.bincount(panel.task).astype(float)
    others = np.cumsum(~is_zero)
    is_before = others == (others - ~is_zero)[starts(panel.task)][panel.task]
    before, zeros = (group_sums(panel.task, each) for each in (is_before, is_zero))
    after = labels - before
    # One chance of a zero before the step and another after it, against one throughout.
    odds = log_chance(before, before) + log_chance(zeros - before, after) - log_chance(zeros, labels)
    # The step might have been at any label, which divides its odds by their number.
    is_launched = (after > 0) & (odds > np.log(labels) + LAUNCH)
    return panel.take(~(is_before & is_launched[panel.task]))


def log_chance(zeros: Array, labels: Array) -> Array:
    """Of a given sequence with so many zeros, under Jeffreys' prior on their rate."""
    return log_gamma(zeros + 0.5) + log_gamma(labels - zeros + 0.5) - log_gamma(labels + 1) - np.log(np.pi)


def without_shocks(series: Series, volatility: Volatility, active: Array) -> Calm:
    """`active` is the share of each task's labels that are not zero."""
    values, steps = series.values.copy(), np.zeros_like(series.seen)
    variance, expected = np.zeros(len(values)), volatility.expected(series.size)
    tasks, places = np.flatnonzero(series.seen.sum(1) > 2), np.arange(values.shape[1])
    for _ in range(MOST_SHOCKS):
        if not len(tasks):
            break
        sizes, variances, unsure = _shocks(series.holding(values).take(tasks), expected[tasks], active[tasks])
        odds = sizes**2 / variances - np.array([SPIKE, STEP])[:, None, None] ** 2
        odds = odds.transpose(1, 0, 2).reshape(len(tasks), -1)
        found = np.flatnonzero(odds.max(1) > 0)
        (is_step, at), tasks = np.divmod(odds.argmax(1)[found], len(places)), tasks[found]
        # The padding repeats a task's first label, and moves with it.
        place = np.maximum(places, series.seen[tasks].argmax(1)[:, None])
        moved = np.where(is_step[:, None], 1.0 * (place < at[:, None]), -1.0 * (place == at[:, None]))
        values[tasks] += sizes[is_step, found, at][:, None] * moved
        steps[tasks, at] |= is_step == 1
        variance[tasks] = np.maximum(variance[tasks], is_step * unsure[found, at])
    return Calm(series.holding(values), steps, variance)


def _shocks(series: Series, expected: Array, active: Array) -> tuple[Array, Array, Array]:
    """The size of a spike and of a step at each label, and their variances if there is none; each is
    (2, tasks, length). Last comes the variance that a step there would leave in the last level."""
    gaps, seen = np.maximum(series.gaps, 1), series.seen
    drift, noise, wander = (each[:, None] for each in _local_level(series, expected, active))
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


def _level_before(values: Array, seen: Mask, rate: Array, noise: Array) -> tuple[Array, Array]:
    """The level at the label before each one, and its variance."""
    both = np.pad(np.dstack([values, seen]), ((0, 0), (1, 0), (0, 0)))[:, :-1]
    sums, weights = smoothed(both, rate).transpose(2, 0, 1)
    forgotten = (1 - weights) ** 2
    return sums / (weights + 1e-300), rate * noise * (1 + forgotten) / (1 - forgotten + 1e-12)


def _local_level(series: Series, expected: Array, active: Array) -> tuple[Array, Array, Array]:
    """Each task's drift, and the variances of its noise and of its level's changes.

    A change over several labels holds as much noise as one over a single label, and more of the level.
    """
    gaps, moves = series.gaps, changes(series.values)
    drift = _drawn_in(moves, gaps > 0, active, 2).sum(1) / gaps.sum(1)
    values, squares = series.values - drift[:, None] * series.time, list[Array]()
    for lag in (1, lags := min(LAG, gaps.shape[1] - 1)):
        moves = (values[:, lag:] - values[:, :-lag]) / np.sqrt(np.maximum(gaps[:, lag:], 1))
        real = series.seen[:, :-lag]
        total = np.sum(_drawn_in(moves, real, active, 1 + lag) ** 2, 1)
        # The prior is a random walk, as volatile as other tasks are.
        prior = np.pi / 2 * expected**2 if lag == 1 else squares[0] * lag
        squares.append((total + PRIOR_CHANGES * prior) / (real.sum(1) + PRIOR_CHANGES))
    share = np.clip((squares[1] / squares[0] - 1) / (lags - 1), LEAST_SHARE, 1 - LEAST_SHARE)
    # Where most labels are zero, any other is far from them, and only one far from its like is a shock.
    return drift, (1 - share) / 2 * squares[0] / active, share * squares[0] / active


def _drawn_in(moves: Array, real: Mask, active: Array, fewest: int) -> Array:
    """A shock must not be its own measure, so the largest changes count only as much as the next largest."""
    moves, count = moves * real, real.sum(1)
    most = np.maximum(2 * LARGEST_SHARE * count, np.minimum(2, count // 2))
    largest = np.minimum(fewest + LARGEST_SHARE * count * active, most).astype(int)
    limit = np.sort(abs(moves))[np.arange(len(moves)), -1 - largest][:, None]
    return np.clip(moves, -limit, limit)
