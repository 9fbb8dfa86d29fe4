"""Targets that a method takes as they are, since it has a likelihood for counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import Counting
from fewbayes.likelihoods.base import Numeric, Predictive, Target
from fewbayes.likelihoods.count_mixture import Counts
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.likelihoods.support import Support

WHOLE = Support(0.0, step=1.0)


@dataclass(frozen=True)
class Events(Target):
    """Negative binomial with a log link. An exposure multiplies the mean."""

    kind = "count"
    coded_as = "regression"
    counting: ClassVar[Counting | None] = "events"
    held_out_wording = Regression.held_out_wording

    stated: bool = False

    def held_out_scores(self, predictive: Predictive, y: Tensor) -> dict[str, Tensor]:
        assert isinstance(predictive, Numeric)
        return {"error": predictive.error(y), "covered": predictive.p_value(y) >= 0.1}

    def row_units(self, sizes: Tensor) -> Tensor | None:
        return None

    @property
    def possible(self) -> Support:
        return WHOLE

    @property
    def scale_name(self) -> str:
        return "logarithm, as negative binomial"

    @property
    def column_power(self) -> float:
        return 0.0

    def refuses(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return WHOLE.excludes(values) & self.stated


@dataclass(frozen=True)
class Successes(Events):
    """Binomial with a logit link, given as the number of successes or as their share of the trials."""

    counting = "successes"

    as_share: bool = False

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Successes":
        """Reads the labels as shares or as counts, by their majority, so that the odd one out is refused."""
        return cls(True, bool(np.sum((values > 0) & (values < 1)) > np.sum(values > 1)))

    def encode(self, values: NDArray[Any], classes: Sequence[Any], dtype: torch.dtype) -> Tensor:
        return super().encode(values, classes, dtype).round()

    def held_out_scores(self, predictive: Predictive, y: Tensor) -> dict[str, Tensor]:
        assert isinstance(predictive, Counts)
        scores = super().held_out_scores(predictive, y)
        return scores | {"error": scores["error"] / predictive.size[:, 0]} if self.as_share else scores

    def row_units(self, sizes: Tensor) -> Tensor | None:
        return 1 / sizes if self.as_share else None

    @property
    def scale_name(self) -> str:
        return "log odds in each trial" + "; read and predicted as shares of the trials" * self.as_share

    @property
    def column_power(self) -> float:
        return 1.0

    def refuses(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return values < 0 if self.as_share else super().refuses(values)
