"""The part in which the methods for new classes differ: how a row is scored for a class."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Generator, Tensor

from fewbayes.methods.base import State
from fewbayes.methods.new_classes.base_classes import BaseClasses


class DefaultWeights(NamedTuple):
    """The calibration before any held-out class is seen, with a row for each of the first `shape_terms`.

    Each method's was fitted to episodes from half the classes of BANKING77, CLINC150 and CIFAR-100 and a
    quarter of Caltech-101, under the default encoders. The documented scores use none of those classes.
    """

    classes: tuple[tuple[float, ...], ...]  # weights of the scores and a constant
    novelty: tuple[tuple[float, ...], ...]  # likewise
    typical: tuple[tuple[float, float], ...]  # mean and deviation of novelty's log odds in known classes


UNCALIBRATED = DefaultWeights(classes=((1, 0),), novelty=((-1, 0),), typical=((-3, 3),))


class ClassScorer(Protocol):
    """A scorer holds only settings: the model keeps the prior, and each task its state."""

    calibrate: bool
    default_weights: DefaultWeights
    options: list[float]  # of the prior's free setting, for held-out classes to choose from; the usual first
    prior_names: tuple[str, ...] = ()  # of the vectors (axes,) that it learns
    averages_draws: bool = False  # the prediction is the draws' mean, and not the softmax of the scores

    def learn_prior(self, x: Tensor, y: Tensor, option: float) -> tuple[Tensor, State]:
        """From centred rows (rows, axes), sorted by class: their map to features, and the prior."""

    def revise_prior(
        self,
        transform: Tensor,
        prior: State,
        base: BaseClasses,
        x: Tensor,
        y: Tensor,
        alone: Callable[[], Tensor],
    ) -> tuple[Tensor, State]:
        """The map (width, axes) and the prior, after rows of further classes too, less the old centre.

        `alone` gives the map that those classes would get by themselves.
        """

    def condition(self, prior: State | None, features: Tensor, members: Tensor) -> State:
        """The state for `features` (tasks, rows, width) and one-hot `members` (tasks, rows, classes)."""

    def scores(self, state: State, features: Tensor) -> Tensor:
        """Each row's scores for each class, (tasks, rows, classes, scores)."""

    def deviations(self, state: State, features: Tensor, count: int, generator: Generator) -> Tensor:
        """How `count` draws from the posterior move the logits: (tasks, count, rows, classes)."""
