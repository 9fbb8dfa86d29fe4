"""Where an inner loop starts: one network's weights, or several particles."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem
from fewbayes.methods.gradient.own_likelihood import output_shape
from fewbayes.methods.gradient.settings import GradientMethod
from fewbayes.networks.base import Network
from fewbayes.networks.building import build_network, split_last_layer

# Identical particles never separate, and not every layer can be initialised afresh, so noise is added.
JITTER = 0.01


class Initialisation(NamedTuple):
    network: Network  # the layers that adapt
    body: Network | None = None  # layers before those, which all tasks share
    other_particles: nn.Parameter | None = None  # (particles − 1, size); the first is the network's own
    place: str = ""  # the name of `network` within the whole module, where there is a body

    @classmethod
    def point(cls, method: GradientMethod, problem: Problem, dropout: float = 0) -> "Initialisation":
        hidden = (method.hidden,) if isinstance(method.hidden, int) else method.hidden
        shape = (
            None if method.likelihood is None else output_shape(method.likelihood, method.network, problem)
        )
        return cls(build_network(problem, method.network, hidden, dropout, shape))

    def as_particles(self, count: int, last_layer: bool) -> "Initialisation":
        body, network, place = None, self.network, ""
        if last_layer:
            body, network, place = split_last_layer(network)
            network.floats_per_row += body.floats_per_row // count
        fresh = network.fresh(count)[1:]
        return Initialisation(network, body, nn.Parameter(jittered(fresh)), place)


def jittered(weights: Tensor) -> Tensor:
    """The weights plus noise from the global generator, which the caller must seed."""
    return weights + JITTER * torch.randn(weights.shape, dtype=weights.dtype).to(weights.device)
