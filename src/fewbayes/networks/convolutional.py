"""Blocks of convolution, normalisation and ReLU as batched matrix products, on channels-last images."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.networks.affine import Matrix
from fewbayes.networks.base import Network, Parts, count_entries
from fewbayes.networks.blocks import ConvolutionBlock
from fewbayes.networks.dense import layers_of
from fewbayes.networks.masks import Masks
from fewbayes.networks.normalisation import Normaliser
from fewbayes.networks.patches import patches
from fewbayes.networks.products import product


class Convolutional(Network):
    def __init__(
        self,
        module: nn.Module,
        blocks: Sequence[ConvolutionBlock],
        input_shape: Sequence[int],
        output_shape: Sequence[int],
    ) -> None:
        super().__init__(module, input_shape, output_shape)
        self._blocks = blocks
        self._pools = [layer for layer in layers_of(module) if isinstance(layer, nn.AdaptiveAvgPool2d)]
        self.normalises = any(isinstance(block.norm, nn.BatchNorm2d) for block in blocks)
        self.drops = any(block.dropout for block in blocks)
        self.floats_per_row = math.prod(input_shape) + sum(block.floats for block in blocks)

    def parts(self, weights: Tensor | Parts | None = None) -> Parts:
        """Kernels are laid out as patches are, and gradient steps then keep them so."""
        parts = super().parts(weights)
        return [p.movedim(2, -1).contiguous().movedim(-1, 2) if p.ndim == 5 else p for p in parts]

    def run(
        self, x: Tensor, parts: Parts, normaliser: Normaliser, masks: Masks | None
    ) -> tuple[Tensor, Tensor]:
        entries, remaining = count_entries(x, parts), iter(parts)
        x = x[..., None] if len(self.input_shape) == 2 else x.movedim(2, -1)
        for block in self._blocks:
            x = _block(x, block, normaliser, remaining)
            if masks and block.dropout:
                shape = (x.shape[1] if masks.per_row else 1, x.shape[4], *x.shape[2:4])
                x = x * masks.draw(entries, shape, block.dropout, x).movedim(2, -1)
        x = x.movedim(-1, 2)
        for pool in self._pools:
            x = pool.forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        x, head = x.flatten(2).expand(entries, -1, -1), list(remaining)
        return self.shaped(Matrix.of(*head)(x) if head else x), normaliser.used(x.new_zeros(entries, 0))


class _BlockWeights(NamedTuple):
    matrix: Tensor  # (entries, a patch's numbers, filters)
    bias: Tensor | None  # (entries, filters), as are the normalisation's
    gain: Tensor
    shift: Tensor

    @property
    def widens(self) -> bool:
        """Whether patches are smaller than what they give, as in a first layer.

        Then they are measured instead, and the normalisation is folded into the matrix. That saves most
        passes over the largest activation.
        """
        return 2 * self.matrix.shape[1] <= self.matrix.shape[2]


def _block(
    images: Tensor, block: ConvolutionBlock, normaliser: Normaliser, parts: Iterator[Tensor]
) -> Tensor:
    """From (entries, rows, height, width, channels) to the same. It takes its own of the `parts`."""
    kernel = next(parts)
    matrix = kernel.movedim(2, -1).flatten(2).mT
    weights = _BlockWeights(matrix, next(parts) if block.has_bias else None, next(parts), next(parts))
    if images.numel() and all(part is None or len(part) == 1 for part in weights):
        return _shared_block(images, kernel[0], weights, block, normaliser)
    windows = patches(images, block.window)
    if isinstance(block.norm, nn.GroupNorm):
        y = _group_normalised(windows.flatten(2, 3), weights, block.norm)
    else:
        y = _batch_normalised(windows.flatten(1, 3), weights, block.norm, normaliser)
    return _Rectified.apply(y).view(len(y), *windows.shape[1:4], y.shape[-1])


def _shared_block(
    images: Tensor, kernel: Tensor, weights: _BlockWeights, block: ConvolutionBlock, normaliser: Normaliser
) -> Tensor:
    """Where all entries have the same weights, PyTorch's own layers are about twice as fast as patches."""
    bias, norm = None if weights.bias is None else weights.bias[0], block.norm
    y = nn.functional.conv2d(images.flatten(0, 1).movedim(-1, 1), kernel, bias, *block.window[1:])
    shape = (*images.shape[:2], *y.shape[2:], y.shape[1])
    if isinstance(norm, nn.GroupNorm):
        y = nn.functional.group_norm(y, norm.num_groups, weights.gain[0], weights.shift[0], norm.eps)
        return y.relu().movedim(1, -1).reshape(shape)
    y = y.movedim(1, -1).reshape(shape).flatten(1, 3)
    return _scaled_by_batch(y, weights, norm, normaliser).relu().unflatten(1, shape[1:4])


def _scaled_by_batch(
    y: Tensor, weights: _BlockWeights, norm: nn.BatchNorm2d, normaliser: Normaliser
) -> Tensor:
    centred, variance = normaliser.centred(y, norm.running_mean, norm.running_var)
    scale = weights.gain * torch.rsqrt(variance + norm.eps)
    return torch.addcmul(weights.shift[:, None], centred, scale[:, None])


def _batch_normalised(
    x: Tensor, weights: _BlockWeights, norm: nn.BatchNorm2d, normaliser: Normaliser
) -> Tensor:
    """From patches (entries, rows × positions, numbers)."""
    (matrix, bias, gain, shift), running = weights, (norm.running_mean, norm.running_var)
    if not weights.widens:
        y = _product(x, matrix)
        return _scaled_by_batch(y if bias is None else y + bias[:, None], weights, norm, normaliser)
    x = nn.functional.pad(x, (0, 1), value=1)
    matrix = torch.cat([matrix, torch.zeros_like(matrix[:, :1]) if bias is None else bias[:, None]], dim=1)
    mean, variance = normaliser.moments(x, *running, through=matrix)
    scale = (gain * torch.rsqrt(variance + norm.eps))[:, None]
    last = shift[:, None] + (matrix[:, -1:] - mean[..., None, :]) * scale
    return _product(x, torch.cat([matrix[:, :-1] * scale, last], dim=1))


def _group_normalised(x: Tensor, weights: _BlockWeights, norm: nn.GroupNorm) -> Tensor:
    """From patches (entries, rows, positions, numbers). Moments are (entries, rows, 1, filters)."""
    matrix, gain, shift = weights.matrix[:, None], weights.gain[:, None, None], weights.shift[:, None, None]
    bias = 0 if weights.bias is None else weights.bias[:, None, None]

    def over_groups(moment: Tensor) -> Tensor:
        grouped = moment.unflatten(-1, (norm.num_groups, -1))
        return grouped.mean(-1, keepdim=True).expand_as(grouped).flatten(-2)

    def scale_of(variance: Tensor) -> Tensor:
        return gain * torch.rsqrt(over_groups(variance) + norm.eps)

    if not weights.widens:
        y = _product(x.flatten(1, 2), weights.matrix).unflatten(1, x.shape[1:3])
        centred = y + (bias - over_groups(y.mean(2, keepdim=True) + bias))
        return torch.addcmul(shift, centred, scale_of((centred * centred).mean(2, keepdim=True)))
    centre = x.mean(2, keepdim=True)
    x = x - centre
    mean = centre @ matrix + bias
    offset = mean - over_groups(mean)
    within = ((x.mT @ x / x.shape[2]) @ matrix * matrix).sum(2, keepdim=True)
    scale = scale_of(within + offset.square())
    folded = torch.cat([matrix * scale, shift + offset * scale], dim=2)
    return nn.functional.pad(x, (0, 1), value=1) @ folded


def _product(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.squeeze(0) if len(weight) == 1 else product(x.expand(len(weight), -1, -1), weight)


class _Rectified(torch.autograd.Function):
    """ReLU. PyTorch's own would fill and add up a tensor of zeros for its second derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(y := x.relu())
        return y

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Tensor:
        return torch.ops.aten.threshold_backward.default(slope, ctx.saved_tensors[0].detach(), 0)
