"""Predictives in the user's units whose moments have no closed form, and are summed over a grid."""

from abc import abstractmethod
from functools import cached_property

from torch import Tensor

from fewbayes.likelihoods.base import NumericDistribution


class Discretised(NumericDistribution):
    @abstractmethod
    def atoms(self) -> tuple[Tensor, Tensor]:
        """Rising values and their probabilities, (tasks, rows, *target_shape, atoms)."""

    @property
    @abstractmethod
    def epistemic_share(self) -> Tensor:
        """The share of each row's variance that more labels could remove."""

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        values, masses = self.atoms()
        mean = (values * masses).sum(-1)
        return mean, (values - mean[..., None]).square_().mul_(masses).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def epistemic(self) -> Tensor:
        return self._moments[1] * self.epistemic_share

    @property
    def aleatoric(self) -> Tensor:
        return self._moments[1] * (1 - self.epistemic_share)

    def crps(self, y: Tensor) -> Tensor:
        values, masses = self.atoms()
        error, levels = y[..., None] - values, masses.cumsum(-1) - masses / 2
        return 2 * (masses * error * (levels - (error < 0).double())).sum(-1)
