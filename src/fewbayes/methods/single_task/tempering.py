"""How sure a trained classifier should be, judged from its training rows alone.

Laplace's approximation assumes that the weights are a mode under the prior. Those of a network that was
stopped early, or that knows its rows by heart, are not, and then neither its logits nor their variance have
the right size. Both are measured by cross-validating the linearised network: a softmax regression on the
rows' gradients, under the prior at which it fits the rows as closely as the network does.

Gradients at the trained weights were shaped by every label, so a row that is left out still seems easy. Those
at shuffled weights know no label, as at the start of training, and make it seem too hard. What a row taught
adds up along the way from one to the other, so the two are averaged. The benchmark trained_networks.py shows
how near this comes to tuning on held-out rows.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.folds import assign_folds
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.inference.curvature.jacobians import Linearised
from fewbayes.methods.single_task.linear_classifier import LinearClassifier
from fewbayes.networks.base import Weights

# Budgets of time. Of many classes, a few with all their rows are a better sample than a few rows of each.
_MOST_ROWS, _MOST_CLASSES, _FOLDS = 600, 10, 5
_SKETCH = 4096  # numbers for each gradient, which keep inner products to 1/√4096, or 2%, of their norms
_CLOSEST_FIT = 0.005  # nats a row; beyond this the logits grow, and the boundaries hardly move
_PRECISIONS = [100 / 4**step for step in range(14)]  # from no fit to an exact one, on features of norm 1
# Rows beyond those sampled would each matter less, as this power of their number. It was chosen on
# perceptrons and convolutional networks that had learnt 3,000 and 5,000 of MNIST's images.
_LEARNING_CURVE = 0.25
_LOG_SHARPNESSES = torch.linspace(-4, 2, 121, dtype=torch.float64)  # steps of 5%, under a N(0, 1) prior


class Tempering(NamedTuple):
    """Logits are sharpness × (the network's + √temperature × the posterior's deviations)."""

    temperature: float = 1.0
    sharpness: float = 1.0


def cross_validated_tempering(
    gradients: Callable[[Tensor, Tensor], Iterable[Tensor]],
    sampled: Callable[[Tensor], tuple[Tensor, Tensor]],
    y: Tensor,
) -> Tempering:
    """The posterior varies as refits do, at most by its own covariance, and has the least held-out loss.

    Args:
        gradients: From some rows' numbers and a weight for each logit, their `sketched_gradients` at the
            trained weights and at `shuffled` ones.
        sampled: From those numbers, the logits (rows, classes) and deviations (samples, rows, classes).
        y: The classes of all the training rows.
    """
    found, counts = y.unique(return_counts=True)
    classes = found[counts.argsort(descending=True, stable=True)[:_MOST_CLASSES]].sort().values
    if len(classes) < 2:
        return Tempering()
    among = torch.isin(y, classes).nonzero()[:, 0]
    rows = among[torch.linspace(0, len(among) - 1, min(len(among), _MOST_ROWS)).round().long()]
    logits, deviations = sampled(rows)
    # One contrast of the logits stands for all, as their tangent kernels are much alike.
    contrast = torch.zeros_like(logits[0])
    contrast[classes] = _centred(torch.arange(len(classes)).to(logits) % 2)
    logits, deviations = (_centred(each[..., classes].cpu().double()) for each in (logits, deviations))
    labels = torch.searchsorted(classes, y[rows]).cpu()
    refits = [_refitted(each.cpu().double(), logits, labels) for each in gradients(rows, contrast)]
    shifts, variance = (torch.stack(each).mean(0) for each in zip(*refits, strict=True))

    factor = (len(rows) / len(among)) ** _LEARNING_CURVE
    wanted, own = factor**2 * float(variance), float(deviations.square().mean())
    temperature = wanted / own if wanted < own else 1.0
    held_out = logits + factor * shifts + temperature**0.5 * deviations
    return Tempering(temperature, _best_sharpness(held_out, labels))


def shuffled(weights: Weights, seed: int) -> Weights:
    """Each tensor with its entries in a random order: of the same size, but with nothing learnt."""
    generator = torch_generator(seed, Stream.SPLIT, 1)
    orders = (torch.randperm(each.numel(), generator=generator) for each in weights.values())
    pairs = zip(weights.items(), orders, strict=True)
    return {name: each.flatten()[order].view(each.shape) for (name, each), order in pairs}


def sketched_gradients(
    linearised: Linearised, x: Tensor, contrast: Tensor, at_once: int, seed: int
) -> Tensor:
    """Each row's gradient of that contrast of its logits, added with random signs into a few bins."""
    generator, parts = torch_generator(seed, Stream.SPLIT), []
    hashes: dict[str, tuple[Tensor, Tensor]] = {}
    for rows in x.split(at_once):
        parts.append(total := contrast.new_zeros(len(rows), _SKETCH))
        for name, jacobian in linearised(rows, lambda logits: contrast.expand(1, *logits.shape))[1].items():
            dense = jacobian.dense()[0].flatten(1)
            if name not in hashes:
                drawn = torch.randint(2 * _SKETCH, dense.shape[1:], generator=generator).to(x.device)
                hashes[name] = drawn // 2, (drawn % 2 * 2 - 1).to(dense)
            total.index_add_(1, hashes[name][0], dense * hashes[name][1])
    return torch.cat(parts)


def _refitted(gradients: Tensor, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """How each row's logits move when its fold is left out, and the jackknife's mean variance of a logit."""
    values, vectors = torch.linalg.eigh(gradients @ gradients.T)
    kept = values >= 1e-6 * values[-1]  # the others are below the weakest prior
    features = vectors[:, kept] * (values[kept] / values.mean()).nan_to_num(0).sqrt()
    model = LinearClassifier(features, y, logits.shape[1])
    precision, weights = _as_close(model, float(torch.nn.functional.cross_entropy(logits, y)))
    places, count = np.arange(len(y)), min(_FOLDS, len(y))
    folds = torch.from_numpy(assign_folds(places, count, y.numpy()))
    modes = [_mode(model.of_rows(folds != fold), precision, weights) for fold in range(count)]
    whole, *refits = (_centred(model.logits(each)) for each in (weights, *modes))
    moves = (torch.stack(refits) - whole) * logits.norm() / whole.norm().clamp(min=1e-12)
    return moves[folds, places], (count - 1) * moves.var(0, correction=0).mean()


def _as_close(model: LinearClassifier, loss: float) -> tuple[float, Tensor]:
    """The prior precision at which the mode has this mean loss, and that mode."""
    target, weights, losses = math.log(max(loss, _CLOSEST_FIT) * len(model.y)), None, []
    for precision in _PRECISIONS:
        weights = _mode(model, precision, weights)
        losses.append(float((-model.log_likelihood(weights)).log()))
        if losses[-1] <= target:
            break
    precision = math.exp(np.interp(target, losses[::-1], np.log(_PRECISIONS[: len(losses)])[::-1]))
    return precision, _mode(model, precision, weights)


def _mode(model: LinearClassifier, precision: float, start: Tensor | None) -> Tensor:
    """A weaker prior leaves flatter directions, along which only a smaller gradient means convergence."""
    return model.mode(precision, start, tolerance=0.01 * min(1, precision) ** 0.5)


def _best_sharpness(logits: Tensor, y: Tensor) -> float:
    """For logits (samples, rows, classes).

    Labels are smoothed by the rule of succession, as a few rows with no mistake do not rule mistakes out.
    """
    classes = logits.shape[-1]
    smoothing = 1 / (len(y) + 2)
    targets = torch.nn.functional.one_hot(y, classes) * (1 - smoothing) + smoothing / classes
    losses = [
        each**2 / 2 - ((each.exp() * logits).log_softmax(-1).logsumexp(0) * targets).sum()
        for each in _LOG_SHARPNESSES
    ]
    return float(_LOG_SHARPNESSES[torch.stack(losses).argmin()].exp())


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(-1, keepdim=True)
