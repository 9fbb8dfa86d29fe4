"""What `vi`, `vcl` and `ewc` share: a network with heads, trained on one batch of rows after another."""

from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.base import Context, Model, State
from fewbayes.methods.one_task import OneTaskNetwork, batch_statistics, ordered_rows
from fewbayes.networks.heads import OutputHead, first_network
from fewbayes.training.run import Run

# Deeper mean-field networks prune more of themselves, and underfit small tables.
DENSE_WIDTHS = (64,)
CONVOLUTION_WIDTHS = (32, 32)
_FLOATS_AT_ONCE = 2**23  # a budget of memory


class HeadedModel(Model):
    """Adapting is the first update. The state's `head` is the one that predicts.

    Batch norm keeps the statistics that the first rows have under the network's initial weights, so that
    a weight means the same in every later batch.
    """

    def __init__(self, method: OneTaskNetwork, problem: Problem, noise: float | None) -> None:
        super().__init__(problem)
        hidden = method.hidden
        if hidden is None:
            hidden = DENSE_WIDTHS if len(problem.input_shape) == 1 else CONVOLUTION_WIDTHS
        self.network = first_network(problem, method.network, hidden)
        self._learns_noise = problem.kind == "regression" and noise is None

    @abstractmethod
    def _learn(self, state: State, head: OutputHead, x: Tensor, y: Tensor, run: Run) -> State:
        """The entries of `state` that these rows add or change."""

    def adapt(self, examples: Rows, context: Context) -> State:
        return self.update(self._first_state(examples, context), examples, context)

    def _first_state(self, examples: Rows, context: Context) -> State:
        x = ordered_rows(examples)[0]
        statistics = batch_statistics(self.network, x, self.network.weights().detach())
        return {"statistics": statistics, "seed": _count(context.run.seed, x), "batches": _count(0, x)}

    def update(self, state: State, examples: Rows, context: Context) -> State:
        x, y = ordered_rows(examples)
        seed = numpy_generator(context.run.seed, Stream.SPLIT, int(state["batches"])).integers(2**31)
        state = self.at_head(state, context.head) | {
            "batches": state["batches"] + 1,
            f"classes.head{context.head}": _count(context.classes, x),
        }
        return state | self._learn(state, self._head(state), x, y, replace(context.run, seed=int(seed)))

    def at_head(self, state: State, head: int) -> State:
        return state | {"head": _count(head, state["seed"])}

    def _head(self, state: State) -> OutputHead:
        number = int(state["head"])
        return OutputHead.of(self.network, number, int(state[f"classes.head{number}"]))

    def _mixture(self, outputs: Tensor, noise: Tensor) -> Predictive:
        """An equal mixture of functions (components, rows, ...). Classes ignore the `noise` variance."""
        if self.problem.kind == "classification":
            return Categoricals.of_samples(outputs[None])
        return Gaussians.of_samples(outputs[None], noise)

    def rows_at_once(self, state: State) -> int:
        return max(16, min(4096, _FLOATS_AT_ONCE // max(self.network.floats_per_row, 1)))


def _count(value: int, like: Tensor) -> Tensor:
    return torch.tensor(value, device=like.device)
