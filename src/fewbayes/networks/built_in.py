"""The built-in networks, as ordinary modules. Saved models hold their layers' names."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

WIDEST_MAP = 3  # larger feature maps are averaged down to this, so that the last layer stays small


def perceptron(
    inputs: int, hidden: Sequence[int], outputs: int | None, dropout: float = 0, smooth: bool = False
) -> nn.Sequential:
    """ReLU or `smooth` layers, each followed by dropout, then a linear layer unless `outputs` is None."""
    layers: dict[str, nn.Module] = {}
    for number, width in enumerate(hidden, 1):
        layers[f"linear{number}"] = _linear(inputs, width)
        # With no inputs, the biases start at 0, where a ReLU would pass no gradient.
        layers[f"activation{number}"] = (nn.SiLU() if smooth else nn.ReLU()) if inputs else nn.Sigmoid()
        if dropout:
            layers[f"dropout{number}"] = nn.Dropout(dropout)
        inputs = width
    if outputs is not None:
        layers["head"] = _linear(inputs, outputs)
    return nn.Sequential(OrderedDict(layers))


def convolutional(
    input_shape: Sequence[int], hidden: Sequence[int], outputs: int | None, dropout: float = 0
) -> nn.Sequential:
    """Blocks of stride-2 convolution, batch norm and ReLU, for images with or without a channel axis."""
    layers: dict[str, nn.Module] = {}
    channels, height, width = (1, *input_shape)[-3:]
    if len(input_shape) == 2:
        layers["channel"] = nn.Unflatten(1, (1, height))
    for number, filters in enumerate(hidden, 1):
        layers[f"convolution{number}"] = nn.Conv2d(channels, filters, 3, stride=2, padding=1, bias=False)
        layers[f"norm{number}"] = nn.BatchNorm2d(filters)
        layers[f"activation{number}"] = nn.ReLU()
        if dropout:
            layers[f"dropout{number}"] = nn.Dropout(dropout)
        channels, height, width = filters, math.ceil(height / 2), math.ceil(width / 2)
    if max(height, width) > WIDEST_MAP:
        height, width = min(height, WIDEST_MAP), min(width, WIDEST_MAP)
        layers["pool"] = nn.AdaptiveAvgPool2d((height, width))
    layers["flatten"] = nn.Flatten()
    if outputs is not None:
        layers["head"] = nn.Linear(channels * height * width, outputs)
    return nn.Sequential(OrderedDict(layers))


def _linear(inputs: int, outputs: int) -> nn.Linear:
    with warnings.catch_warnings(action="ignore"):  # of a layer with no inputs
        return nn.Linear(inputs, outputs)
