"""The posterior over a network's weights in weight space: online Laplace, with a diagonal precision.

The precision is the tasks' empirical Fisher information. A matrix of it is kept as its means along rows and
along columns, whose product stands for it, so that a file hardly grows.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes
from fewbayes.core.randomness import Noise
from fewbayes.methods.base import State
from fewbayes.training.deadline import out_of_time

# A network's weights act together, so a diagonal understates the curvature along which training moves them.
# On the images of the benchmark further_tasks.py, 10 and 100 did equally well, and 1 forgot more.
_UNDERSTATEMENT = 10


def mean_curvature(
    model: nn.Module, loss: Callable[[Episodes, Noise], Tensor], episodes: Iterable[Episodes], seed: int
) -> State:
    """That of one task's `loss`, which is a mean over its queries, from `episodes` of one task each."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    totals, count = [torch.zeros_like(weight) for weight in weights.values()], 0
    for number, episode in enumerate(episodes):
        with torch.enable_grad():
            value = loss(episode, Noise(seed, number, range(1)))
            gradients = torch.autograd.grad(value, list(weights.values()), materialize_grads=True)
        if all(gradient.isfinite().all() for gradient in gradients):
            count += 1
            for total, gradient in zip(totals, gradients, strict=True):
                total += gradient.square() * episode.query.mask.sum()
        if out_of_time():
            break
    found: State = {}
    for name, total in zip(weights, totals, strict=True):
        mean = total.cpu() / max(count, 1)
        found[name] = torch.cat([mean.flatten(1).mean(1), mean.flatten(1).mean(0)]) if mean.ndim > 1 else mean
    return found


def anchor(model: nn.Module, curvature: State, tasks: int) -> Callable[[], Tensor]:
    """Minus the log posterior about the model's present weights, shared among `tasks` further tasks."""
    held = [
        (weight, weight.detach().clone(), _expanded(curvature[name].to(weight), weight))
        for name, weight in model.named_parameters()
        if name in curvature
    ]

    def penalty() -> Tensor:
        terms = [(precision * (now - then).square()).sum() for now, then, precision in held]
        return torch.stack(terms).sum() * _UNDERSTATEMENT / (2 * tasks)

    return penalty


def _expanded(kept: Tensor, weight: Tensor) -> Tensor:
    if weight.ndim < 2:
        return kept
    rows, columns = kept.tensor_split([len(weight)])
    return ((rows / rows.mean()).nan_to_num(0)[:, None] * columns).view_as(weight)
