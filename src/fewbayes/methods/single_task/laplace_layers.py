"""The part of a network that Laplace is uncertain about: all of it, or its last layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.inference.curvature.gauss_newton import WIDEST
from fewbayes.inference.curvature.jacobians import Directions, Functional, Jacobian
from fewbayes.methods.single_task.linear_classifier import class_logits
from fewbayes.networks.base import Weights
from fewbayes.networks.heads import OutputHead, layer_by_layer

LAST = "last_layer"
_INPUTS_AT_ONCE = 2**17  # a budget of memory, in numbers of the rows that go through the network together


@dataclass(frozen=True)
class AllLayers:
    function: Functional
    weights: Weights
    hooked: list[str]
    is_solvable = False

    def uncertain(self) -> Weights:
        return self.weights

    def whole(self, uncertain: Weights) -> Weights:
        return uncertain

    def inputs(self, x: Tensor) -> Tensor:
        return x

    def outputs(self, uncertain: Weights, inputs: Tensor) -> Tensor:
        return self.function.forward(uncertain, inputs)

    def linearised(
        self, uncertain: Weights, inputs: Tensor, directions: Directions
    ) -> tuple[Tensor, dict[str, Jacobian]]:
        return self.function.linearised(uncertain, self.hooked, inputs, directions)


@dataclass(frozen=True)
class LastLayer:
    """A linear model of the features that reach that layer. Its bias is one more column of its weights."""

    function: Functional
    weights: Weights
    names: list[str]  # of the layer's weight, then of its bias if it has one
    classes: int

    @classmethod
    def of(cls, function: Functional, weights: Weights, x: Tensor, classes: int) -> "LastLayer | None":
        """None unless the network ends in a linear layer that is among the `weights`."""
        x = x[:3].detach()
        if last := function.last_layer(weights, x):
            layer, _, raw = last
            names = [name for name, _ in function.module.get_submodule(layer).named_parameters(layer)]
            if (
                raw.ndim == 2
                and set(names) <= set(weights)
                and _same(raw, function.forward(weights, x), classes)
            ):
                return cls(function, weights, names, classes)
        return None

    @property
    def is_solvable(self) -> bool:
        """Whether the posterior is exactly Gaussian, and small enough to be solved for."""
        return not self.classes and self.uncertain()[LAST].numel() <= WIDEST

    def uncertain(self) -> Weights:
        return {LAST: torch.column_stack([self.weights[name] for name in self.names])}

    def whole(self, uncertain: Weights) -> Weights:
        matrix, width = uncertain[LAST], self.weights[self.names[0]].shape[1]
        own = zip(self.names, [matrix[:, :width], matrix[:, -1]], strict=False)
        return {**self.weights, **{name: part.to(self.weights[name]).contiguous() for name, part in own}}

    def inputs(self, x: Tensor) -> Tensor:
        parts = x.split(max(16, _INPUTS_AT_ONCE // max(64, x[0].numel())))
        calls = [self.function.last_layer(self.weights, part) for part in parts]
        features = torch.cat([call[1] for call in calls if call])
        return torch.nn.functional.pad(features, (0, len(self.names) - 1), value=1)

    def outputs(self, uncertain: Weights, inputs: Tensor) -> Tensor:
        return self._read(inputs @ uncertain[LAST].T)

    def linearised(
        self, uncertain: Weights, inputs: Tensor, directions: Directions
    ) -> tuple[Tensor, dict[str, Jacobian]]:
        outputs = self.outputs(uncertain, inputs)
        reading = self._read(torch.eye(len(uncertain[LAST])).to(inputs))
        return outputs, {LAST: Jacobian((directions(outputs) @ reading.T)[:, :, None], inputs[:, None])}

    def _read(self, raw: Tensor) -> Tensor:
        return class_logits(raw, self.classes) if self.classes else raw


def _same(raw: Tensor, outputs: Tensor, classes: int) -> bool:
    if classes:  # a closing log-softmax changes nothing
        raw, outputs = class_logits(raw, classes).log_softmax(1), outputs.log_softmax(1)
    return raw.shape == outputs.shape and torch.allclose(raw, outputs, rtol=1e-3, atol=1e-4)


Layers = AllLayers | LastLayer


def function_of(head: OutputHead, statistics: Tensor | None) -> Functional:
    """The network, giving one number or the logits of the classes so far."""
    runner = layer_by_layer(head.network)

    def forward(weights: Weights, rows: Tensor) -> Tensor:
        outputs = runner(rows[None], parts_of(head, weights), statistics=statistics)[0]
        return head.in_use(outputs) if head.classes else outputs[:, None]

    return Functional(runner.module, forward, runner.vmappable)


def parts_of(head: OutputHead, weights: Weights) -> list[Tensor]:
    return [weights[name][None] for name in head.network.names]
