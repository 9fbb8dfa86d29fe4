"""Elastic weight consolidation (Kirkpatrick et al. 2017).

Batch t minimises its mean loss plus (β/2) Σ_{s<t} Σᵢ F_{s,i} (θᵢ − θ_{s,i})², where F_s is the mean
diagonal Fisher of batch s at its solution θ_s. The sum over s is kept as one quadratic.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.folds import assign_folds
from fewbayes.core.randomness import Noise, Stream, numpy_generator
from fewbayes.inference.curvature.gauss_newton import diagonal_curvature
from fewbayes.inference.curvature.jacobians import Functional
from fewbayes.inference.curvature.penalty import QuadraticPenalty
from fewbayes.inference.losses import class_log_prob
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.base import State
from fewbayes.methods.continual.coreset import chosen_rows
from fewbayes.methods.continual.headed import HeadedModel
from fewbayes.methods.continual.scales import noise_quantiles
from fewbayes.methods.one_task import TRAITS, OneTaskNetwork, target_variance
from fewbayes.methods.settings import within
from fewbayes.networks.base import Network, Weights
from fewbayes.networks.export import module_with
from fewbayes.networks.heads import OutputHead, layer_by_layer
from fewbayes.networks.masks import Masks
from fewbayes.training.rows import minibatches, minimise
from fewbayes.training.run import Run

FISHER_ROWS = 8192  # a budget of time: the Fisher of a larger batch is estimated from this many random rows
# A fifth of the rows measure the noise, and further fifths while it rests on few errors. A network's errors
# have heavy tails, which a few of them would miss. Each fifth costs another network, so these are budgets.
_FOLDS = 5
_ENOUGH_ERRORS = 10


@dataclass(frozen=True, kw_only=True)
class EWC(OneTaskNetwork):
    """One network, held near the weights that earlier batches depend on. It is a point estimate.

    Attributes:
        hidden: By default (64,), or (32, 32) filters for images.
        noise: Standard deviation of a numeric target about the network's output, in standard
            deviations of the target (its own units with `standardise=False`). By default it is
            integrated over, given the errors on held-out rows.
        strength: β, the weight of that penalty beside the mean loss. With 0, it is plain further training.
        prior_precision: Weight decay, as a Gaussian prior, on weights that no earlier batch has trained.
    """

    name = "ewc"
    _traits = replace(TRAITS, sequential=True, heads=True, point_estimate=True)

    noise: float | None = within(None, 1e-6, 1e6)
    strength: float = within(10.0, 0)
    prior_precision: float = within(0.1, 0, 1e8)

    def _build(self, problem: Problem) -> "EWCModel":
        return EWCModel(self, problem)


class EWCModel(HeadedModel):
    """The loss is the cross-entropy, or half the squared error."""

    def __init__(self, method: EWC, problem: Problem) -> None:
        super().__init__(method, problem, method.noise)
        self.method = method

    def _learn(self, state: State, head: OutputHead, x: Tensor, y: Tensor, run: Run) -> State:
        if not len(x):
            return {}
        weights = self._trained(state, head, x, y, run)
        learnt = head.stored("weights", weights)
        penalty = self._penalty(state, head, 0.0)
        if self.method.strength:
            penalty = penalty.plus(self._fisher(state, head, weights, x, run), weights)
        learnt |= head.stored("anchor.mean", penalty.mean) | head.stored(
            "anchor.precision", penalty.precision
        )
        return learnt | (self._noise(state, head, x, y, run) if self._learns_noise else {})

    def _penalty(self, state: State, head: OutputHead, unseen_precision: float) -> QuadraticPenalty:
        zeros = {name: torch.zeros_like(weight) for name, weight in head.initial().items()}
        unseen = {name: zero + unseen_precision for name, zero in zeros.items()}
        return QuadraticPenalty(
            head.recalled(state, "anchor.mean", zeros), head.recalled(state, "anchor.precision", unseen)
        )

    def _trained(self, state: State, head: OutputHead, x: Tensor, y: Tensor, run: Run) -> dict[str, Tensor]:
        method, penalty = self.method, self._penalty(state, head, self.method.prior_precision / len(x))

        def loss(weights: dict[str, Tensor], batch: Rows, noise: Noise) -> Tensor:
            masks = Masks(noise, per_row=True) if head.network.drops else None
            outputs = head.in_use(_outputs(head.network, weights, batch.x, state, masks), fewest=2)
            losses = -class_log_prob(outputs, batch.y) if head.classes else (outputs - batch.y).square() / 2
            return losses.mean() + penalty(weights)

        draw, schedule = minibatches(x, y, method._batch_size(y)), method._schedule(head.network, y)
        return minimise(_weights(state, head), draw, loss, schedule, run)

    def _fisher(self, state: State, head: OutputHead, weights: Weights, x: Tensor, run: Run) -> Weights:
        """β times the mean diagonal Fisher."""
        network = layer_by_layer(head.network)

        def forward(weights: Weights, rows: Tensor) -> Tensor:
            outputs = head.in_use(_outputs(network, weights, rows[None], state), fewest=2)
            return outputs.reshape(len(rows), -1)

        x = x[chosen_rows(x, FISHER_ROWS, "random", numpy_generator(run.seed, Stream.SPLIT))]
        function = Functional(network.module, forward, network.vmappable)
        summed = diagonal_curvature(function, weights, x, bool(head.classes))
        return {name: value * self.method.strength / len(x) for name, value in summed.items()}

    def _noise(self, state: State, head: OutputHead, x: Tensor, y: Tensor, run: Run) -> State:
        """The noise's posterior, from all errors so far on rows that a second network did not see.

        Errors on the rows that it was trained on would make a network's intervals far too narrow.
        """
        turns = numpy_generator(run.seed, Stream.HELD_OUT).permutation(len(x))
        folds, key = torch.from_numpy(assign_folds(turns, _FOLDS)).to(x.device), f"errors.head{head.number}"
        errors = state.get(key, y.new_zeros(2))
        for fold in folds.unique():
            held, weights = folds == fold, _weights(state, head)
            if not held.all():
                weights = self._trained(state, head, x[~held], y[~held], run)
            chunks = x[held].split(self.rows_at_once(state))
            outputs = torch.cat([_outputs(head.network, weights, rows[None], state)[0] for rows in chunks])
            errors = errors + torch.stack([held.sum(), (outputs - y[held]).square().sum()])
            if errors[0] >= _ENOUGH_ERRORS:
                break
        noise = noise_quantiles(float(errors[0]), float(errors[1]), float(target_variance(y)))
        return {key: errors, f"noise.head{head.number}": noise.to(y)}

    def predict(self, state: State, x: Tensor) -> Predictive:
        head = self._head(state)
        outputs = head.in_use(_outputs(head.network, _weights(state, head), x, state))
        noise = state.get(f"noise.head{head.number}", outputs.new_tensor([self.method.noise or 1.0]).square())
        return self._mixture(outputs.expand(len(noise), *outputs.shape[1:]), noise[:, None])

    def sample_modules(self, state: State, count: int, seed: int) -> list[nn.Module]:
        head = self._head(state)
        weights = torch.cat([weight.flatten() for weight in _weights(state, head).values()])
        return [module_with(head.network, weights, state["statistics"][0]) for _ in range(count)]


def _weights(state: State, head: OutputHead) -> dict[str, Tensor]:
    return head.recalled(state, "weights", head.initial())


def _outputs(
    network: Network, weights: Weights, x: Tensor, state: State, masks: Masks | None = None
) -> Tensor:
    parts = [weights[name][None] for name in network.names]
    return network(x, parts, statistics=state["statistics"], masks=masks)
