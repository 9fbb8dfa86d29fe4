"""What can be asked of any `torch.distributions` family, including what PyTorch leaves out.

Answers are for each element of a row. Many families lack a distribution function: SciPy gives the
common ones, and any other is estimated from draws.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch import distributions as families
from torch.distributions import Distribution

from fewbayes.core.randomness import seeded_globally

LikelihoodFunction = Callable[[Tensor], Distribution]  # from a network's outputs (rows, ...)
DRAWS = 2000  # These estimate a probability with a standard error of about 0.01 at most.

# For each family, this gives its name in scipy.stats and its arguments there.
_IN_SCIPY: dict[type, tuple[str, Callable[[Any], tuple[Any, ...]]]] = {
    families.Bernoulli: ("bernoulli", lambda d: (d.probs,)),
    families.Beta: ("beta", lambda d: (d.concentration1, d.concentration0)),
    families.Binomial: ("binom", lambda d: (d.total_count, d.probs)),
    families.Geometric: ("geom", lambda d: (d.probs, -1)),
    families.NegativeBinomial: ("nbinom", lambda d: (d.total_count, torch.sigmoid(-d.logits))),
    families.Poisson: ("poisson", lambda d: (d.rate,)),
    families.StudentT: ("t", lambda d: (d.df, d.loc, d.scale)),
}


@contextmanager
def unvalidated() -> Iterator[None]:
    """Padding and a diverged task must give NaN in their own rows, not an error for the whole batch."""
    validated = True
    with suppress(ValueError):  # This is the only public way to read the default.
        families.Exponential(torch.tensor(-1.0, device="cpu"))
        validated = False
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validated)


def shape_of(distribution: Distribution) -> tuple[int, ...]:
    return (*distribution.batch_shape, *distribution.event_shape)


def marginals(distribution: Distribution) -> Distribution:
    """The distribution of each element, where that is of a known family."""
    if isinstance(distribution, families.Independent):
        return marginals(distribution.base_dist)
    if isinstance(distribution, families.MultivariateNormal | families.LowRankMultivariateNormal):
        return families.Normal(distribution.mean, distribution.stddev)
    if isinstance(distribution, families.Dirichlet):
        own = distribution.concentration
        return families.Beta(own, own.sum(-1, keepdim=True) - own)
    return distribution


def moments(distribution: Distribution) -> tuple[Tensor, Tensor]:
    """The mean and the variance, or the mode and infinity where the tails are too heavy to have them."""
    if isinstance(distribution, families.Categorical):
        probs = distribution.probs
        values = torch.arange(probs.shape[-1], dtype=probs.dtype, device=probs.device)
        mean = probs @ values
        return mean, (probs * (values - mean[..., None]).square()).sum(-1)
    try:
        mean, variance = distribution.mean, distribution.variance
        mean = mean.where(mean.isfinite(), distribution.mode) if not mean.isfinite().all() else mean
        return mean, variance.nan_to_num(math.inf, math.inf)
    except NotImplementedError:
        drawn = _draws(distribution).double()
        return drawn.mean(0), drawn.var(0)


def cdf_of(distribution: Distribution) -> Callable[[Tensor], Tensor]:
    """The distribution function, for values (some, *the distribution's shape). Call it without validation."""
    distribution = marginals(distribution)
    if type(distribution) in _IN_SCIPY:
        from scipy import stats  # It is slow to import.

        name, arguments_of = _IN_SCIPY[type(distribution)]
        arguments = [torch.as_tensor(each).numpy(force=True) for each in arguments_of(distribution)]
        return lambda y: torch.from_numpy(getattr(stats, name).cdf(y.numpy(force=True), *arguments)).to(y)
    if isinstance(distribution, families.Categorical):
        probs = distribution.probs
        return lambda y: (probs * (torch.arange(probs.shape[-1], device=y.device) <= y[..., None])).sum(-1)
    with suppress(NotImplementedError):
        if not distribution.event_shape:
            distribution.cdf(moments(distribution)[0])
            low, high = ends_of(distribution)
            return lambda y: torch.where(y <= low, 0, torch.where(y >= high, 1, distribution.cdf(y)))
    ranked = _draws(distribution).movedim(0, -1).sort().values.contiguous()

    def share_below(y: Tensor) -> Tensor:
        values = y.movedim(0, -1).contiguous()
        return torch.searchsorted(ranked.to(y), values, right=True).movedim(-1, 0).to(y) / DRAWS

    return share_below


def ends_of(distribution: Distribution) -> tuple[Any, Any]:
    """The ends of the support, as numbers or as tensors of the distribution's shape."""
    support = _support(distribution)
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def is_discrete(distribution: Distribution) -> bool:
    return _support(distribution).is_discrete


def is_possible(distribution: Distribution, y: Tensor) -> Tensor:
    return _support(distribution).check(y)


def _support(distribution: Distribution) -> Any:
    with suppress(NotImplementedError):  # A user's own class need not state its support.
        return distribution.support or families.constraints.real
    return families.constraints.real


def _draws(distribution: Distribution) -> Tensor:
    with seeded_globally(0):
        return distribution.sample((DRAWS,))
