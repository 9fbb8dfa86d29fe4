"""From raw scores of classes to probabilities that hold for any numbers of ways and shots.

A class's logit is a weighted sum of its scores and a constant. The weights are linear in a few terms
that describe the episode, so they can be learnt from some shapes of episode and used for others.
The log odds that a row is of none of the classes is made in the same way, from the best class's scores.
Where no held-out classes are at hand, default weights are kept, and one inverse temperature is fitted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.inference.losses import ABSENT_LOGIT

TERMS = 5  # the number of `shape_terms`
# The terms are centred on an episode of this shape. Stored weights depend on it.
_USUAL_WAYS = 5
_USUAL_SHOTS = 4

# The priors below are judgements. They decide how far few held-out classes or examples can move the defaults.
_EFFECTIVE_ROWS_PER_CLASS = 30  # episodes reuse the same classes, so evidence is counted by the class
_SCORE_PRECISION = 2.0  # of a score's weight in an episode of the usual shape
_SHAPE_PRECISION = 8.0  # of how that weight changes with the shape
_CONSTANT_PRECISION = 0.2
_INVERSE_TEMPERATURE_STD = 0.25
_LEAST_INVERSE_TEMPERATURE = 0.02  # a factor of 0 or less would erase or reverse the order of the classes
_USUAL_DIMENSION = 100  # classes that differ along this many directions keep the default weights
_EXPECTED_FACTOR_LIMITS = (0.5, 1.15)  # a few examples estimate that number of directions only roughly

_MOST_NEWTON_STEPS = 30  # a safeguard, as Newton's method converges quadratically
_MOST_HALVINGS = 20  # of a step, which is then a millionth as long
_CONVERGED_DECREMENT = 1e-4  # the squared Newton decrement, which is twice the nats still to be gained


def shape_terms(counts: Tensor, limits: Tensor) -> Tensor:
    """Terms (tasks, classes, TERMS) that describe an episode. For the usual shape, all but the first are 0.

    `limits` holds the most ways and shots that weights were learnt for; beyond them nothing changes.
    """
    present = (counts > 0).to(counts)
    ways = present.sum(1, keepdim=True).clamp(min=1)
    scarcity = counts.clamp(min=1).minimum(limits[1]).rsqrt() - _USUAL_SHOTS**-0.5
    usual = (scarcity * present).sum(1, keepdim=True) / ways
    breadth = (ways.clamp(min=2).minimum(limits[0]) / _USUAL_WAYS).log() / 2
    terms = (torch.ones_like(usual), usual, breadth, scarcity - usual, scarcity.square())
    return torch.stack(torch.broadcast_tensors(*terms), 2)


class ClassScores(NamedTuple):
    """Raw scores of rows for the classes of their tasks."""

    values: Tensor  # (tasks, rows, classes, scores)
    counts: Tensor  # (tasks, classes); the numbers of examples
    terms: Tensor  # (tasks, classes, TERMS)

    def logits(self, weights: Tensor) -> Tensor:
        """`weights` is (TERMS, scores + 1); the last column is for the constant."""
        each = (self.terms @ weights)[:, None]
        logits = (self.values * each[..., :-1]).sum(3) + each[..., -1]
        return logits.masked_fill(self.counts[:, None] == 0, ABSENT_LOGIT)

    def class_design(self) -> Tensor:
        """(tasks, rows, classes, weights), whose product with the flattened weights is the logits."""
        return (self.terms[:, None, :, :, None] * _with_constant(self.values)[..., None, :]).flatten(3)

    def novelty_design(self) -> Tensor:
        """(tasks, rows, weights), likewise for the log odds of none of these."""
        present = (self.counts > 0)[:, None, :, None]
        values = self.values.masked_fill(~present, ABSENT_LOGIT)
        best = values.logsumexp(2) - present.sum(2).clamp(min=1).to(values).log()
        # A row is judged by the number of examples of the classes that it most resembles.
        terms = values.mean(3).softmax(2) @ self.terms
        return (terms[..., None] * _with_constant(best)[..., None, :]).flatten(2)

    def novelty(self, weights: Tensor) -> Tensor:
        return self.novelty_design() @ weights.flatten()


def _with_constant(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(values, (0, 1), value=1.0)


class SoftmaxData(NamedTuple):
    """Observations of a conditional logit model."""

    design: Tensor  # (rows, options, weights)
    chosen: Tensor  # (rows,)
    row_weights: Tensor  # (rows,)

    def loss(self, weights: Tensor) -> Tensor:
        log_probs = (self.design @ weights.to(self.design)).log_softmax(1)
        return -(log_probs.gather(1, self.chosen[:, None])[:, 0].double() @ self.row_weights.double())


def fit_weights(data: Sequence[SoftmaxData], prior_mean: Tensor, prior_precision: Tensor) -> Tensor:
    """The mode of a softmax's weights under a diagonal Gaussian prior, by Newton's method."""
    weights = mean = prior_mean.double()
    precision = prior_precision.double()

    def objective(at: Tensor) -> Tensor:
        return sum((part.loss(at) for part in data), precision @ (at - mean).square() / 2)

    loss = objective(weights)
    for _ in range(_MOST_NEWTON_STEPS):
        gradient, hessian = precision * (weights - mean), precision.diag()
        for design, chosen, row_weights in data:
            probs = (design @ weights.to(design)).softmax(1)
            centred = design - probs[:, None] @ design
            gradient = gradient - row_weights @ centred[torch.arange(len(chosen)), chosen]
            weighted = (centred * (row_weights[:, None] * probs).sqrt()[..., None]).flatten(0, 1).double()
            hessian = hessian + weighted.T @ weighted
        step = torch.linalg.solve(hessian, gradient)
        if gradient @ step < _CONVERGED_DECREMENT:
            return (weights - step).to(prior_mean)
        for _ in range(_MOST_HALVINGS):
            if (lower := objective(weights - step)) < loss:
                weights, loss = weights - step, lower
                break
            step = step / 2
        else:
            break
    return weights.to(prior_mean)


def fit_near_defaults(data: Sequence[SoftmaxData], defaults: Tensor, classes: int) -> Tensor:
    """Weights (TERMS, scores + 1) from episodes of held-out `classes`. Few classes move them little."""
    rows = _EFFECTIVE_ROWS_PER_CLASS * classes / len(data)
    data = [part._replace(row_weights=part.row_weights * rows) for part in data]
    precision = torch.full_like(defaults, _SHAPE_PRECISION)
    precision[0] = _SCORE_PRECISION
    precision[:, -1] = _CONSTANT_PRECISION
    return fit_weights(data, defaults.flatten(), precision.flatten()).view_as(defaults)


def expected_inverse_temperature(one_of_each: Tensor) -> Tensor:
    """A factor on the logits, from one embedding of each class (classes, features).

    Classes that differ along few directions are confused more often, since their chance similarity falls as
    the root of that number. John's sphericity statistic of the examples estimates the number.
    """
    dof = len(one_of_each) - 1
    centred = one_of_each - one_of_each.mean(0)
    if dof < 2 or not (total := centred.square().sum()) > 0:
        return one_of_each.new_ones(())
    sphericity = dof * (centred @ centred.T / total).square().sum() - 1
    dimension = (dof + 2 - 2 / dof) / (sphericity.clamp(min=0) + 1 / _USUAL_DIMENSION)
    return (dimension / _USUAL_DIMENSION).sqrt().clamp(*_EXPECTED_FACTOR_LIMITS)


def fit_inverse_temperature(logits: Tensor, truth: Tensor, counts: Tensor) -> Tensor:
    """The most probable factor on held-out `logits` (rows, classes), under a prior about 1."""
    # Classes count alike in the rows to come, however many examples each has.
    row_weights = (counts[counts > 1].median() / counts[truth]).clamp(max=1)
    one = logits.new_ones(1)
    fitted = fit_weights(
        [SoftmaxData(logits[..., None], truth, row_weights)], one, one / _INVERSE_TEMPERATURE_STD**2
    )
    return fitted[0].clamp(min=_LEAST_INVERSE_TEMPERATURE)
