"""Monte Carlo dropout (Gal and Ghahramani 2016): predict by the mixture over a fixed set of masks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Noise
from fewbayes.methods.base import Context, State
from fewbayes.methods.one_task import first_state, ordered_rows
from fewbayes.methods.settings import within
from fewbayes.methods.single_task.network_mixture import MOST_HELD_OUT, MixtureModel, NetworkMixture
from fewbayes.networks.base import Network
from fewbayes.networks.masks import Masks

_FLOATS_PER_ROW = 2**18  # a budget of memory for the masks that run together


@dataclass(frozen=True, kw_only=True)
class Dropout(NetworkMixture):
    """One network, trained with dropout and predicting with it. It may give a class for each pixel.

    Attributes:
        trained: `network` is trained already, and `adapt` keeps its weights, as under `Laplace`.
        dropout: The rate in the built-in network. Your own network brings its own dropout layers.
        samples: The number of masks. Each is one whole function, the same for every row.
    """

    name = "dropout"

    trained: bool = False
    dropout: float = within(0.1, 0.001, 0.95)
    samples: int = within(50, 1, 100_000)

    def _build(self, problem: Problem) -> "DropoutModel":
        return DropoutModel(self, problem)


class DropoutModel(MixtureModel):
    method: Dropout

    def __init__(self, method: Dropout, problem: Problem) -> None:
        network = method._built(problem, method.dropout)
        if not network.drops:
            remedy = "Give it a hidden layer" if method.network is None else "Add nn.Dropout layers to it"
            raise InputError(f"The network has no dropout, so all its samples would agree. {remedy}.")
        super().__init__(method, problem, network)
        self._together = max(1, min(method.samples, _FLOATS_PER_ROW // network.floats_per_row))

    def start(self, network: Network, seed: int) -> Tensor:
        return network.weights().detach()

    def adapt(self, examples: Rows, context: Context) -> State:
        if not self.method.trained:
            return super().adapt(examples, context)
        x, y = ordered_rows(examples)
        state = first_state(context, x) | {"weights": self.start(self.network, 0)}
        rows = torch.arange(len(x), device=x.device)[None]
        return self.completed(state, x, y, rows, rows[:, :: 1 + len(x) // MOST_HELD_OUT], context)

    def sampled(self, network: Network, state: State, x: Tensor) -> Tensor:
        # Masks depend on the sample's number and not on the rows, so any rows meet the same functions.
        samples, parts = self.method.samples, []
        for first in range(0, samples, self._together):
            rows = x.expand(min(self._together, samples - first), *x.shape[1:])
            masks = Masks(Noise(int(state["seed"]), first))
            parts.append(network(rows, state["weights"], statistics=state.get("statistics"), masks=masks))
        return torch.cat(parts)[None]

    def rows_at_once(self, state: State) -> int:
        return self.rows_for(self.method.samples, self._together)
