"""Each row's derivatives of a network's outputs by its weights, kept as small factors.

A dense or convolutional layer's derivative is Σₜ δₜaₜᵀ over the places t where it is applied, with a its
input and δ the derivative by its output. Hooks capture both; any other weight is differentiated row by row.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.networks.base import Weights

_Captured = dict[str, list[tuple[Tensor, Tensor]]]


class Jacobian(NamedTuple):
    """Derivatives by one weight, read as a matrix (out, in): Σₜ outer[k, n, t] ⊗ inner[n, t]."""

    outer: Tensor  # (directions, rows, places, out)
    inner: Tensor  # (rows, places, in)

    @classmethod
    def of_gradients(cls, gradients: Tensor) -> "Jacobian":
        """From whole gradients (directions, rows, size), as a matrix of one column."""
        return cls(gradients[:, :, None], gradients.new_ones(gradients.shape[1], 1, 1))

    @property
    def shape(self) -> tuple[int, int]:
        return self.outer.shape[-1], self.inner.shape[-1]

    def dense(self) -> Tensor:
        """The derivatives in full, (directions, rows, out, in)."""
        return self.outer.mT @ self.inner

    def squares(self) -> Tensor:
        """The squared derivatives, summed over directions and rows: (out, in)."""
        if self.inner.shape[1] == 1:
            return self.outer.square().sum(0)[:, 0].T @ self.inner[:, 0].square()
        return torch.stack([(outer.mT @ self.inner).square().sum(0) for outer in self.outer]).sum(0)

    def tangent_kernel(self) -> Tensor:
        """The inner products (rows, rows) of the rows' derivatives in the first direction, in float64."""
        if self.inner.shape[1] == 1:
            outer, inner = self.outer[0, :, 0].double(), self.inner[:, 0].double()
            return (outer @ outer.T) * (inner @ inner.T)
        derivatives = self.dense()[0].flatten(1).double()
        return derivatives @ derivatives.T

    def variance(self, variances: Tensor) -> Tensor:
        """The variances (rows, directions), for independent weights with `variances` (out, in)."""
        if self.inner.shape[1] == 1:
            return (self.outer[:, :, 0].square() * (self.inner[:, 0].square() @ variances.T)).sum(2).T
        return torch.stack([((o.mT @ self.inner).square() * variances).sum((1, 2)) for o in self.outer], 1)

    def along(self, steps: Tensor) -> Tensor:
        """The change (samples, rows, directions) that `steps` (samples, out, in) of the weight make."""
        if self.inner.shape[1] == 1:
            moved = torch.einsum("ni,soi->nso", self.inner[:, 0], steps)
            return torch.einsum("nso,kno->snk", moved, self.outer[:, :, 0])
        return torch.stack([steps.flatten(1) @ (o.mT @ self.inner).flatten(1).T for o in self.outer], 2)


# From outputs (rows, outputs), the combinations of them to differentiate: (directions, rows, outputs).
Directions = Callable[[Tensor], Tensor]
Linearised = Callable[[Tensor, Directions], tuple[Tensor, dict[str, Jacobian]]]


@dataclass(frozen=True)
class Functional:
    """A network as a function of its weights. Rows must not affect each other."""

    module: nn.Module  # the weights are named as its parameters are, and `forward` calls its layers
    forward: Callable[[Weights, Tensor], Tensor]  # (rows, ...) -> (rows, outputs)
    vmappable: bool = True

    def hookable(self, weights: Weights, x: Tensor) -> list[str]:
        """The weights whose hooks give the right derivative for one row among three.

        That rules out tied weights, weights used outside their layer, and layers whose rows are not first.
        """
        probe = x[torch.arange(3) % len(x)].detach()
        leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        with torch.enable_grad(), self._hooking(weights) as captured:
            outputs = self.forward(leaves, probe)
            direction = torch.zeros_like(outputs)
            direction[0] = torch.arange(outputs.shape[1]).add(1).sqrt()
            jacobians = self._from_hooks(weights, captured, outputs, direction[None], False)
            truths = torch.autograd.grad(outputs, list(leaves.values()), direction, materialize_grads=True)
        return [
            name
            for name, truth in zip(leaves, truths, strict=True)
            if name in jacobians and _agree(jacobians[name].dense()[0, 0], truth)
        ]

    def last_layer(self, weights: Weights, x: Tensor) -> tuple[str, Tensor, Tensor] | None:
        """The name, inputs and outputs of the dense layer that is called last, if there is one."""
        with self._hooking([name for name, _ in self.module.named_parameters()]) as captured:
            self.forward(weights, x)
        dense = [name for name in captured if isinstance(self.module.get_submodule(name), nn.Linear)]
        return (dense[-1], *captured[dense[-1]][-1]) if dense else None

    def linearised(
        self, weights: Weights, hooked: Collection[str], x: Tensor, directions: Directions
    ) -> tuple[Tensor, dict[str, Jacobian]]:
        """Outputs and every weight's jacobian, both differentiable by `x`."""
        keep_graph = x.requires_grad and torch.is_grad_enabled()
        with torch.enable_grad(), self._hooking(hooked) as captured:
            outputs = self.forward(weights, x)
            chosen = directions(outputs.detach())
            jacobians = self._from_hooks(hooked, captured, outputs, chosen, keep_graph)
        if others := {name: weight for name, weight in weights.items() if name not in hooked}:
            jacobians |= self._row_by_row(weights, others, x, chosen)
        return outputs if keep_graph else outputs.detach(), {name: jacobians[name] for name in weights}

    @contextmanager
    def _hooking(self, names: Collection[str]) -> Iterator[_Captured]:
        """Collect the inputs and outputs of the layers that own `names`, in order of last call."""
        captured: _Captured = {}
        owners = {self.module.get_submodule(owner): owner for owner in (n.rpartition(".")[0] for n in names)}

        def capture(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
            if not inputs:
                return None
            captured[owners[layer]] = [*captured.pop(owners[layer], []), (inputs[0], output.requires_grad_())]
            return output.clone()  # the next layer may work in place

        with ExitStack() as hooks:
            for layer in filter(_is_simple, owners):
                hooks.enter_context(layer.register_forward_hook(capture))
            yield captured

    def _from_hooks(
        self,
        names: Collection[str],
        captured: _Captured,
        outputs: Tensor,
        directions: Tensor,
        keep_graph: bool,
    ) -> dict[str, Jacobian]:
        calls = [(owner, *call) for owner, each in captured.items() for call in each]
        calls = [call for call in calls if call[1].ndim > 1 and len(call[1]) == len(outputs)]
        if not calls:
            return {}
        layer_outputs = [output for _, _, output in calls]
        gradients = [
            torch.autograd.grad(outputs, layer_outputs, direction, True, keep_graph, materialize_grads=True)
            for direction in directions
        ]
        jacobians: dict[str, Jacobian] = {}
        for (owner, inputs, _), *deltas in zip(calls, *gradients, strict=True):
            layer = self.module.get_submodule(owner)
            new = _layer_jacobian(layer, inputs if keep_graph else inputs.detach(), torch.stack(deltas))
            if old := jacobians.get(owner):
                new = Jacobian(torch.cat([old.outer, new.outer], 2), torch.cat([old.inner, new.inner], 1))
            jacobians[owner] = new
        biases = {owner: Jacobian.of_gradients(each.outer.sum(2)) for owner, each in jacobians.items()}
        roles = ((name, *name.rpartition(".")[::2]) for name in names)
        return {n: (jacobians if role == "weight" else biases)[o] for n, o, role in roles if o in jacobians}

    def _row_by_row(
        self, weights: Weights, others: Weights, x: Tensor, directions: Tensor
    ) -> dict[str, Jacobian]:
        def combined(moving: Weights, row: Tensor, combinations: Tensor) -> Tensor:
            return combinations @ self.forward({**weights, **moving}, row[None])[0]

        of_row = torch.func.jacrev(combined)
        if self.vmappable:
            gradients = torch.func.vmap(of_row, (None, 0, 1))(others, x, directions)
        else:
            rows = [of_row(others, *row) for row in zip(x, directions.unbind(1), strict=True)]
            gradients = {name: torch.stack([row[name] for row in rows]) for name in others}
        return {
            name: Jacobian.of_gradients(each.reshape(*each.shape[:2], -1).transpose(0, 1))
            for name, each in gradients.items()
        }


def each_output(outputs: Tensor) -> Tensor:
    """Directions that give the plain Jacobian."""
    eye = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
    return eye[:, None].expand(-1, len(outputs), -1)


def softmax_hessian_factor(logits: Tensor) -> Tensor:
    """Directions r with Σₖ rₖrₖᵀ = diag(p) − ppᵀ, the curvature of the log loss."""
    probs = logits.softmax(1)
    return probs.sqrt().T[:, :, None] * (each_output(logits) - probs)


def _is_simple(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv2d):
        return layer.groups == 1 and layer.padding != "valid" and layer.padding_mode == "zeros"
    return isinstance(layer, nn.Linear)


def _layer_jacobian(layer: nn.Module, inputs: Tensor, deltas: Tensor) -> Jacobian:
    if isinstance(layer, nn.Conv2d):
        padded = nn.functional.pad(inputs, _padding(layer))
        patches = nn.functional.unfold(padded, layer.kernel_size, layer.dilation, 0, layer.stride)
        return Jacobian(deltas.flatten(3).mT, patches.mT)
    outer = deltas.reshape(*deltas.shape[:2], -1, deltas.shape[-1])
    return Jacobian(outer, inputs.reshape(*outer.shape[1:3], inputs.shape[-1]))


def _padding(layer: nn.Conv2d) -> list[int]:
    """Left, right, top and bottom."""
    if isinstance(layer.padding, str):  # "same"
        spans = [step * (size - 1) for step, size in zip(layer.dilation, layer.kernel_size, strict=True)]
        return [side for span in spans[::-1] for side in (span // 2, span - span // 2)]
    return [side for side in layer.padding[::-1] for _ in range(2)]


def _agree(computed: Tensor, truth: Tensor) -> bool:
    """Whether the two are equal but for float32's rounding."""
    if computed.numel() != truth.numel():
        return False
    return bool((computed.flatten() - truth.flatten()).norm() <= 1e-3 * truth.norm() + 1e-6)
