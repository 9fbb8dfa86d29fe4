"""Adversarial inputs for a posterior, and how well its uncertainty gives them away.

FGSM is from Goodfellow, Shlens and Szegedy 2015, and PGD from Madry et al. 2018. A posterior's samples
are fixed, so the gradient is that of the very function that predicts.
"""

import math
from numbers import Real
from typing import Any, Literal, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fewbayes.api.adapted import Adapted
from fewbayes.api.posterior import Posterior
from fewbayes.api.storage import HeadName
from fewbayes.core.arguments import whole_number
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.data.stages.scaling import Scaling
from fewbayes.likelihoods.base import mixed
from fewbayes.likelihoods.categorical import Categoricals, class_indices
from fewbayes.metrics import auroc

_REACH = 2.5  # in epsilons, over all steps; more than 2, so that they can cross the allowed box
_BACKWARD_MEMORY = 4  # roughly how many times a forward pass's memory a backward pass needs


def attack(
    posterior: Posterior,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    epsilon: float,
    steps: int = 1,
    step_size: float | None = None,
    bounds: tuple[float, float] | None = None,
    loss: Literal["mean", "expected"] = "mean",
    evade: float = 0.0,
    seed: int = 0,
    head: HeadName = None,
) -> NDArray[np.float64]:
    """Rows that differ from `x` by at most `epsilon` in each feature, chosen to be misclassified.

    Args:
        posterior: A classifier made from arrays. All sizes are in those arrays' units.
        y: The labels to move away from; by default, the predicted ones.
        steps: 1 is FGSM. More is PGD, from a random start.
        step_size: For PGD; by default 2.5 · epsilon / steps.
        bounds: The lowest and highest value that a feature may take.
        loss: Attack the "mean" prediction, or the "expected" log loss of the posterior's samples.
        evade: The weight of a second aim, low entropy, so that a detector misses the attack.
    """
    clean = _checked_rows(posterior, x)
    steps = whole_number(steps, "steps")
    for name, value in {"epsilon": epsilon, "step_size": step_size or 0, "evade": evade}.items():
        if not (isinstance(value, Real) and 0 <= value < math.inf):
            raise InputError(f"{name} is {value!r}; pass a number of at least 0.")
    if loss not in ("mean", "expected"):
        raise InputError(f"loss is {loss!r}; pass 'mean' or 'expected'.")
    lowest, highest = bounds or (-math.inf, math.inf)
    if clean.min() < lowest or clean.max() > highest:
        raise InputError(
            f"x runs from {clean.min():g} to {clean.max():g}, outside bounds={bounds!r}. "
            "Give the lowest and highest value in the units of x."
        )
    labels = posterior.predict(x, head=head).label if y is None else _checked_labels(posterior, y, len(clean))
    adapted = posterior._adapted(head)
    target = class_indices(labels, adapted.classes)
    low, high = (clean - epsilon).clamp(min=lowest), (clean + epsilon).clamp(max=highest)
    moved = clean
    if steps > 1:
        generator = torch_generator(whole_number(seed, "seed", 0), Stream.NOISE)
        moved = low + (high - low) * torch.rand(clean.shape, generator=generator, dtype=clean.dtype)
    stride = min(1, _REACH / steps) * epsilon if step_size is None or steps == 1 else step_size
    size = max(1, adapted.fitted.model.rows_at_once(adapted.state) // _BACKWARD_MEMORY)

    def slope(rows: Tensor, classes: Tensor) -> Tensor:
        with torch.enable_grad():
            predictive = _differentiable(adapted, rows.requires_grad_())
            aim = _aim(predictive, classes[None].to(predictive.log_probs.device), loss, evade)
            gradient = torch.autograd.grad(aim, rows, allow_unused=True)[0] if aim.requires_grad else None
        if gradient is None:
            raise InputError(
                "The predictions have no gradient by x, as with tokens, so there is none to follow."
            )
        return gradient

    for _ in range(steps if len(adapted.classes) > 1 else 0):
        slopes = torch.cat(
            [slope(*part) for part in zip(moved.clone().split(size), target.split(size), strict=True)]
        )
        moved = (moved + stride * slopes.nan_to_num().sign()).clamp(low, high)
    return moved.numpy()


def detection_auroc(
    posterior: Posterior,
    clean: ArrayLike,
    attacked: ArrayLike,
    y: ArrayLike | None = None,
    *,
    score: Literal["entropy", "epistemic"] = "entropy",
    head: HeadName = None,
) -> float:
    """How well uncertainty tells successful attacks from clean rows: 1 is perfectly, 0.5 is by chance.

    An attack succeeds where it turns a right label into a wrong one. With none, the result is NaN.

    Args:
        attacked: One row for each row of `clean`.
        y: The right labels; by default, those predicted for `clean`.
        score: The prediction's "entropy", or its "epistemic" part, the mutual information.
    """
    if score not in ("entropy", "epistemic"):
        raise InputError(f"score is {score!r}; pass 'entropy' or 'epistemic'.")
    rows, others = (len(_checked_rows(posterior, each)) for each in (clean, attacked))
    if rows != others:
        raise InputError(f"There are {rows:,} clean rows and {others:,} attacked ones; pass one for each.")
    before, after = (posterior.predict(each, head=head) for each in (clean, attacked))
    right = before.label if y is None else _checked_labels(posterior, y, rows)
    fooled = (before.label == right) & (after.label != right)
    if not fooled.any():
        return math.nan
    scores = np.concatenate([getattr(before, score).ravel(), getattr(after, score)[fooled]])
    return auroc(scores, np.arange(len(scores)) >= fooled.size)


def _differentiable(adapted: Adapted, x: Tensor) -> Categoricals:
    """The calibrated predictions for rows in their array's own units, with gradients by those rows."""
    pipeline = adapted.fitted.pipeline
    if scaling := pipeline.stage(Scaling):
        x = (x - x.new_tensor(scaling.centre)) / x.new_tensor(scaling.scale)
    return cast(Categoricals, adapted.coded(x.to(pipeline.problem.dtype)[None]))


def _aim(predictive: Categoricals, y: Tensor, loss: str, evade: float) -> Tensor:
    if loss == "expected":
        aim = -mixed(predictive.log_weights, predictive.component_log_probs(y))
    else:
        # The log odds against y rise with −log p(y), but their gradient survives a saturated softmax.
        own = y[..., None] == torch.arange(predictive.log_mean.shape[-1], device=y.device)
        aim = predictive.log_mean.masked_fill(own, -torch.inf).logsumexp(-1) - predictive.log_prob(y)
    return ((aim - evade * predictive.entropy) * (y >= 0)).sum()


def _checked_rows(posterior: Posterior, x: ArrayLike) -> Tensor:
    pipeline = posterior._fitted.pipeline
    if pipeline.problem.kind != "classification":
        raise InputError("This posterior predicts numbers; attacks are on posteriors that predict classes.")
    if pipeline.problem.source != "array":
        raise InputError("This posterior was made from a table; attacks need one made from arrays, (x, y).")
    rows: Any = pipeline.open(x, labelled=False)
    if not len(pipeline.apply(rows).x):
        raise InputError("There are no rows to attack; pass at least one.")
    return torch.tensor(np.ascontiguousarray(rows.x), dtype=torch.float64)


def _checked_labels(posterior: Posterior, y: ArrayLike, rows: int) -> NDArray[Any]:
    labels, shape = np.asarray(y), (rows, *posterior._fitted.pipeline.problem.target_shape)
    if labels.shape != shape:
        raise InputError(f"y has shape {labels.shape}; pass labels of shape {shape}, to go with the rows.")
    return labels
