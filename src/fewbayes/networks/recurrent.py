"""PyTorch's recurrent layers, unrolled: its fused kernels cannot take a weight per task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

# (the input's term, the hidden state's term, the state) -> the next state
RecurrentCell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def _lstm(given: Tensor, carried: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    admit, keep, candidate, emit = (given + carried).chunk(4, dim=-1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return [emit.sigmoid() * memory.tanh(), memory]


def _gru(given: Tensor, carried: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    new, old = given.chunk(3, dim=-1), carried.chunk(3, dim=-1)
    reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    return [(1 - keep) * (new[2] + reset * old[2]).tanh() + keep * state[0]]


CELLS: dict[Any, RecurrentCell] = {
    torch.lstm: _lstm,
    torch.gru: _gru,
    torch.rnn_tanh: lambda given, carried, _: [(given + carried).tanh()],
    torch.rnn_relu: lambda given, carried, _: [(given + carried).relu()],
}


@contextmanager
def unflattened(layers: Sequence[nn.RNNBase]) -> Iterator[None]:
    """On a GPU a layer packs new weights for cuDNN by their addresses, which under `vmap` they lack."""
    for layer in layers:
        vars(layer)["flatten_parameters"] = lambda: None
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["flatten_parameters"]


def unrolled(
    cell: RecurrentCell,
    drop: Callable[[Tensor, float], Tensor],
    x: Tensor,
    start: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    _training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """From `x` on, the arguments and results are those of `torch.lstm` and its kin."""
    starts = [start] if isinstance(start, Tensor) else start
    directions = 2 if bidirectional else 1
    each = len(weights) // (layers * directions)
    x = x.transpose(0, 1) if batch_first else x
    ends = []
    for layer in range(layers):
        x = drop(x, dropout) if layer else x
        sweeps = []
        for direction in range(directions):
            index = layer * directions + direction
            input_weight, hidden_weight, *rest = weights[index * each : (index + 1) * each]
            input_bias, hidden_bias = rest[:2] if has_biases else (None, None)
            state, outputs = [part[index] for part in starts], []
            order = -1 if direction else 1
            for given in linear(x, input_weight, input_bias).unbind()[::order]:
                state = cell(given, linear(state[0], hidden_weight, hidden_bias), state)
                if len(rest) % 2:  # an LSTM's projection
                    state[0] = linear(state[0], rest[-1])
                outputs.append(state[0])
            sweeps.append(torch.stack(outputs[::order]))
            ends.append(state)
        x = torch.cat(sweeps, dim=-1)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*ends, strict=True))
