"""What a method is: settings that build a model, which adapts to examples and predicts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Kind, Problem, Rows
from fewbayes.core.episodes import Groups, Tasks
from fewbayes.core.randomness import SharedNormals, Stream, torch_generator
from fewbayes.inference.calibration import Trial
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.torch_family import LikelihoodFunction
from fewbayes.methods.settings import checked, one_of
from fewbayes.training.run import Run
from fewbayes.training.warm_start import copy_state

# What adapting yields. Only the model that made it looks inside; it is saved as it is.
State = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a method promises. Tests and messages follow these, never names."""

    kinds: tuple[Kind, ...] = ("regression", "classification")
    learns_prior: bool = True  # serves `fit`
    stated_prior: bool = False  # serves `fewbayes.adapt`, with no related tasks
    fixed_classes: bool = True  # learns from tasks whose classes mean the same in all of them
    new_classes: bool = False  # learns from a pool, then adapts to classes never seen
    any_ways: bool = False  # takes more new classes than it was trained with
    no_examples: bool = False  # predicts for a task with no labels (never with new classes)
    ignores_example_order: bool = True  # exactly, up to rounding
    ignores_class_order: bool = False  # exactly, up to rounding
    sequential: bool = False  # `update` needs only the new rows; otherwise it refits on all
    self_calibrating: bool = False  # its trials describe the width of predictions, and do not set it
    heads: bool = False  # takes `head=`
    class_names: bool = False  # takes the names of text classes as evidence, so a class may have no examples
    models_tables: bool = False  # takes groupings, counts, exposures and limits as they are; see `Problem`
    point_estimate: bool = False  # has no epistemic uncertainty
    shaped_inputs: bool = False  # takes images or sequences, not only a vector a row
    shaped_targets: bool = False  # predicts a vector, an image or a pixel map a row


@dataclass(frozen=True)
class Context:
    """The circumstances of one `adapt` or `update`."""

    run: Run
    classes: int = 0  # of this task or head, so far; an update may raise it
    head: int = 0  # heads are numbered in order of first use
    names: Tensor | None = None  # (classes, embedding width); the embedded name or description of each class


class Growth(NamedTuple):
    """How features changed when further tasks brought new levels of categories."""

    moved: Tensor  # where each old feature now is
    added: Tensor  # the new features
    siblings: Tensor  # for each of those, the old place of another level of its category


class Recoding(NamedTuple):
    """From a prior's coded values to those of its update, whose scaling allows for the further tasks."""

    x_scale: Tensor | float = 1.0
    x_shift: Tensor | float = 0.0
    y_scale: float = 1.0
    y_shift: float = 0.0

    def x(self, values: Tensor) -> Tensor:
        return (values * self.x_scale + self.x_shift).to(values)

    def y(self, values: Tensor) -> Tensor:
        return (values * self.y_scale + self.y_shift).to(values)


@dataclass(frozen=True)
class Memory:
    """What a prior keeps, beside its model, in order to go on learning. It holds no task."""

    tasks: int = 0  # or classes of a pool, that were learnt from
    run: Run = field(default_factory=Run)  # the steps and episodes that the first fit was asked for
    tensors: State = field(default_factory=dict)  # only the model that made them looks inside


class Earlier(NamedTuple):
    """A prior, as the model that takes in further tasks sees it."""

    model: "Model"
    memory: Memory
    growth: Growth
    recoding: Recoding


def noise_shape(problem: Problem) -> tuple[int, ...]:
    """Each output of a vector has its own noise level, and the pixels of a picture share one."""
    return problem.target_shape if len(problem.target_shape) == 1 else ()


def name_for(class_name: str) -> str:
    """Lower case with hyphens: "MAMLNoise" gives "maml-noise"."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\B(?=[A-Z][a-z])|_", "-", class_name.strip("_")).lower()


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Settings of a method. Fields hold plain values, apart from a user's `network` and `likelihood`.

    Attributes:
        standardise: Whether the features of an array and a numeric target are centred and scaled.
            By default they are, except that arrays reach a user's own network as they are.
    """

    name: ClassVar[str]
    _traits: ClassVar[Traits]

    standardise: bool | None = one_of(None, True, False)

    def __init_subclass__(cls) -> None:
        """A name is never inherited, or a saved subclass would open as its parent."""
        if "name" not in vars(cls):
            cls.name = name_for(cls.__name__)

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, checked(type(self).__name__, each, getattr(self, each.name)))

    @property
    def _network(self) -> nn.Module | None:
        return getattr(self, "network", None)

    @property
    def _likelihood(self) -> LikelihoodFunction | None:
        """The user's own function from the network's outputs to a distribution, if there is one."""
        return getattr(self, "likelihood", None)

    @property
    def _scales_inputs(self) -> bool:
        return self._network is None if self.standardise is None else self.standardise

    @property
    def _scales_target(self) -> bool:
        return self.standardise is not False

    def _known_classes(self, problem: Problem) -> int | None:
        """The number of classes, 0 to n − 1, where the settings fix it, as a trained network does."""
        return None

    @abstractmethod
    def _build(self, problem: Problem) -> "Model":
        """A fresh model. The global generator is seeded for this call.

        Loading calls this, then puts the saved parameters and buffers in place. So derive nothing from a
        tensor's value here, and keep no tensor in a plain attribute.
        """


# Below this many weights times rows, a second thread saves little, and on a busy machine it costs much.
# The benchmark busy_machine.py measures that cost.
_PRODUCTS_FOR_THREADS = 40_000_000
# Budgets of memory, for models that do not work out their own.
_ROWS_AT_ONCE = 2048
_IMAGES_AT_ONCE = 64


class Model(nn.Module, ABC):
    """What tasks share. Only `learn` may change it.

    `adapt` and `predict` are called under `no_grad`, except by attacks, which differentiate
    `predict` by its input. Methods with a stated prior are only ever given one task.
    """

    few_rows = -1  # on up to this many rows, a call's time is mostly overhead, and no gradients are needed
    leaves_one_out = False  # whether one adaptation also predicts each example from the others
    learns_despite_rounding = False  # whether `learn` may use TF32, where PyTorch is set to
    remembers = False  # whether it has `remember`, and so `learn_more`
    takes_recoding = False  # whether `learn_more` allows the inputs and the target to be scaled anew
    outlying_rows: Tensor | None = None  # (rows,); the labels that `learn` took for outliers, if it can tell
    sampled_tasks: int | None = None  # if `learn` took how tasks differ from a sample, the tasks in that

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem = problem

    def gains_by_threads(self, rows: int) -> bool:
        """Whether more threads pay on so many rows. They do on images, which use each weight many times."""
        return len(self.problem.input_shape) > 1 or rows * self._size > _PRODUCTS_FOR_THREADS

    @cached_property
    def _size(self) -> int:
        return sum(each.numel() for each in self.parameters()) + self.problem.input_shape[0]

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        """Learn the prior in place. Returns predictions for tasks that it was not learnt from."""
        raise NotImplementedError

    @property
    def has_shared_posterior(self) -> bool:
        """Whether it can draw what tasks share, as `population_means` needs. It then has `learn_more` too."""
        return False

    def remember(self, tasks: Tasks, count: int, run: Run, earlier: Earlier | None) -> State:
        """What `learn_more` will need of the `count` tasks that it has just learnt from, and any earlier."""
        raise NotImplementedError

    def learn_more(self, earlier: Earlier, tasks: Tasks, count: int, run: Run) -> list[Trial]:
        """As `learn`, from `count` further tasks, with the `earlier` posterior as the prior."""
        raise NotImplementedError

    def learn_scales(self, task: Groups, run: Run) -> None:
        """Become a stated prior whose scales suit this one task. Only for methods with `models_tables`."""
        raise NotImplementedError

    def population_means(
        self, x: Tensor, weights: Tensor, shared: SharedNormals, decode: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """The mean target over all tasks (draws, 1 or classes), summed over rows `x` by their `weights`.

        `decode` takes coded values (..., rows), and those rows, to the user's units.
        """
        raise NotImplementedError

    def pair_evidence(self) -> dict[tuple[int, int], float]:
        """For pairs of features, the log Bayes factor for their columns acting together."""
        raise NotImplementedError

    def start_from(self, source: "Model") -> None:
        """Take what `source` has learnt, before `learn`."""
        copy_state(self, source)

    @abstractmethod
    def adapt(self, examples: Rows, context: Context) -> State:
        """Condition on each task's examples. A task's result must not depend on its neighbours."""

    def update(self, state: State, examples: Rows, context: Context) -> State:
        """For sequential methods: a new state, with the old one as the prior."""
        raise NotImplementedError

    def at_head(self, state: State, head: int) -> State:
        """For methods with heads: what `predict` and `draw` need for that head."""
        return state

    @abstractmethod
    def predict(self, state: State, x: Tensor) -> Predictive:
        """Predict rows `x` (tasks, rows, *input_shape), each independently of the others."""

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        """Whole functions for one task: values (count, rows, ...), or logits (count, rows, ..., classes).

        A seed gives the same functions at any rows `x` (rows, *input_shape). This version picks
        components, so a method whose components are not whole functions must replace it.
        """
        predictive = self.predict(state, x[None])
        return predictive.functions[0, predictive.pick_components(count, torch_generator(seed, Stream.DRAWS))]

    def leave_one_out(self, state: State, examples: Rows) -> Predictive:
        """Each example's predictive from its task's other examples. Only for models with `leaves_one_out`."""
        raise NotImplementedError

    def outlying_examples(self, state: State) -> Tensor | None:
        """The examples (tasks, rows) that were taken for outliers, if the likelihood allows for them."""
        return None

    def draw_jointly(
        self, state: State, x: Tensor, shared: SharedNormals, generator: torch.Generator
    ) -> Tensor | None:
        """Draws of one task's function at `x`, correlated with those of tasks given the same `shared`.

        They are standardised errors (count, rows) for numbers, and logits (count, rows, classes) for classes.
        """
        return None

    def shared_width(self, state: State) -> float:
        """The share of the variance of this one task's scale that all tasks have in common."""
        return 0.0

    def typical_novelty(self, state: State) -> Tensor | None:
        """A sample of the novelty that rows of this one task's own classes get, if the method can tell."""
        return None

    def log_evidence(self, state: State) -> Tensor | None:
        """Log probability of this one task's examples, in coded units, if the method gives it."""
        return None

    def coefficients(self, state: State) -> tuple[Tensor, Tensor] | None:
        """For a linear model of one task: mean (outputs, features + 1), and each output's covariance.

        The intercept comes last. Two classes have one output, the log odds of the second.
        """
        return None

    def weight_beliefs(self, state: State) -> dict[str, tuple[Tensor, Tensor]] | None:
        """Where each weight has a Gaussian of its own: means and standard deviations, by parameter name."""
        return None

    def sample_modules(self, state: State, count: int, seed: int) -> list[nn.Module] | None:
        """Where one task's posterior is over a network's weights: copies of it, each with one sample."""
        return None

    def tasks_at_once(self, examples: int) -> int:
        """How many tasks with that many examples each can be adapted together in modest memory."""
        return max(1, _ROWS_AT_ONCE // max(examples, 16))

    def rows_at_once(self, state: State) -> int:
        """How many rows, over all tasks, can be predicted together in modest memory."""
        return _ROWS_AT_ONCE if len(self.problem.input_shape) == 1 else _IMAGES_AT_ONCE
