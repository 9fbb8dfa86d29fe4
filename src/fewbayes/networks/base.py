"""A network that runs with a different set of weights for each entry of a batch.

An entry is one task, or one particle or sample of a task. Inputs are (entries, rows, *input_shape),
and weights are flat: (entries, size). Either may have one entry, which all then share.
"""

import copy
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from fewbayes.networks.masks import Masks
from fewbayes.networks.normalisation import Normaliser

# Weights tensor by tensor, each (entries, *its shape), in the order of `Network.names`.
Parts = Sequence[Tensor]
Weights = Mapping[str, Tensor]  # by the names of a module's parameters
ROW_GRADIENT_FLOATS = 2**22  # a budget of memory


class Network(nn.Module, ABC):
    """Runs `module`, an ordinary module of rows, whose trainable parameters are the weights.

    Attributes:
        names: The names of the module's trainable parameters. Tied ones come once.
        size: The number of weights.
        unused: Those of `names` that the outputs do not depend on. No loss can move them.
        normalises: Whether any layer uses the statistics of a batch.
        drops: Whether any layer has dropout.
        floats_per_row: About how many numbers a pass computes for one row.
        vmappable: Whether the module can run under `torch.func.vmap`.
    """

    normalises: bool
    drops: bool
    floats_per_row: int
    gives_logits = False
    vmappable = True
    unused: frozenset[str] = frozenset()

    def __init__(self, module: nn.Module, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__()
        self.module = module.eval()
        self.input_shape, self.output_shape = tuple(input_shape), tuple(output_shape)
        trainable = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self.names = list(trainable)
        self.shapes = [weight.shape for weight in trainable.values()]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.size = sum(self.sizes)

    @abstractmethod
    def run(
        self, x: Tensor, parts: Parts, normaliser: Normaliser, masks: Masks | None
    ) -> tuple[Tensor, Tensor]:
        """Outputs (entries, rows, *output_shape), and the statistics (entries, count) that were used."""

    def forward(
        self,
        x: Tensor,
        weights: Tensor | Parts | None = None,
        *,
        mask: Tensor | None = None,
        statistics: Tensor | None = None,
        masks: Masks | None = None,
    ) -> Tensor:
        """Outputs (entries, rows, *output_shape).

        Args:
            weights: By default, the module's own.
            mask: (entries, rows). Normalise by these rows of `x`, as a support set or minibatch is.
            statistics: Normalise by these, as queries are. With neither, by the running statistics.
            masks: Turns dropout on.
        """
        return self.run(x, self.parts(weights), Normaliser(mask, statistics), masks)[0]

    def statistics(self, x: Tensor, mask: Tensor, weights: Tensor | Parts | None = None) -> Tensor:
        """What the rows of `x` in `mask` normalise by, (entries, count); free if count is 0."""
        parts = self.parts(weights)
        if not self.normalises:
            return x.new_zeros(count_entries(x, parts), 0)
        return self.run(x, parts, Normaliser(mask), None)[1]

    def vjp(
        self, x: Tensor, weights: Tensor, mask: Tensor, masks: Masks | None = None
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Outputs, and a function from a loss's gradient in them to its gradient (entries, size).

        Call the function once. Both results are differentiable, unless gradients are turned off.
        """
        outputs, pull_back = self.vjp_by_part(x, self.parts(weights), mask, masks)
        return outputs, lambda slope: flattened(pull_back(slope))

    def vjp_by_part(
        self, x: Tensor, parts: Parts, mask: Tensor, masks: Masks | None
    ) -> tuple[Tensor, Callable[[Tensor], Parts]]:
        differentiable, entries = torch.is_grad_enabled(), count_entries(x, parts)
        with torch.enable_grad():
            tracked = (
                p if differentiable and p.requires_grad else p.detach().requires_grad_() for p in parts
            )
            own = [part.expand(entries, *part.shape[1:]) for part in tracked]
            outputs = self.run(x, own, Normaliser(mask), masks)[0]

        def pull_back(slope: Tensor) -> Parts:
            if not outputs.requires_grad:
                return [torch.zeros_like(part) for part in own]
            return torch.autograd.grad(
                outputs, own, slope, create_graph=differentiable, materialize_grads=True
            )

        return outputs if differentiable else outputs.detach(), pull_back

    @torch.no_grad()
    def squared_gradients(
        self, x: Tensor, weights: Tensor, mask: Tensor, slope_at: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The sum over rows of each row's own gradient, squared, (entries, size). It is a constant.

        `slope_at(outputs)` is the gradient in the outputs. Batch statistics are held fixed.
        """
        parts = self.parts(weights)
        outputs, statistics = self.run(x, parts, Normaliser(mask), None)
        slope, entries = slope_at(outputs), len(outputs)
        totals = [torch.zeros_like(part.expand(entries, *part.shape[1:])) for part in parts]
        at_once = max(1, ROW_GRADIENT_FLOATS // (entries * self.size))
        for first in range(0, x.shape[1], at_once):
            rows, slopes = x[:, first : first + at_once], slope[:, first : first + at_once]
            count = rows.shape[1]  # each row becomes an entry
            own = [part[:, None].expand(entries, count, *part.shape[1:]).flatten(0, 1) for part in parts]
            normaliser = Normaliser(None, statistics.repeat_interleave(count, 0))
            own = [part.detach().requires_grad_() for part in own]
            with torch.enable_grad():
                by_row = self.run(rows.flatten(0, 1)[:, None], own, normaliser, None)[0]
            gradients = torch.autograd.grad(
                by_row, own, slopes.flatten(0, 1)[:, None], materialize_grads=True
            )
            for total, gradient in zip(totals, gradients, strict=True):
                for row in gradient.unflatten(0, (entries, count)).unbind(1):
                    total.addcmul_(row, row)
        return flattened(totals)

    def parts(self, weights: Tensor | Parts | None = None) -> Parts:
        """Views of `weights`, or of the module's own, tensor by tensor."""
        if weights is None:
            own = ((name, self.module.get_parameter(name)[None]) for name in self.names)
            return [part.detach() if name in self.unused else part for name, part in own]
        if not isinstance(weights, Tensor):
            return weights
        pieces = weights.split_with_sizes(self.sizes, dim=1)
        return [piece.view(len(weights), *shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def weights(self) -> Tensor:
        """The module's own weights, (1, size). Gradients reach its parameters."""
        return flattened(self.parts())

    @property
    def used_size(self) -> int:
        return sum(size for name, size in zip(self.names, self.sizes, strict=True) if name not in self.unused)

    def where_used(self, weights: Tensor, otherwise: Tensor | float) -> Tensor:
        """`weights` (..., size), with `otherwise` in the places of unused layers."""
        if not self.unused:
            return weights
        used = torch.tensor([name not in self.unused for name in self.names])
        return torch.where(
            used.repeat_interleave(torch.tensor(self.sizes)).to(weights.device), weights, otherwise
        )

    @torch.no_grad()
    def fresh(self, count: int) -> Tensor:
        """`count` new initialisations (count, size), from the global generator: seed it first."""
        module, drawn = copy.deepcopy(self.module).cpu(), []
        for _ in range(count):
            with warnings.catch_warnings(action="ignore"):  # of layers with no inputs
                module.apply(_reset)
            drawn.append(flattened([module.get_parameter(name)[None] for name in self.names]))
        return torch.cat(drawn).to(self.weights().device)

    def shaped(self, raw: Tensor) -> Tensor:
        """The module's outputs (entries, rows, ...) in `output_shape`."""
        moved = raw.ndim > 3 and (*raw.shape[3:], raw.shape[2]) == self.output_shape
        if raw.shape[2:] == self.output_shape and not (moved and self.gives_logits):
            return raw
        if math.prod(raw.shape[2:]) != math.prod(self.output_shape):  # the log odds of two classes
            odds = raw.reshape(*raw.shape[:2], *self.output_shape[:-1])
            return torch.stack([torch.zeros_like(odds), odds], dim=-1)
        if moved:  # PyTorch's pixel maps have classes first
            return raw.movedim(2, -1)
        return raw.reshape(*raw.shape[:2], *self.output_shape)


def flattened(parts: Parts) -> Tensor:
    return torch.cat([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts], dim=1)


def count_entries(x: Tensor, parts: Parts) -> int:
    return max(x.shape[0], *(part.shape[0] for part in parts), 1) if parts else x.shape[0]


def start_at_zero(head: nn.Module) -> None:
    """Zero a last layer, now and in every `fresh` initialisation.

    Where class indices mean nothing, a random head is only noise. From zero, the first inner step
    compares queries with the examples' features, and meta-training gets going many times sooner.
    """
    vars(head)["starts_at_zero"] = True
    _reset(head)


def _reset(layer: nn.Module) -> None:
    if "starts_at_zero" in vars(layer):
        for weight in layer.parameters():
            nn.init.zeros_(weight)
        return
    for name in ("reset_parameters", "_reset_parameters"):  # attention has the second
        if hasattr(layer, name):
            getattr(layer, name)()
