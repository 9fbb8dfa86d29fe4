"""Second-order MAML in higher, in plain `torch.func.vmap` and in jitted JAX, each as its users write it.

All compute what fewbayes does: queries are normalised by the support's statistics, and the outer
loss is the negative log-likelihood. A step draws tasks, clips the gradient and applies Adam.
"""

import higher
import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from benchmarks.helpers.maml_workloads import LARGEST_GRADIENT, Workload


class SupportNorm(nn.Module):
    """Batch norm by the first `examples` rows."""

    def __init__(self, channels: int, examples: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.examples = examples

    def forward(self, x: Tensor) -> Tensor:
        if len(x) == self.examples:
            return functional.batch_norm(x, None, None, self.weight, self.bias, training=True)
        variance, mean = torch.var_mean(x[: self.examples], (0, 2, 3), correction=0)
        scale = self.weight * torch.rsqrt(variance + 1e-5)
        return torch.addcmul((self.bias - mean * scale)[:, None, None], x, scale[:, None, None])


class TorchRival:
    def __init__(self, work: Workload, weights: list[Tensor]) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in zip((work.input_shape[0], *work.hidden), work.hidden, strict=False):
            if work.convolutional:
                layers += nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), SupportNorm(outputs, work.examples)
            else:
                layers.append(nn.Linear(inputs, outputs))
            layers.append(nn.ReLU())
        layers += [nn.Flatten()] if work.convolutional else []
        layers.append(nn.Linear(*weights[-2].shape[::-1]))
        self.work, self.module = work, work.own_network() if work.groups else nn.Sequential(*layers)
        self.module.load_state_dict(dict(zip(self.module.state_dict(), weights, strict=True)))
        self.adam = torch.optim.Adam(self.module.parameters(), 1e-3, fused=True)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (
            functional.cross_entropy(outputs, y) if self.work.classes else (outputs[:, 0] - y).square().mean()
        )

    def query_loss(self, network, x: Tensor, y: Tensor) -> Tensor:
        k = self.work.examples
        outputs = network(x)[k:] if self.work.batch_norm else network(x[k:])
        return self.loss(outputs, y[k:]) * (1 if self.work.classes else 0.5)

    def backward(self, x: Tensor, y: Tensor) -> None:
        raise NotImplementedError

    def gradient(self, x: np.ndarray, y: np.ndarray) -> list[Tensor]:
        self.adam.zero_grad()
        self.backward(torch.from_numpy(x), torch.from_numpy(y))
        nn.utils.clip_grad_norm_(self.module.parameters(), LARGEST_GRADIENT, foreach=True)
        return [weight.grad for weight in self.module.parameters()]

    def step(self, rng: np.random.Generator) -> None:
        self.gradient(*self.work.batch(rng))
        self.adam.step()


class Higher(TorchRival):
    def backward(self, x: Tensor, y: Tensor) -> None:
        k, descent = self.work.examples, torch.optim.SGD(self.module.parameters(), self.work.inner_lr)
        for rows, targets in zip(x, y, strict=True):
            with higher.innerloop_ctx(self.module, descent, copy_initial_weights=False) as (network, inner):
                for _ in range(self.work.inner_steps):
                    inner.step(self.loss(network(rows[:k]), targets[:k]))
                (self.query_loss(network, rows, targets) / len(x)).backward()


class Vmap(TorchRival):
    def backward(self, x: Tensor, y: Tensor) -> None:
        k = self.work.examples

        def task_loss(x: Tensor, y: Tensor) -> Tensor:
            weights = dict(self.module.named_parameters())
            for _ in range(self.work.inner_steps):
                slopes = grad(lambda own: self.loss(functional_call(self.module, own, x[:k]), y[:k]))(weights)
                weights = {name: weights[name] - self.work.inner_lr * slopes[name] for name in weights}
            return self.query_loss(lambda rows: functional_call(self.module, weights, rows), x, y)

        vmap(task_loss)(x, y).mean().backward()


class Jax:
    """Weights and images are laid out as XLA prefers: inputs before outputs, channels last."""

    def __init__(self, work: Workload, weights: list[Tensor]) -> None:
        self.work = work
        own = [jnp.asarray(w.numpy().transpose((2, 3, 1, 0) if w.ndim == 4 else None)) for w in weights]
        zeros = [jnp.zeros_like(weight) for weight in own]
        self.state = own, zeros, zeros, jnp.zeros(())
        self.update = jax.jit(self._updated)

    def _convolved(self, x, kernel):
        """By patches. With a kernel for each task, `lax.conv` is several times slower on a CPU."""
        padded, side = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), x.shape[1]
        taps = [padded[:, i : i + side : 2, j : j + side : 2] for i in range(3) for j in range(3)]
        return jnp.concatenate(taps, -1) @ kernel.reshape(-1, kernel.shape[-1])

    def _network(self, weights, x):
        if self.work.convolutional:
            x = x.transpose(0, 2, 3, 1)
            for kernel, gain, bias in zip(weights[:-2:3], weights[1:-2:3], weights[2:-2:3], strict=True):
                x = self._convolved(x, kernel)
                support = x[: self.work.examples]
                scale = gain * jax.lax.rsqrt(support.var((0, 1, 2)) + 1e-5)
                x = jax.nn.relu((x - support.mean((0, 1, 2))) * scale + bias)
            x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        else:
            for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
                x = jax.nn.relu(x @ weight + bias)
        return x @ weights[-2] + weights[-1]

    def _loss(self, outputs, y):
        if self.work.classes:
            return -jnp.take_along_axis(jax.nn.log_softmax(outputs), y[:, None], 1).mean()
        return jnp.square(outputs[:, 0] - y).mean()

    def _task_loss(self, weights, x, y):
        k = self.work.examples
        for _ in range(self.work.inner_steps):
            slopes = jax.grad(lambda own: self._loss(self._network(own, x[:k]), y[:k]))(weights)
            weights = jax.tree.map(lambda weight, slope: weight - self.work.inner_lr * slope, weights, slopes)
        outputs = self._network(weights, x)[k:] if self.work.convolutional else self._network(weights, x[k:])
        return self._loss(outputs, y[k:]) * (1 if self.work.classes else 0.5)

    def _updated(self, state, x, y):
        weights, first, second, step = state
        slopes = jax.grad(lambda own: jax.vmap(self._task_loss, (None, 0, 0))(own, x, y).mean())(weights)
        norm = jnp.sqrt(sum(jnp.square(slope).sum() for slope in slopes))
        slopes = [slope * jnp.minimum(1, LARGEST_GRADIENT / norm) for slope in slopes]
        first = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, first, slopes)
        second = jax.tree.map(lambda mean, slope: 0.999 * mean + 0.001 * slope**2, second, slopes)
        step += 1

        def moved(weight, mean, square):
            return weight - 1e-3 * mean / (1 - 0.9**step) / (jnp.sqrt(square / (1 - 0.999**step)) + 1e-8)

        return jax.tree.map(moved, weights, first, second), first, second, step

    def gradient(self, x: np.ndarray, y: np.ndarray) -> list[Tensor]:
        """Before any step, Adam's first moment is a tenth of it."""
        means = map(np.array, self.update(self.state, x, y)[1])
        return [10 * torch.from_numpy(m.transpose((3, 2, 0, 1) if m.ndim == 4 else None)) for m in means]

    def step(self, rng: np.random.Generator) -> None:
        self.state = jax.block_until_ready(self.update(self.state, *self.work.batch(rng)))
