"""The distribution of sums of rows, estimated from their joint draws."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewbayes.likelihoods.restricted import Restricted
from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.tabulated import Tabulated

# Quantiles are kept at normal scores 0.25 apart. Beyond 3, there are too few draws to estimate them.
_REACH, _KNOTS = 3.0, 25


@dataclass(frozen=True)
class Total(Restricted):
    """Its mean is the sum of the rows' means, which needs no draws."""

    exact_mean: Tensor = field(kw_only=True)

    @classmethod
    def of(cls, drawn: Tensor, mean: Tensor, epistemic_share: Tensor, support: Support) -> "Total":
        """`drawn` is (draws, sums), and the other tensors are (sums,)."""
        # Whole sums are spread evenly within their steps, so that their quantiles round back to them.
        dither = support.step * (torch.linspace(-0.5, 0.5, len(drawn)).to(drawn)[:, None])
        ordered = torch.from_numpy(np.sort((drawn + dither).T.contiguous().numpy()))
        place = torch.special.ndtr(torch.linspace(-_REACH, _REACH, _KNOTS)).to(drawn) * (len(drawn) - 1)
        quantiles = ordered[:, place.long()].lerp(ordered[:, place.long() + 1], place.frac())
        return cls(Tabulated(quantiles[None], _REACH, epistemic_share[None]), support, exact_mean=mean[None])

    @cached_property
    def mean(self) -> Tensor:
        return self.exact_mean
