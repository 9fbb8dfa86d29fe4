"""How a network's outputs (entries, rows, ...) score targets: numbers, or classes by their logits."""

import math

import torch
from torch import Tensor

# The logit of a class with no examples. Its probability is 0, and unlike −inf it gives no NaN gradients.
ABSENT_LOGIT = -1e4


def gaussian_log_prob(means: Tensor, y: Tensor, log_variance: Tensor) -> Tensor:
    """The log density of each element of `y`."""
    return -0.5 * ((means - y).square() * torch.exp(-log_variance) + (log_variance + math.log(2 * math.pi)))


def class_log_prob(logits: Tensor, y: Tensor) -> Tensor:
    """The log probability of each element of `y`. It is 0 for an unlabelled pixel, whose `y` is -1."""
    index = y.clamp(min=0).expand(logits.shape[:-1])[..., None]
    return logits.log_softmax(-1).gather(-1, index).squeeze(-1) * (y >= 0)
