"""How common each class is, as far as the numbers of examples tell.

The shares have a symmetric Dirichlet prior. A few examples were probably chosen, and many were probably taken
as they came, so the prior is the stronger the fewer they are.
"""

from torch import Tensor

# With this many examples of a class on average, they count as much as the prior. On the base classes of
# experiments/new_classes.py, 1, 3 and 20 examples then cost under half a point where the shares are equal.
_AS_TELLING_AS_THE_PRIOR = 11


def log_shares(counts: Tensor) -> Tensor:
    """From numbers of examples (tasks, classes): the logs of the posterior means, but for a constant."""
    usual = counts.sum(1, keepdim=True) / (counts > 0).sum(1, keepdim=True).clamp(min=1)
    return (counts * usual / _AS_TELLING_AS_THE_PRIOR**2).log1p()
