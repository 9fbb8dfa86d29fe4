"""A pass through a network with Gaussian weights, by local reparameterisation (Kingma et al. 2015).

For input a, a dense layer's outputs are aμ + μ_b + ε√(a²v + v_b), with its own ε for each row and unit.
"""

from collections import Counter
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from fewbayes.core.randomness import Noise
from fewbayes.networks.base import Network, Parts
from fewbayes.networks.heads import layer_by_layer, layer_calls

VARIANCE_FLOOR = 1e-9  # the square root has an infinite gradient at zero


class LocallyNoisy:
    """Each row's outputs are distributed as under a sample of all the weights.

    The formula holds only for a weight that meets each row once. So convolutions, recurrent layers and
    layers that are tied or called twice get a sample of their weights, which the rows share.
    """

    def __init__(self, network: Network) -> None:
        self._network, module = layer_by_layer(network), network.module
        calls = layer_calls(network)
        times = Counter(name for name, _ in calls)
        holders = Counter(id(weight) for _, weight in module.named_parameters(remove_duplicate=False))
        place = {id(module.get_parameter(name)): index for index, name in enumerate(network.names)}
        self._local: dict[nn.Module, list[int]] = {}  # where each layer's weight and bias are among the parts
        for name, shape in calls:
            layer = module.get_submodule(name)
            own = [id(weight) for weight in layer.parameters()]
            once = times[name] == 1 and shape[:-1] == (3,) and all(holders[each] == 1 for each in own)
            if type(layer) is nn.Linear and once and all(each in place for each in own):
                self._local[layer] = [place[each] for each in own]
        self._sampled = sorted(set(place.values()).difference(*self._local.values()))

    def __call__(self, x: Tensor, means: Parts, variances: Parts, noise: Noise, statistics: Tensor) -> Tensor:
        """Outputs (1, rows, ...) for `x` (1, rows, ...). The parts have one entry."""
        parts = list(means)
        for index in self._sampled:
            mean = means[index]
            parts[index] = torch.addcmul(mean, variances[index].sqrt(), noise.normal(mean.shape, mean))
        with ExitStack() as hooks:
            for layer, places in self._local.items():
                perturb = partial(_perturbed, [variances[index].squeeze(0) for index in places], noise)
                hooks.enter_context(layer.register_forward_hook(perturb, prepend=True))
            return self._network(x, parts, statistics=statistics)


def _perturbed(variances: list[Tensor], noise: Noise, _: nn.Module, inputs: Parts, mean: Tensor) -> Tensor:
    weight, *bias = variances
    floor = bias[0] + VARIANCE_FLOOR if bias else weight.new_full((len(weight),), VARIANCE_FLOOR)
    std = nn.functional.linear(inputs[0] * inputs[0], weight, floor).sqrt()
    return torch.addcmul(mean, std, noise.normal((1, *mean.shape), mean)[0])
