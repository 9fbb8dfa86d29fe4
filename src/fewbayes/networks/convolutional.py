"""The built-in convolutional network as batched matrix products, on channels-last images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fewbayes.networks.affine import Matrix
from fewbayes.networks.base import Network, Parts, count_entries
from fewbayes.networks.built_in import Blocks
from fewbayes.networks.masks import Masks
from fewbayes.networks.normalisation import Normaliser
from fewbayes.networks.patches import patches
from fewbayes.networks.products import product


class Convolutional(Network):
    def __init__(self, module: Blocks, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(module, input_shape, output_shape)
        self._norms = [layer for layer in module if isinstance(layer, nn.BatchNorm2d)]
        self._pooled = getattr(getattr(module, "pool", None), "output_size", None)
        self._dropout = max((layer.p for layer in module if isinstance(layer, nn.Dropout)), default=0)
        self.normalises, self.drops = bool(self._norms), self._dropout > 0
        channels, height, width = (1, *input_shape)[-3:]
        self.floats_per_row = math.prod(input_shape)
        for norm in self._norms:
            height, width = math.ceil(height / 2), math.ceil(width / 2)
            self.floats_per_row += height * width * (9 * channels + 3 * norm.num_features)
            channels = norm.num_features

    def parts(self, weights: Tensor | Parts | None = None) -> Parts:
        """Kernels are laid out as patches are, and gradient steps then keep them so."""
        parts = super().parts(weights)
        return [p.movedim(2, -1).contiguous().movedim(-1, 2) if p.ndim == 5 else p for p in parts]

    def run(
        self, x: Tensor, parts: Parts, normaliser: Normaliser, masks: Masks | None
    ) -> tuple[Tensor, Tensor]:
        entries = count_entries(x, parts)
        x = x[..., None] if len(self.input_shape) == 2 else x.movedim(2, -1)
        for block, norm in enumerate(self._norms):
            x = _block(patches(x), norm, normaliser, *parts[3 * block : 3 * block + 3])
            if masks and self.drops:
                shape = (x.shape[1] if masks.per_row else 1, x.shape[4], *x.shape[2:4])
                x = x * masks.draw(entries, shape, self._dropout, x).movedim(2, -1)
        x = x.movedim(-1, 2)
        if self._pooled:
            x = nn.functional.adaptive_avg_pool2d(x.flatten(0, 1), self._pooled).unflatten(0, x.shape[:2])
        x, head = x.flatten(2).expand(entries, -1, -1), parts[3 * len(self._norms) :]
        return self.shaped(Matrix.of(*head)(x) if head else x), normaliser.used(x.new_zeros(entries, 0))


def _block(
    windows: Tensor, norm: nn.BatchNorm2d, normaliser: Normaliser, kernel: Tensor, gain: Tensor, bias: Tensor
) -> Tensor:
    """Convolution, batch norm and ReLU, from patches (entries, rows, height, width, 9 × channels)."""
    weight, x = kernel.movedim(2, -1).flatten(2).mT, windows.flatten(1, 3)
    running = norm.running_mean, norm.running_var
    if 2 * weight.shape[1] <= weight.shape[2]:
        # Patches are smaller than what they give, as in a first layer: so measure them instead, and
        # fold the normalisation into the weights. That saves most passes over the largest activation.
        mean, variance = normaliser.moments(x, *running, through=weight)
        scale = (gain * torch.rsqrt(variance + norm.eps))[:, None]
        folded = torch.cat([weight * scale, bias[:, None] - mean[..., None, :] * scale], dim=1)
        y = _product(nn.functional.pad(x, (0, 1), value=1), folded)
    else:
        centred, variance = normaliser.centred(_product(x, weight), *running)
        y = torch.addcmul(bias[:, None], centred, (gain * torch.rsqrt(variance + norm.eps))[:, None])
    return _Rectified.apply(y).unflatten(1, windows.shape[1:4])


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
