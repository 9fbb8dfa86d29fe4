"""Adam on any loss, with early stopping, chunks, checkpoints and several processes."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from fewbayes.core.feedback import note, progress
from fewbayes.core.randomness import Noise, Stream, numpy_generator
from fewbayes.networks.probing import tensors_in
from fewbayes.training.adam import Adam
from fewbayes.training.checkpoint import Checkpoint
from fewbayes.training.deadline import out_of_time
from fewbayes.training.heap import HeapPin
from fewbayes.training.processes import Team
from fewbayes.training.run import Run
from fewbayes.training.stopping import BestSoFar

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Schedule:
    """How a method wants to be trained."""

    steps: int  # the most, unless the user asks for an exact number
    learning_rate: float = 1e-3
    final_rate: float = 1.0  # share of the learning rate that a cosine decay ends at
    betas: tuple[float, float] = (0.9, 0.999)
    clip: float | None = None  # largest gradient norm
    check_every: int = 100  # steps between checks of the held-out loss
    patience: int = 8  # checks without a gain before stopping
    chunk: int | None = None  # most tasks in one backward pass
    skips: int = 0  # batches with no finite gradient that are passed over, before training stops
    suspect: str = "learning_rate"  # the setting to lower should the loss stop being finite

    def steadied(self) -> "Schedule":
        """For losses through an exact solution, where a rare task has a gradient far above the others'."""
        return replace(self, final_rate=0.0, clip=1.0, betas=(0.9, 0.99), skips=10)

    def unwatched(self, steps: int) -> "Schedule":
        """For endless tasks, which cannot be overfitted. Much of the gain comes as the rate falls."""
        return replace(self, steps=steps, check_every=steps)


def parameter_groups(model: nn.Module, rate: float) -> list[dict[str, Any]]:
    """Adam's groups. Parameters named log_... get their own `rate`, as a log variance has far to move."""
    weights: list[Tensor] = []
    logarithms: list[Tensor] = []
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            (logarithms if name.rpartition(".")[2].startswith("log_") else weights).append(weight)
    return [group for group in ({"params": weights}, {"params": logarithms, "lr": rate}) if group["params"]]


def train(
    model: nn.Module,
    draw: Callable[[np.random.Generator], Batch],
    loss: Callable[[Batch, Noise], Tensor],
    schedule: Schedule,
    run: Run,
    held_out_loss: Callable[[], Tensor] | None = None,
    groups: Iterable[dict[str, Any]] | None = None,
) -> None:
    """Train `model` in place.

    Args:
        draw: Makes one step's batch: a tensor or (nested) tuple of tensors, tasks first.
        loss: The mean over the tasks that it is given, which may be only some of the step's.
        held_out_loss: Decides when to stop and which state to keep, unless `run.steps` is set.
            If it returns one loss per member, each parameter must have members as its first
            axis, and each member keeps its own best state.
        groups: Adam's parameter groups, for learning rates of their own.
    """
    steps = schedule.steps if run.steps is None else run.steps
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = Adam(groups or [{"params": weights}], schedule.learning_rate, schedule.betas)
    team, best = Team.of(run), BestSoFar(model)
    watching, stopped = held_out_loss is not None and run.steps is None, False
    checkpoint = Checkpoint(run, model, best, {"adam": optimiser.state})
    last_good = [weight.detach().clone() for weight in weights]
    pin = HeapPin()

    def pinned_loss(batch: Batch, noise: Noise) -> Tensor:
        value = loss(batch, noise)
        pin.at_peak()
        return value

    @torch.no_grad()
    def check() -> float:
        assert held_out_loss is not None
        best.check(losses := team.agree(held_out_loss()))
        return losses.mean().item()

    with progress("Training", steps) as advance, torch.enable_grad():
        step, skipped = checkpoint.resume(), 0
        advance(step)
        while (
            step < steps and best.checks_without_gain < schedule.patience and not (stopped or out_of_time())
        ):
            batch = draw(numpy_generator(run.seed, Stream.BATCHES, step))
            _forget_gradients(weights)
            value = team.add_up(_backpropagate(batch, pinned_loss, step, team, schedule, run), weights)
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            norm = nn.utils.get_total_norm(gradients).item()
            if not math.isfinite(value.item() + norm) and skipped < schedule.skips:
                step, skipped = step + 1, skipped + 1
                advance(1)
                continue
            if not math.isfinite(value.item() + norm):
                _copy(weights, last_good)
                note(
                    f"Training stopped at step {step + 1:,}: the loss is no longer finite. "
                    f"The last good state is kept. Try a lower {schedule.suspect}."
                )
                break
            if schedule.clip is not None and norm > schedule.clip:
                for gradient in gradients:
                    gradient.mul_(schedule.clip / norm)
            _copy(last_good, weights)
            cosine = (1 + math.cos(math.pi * step / steps)) / 2
            optimiser.step(schedule.final_rate + (1 - schedule.final_rate) * cosine)
            step += 1
            held_out = check() if watching and (step % schedule.check_every == 0 or step == steps) else None
            if run.history:
                stopped = team.any(run.history.add(step, value.item(), held_out))
                if stopped and watching and held_out is None:
                    check()  # otherwise the steps since the last check would be discarded
            checkpoint.save_if_due(step)
            advance(1)
        else:
            checkpoint.save(step)
    _forget_gradients(weights)
    best.restore()


def _backpropagate(
    batch: Batch, loss: Callable[[Batch, Noise], Tensor], step: int, team: Team, schedule: Schedule, run: Run
) -> Tensor:
    """Accumulate the gradient of this process's part of the step's loss, and return that part."""
    tasks = len(tensors_in(batch)[0])
    mine, size = team.share(tasks), schedule.chunk or tasks
    total = torch.zeros((), device=run.device)
    for first in range(0, len(mine), size):
        slots = mine[first : first + size]
        whole = len(slots) == tasks and run.device == "cpu"
        part = batch if whole else tasks_of(batch, slots, run.device)
        value = loss(part, Noise(run.seed, step, slots))
        if len(slots) < tasks:
            value = value * (len(slots) / tasks)
        value.backward()
        total = total + value.detach()
    return total


def tasks_of(batch: Any, slots: range, device: str) -> Any:
    """Some tasks of a tensor, or of each one in a nested tuple."""
    return map_aggregate(batch, lambda tensor: tensor[slots.start : slots.stop].to(device))  # type: ignore[union-attr,index]


def in_parts(batch: Batch, size: int, device: str) -> Iterator[Batch]:
    """All its tasks, `size` at a time."""
    for first in range(0, len(tensors_in(batch)[0]), size):
        yield tasks_of(batch, range(first, first + size), device)


def _forget_gradients(weights: Iterable[Tensor]) -> None:
    for weight in weights:
        weight.grad = None


@torch.no_grad()
def _copy(into: list[Any], values: list[Any]) -> None:
    for target, value in zip(into, values, strict=True):
        target.copy_(value)
