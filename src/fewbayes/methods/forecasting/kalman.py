"""The Kalman filter of a wandering level with a damped slope, seen through noise (Harvey 1989, chapter 9).

Time is continuous, so that steps may be irregular: the level has Brownian shocks, and its slope and the
noise are Ornstein-Uhlenbeck processes. The noise needs no state of its own, since it is the last label less
the level. Many tasks are filtered under many sets of variances at once.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from fewbayes.core.episodes import Indices
from fewbayes.metrics import Floats

# Below this the closed form of the slope's area cancels, so the first term of its series is used.
SMALL_ARGUMENT = 1e-3
_STEPS_AT_ONCE = 8  # Their errors are summed together, while they are still in the processor's cache.


class Transition(NamedTuple):
    """How the state changes over a gap in time."""

    carried: Floats  # how many times the slope is added to the level
    slope_kept: Floats
    noise_kept: Floats
    level_shock: Floats  # these four are variances, or a covariance
    cross_shock: Floats
    slope_shock: Floats
    noise_shock: Floats


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Candidate models; each field is (candidates,)."""

    noise: Floats  # the variance of a label about the level
    persistence: Floats  # the noise's correlation over one step
    level: Floats  # the variance of the level's shocks in one step
    slope: Floats  # the stationary variance of the slope
    decay: Floats  # the rate at which the slope is forgotten

    def over(self, gap: Floats) -> Transition:
        faded, noise_kept = self.decay * gap, self.persistence**gap
        lost = -np.expm1(-faded)
        area = np.where(faded < SMALL_ARGUMENT, 2 / 3 * faded * faded**2, 2 * (faded - lost) - lost**2)
        return Transition(
            lost / self.decay,
            1 - lost,
            noise_kept,
            self.level * gap + self.slope * area / self.decay**2,
            self.slope * lost**2 / self.decay,
            self.slope * lost * (2 - lost),
            self.noise * (1 - noise_kept**2),
        )


class FilterState(NamedTuple):
    """The state after the last label. Each field is (tasks or 1, candidates or 1)."""

    label: Floats
    slope: Floats
    noise: Floats
    level_variance: Floats
    covariance: Floats
    slope_variance: Floats

    def predict(self, step: Transition, weights: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Later labels under a mixture of the candidates, whose variances are multiplied by `scales`.

        `step` is (gaps, candidates). The mean is (tasks, gaps). The variances (3, tasks, gaps) are from not
        knowing the state, from shocks, and from noise.
        """
        carried, felt, scaled = step.carried.T, 1 - step.noise_kept.T, weights * scales
        change = (weights * self.slope) @ carried - (weights * self.noise) @ felt
        unknown = (
            (scaled * self.level_variance + weights * self.noise**2) @ felt**2
            + (scaled * self.covariance - weights * self.noise * self.slope) @ (2 * felt * carried)
            + (scaled * self.slope_variance + weights * self.slope**2) @ carried**2
        )
        variances = (
            np.maximum(unknown - change**2, 0),
            scaled @ step.level_shock.T,
            scaled @ step.noise_shock.T,
        )
        return self.label + change, np.array(variances)


class Filtered(NamedTuple):
    state: FilterState
    squares: Floats  # (sets of weights, tasks, candidates); of the one-step errors, over their variances
    log_variances: Floats  # (tasks or 1, candidates); of those errors, under the first set of weights


def run_filter(dynamics: Dynamics, gaps: Floats, values: Floats, weights: Floats) -> Filtered:
    """The last state, and sums over the steps by each set of `weights` (sets, length).

    `values` is (tasks, length), and the level's prior is flat. An entry whose gap is zero must repeat the
    one before it, and is passed over.
    """
    table, places = _shared_gains(dynamics, gaps)
    # The loop takes most of a forecast's time, so it works in place, with PyTorch's fused operations.
    noise, slope, error = torch.zeros(3, len(values), len(dynamics.noise), dtype=torch.float64)
    squares = torch.empty(_STEPS_AT_ONCE, *error.shape, dtype=torch.float64)
    sums, log_variances = np.zeros((len(weights), error.numel())), np.zeros((1, 1))
    moves = torch.from_numpy(np.diff(values, prepend=values[:, :1]).T[..., None].copy())
    for first in range(0, len(moves), _STEPS_AT_ONCE):
        some = slice(first, first + _STEPS_AT_ONCE)
        *steps, logs = torch.from_numpy(table[:7, places[some]])
        for move, square, carried, slope_kept, felt, level_gain, slope_gain, inverse in zip(
            moves[some], squares, *steps, strict=False
        ):
            surplus = torch.addcmul(move, carried, slope, value=-1)
            torch.addcmul(surplus, felt, noise, out=error)
            noise.add_(surplus).addcmul_(level_gain, error, value=-1)
            slope.mul_(slope_kept).addcmul_(slope_gain, error)
            torch.mul(error.square_(), inverse, out=square)
        sums += weights[:, some] @ squares[: len(logs)].flatten(1).numpy()
        log_variances = log_variances + np.tensordot(weights[0, some], logs.numpy(), 1)
    state = FilterState(values[:, -1:], slope.numpy(), noise.numpy(), *table[7:, places[-1]])
    return Filtered(state, sums.reshape(-1, *error.shape), log_variances)


def _shared_gains(dynamics: Dynamics, gaps: Floats) -> tuple[Floats, Indices]:
    """`_gains` as a table, and each step's row in it, (length, tasks or 1). Like tasks share the work."""
    steps = np.arange(gaps.shape[1])[:, None]
    if (gaps == gaps[0]).all():
        return _gains_of_one_calendar(dynamics, gaps[0].tobytes()), steps
    if np.isin(gaps, (0, 1)).all():  # The steps are whole, and only the starts differ.
        whole = _gains_of_one_calendar(dynamics, np.minimum(steps, 1.0).tobytes())
        return whole, (gaps.cumsum(1) * gaps).astype(int).T
    calendars, calendar = np.unique(gaps, axis=0, return_inverse=True)
    return _gains(dynamics, calendars), steps * len(calendars) + calendar.ravel()


def _gains(dynamics: Dynamics, gaps: Floats) -> Floats:
    """All that depends on the times alone: seven arrays and the state's covariance, by step and task."""
    steps = np.empty((10, gaps.shape[1], len(gaps), len(dynamics.noise)))
    distinct, places = np.unique(gaps, return_inverse=True)
    transitions = np.array(dynamics.over(distinct[:, None]))
    cross = np.zeros(steps.shape[2:])
    level, slope = dynamics.noise + cross, dynamics.slope + cross
    for at, (place, passed_over) in enumerate(zip(places.T, gaps.T[..., None] == 0, strict=True)):
        step = Transition(*transitions[:, place])
        felt, moved = 1 - step.noise_kept, cross + step.carried * slope
        # These are the label's covariances with the old level and slope, and then with the new ones.
        old_level, old_slope = felt * level + step.carried * cross, felt * cross + step.carried * slope
        new_level = old_level + step.carried * old_slope + step.level_shock
        new_slope = step.slope_kept * old_slope + step.cross_shock
        total = new_level - step.noise_kept * old_level + step.noise_shock + passed_over
        level_gain, slope_gain = new_level / total, new_slope / total
        level = level + step.carried * (cross + moved) + step.level_shock - level_gain * new_level
        cross = step.slope_kept * moved + step.cross_shock - level_gain * new_slope
        slope = step.slope_kept**2 * slope + step.slope_shock - slope_gain * new_slope
        steps[:, at] = *step[:2], felt, level_gain, slope_gain, 1 / total, np.log(total), level, cross, slope
    return steps.reshape(len(steps), gaps.size, -1)


@lru_cache(maxsize=8)  # The views and backtests of one fit share a few calendars.
def _gains_of_one_calendar(dynamics: Dynamics, gaps: bytes) -> Floats:
    return _gains(dynamics, np.frombuffer(gaps)[None])
