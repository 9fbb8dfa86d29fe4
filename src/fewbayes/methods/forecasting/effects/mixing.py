"""From the forecast of a baseline, and the effects that its rows may meet, to the forecast of the target."""

import numpy as np
import torch

from fewbayes.methods.forecasting.baseline import Quantiles
from fewbayes.methods.forecasting.effects.link import Link
from fewbayes.methods.forecasting.effects.outcomes import Outcomes
from fewbayes.methods.forecasting.forecast import KNOTS
from fewbayes.metrics import Floats

BISECTIONS = 12  # These find a centre to within 1/4096 of its forecast's range.
LEVELS = torch.special.ndtr(torch.tensor(KNOTS)).numpy()
MASSES = np.diff(torch.special.ndtr(torch.tensor((KNOTS[1:] + KNOTS[:-1]) / 2)).numpy(), prepend=0, append=1)
BETWEEN = np.diff(LEVELS) / np.ptp(LEVELS)


def with_effects(baseline: Quantiles, outcomes: Outcomes, link: Link) -> tuple[Floats, Floats]:
    """Quantiles (rows, scenarios, KNOTS), and the variance's shares (own or shared, 3, rows)."""
    quantiles, shares = baseline
    middle = quantiles[:, len(KNOTS) // 2]
    offsets = quantiles - middle[:, None]
    variance = offsets**2 @ MASSES
    size = abs(middle) if link.multiplies else np.ones(len(middle))
    parts = shares * variance + outcomes.unknown * size**2
    parts[:, 0] += outcomes.error * size**2
    errors = np.sqrt(outcomes.error.sum(0))[:, None, None] * KNOTS
    centres, stretch = link.applied(middle[:, None], outcomes.scenarios), np.ones((1, 1))
    if link.multiplies:
        factors = np.exp(outcomes.scenarios)
        if link.softness:
            factors = np.hypot(centres, link.softness) / np.hypot(middle, link.softness)[:, None]
        # Poisson noise grows only as the root of the level.
        poisson = np.clip(link.step * middle / (variance + 1e-300), 0, 1)[:, None]
        stretch = np.sqrt(poisson * factors + (1 - poisson) * factors**2)
        errors = centres[..., None] * np.expm1(errors)
    spread = np.sign(KNOTS) * np.hypot(stretch[..., None] * offsets[:, None], errors)
    total = parts.sum((0, 1))
    return centres[..., None] + spread, np.divide(parts, total, out=shares.copy(), where=total > 0)


def censored(quantiles: Floats, floor: float, step: float) -> Floats:
    """Each forecast (..., KNOTS) as that of a latent value, which is seen rounded, and never below `floor`.

    Bisection finds the latent centre that keeps the mean, since the views forecast what is seen.
    """
    shifts, is_near = np.zeros(quantiles.shape[:-1]), quantiles[..., 0] < floor + step
    latent = quantiles[is_near] - floor
    mean = (latent[:, 1:] + latent[:, :-1]) / 2 @ BETWEEN
    reach, shift = latent[:, -1] - latent[:, 0] + step, np.zeros(len(latent))
    for halving in range(1, BISECTIONS + 1):
        shift += reach / 2**halving * np.sign(mean - _mean_seen(latent + shift[:, None], step))
    shifts[is_near] = shift
    return quantiles + shifts[..., None]


def _mean_seen(quantiles: Floats, step: float) -> Floats:
    """The mean after rounding and a floor of 0, where the latent value is uniform between its knots."""
    nearest = np.maximum((quantiles / step).round() * step if step else quantiles, 0)
    integral = nearest * (quantiles - nearest / 2)
    return np.diff(integral) / (np.diff(quantiles) + 1e-300) @ BETWEEN


def mixture_quantiles(quantiles: Floats, chance_of_zero: Floats) -> Floats:
    """Quantiles (rows, KNOTS) of equally likely scenarios (rows, scenarios, KNOTS) and a chance of zero."""
    found = quantiles[:, 0] * (chance_of_zero < 1)[:, None]
    is_mixed = (chance_of_zero < 1) & ((chance_of_zero > 0) | (quantiles[:, 0, 0] != quantiles[:, -1, 0]))
    values, zero = quantiles[is_mixed].reshape(-1, quantiles[0].size), chance_of_zero[is_mixed, None]
    order = values.argsort(1)
    masses = np.tile(MASSES, quantiles.shape[1])[order] / quantiles.shape[1]
    below, levels = masses.cumsum(1) - masses / 2, (LEVELS - zero) / (1 - zero)
    # With each row's levels moved up by its number, one interpolation serves all rows.
    rows = np.arange(len(values))[:, None]
    if len(rows):
        wanted = np.clip(levels, below[:, :1], below[:, -1:]) + rows
        between = np.interp(wanted, (below + rows).ravel(), np.take_along_axis(values, order, 1).ravel())
        found[is_mixed] = np.where(zero > 0, np.maximum(between, 0) * (levels > 0), between)
    return found
