"""The Kalman filter of a wandering level with a damped slope, seen through noise (Harvey 1989, chapter 9).

Time is continuous, so that steps may be irregular: the level has Brownian shocks, and its slope and the
noise are Ornstein-Uhlenbeck processes. The noise needs no state of its own, since it is the last label less
the level. Many tasks are filtered under many sets of variances at once.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fewbayes.metrics import Floats

# Below this the closed form of the slope's area cancels, so the first term of its series is used.
SMALL_ARGUMENT = 1e-3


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
    """The state after the last label. Each field is (tasks, candidates)."""

    level: Floats
    slope: Floats
    noise: Floats
    level_variance: Floats
    covariance: Floats
    slope_variance: Floats

    def predict(self, step: Transition) -> tuple[Floats, Floats, Floats, Floats]:
        """A later label's mean, and its variance from not knowing the state, from shocks, and from noise."""
        mean = self.level + step.carried * self.slope + step.noise_kept * self.noise
        felt = 1 - step.noise_kept
        unknown = felt**2 * self.level_variance + step.carried * (
            2 * felt * self.covariance + step.carried * self.slope_variance
        )
        return mean, unknown, step.level_shock, step.noise_shock


def run_filter(dynamics: Dynamics, gaps: Floats, values: Floats) -> tuple[FilterState, Floats, Floats]:
    """The last state, and the one-step errors and their variances, (length, tasks or 1, candidates).

    `values` is (tasks, length), and the level's prior is flat. An entry whose gap is zero must repeat the
    one before it, and is passed over.
    """
    steps, covariance = _shared_gains(dynamics, gaps)
    labels = values.T[..., None]
    errors = labels - steps[2] * np.concatenate([labels[:1], labels[:-1]])
    level, slope = labels[0] + np.zeros_like(dynamics.noise), np.zeros_like(errors[0])
    for error, carried, slope_kept, felt, level_gain, slope_gain in zip(
        errors, *steps[:2], 1 - steps[2], *steps[3:5], strict=True
    ):
        rise = carried * slope
        error -= felt * level + rise
        level += rise + level_gain * error
        slope = slope_kept * slope + slope_gain * error
    return (
        FilterState(level, slope, labels[-1] - level, *np.broadcast_to(covariance, (3, *level.shape))),
        errors,
        steps[5],
    )


def _shared_gains(dynamics: Dynamics, gaps: Floats) -> tuple[Floats, Floats]:
    """Six arrays for each step, and the last state's covariance. Tasks with the same gaps share the work."""
    if (gaps == gaps[0]).all():
        steps = _gains_of_one_calendar(dynamics, gaps[0].tobytes())
    elif np.isin(gaps, (0, 1)).all():  # The steps are whole, and only the starts differ.
        whole = _gains_of_one_calendar(dynamics, np.r_[0, np.ones(gaps.shape[1] - 1)].tobytes())[:, :, 0]
        places = (gaps.cumsum(1) * gaps).astype(int)
        return whole[:6, places.T], whole[6:, places[:, -1]]
    else:
        steps = _gains(dynamics, gaps)
    return steps[:6], steps[6:, -1]


def _gains(dynamics: Dynamics, gaps: Floats) -> Floats:
    """All that depends on the times alone: for each step, six arrays and then the state's covariance."""
    steps = np.empty((9, gaps.shape[1], len(gaps), len(dynamics.noise)))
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
        steps[:, at] = *step[:3], level_gain, slope_gain, total, level, cross, slope
    return steps


@lru_cache(maxsize=8)  # The views and backtests of one fit share a few calendars.
def _gains_of_one_calendar(dynamics: Dynamics, gaps: bytes) -> Floats:
    return _gains(dynamics, np.frombuffer(gaps)[None])
