"""Choosing the network for a problem: the user's module or a built-in one, run the fastest way."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem
from fewbayes.core.errors import InputError
from fewbayes.networks.any_module import AnyModule
from fewbayes.networks.base import Network, start_at_zero
from fewbayes.networks.blocks import blocks_of
from fewbayes.networks.built_in import convolutional, perceptron
from fewbayes.networks.calling import name_inputs
from fewbayes.networks.convolutional import Convolutional
from fewbayes.networks.dense import Dense
from fewbayes.networks.probing import blamed_on_module, made_up_rows, probe

DENSE_WIDTHS = (64, 64)  # a judgement, which the setting `hidden` overrides
CONVOLUTION_WIDTHS = (64, 64, 64, 64)  # the usual network for few-shot images, as MAML has for Omniglot


def build_network(
    problem: Problem,
    module: nn.Module | None = None,
    hidden: Sequence[int] | None = None,
    dropout: float = 0,
    output_shape: Sequence[int] | None = None,
    smooth: bool = False,
) -> Network:
    """A network whose outputs are by default the target, or the logits of its classes on a last axis.

    It runs a copy of `module`, or else a built-in network of `hidden` widths with `dropout`.
    """
    if output_shape is None:
        output_shape = (*problem.target_shape, problem.classes) if problem.classes else problem.target_shape
    if module is None:
        module = _built_in(problem, hidden, math.prod(output_shape), dropout, smooth)
        if problem.new_classes:
            start_at_zero(module.get_submodule("head"))
    else:
        module = private_copy(module, problem)
    network = as_network(module, problem.input_shape, problem.dtype, output_shape, bool(problem.classes))
    if not network.size:
        raise InputError("The network has nothing to learn; leave requires_grad on for at least one layer.")
    return network


def build_features(
    problem: Problem,
    module: nn.Module | None = None,
    hidden: Sequence[int] | None = None,
    dropout: float = 0,
    smooth: bool = False,
) -> Network:
    """A network whose outputs are a vector of any width: a built-in one with no last layer, or `module`."""
    module = (
        _built_in(problem, hidden, None, dropout, smooth) if module is None else private_copy(module, problem)
    )
    return as_network(module, problem.input_shape, problem.dtype)


def split_last_layer(network: Network) -> tuple[Network, Network, str]:
    """Copies of the network's body and of its last linear layer, and the name of that layer."""
    module, dtype = copy.deepcopy(network.module), network.weights().dtype
    x = made_up_rows(module, network.input_shape, dtype)
    called: list[tuple[nn.Module, Tensor]] = []
    linear: dict[nn.Module, str] = {
        layer: name for name, layer in module.named_modules() if type(layer) is nn.Linear
    }
    hooks = [
        layer.register_forward_hook(lambda own, _, y: called.append((own, y.clone()))) for layer in linear
    ]
    with torch.no_grad(), torch.device(x.device):
        outputs = AnyModule(module, probe(module, network.input_shape, dtype), network.output_shape)(x[None])
    for hook in hooks:
        hook.remove()
    last, raw = called[-1] if called else (module, x[:0])
    ends_so = raw.ndim == 2 and len(raw) == len(x) and raw[0].numel() <= outputs[0, 0].numel()
    with blamed_on_module(message := "To treat its last layer apart, the network must end in an nn.Linear."):
        ends_so = ends_so and torch.allclose(network.shaped(raw[None]), outputs)
    if not ends_so:
        raise InputError(f"{message} Take off whatever follows that layer, or use all layers.")
    if last is module:
        module = nn.Identity()
    else:
        module.set_submodule(linear[last], nn.Identity())
    with blamed_on_module(message):
        body = as_network(module, network.input_shape, dtype)
    return body, as_network(last, body.output_shape, dtype, network.output_shape, logits=True), linear[last]


def with_further_outputs(network: Network, count: int) -> tuple[Network, str]:
    """A copy of a network of one output, whose last layer has `count` more, and the name of that layer."""
    module, dtype, place = (
        copy.deepcopy(network.module),
        network.weights().dtype,
        split_last_layer(network)[2],
    )
    last: Any = module.get_submodule(place)
    if not last.weight.requires_grad:
        raise InputError("To be solved exactly, the network's last layer must not be frozen.")
    own = {name: weight.detach() for name, weight in last.named_parameters()}
    last.out_features += count
    with warnings.catch_warnings(action="ignore"):  # of a layer with no inputs
        further = nn.Linear(last.in_features, count, dtype=dtype)
    for name, weight in own.items():
        setattr(last, name, nn.Parameter(torch.cat([weight, further.get_parameter(name).detach()])))
    return as_network(module, network.input_shape, dtype, (1 + count,)), place


def as_network(
    module: nn.Module,
    input_shape: Sequence[int],
    dtype: torch.dtype,
    output_shape: Sequence[int] | None = None,
    logits: bool = False,
) -> Network:
    """Run `module` itself, not a copy. With no `output_shape`, its outputs are flattened to a vector."""
    observed = probe(module, input_shape, dtype)
    if output_shape is None:
        output_shape = (math.prod(observed.output_shape),)
    else:
        _check_outputs(observed.output_shape, tuple(output_shape), logits)
    if Dense.suits(module, input_shape):
        return Dense(module, input_shape, output_shape)
    if (blocks := blocks_of(module, input_shape)) is not None:
        return Convolutional(module, blocks, input_shape, output_shape)
    network = AnyModule(module, observed, output_shape)
    network.gives_logits = logits
    x = made_up_rows(module, input_shape, dtype)
    if network.size:
        unbatchable = (
            "The network must run under torch.func.vmap: no .item(), no branch on a tensor's value, "
            "no packed sequences and no writing to its buffers."
        )
        with torch.no_grad(), torch.device(x.device), blamed_on_module(unbatchable):
            network(x[None], network.weights().expand(2, -1))
        network.unused = _unused(network, x)
    return network


@torch.enable_grad()
def _unused(network: Network, x: Tensor) -> frozenset[str]:
    parts = [part.detach().requires_grad_() for part in network.parts()]
    total = network(x[None], parts).sum()
    gradients = (
        torch.autograd.grad(total, parts, allow_unused=True) if total.requires_grad else [None] * len(parts)
    )
    return frozenset(name for name, each in zip(network.names, gradients, strict=True) if each is None)


def _check_outputs(observed: tuple[int, ...], wanted: tuple[int, ...], logits: bool) -> None:
    def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(length for length in shape if length != 1)

    accepted = [wanted, (math.prod(wanted),), (*wanted[-1:], *wanted[:-1])]
    if logits and wanted[-1:] == (2,):
        accepted.append(wanted[:-1])
    if squeezed(observed) not in map(squeezed, accepted):
        given, needed = (", ".join(["rows", *map(str, shape)]) for shape in (observed, wanted or (1,)))
        meaning = "one logit for each class" if logits else "the shape of the target"
        raise InputError(f"The network returns shape ({given}); it must return ({needed}): {meaning}.")


def _built_in(
    problem: Problem, hidden: Sequence[int] | None, outputs: int | None, dropout: float, smooth: bool
) -> nn.Module:
    shape = problem.input_shape
    if len(shape) == 1:
        module = perceptron(shape[0], DENSE_WIDTHS if hidden is None else hidden, outputs, dropout, smooth)
    elif len(shape) in (2, 3):
        module = convolutional(shape, CONVOLUTION_WIDTHS if hidden is None else hidden, outputs, dropout)
    else:
        raise InputError(
            f"No built-in network takes rows of shape {shape}. Give each row as a vector, as "
            "(height, width) or as (channels, height, width), or pass your own module as network=."
        )
    return module.to(problem.dtype)


def private_copy(module: nn.Module, problem: Problem) -> nn.Module:
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError("The network has lazy layers with no weights yet; call it once on some rows first.")
    with torch.device("cpu"), blamed_on_module("The network must be one that copy.deepcopy can copy."):
        module = copy.deepcopy(module).to("cpu", problem.dtype)
    name_inputs(module, problem.fields)
    for layer in module.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.register_forward_pre_hook(_whole_tokens)
    return module


def _whole_tokens(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Rows arrive as floats, whatever the user gave."""
    return (*(tokens.long() for tokens in inputs[:1]), *inputs[1:])
