"""AGILE: MAML with Monte Carlo dropout, on augmented tasks of varying size.

Dropout is on during the inner steps, which move the full weights φ. The outer loss is
−log[(1/M) Σₘ p(query | φ, maskₘ)], per query row, and a prediction mixes M masked passes.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fewbayes.core.batches import Episodes, Problem, Rows, aligned
from fewbayes.core.episodes import Tasks
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.core.randomness import Noise
from fewbayes.inference.calibration import Trial
from fewbayes.methods.base import Context, State
from fewbayes.methods.gradient.initialisation import Initialisation
from fewbayes.methods.gradient.model import GradientModel, row_counts
from fewbayes.methods.gradient.settings import (
    STEP_SIZES,
    GradientMethod,
)
from fewbayes.methods.settings import one_of, within
from fewbayes.networks.masks import Masks
from fewbayes.training.run import Run

TRAINING_SAMPLES = 4  # a budget of time: each is a further pass over the queries


@dataclass(frozen=True, kw_only=True)
class AGILE(GradientMethod):
    """MAML with dropout left on, in adapting and in predicting.

    Attributes:
        step_sizes: As for `MAML`.
        dropout: The rate in the built-in network. Your own network uses its own dropout layers.
        samples: Masked passes to predict with. Training takes at most 4.
        augment: Make new tasks by turning a task's images and permuting their channels, each half
            of the time. By default it is on for images, unless they go to your own network as arrays.
        flip_labels: Make new tasks by swapping two classes, half of the time. Leave it off if the
            labels mean the same in all tasks. Classes drawn from a pool are always shuffled.
    """

    name = "agile"

    step_sizes: str | None = one_of(None, *STEP_SIZES)
    dropout: float = within(0.1, 0, 0.95)
    samples: int = within(20, 1, 10_000)
    augment: bool | None = one_of(None, True, False)
    flip_labels: bool = False

    def _build(self, problem: Problem) -> "AGILEModel":
        return AGILEModel(self, problem)


class AGILEModel(GradientModel):
    def __init__(self, method: AGILE, problem: Problem) -> None:
        initialisation = Initialisation.point(method, problem, method.dropout)
        super().__init__(method, problem, initialisation, method.step_sizes)
        self._samples, self._flips = method.samples, method.flip_labels
        self._lacks_dropout = method.network is not None and not self.network.drops
        can_turn = len(problem.input_shape) in (2, 3) and not problem.target_shape
        if method.augment and not can_turn:
            raise InputError(
                f"AGILE(augment=True) needs images with one target each, and rows have shape "
                f"{problem.input_shape} with targets of shape {problem.target_shape}; leave augment unset."
            )
        if method.flip_labels and problem.classes != 2:
            target = f"{problem.classes} classes" if problem.classes else "a numeric target"
            raise InputError(f"AGILE(flip_labels=True) needs two classes, and the data has {target}.")
        surely_images = method.network is None or problem.source == "image"
        self._augments = can_turn and surely_images if method.augment is None else method.augment

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        if self._lacks_dropout:
            note("The network has no dropout, so agile is plain maml; add nn.Dropout layers for uncertainty.")
        return super().learn(tasks, run)

    def outer_loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = self._augmented(episodes, noise)
        masks, samples = Masks(noise, len(query.x)), min(self._samples, TRAINING_SAMPLES)
        weights = replace(self.inner_loop(), masks=masks).adapt(None, support)
        statistics = self.network.statistics(support.x, support.mask, weights)
        outputs = self._masked(weights, statistics, self.likelihood.inputs(support, query.x), masks, samples)
        joint = self.likelihood.log_prob(outputs, query, support).logsumexp(1, keepdim=True) - math.log(
            samples
        )
        return -(joint / row_counts(query)).mean()

    def adapted(self, examples: Rows, context: Context) -> State:
        masks = Masks(Noise(context.run.seed), len(examples.x))
        weights = replace(self.inner_loop(context), masks=masks).adapt_safely(None, examples)
        return self.state(weights, examples, context) | {"seed": torch.tensor(context.run.seed)}

    def outputs(self, state: State, x: Tensor) -> Tensor:
        masks = Masks(Noise(int(state["seed"]), step=1), len(x))
        outputs = self._masked(state["weights"][:, 0], state["statistics"][:, 0], x, masks, self._samples)
        return outputs.unflatten(0, (len(x), self._samples))[..., : int(state["classes"]) or None]

    def tasks_at_once(self, examples: int) -> int:
        return max(1, super().tasks_at_once(examples) // self._samples)

    def rows_at_once(self, state: State) -> int:
        return max(1, super().rows_at_once(state) // self._samples)

    def _masked(self, weights: Tensor, statistics: Tensor, x: Tensor, masks: Masks, samples: int) -> Tensor:
        """Outputs (tasks × samples, rows, ...)."""
        weights, statistics, x = (part.repeat_interleave(samples, 0) for part in (weights, statistics, x))
        return self.network(x, weights, statistics=statistics, masks=masks)

    def _augmented(self, episodes: Episodes, noise: Noise) -> Episodes:
        """One transformation for each task, the same for its support and its query."""
        if not (self._augments or self._flips):
            return episodes
        support, query, task = episodes
        x, y, mask = support.joined(query)
        if self._augments:
            x = turned(x, noise)
            x = with_channels_permuted(x, noise) if x.ndim == 5 else x
        if self._flips:
            y = torch.where(aligned(noise.uniform((len(x),), x) < 0.5, y) & (y >= 0), 1 - y, y)
        shots = support.x.shape[1]
        support, query = (
            Rows(x[:, part], y[:, part], mask[:, part]) for part in (slice(shots), slice(shots, None))
        )
        return Episodes(support, query, task)


def turned(images: Tensor, noise: Noise) -> Tensor:
    """Half of the tasks turned by a multiple of 90°; by 180° if the images are not square."""
    turns = (1, 2, 3) if images.shape[-1] == images.shape[-2] else (2,)
    choice = aligned((noise.uniform((len(images),), images) * 2 * len(turns)).floor(), images)
    result = images
    for index, turn in enumerate(turns):
        result = torch.where(choice == index, images.rot90(turn, (-2, -1)), result)
    return result


def with_channels_permuted(images: Tensor, noise: Noise) -> Tensor:
    """Half of the tasks of `images` (tasks, rows, channels, height, width)."""
    keys = noise.uniform((len(images), 1 + images.shape[2]), images)
    order = keys[:, 1:].argsort(1)[:, None, :, None, None].expand_as(images)
    return torch.where(aligned(keys[:, 0] < 0.5, images), images.gather(2, order), images)
