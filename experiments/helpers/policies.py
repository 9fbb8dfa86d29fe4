"""Gaussian policies for 2-D navigation that adapt by policy gradients, written on `fewbayes.extend`.

An entry of a batch is one particle at one goal. With one particle an update is a plain gradient step (Finn,
Abbeel and Levine 2017), and with several it is a Stein variational one (Yoon et al. 2018).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.extend import InnerLoop, Noise, Problem, Rows, build_network

STRIDE, NEAR = 0.1, 0.01
DISCOUNT = 0.9  # Only the estimates of gradients are discounted; reported returns are not.
TEMPERATURE = 0.1  # The particles' target is p(θ) ∝ exp(return / temperature).
INITIAL_STD = 0.05  # The particles' weights start this far apart.
# Returns before an update count with this weight, or a starting policy may drift far from all goals.
EXPLORING = 0.3


class Rollouts(NamedTuple):
    """All are (entries, rollouts, steps, ...). A reward is 0 once the goal has been reached."""

    places: Tensor
    actions: Tensor
    rewards: Tensor

    @property
    def returns(self) -> Tensor:
        return self.rewards.sum(2).mean(1)

    def rows(self) -> Rows:
        """A row's target is its action, then its advantage over the other rollouts at that step."""
        step = torch.arange(self.rewards.shape[2])
        ahead = self.rewards @ (DISCOUNT ** (step[:, None] - step).abs()).tril()
        advantages = ahead - ahead.mean(1, keepdim=True)
        advantages = advantages / (advantages.std((1, 2), keepdim=True) + 1e-8)
        y = torch.cat([self.actions, advantages[..., None]], dim=3)
        return Rows(self.places.flatten(1, 2), y.flatten(1, 2), self.rewards.flatten(1) < 0)


def mean_and_log_std(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The deviation stays within e^±1.5 of a half, as a policy with none could not adapt."""
    return outputs[..., :2], 1.5 * (outputs[..., 2:] / 1.5).tanh() - math.log(2)


class Reinforce:
    """The loss whose gradient is REINFORCE's, in the form that `InnerLoop` descends."""

    def __init__(self, rows: Rows) -> None:
        self.actions = rows.y[..., :2]
        self.shares = rows.y[..., 2:] * rows.mask[..., None] / rows.mask.shape[1]

    def __call__(self, outputs: Tensor) -> Tensor:
        mean, log_std = mean_and_log_std(outputs)
        return (self.shares * (((self.actions - mean) / log_std.exp()).square() / 2 + log_std)).sum((1, 2))

    def slope(self, outputs: Tensor) -> Tensor:
        return torch.autograd.functional.vjp(
            lambda each: self(each).sum(), outputs, create_graph=torch.is_grad_enabled()
        )[1]


class Policies(nn.Module):
    def __init__(self, particles: int, rollouts: int, steps: int) -> None:
        super().__init__()
        self.rollouts, self.steps = rollouts, steps
        problem = Problem(kind="regression", source="array", input_shape=(2,), target_shape=(4,))
        self.network = build_network(problem, hidden=(32, 32))
        # Unrelated networks could make no use of each other's gradients, so all start near one.
        apart = INITIAL_STD * torch.randn(particles, self.network.size)
        self.starts = nn.Parameter(self.network.fresh(1) + apart - apart.mean(0))
        self.network.requires_grad_(False)
        self.loop = InnerLoop(self.network, steps=1, rates=(), loss=Reinforce)

    @torch.no_grad()
    def roll_out(self, weights: Tensor, goals: Tensor, noise: Noise) -> Rollouts:
        """`weights` is (goals, particles, size)."""
        tasks, particles, _ = weights.shape
        draws = noise.normal((tasks, particles, self.rollouts, self.steps, 2), goals).flatten(0, 1)
        parts, goals = (
            self.network.parts(weights.flatten(0, 1)),
            goals.repeat_interleave(particles, 0)[:, None],
        )
        place, going, seen = torch.zeros_like(draws[:, :, 0]), True, []
        for draw in draws.unbind(2):
            mean, log_std = mean_and_log_std(self.network(place, parts))
            action = mean + log_std.exp() * draw
            moved = place + STRIDE * action.clamp(-1, 1)
            seen.append((place, action, -(moved - goals).norm(dim=2) * going))
            place, going = moved, going & ((moved - goals).abs().amax(2) >= NEAR)
        return Rollouts(*(torch.stack(part, dim=2) for part in zip(*seen, strict=True)))

    def updated(self, weights: Tensor, rollouts: Rollouts, rate: float) -> Tensor:
        gradients = self.loop.gradient(weights.flatten(0, 1), rollouts.rows()).view_as(weights)
        return weights + rate * stein_direction(weights.detach(), -gradients)

    def loss(self, goals: Tensor, noise: Noise, rates: list[float]) -> Tensor:
        """The loss after an update at each of `rates`. Gradients skip only the Stein kernel."""
        weights, exploring = self.starts.expand(len(goals), -1, -1), 0.0
        for rate in rates:
            rollouts = self.roll_out(weights, goals, noise)
            exploring += self.surrogate(weights, rollouts)
            weights = self.updated(weights, rollouts, rate)
        return self.surrogate(weights, self.roll_out(weights, goals, noise)) + EXPLORING * exploring

    def surrogate(self, weights: Tensor, rollouts: Rollouts) -> Tensor:
        return self.loop.losses(weights.flatten(0, 1), rollouts.rows()).mean()

    @torch.no_grad()
    def adapted(self, goals: Tensor, noise: Noise, rates: list[float]) -> list[Rollouts]:
        """Rollouts before any update, and after each."""
        weights = self.starts.expand(len(goals), -1, -1)
        found = [self.roll_out(weights, goals, noise)]
        for rate in rates:
            weights = self.updated(weights, found[-1], rate)
            found.append(self.roll_out(weights, goals, noise))
        return found


def stein_direction(weights: Tensor, ascent: Tensor) -> Tensor:
    """Particles (goals, particles, size) share their gradients by nearness, and push each other apart."""
    if (particles := weights.shape[1]) == 1:
        return ascent
    apart = weights[:, :, None] - weights[:, None]
    distances = apart.square().sum(3)
    first, second = torch.triu_indices(particles, particles, 1)
    bandwidth = distances[:, first, second].median(1).values[:, None, None] / math.log(particles)
    kernel = (-distances / bandwidth).exp()
    repulsion = TEMPERATURE * 2 / bandwidth * (kernel[..., None] * apart).sum(2)
    return (kernel @ ascent + repulsion) / kernel.sum(2, keepdim=True)
