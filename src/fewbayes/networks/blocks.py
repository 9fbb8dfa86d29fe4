"""Recognising a `Sequential` as blocks of convolution, normalisation and ReLU, then a linear layer."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import nn

from fewbayes.networks.dense import has_hooks, layers_of
from fewbayes.networks.patches import Window

_LETTERS: dict[type, str] = {
    nn.Unflatten: "u",
    nn.Conv2d: "c",
    nn.BatchNorm2d: "n",
    nn.GroupNorm: "n",
    nn.ReLU: "r",
    nn.Dropout: "d",
    nn.AdaptiveAvgPool2d: "p",
    nn.Flatten: "f",
    nn.Linear: "l",
    nn.Identity: "",
}
# A budget of memory, in pixels. With a stride of 1, the patches are many times the size of the image.
LARGEST_UNSTRIDED_MAP = 256


class ConvolutionBlock(NamedTuple):
    window: Window
    has_bias: bool
    norm: nn.BatchNorm2d | nn.GroupNorm
    dropout: float
    floats: int  # about how many a row takes


def blocks_of(module: nn.Module, input_shape: Sequence[int]) -> list[ConvolutionBlock] | None:
    """None unless the module is such a stack and nothing more, with every weight trainable and its own."""
    layers: list[Any] = [layer for layer in layers_of(module) if type(layer) is not nn.Identity]
    letters = "".join(_LETTERS.get(type(layer), "?") for layer in layers)
    start = {2: "u", 3: ""}.get(len(input_shape))
    if start is None or not re.fullmatch(f"{start}(cnrd?)*p?fl?", letters) or has_hooks(module):
        return None
    weights = [weight for layer in layers for weight in layer.parameters()]
    if len(weights) != sum(weight.requires_grad for weight in module.parameters()):
        return None
    if not all(_is_plain(layer, input_shape) for layer in layers):
        return None
    blocks, (height, width) = [], input_shape[-2:]
    for match in re.finditer("cnrd?", letters):
        convolution, norm, _, *dropout = layers[match.start() : match.end()]
        window = Window(convolution.kernel_size[0], convolution.stride[0], convolution.padding[0])
        if window.stride == 1 and height * width > LARGEST_UNSTRIDED_MAP:
            return None
        height, width = window.count(height), window.count(width)
        floats = height * width * (window.side**2 * convolution.in_channels + 3 * convolution.out_channels)
        blocks.append(
            ConvolutionBlock(
                window, convolution.bias is not None, norm, dropout[0].p if dropout else 0, floats
            )
        )
    return blocks


def _is_plain(layer: nn.Module, input_shape: Sequence[int]) -> bool:
    match layer:
        case nn.Conv2d():
            square = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.stride, layer.padding))
            return square and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        case nn.BatchNorm2d() | nn.GroupNorm() | nn.Linear():
            return layer.weight is not None and layer.bias is not None
        case nn.Flatten():
            return (layer.start_dim, layer.end_dim) == (1, -1)
        case nn.Unflatten():
            return (layer.dim, tuple(layer.unflattened_size)) == (1, (1, input_shape[0]))
    return True
