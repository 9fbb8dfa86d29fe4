"""The user's own likelihood: a function from the network's outputs to a `torch.distributions` family."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from fewbayes.core.batches import Problem, Rows, aligned
from fewbayes.core.errors import InputError
from fewbayes.likelihoods.base import Predictive, equal_weights
from fewbayes.likelihoods.distribution import FamilyMixture, log_density
from fewbayes.likelihoods.torch_family import LikelihoodFunction, is_possible, shape_of, unvalidated
from fewbayes.methods.base import State
from fewbayes.methods.gradient.inner_loop import InnerLoop
from fewbayes.methods.gradient.likelihood import Likelihood
from fewbayes.methods.gradient.support_loss import SupportLoss
from fewbayes.networks.base import Network
from fewbayes.networks.building import private_copy
from fewbayes.networks.probing import blamed_on_module, probe

MOST_OUTPUTS = 64  # the widest output of a built-in network that is tried on the likelihood
STEP_SIZES_TRIED = [2 * 3.0**-power for power in range(20)]  # from 2 down to 2e-9, for targets of any scale
SLOPE_LIMIT = 3.0  # in root mean squares of the gradients before training; it plays the part of Huber's delta


class OwnLikelihood(Likelihood):
    """When the step size is measured, each row's gradient is also given a limit, as in Huber's loss."""

    slope_limit: Tensor

    def __init__(self, family: LikelihoodFunction, problem: Problem) -> None:
        super().__init__()
        # Wrapped, so that a module is not taken for part of the model.
        self._family: LikelihoodFunction = lambda outputs: family(outputs)
        self._target_shape = problem.target_shape
        self.register_buffer("slope_limit", torch.full((), math.inf, dtype=problem.dtype))

    def loss(self, rows: Rows, **options: Any) -> SupportLoss:
        return NegativeLogLikelihood(rows, self._family, self.slope_limit, **options)

    def step_size(self, network: Network, chunks: Sequence[Rows], share: float) -> float:
        """The step size from a line search, since the loss has no known least value."""
        squares = torch.cat([self._slopes(network, rows).flatten() for rows in chunks]).square()
        if squares.sum() > 0:
            self.slope_limit.fill_(SLOPE_LIMIT * squares.mean().sqrt())

        def loss_after(rate: float) -> float:
            loop = InnerLoop(network, 1, [rate] * len(network.names), self.loss)
            total = sum(float(loop.losses(loop.adapt(None, rows), rows).sum()) for rows in chunks)
            return total if math.isfinite(total) else math.inf

        return share * min(STEP_SIZES_TRIED, key=loss_after) / 2

    def _slopes(self, network: Network, rows: Rows) -> Tensor:
        loss = NegativeLogLikelihood(rows, self._family, rows.x.new_full((), math.inf), summed=True)
        return loss.slope(network(rows.x, mask=rows.mask))[rows.mask]

    def _log_prob(self, outputs: Tensor, rows: Rows, shots: Tensor, adapted: Tensor | None) -> Tensor:
        y, mask = (part.repeat_interleave(outputs.shape[1], 0) for part in (rows.y, rows.mask))
        return _log_densities(self._family, outputs.flatten(0, 1), y, mask).unflatten(0, outputs.shape[:2])

    def predictive(self, outputs: Tensor, state: State) -> Predictive:
        return FamilyMixture(equal_weights(outputs), outputs, self._family, self._target_shape)


class NegativeLogLikelihood(SupportLoss):
    def __init__(self, rows: Rows, family: LikelihoodFunction, slope_limit: Tensor, **options: Any) -> None:
        super().__init__(rows, **options)
        self._family, self._mask, self._limit = family, rows.mask, slope_limit

    def _by_element(self, outputs: Tensor) -> Tensor:
        return -_log_densities(self._family, outputs, self._y, self._mask)

    def slope(self, outputs: Tensor) -> Tensor:
        if not outputs.numel():
            return torch.zeros_like(outputs)
        differentiable = torch.is_grad_enabled() and outputs.requires_grad
        with torch.enable_grad():
            tracked = outputs if differentiable else outputs.detach().requires_grad_()
            [slope] = torch.autograd.grad(
                self._by_element(tracked).sum(), tracked, create_graph=differentiable
            )
        row_share = self._share.reshape(*self._mask.shape, -1)[..., 0]
        return slope.clamp(-self._limit, self._limit) * aligned(row_share, slope)


def _log_densities(family: LikelihoodFunction, outputs: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    """Log densities in the shape of `y`. They are 0 for padding, which need not lie in the support."""
    if not y.numel():
        return torch.zeros_like(y)
    outputs = torch.where(aligned(mask, outputs), outputs, outputs.detach())  # stops padding's NaN gradients
    with unvalidated():
        distribution = family(outputs.flatten(0, 1))
        possible = (
            is_possible(distribution, y.reshape(shape_of(distribution))).reshape(*mask.shape, -1).all(2)
        )
        if (impossible := mask & ~possible).any():
            raise InputError(
                f"The label {y[impossible][0].tolist()} is impossible under the likelihood, a "
                f"{type(distribution).__name__}, which sees labels unscaled. Correct it, or the family."
            )
        return log_density(distribution, y).where(aligned(mask, y), 0)


def output_shape(family: LikelihoodFunction, module: nn.Module | None, problem: Problem) -> tuple[int, ...]:
    """One row's outputs: those of `module`, or for a built-in network, the fewest that `family` takes."""
    if problem.classes:
        raise InputError(
            "likelihood= is for a target of numbers, and this one holds classes. Number them 0, 1, 2 and so "
            "on, give the rows' tasks, and leave kind unset."
        )
    if module is not None:
        shape = probe(private_copy(module, problem), problem.input_shape, problem.dtype).output_shape
        _check(family, shape, problem)
        return shape
    for width in range(1, MOST_OUTPUTS + 1):
        try:
            _check(family, (width,), problem)
        except InputError as error:
            failure = error
        else:
            return (width,)
    raise InputError(f"{failure} No narrower outputs served either; pass a module as network=.")


def _check(family: LikelihoodFunction, shape: tuple[int, ...], problem: Problem) -> None:
    given = f"For outputs of shape {(3, *shape)}, the likelihood"
    with torch.device("cpu"), unvalidated(), blamed_on_module(f"{given} failed."):
        distribution = family(torch.zeros(3, *shape, dtype=problem.dtype))
    if not isinstance(distribution, Distribution):
        raise InputError(f"{given} returns a {type(distribution).__name__}, not a torch.distributions one.")
    made, wanted = shape_of(distribution), (3, *problem.target_shape)
    if [length for length in made if length != 1] != [length for length in wanted if length != 1]:
        raise InputError(
            f"{given} gives a distribution of shape {made}, and three rows' targets have {wanted}."
        )
