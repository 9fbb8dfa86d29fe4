"""How common each class is, as far as the numbers of examples tell.

The shares have a symmetric Dirichlet prior. A few examples were probably chosen, and many were probably taken
as they came, so the fewer there are, the stronger the prior is.
"""

from torch import Tensor

# With this many examples of a class on average, they count as much as the prior. On the base classes of
# the experiment new_classes.py, counts of 1, 3 and 20 then cost under half a point if the shares are equal.
_PRIOR_EXAMPLES = 11


def log_shares(counts: Tensor) -> Tensor:
    """The logs of the posterior mean shares, up to a constant, from `counts` (tasks, classes)."""
    usual = counts.sum(1, keepdim=True) / (counts > 0).sum(1, keepdim=True).clamp(min=1)
    return (counts * usual / _PRIOR_EXAMPLES**2).log1p()
