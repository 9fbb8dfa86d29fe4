"""The one optimiser that the baselines' convex problems need."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimised(loss: Callable[[Tensor], Tensor], start: Tensor, steps: int, tolerance: float) -> Tensor:
    """The minimum of `loss` by L-BFGS, which stops once a step gains less than `tolerance`."""
    point = start.clone(memory_format=torch.contiguous_format).requires_grad_()
    optimiser = torch.optim.LBFGS(
        [point], max_iter=steps, tolerance_change=tolerance, history_size=10, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        value = loss(point)
        value.backward()
        return value.detach()

    optimiser.step(evaluate)
    return point.detach()
