"""Where an inner loop starts: one network's weights, or several particles."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem
from fewbayes.core.errors import InputError
from fewbayes.methods.exact_rank import EXACT_RANK, exact_rank
from fewbayes.methods.gradient.own_likelihood import output_shape
from fewbayes.methods.gradient.settings import GradientMethod
from fewbayes.networks.base import Network
from fewbayes.networks.building import build_network, split_last_layer, with_further_outputs

# Identical particles never separate, and not every layer can be initialised afresh, so noise is added.
JITTER = 0.01


class Initialisation(NamedTuple):
    network: Network  # the layers that adapt
    body: Network | None = None  # layers before those, which all tasks share
    other_particles: nn.Parameter | None = None  # (particles − 1, size); the first is the network's own
    place: str = ""  # the name of `network` within the whole module, where there is a body
    exact_layer: str | None = None  # the name within the whole module of a last layer that is solved exactly

    @classmethod
    def point(cls, method: GradientMethod, problem: Problem, dropout: float = 0) -> "Initialisation":
        hidden = (method.hidden,) if isinstance(method.hidden, int) else method.hidden
        shape = (
            None if method.likelihood is None else output_shape(method.likelihood, method.network, problem)
        )
        usual = EXACT_RANK if method.inner_lr is None and method.inner_steps else 0
        if not (rank := exact_rank(method, method.exact_rank, problem, usual)):
            return cls(build_network(problem, method.network, hidden, dropout, shape))
        network = build_network(problem, method.network, hidden, dropout, smooth=True)
        try:
            wider, place = with_further_outputs(network, rank)
        except InputError:
            if method.exact_rank:
                raise
            return cls(network)
        # By default a linear model keeps its steps, since it has no features for them to move instead.
        has_features = any(name.rpartition(".")[0] != place for name in network.names)
        return cls(wider, exact_layer=place) if has_features or method.exact_rank else cls(network)

    def as_particles(self, count: int, last_layer: bool) -> "Initialisation":
        body, network, place = None, self.network, ""
        if last_layer:
            body, network, place = split_last_layer(network)
            network.floats_per_row += body.floats_per_row // count
        fresh = network.fresh(count)[1:]
        return Initialisation(network, body, nn.Parameter(jittered(fresh)), place, self.exact_layer)


def jittered(weights: Tensor) -> Tensor:
    """The weights plus noise from the global generator, which the caller must seed."""
    return weights + JITTER * torch.randn(weights.shape, dtype=weights.dtype).to(weights.device)
