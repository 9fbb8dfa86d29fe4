"""A network whose output layer exists once for each head, and widens as classes appear."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import seeded_globally
from fewbayes.networks.any_module import AnyModule
from fewbayes.networks.base import Network, Weights
from fewbayes.networks.building import as_network, build_features, build_network
from fewbayes.networks.probing import blamed_on_module, made_up_rows, probe


def first_network(problem: Problem, module: nn.Module | None, hidden: tuple[int, ...] | None) -> Network:
    """The network for the first rows. It has two logits or more for classes, and may have spare ones."""
    if problem.kind == "regression":
        return build_network(problem, module, hidden)
    width = max(problem.classes, 2)
    if module is not None and not problem.target_shape:
        width = max(build_features(problem, module).output_shape[0], 2)
    return build_network(replace(problem, classes=width), module, hidden)


def layer_by_layer(network: Network) -> AnyModule:
    """The same network, run in a way that calls its layers, so that hooks on them fire."""
    if isinstance(network, AnyModule):
        return network
    observed = probe(network.module, network.input_shape, network.weights().dtype)
    return AnyModule(network.module, observed, network.output_shape)


def layer_calls(network: Network) -> list[tuple[str, tuple[int, ...]]]:
    """The name and input shape of each layer with weights that a pass over three rows calls, in order."""
    calls: list[tuple[str, tuple[int, ...]]] = []
    owners = {network.module.get_submodule(o): o for o in (name.rpartition(".")[0] for name in network.names)}

    def record(layer: nn.Module, inputs: tuple[object, ...]) -> None:
        calls.append((owners[layer], tuple(getattr(inputs[0], "shape", ())) if inputs else ()))

    x, runner = (
        made_up_rows(network.module, network.input_shape, network.weights().dtype),
        layer_by_layer(network),
    )
    with torch.no_grad(), ExitStack() as hooks:
        for layer in owners:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        runner(x[None])
    return calls


@dataclass(frozen=True)
class OutputHead:
    """One head on the shared body: the network to run, and where a state keeps values for its weights.

    The output layer is the last one called that has weights to learn. A name that is none of the
    network's, such as the noise, belongs to the head too.
    """

    network: Network
    shared: frozenset[str]
    number: int
    classes: int  # 0 for regression; the network may have more logits

    @classmethod
    def of(cls, network: Network, number: int, classes: int) -> "OutputHead":
        calls = layer_calls(network)
        last = calls[-1][0] if calls else ""
        if classes and classes > network.output_shape[-1]:
            network = _widened(network, last, classes)
        shared = frozenset(name for name in network.names if name.rpartition(".")[0] != last)
        return cls(network, shared, number, classes)

    def initial(self) -> dict[str, Tensor]:
        return {name: self.network.module.get_parameter(name).detach() for name in self.network.names}

    def stored(self, field: str, values: Weights) -> dict[str, Tensor]:
        return {self._key(field, name): value.clone() for name, value in values.items()}

    def recalled(self, state: Weights, field: str, unseen: Weights) -> dict[str, Tensor]:
        """The stored values, with those of `unseen` for a new head and for new classes."""
        values = {name: value.clone() for name, value in unseen.items()}
        for name, value in values.items():
            if (known := state.get(self._key(field, name))) is not None:
                value[tuple(map(slice, known.shape))] = known
        return values

    def in_use(self, outputs: Tensor, fewest: int = 1) -> Tensor:
        """Without the logits of classes that have not appeared."""
        return outputs[..., : max(self.classes, fewest)] if self.classes else outputs

    def _key(self, field: str, name: str) -> str:
        return f"{field}.body.{name}" if name in self.shared else f"{field}.head{self.number}.{name}"


def _widened(network: Network, name: str, classes: int) -> Network:
    module, width = copy.deepcopy(network.module), network.output_shape[-1]
    old = module.get_submodule(name)
    message = (
        f"The rows have {classes} classes, and the network has outputs for {width}. Give it one output for "
        "each class that will appear, or end it in an nn.Linear with one output a class, which can grow."
    )
    if type(old) is not nn.Linear or network.output_shape != (old.out_features,):
        raise InputError(message)
    with seeded_globally(classes), torch.device("cpu"):
        new = nn.Linear(old.in_features, classes, old.bias is not None).to(old.weight)
    with torch.no_grad():
        for wide, narrow in zip(new.parameters(), old.parameters(), strict=True):
            wide[:width] = narrow
            wide.requires_grad_(narrow.requires_grad)
    if name:
        module.set_submodule(name, new)
    with blamed_on_module(message):
        return as_network(module if name else new, network.input_shape, old.weight.dtype, (classes,))
