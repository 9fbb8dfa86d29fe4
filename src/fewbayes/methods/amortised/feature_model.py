"""What the methods that adapt in one forward pass share: a feature network, its settings and its memory."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.episodes import EpisodeShape, Tasks
from fewbayes.core.randomness import Noise
from fewbayes.methods.base import Model, State
from fewbayes.methods.episodic import (
    FINAL_RATE,
    GRADIENT_CLIP,
    MOST_TASKS_AT_ONCE,
    EpisodicMethod,
    EpisodicModel,
)
from fewbayes.methods.settings import within
from fewbayes.networks.building import build_features
from fewbayes.networks.features import embedded_episodes
from fewbayes.networks.masks import Masks
from fewbayes.training.loop import Schedule
from fewbayes.training.warm_start import copy_tensors

_TRAINING_STEPS = 2000  # a budget of time
_MOST_PREDICTED_FLOATS = 2**25  # a budget of memory for predicting, however large `memory_mb` is


@dataclass(frozen=True, kw_only=True)
class FeatureMethod(EpisodicMethod):
    """Settings of the methods that adapt in one forward pass.

    Attributes:
        network: Your own module, which is copied. It returns a row's features, any number of them.
            By default a perceptron for vectors, and a convolutional network for images.
        hidden: The built-in network's widths: (64, 64) units, or (64, 64, 64, 64) filters.
        dropout: In the built-in network. It acts in training only, as does that of your own module.
        memory_mb: A step whose tasks would need more is split into chunks, with the same gradient.
    """

    learning_rate: float = within(3e-3, 0)
    network: nn.Module | None = None
    hidden: tuple[int, ...] | None = within(None, 1, 65_536, whole=True)
    dropout: float = within(0.0, 0, 0.99)
    memory_mb: int = within(1024, 1)


class FeatureModel(EpisodicModel):
    """`floats_per_row` is about how many numbers a row takes; a subclass adds those of its own layers."""

    def __init__(self, method: FeatureMethod, problem: Problem, smooth: bool = False) -> None:
        super().__init__(method, problem)
        hidden = (method.hidden,) if isinstance(method.hidden, int) else method.hidden
        self.features = build_features(problem, method.network, hidden, method.dropout, smooth)
        self.width = self.features.output_shape[0]
        self.floats_per_row = self.features.floats_per_row + 1
        self._learning_rate = method.learning_rate
        self._floats = method.memory_mb * 2**20 // problem.dtype.itemsize

    def start_from(self, source: Model) -> None:
        """From another of these methods, only the features are taken."""
        if isinstance(source, FeatureModel) and type(source) is not type(self) and source.features.size:
            return copy_tensors(self.features.state_dict(), source.features.state_dict())
        return super().start_from(source)

    def features_of(self, episodes: Episodes, noise: Noise) -> Episodes:
        """The episodes with features in place of inputs. Dropout is on, so this is for training."""
        masks = Masks(noise, len(episodes.task), per_row=True) if self.features.drops else None
        return embedded_episodes(self.features, episodes, masks)

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        rows = max(shape.ways, 1) * (shape.shots[1] + shape.queries)
        chunk = self.tasks_at_once(2 * rows)  # the backward pass about doubles a row's memory
        return Schedule(_TRAINING_STEPS, self._learning_rate, FINAL_RATE, clip=GRADIENT_CLIP, chunk=chunk)

    def tasks_at_once(self, examples: int) -> int:
        return min(max(1, self._floats // (max(examples, 1) * self.floats_per_row)), MOST_TASKS_AT_ONCE)

    def rows_at_once(self, state: State) -> int:
        return max(1, min(self._floats, _MOST_PREDICTED_FLOATS) // self.floats_per_row)


def class_sums(examples: Rows, classes: int) -> tuple[Tensor, Tensor]:
    """Each class's summed features (tasks, classes, width), and its count (tasks, classes, 1)."""
    index = torch.arange(classes, device=examples.x.device)[:, None]
    members = ((examples.y[:, None] == index) & examples.mask[:, None]).to(examples.x.dtype)
    return members @ examples.x, members.sum(2, keepdim=True)
