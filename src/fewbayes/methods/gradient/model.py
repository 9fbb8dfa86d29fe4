"""A gradient method's model: an initialisation, an inner loop and a likelihood."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.episodes import EpisodeShape, Family, Tasks
from fewbayes.core.feedback import note
from fewbayes.core.randomness import Noise, Stream, shuffled_cycle, torch_generator
from fewbayes.inference.calibration import Trial
from fewbayes.inference.linear_heads import HeadWeights
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.amortised.feature_model import FeatureModel
from fewbayes.methods.base import Context, Model, State
from fewbayes.methods.episodic import (
    FAMILY_STEPS,
    FINAL_RATE,
    GRADIENT_CLIP,
    MOST_TASKS_AT_ONCE,
    EpisodicModel,
)
from fewbayes.methods.gradient.exact_layer import ExactLastLayer, narrow
from fewbayes.methods.gradient.initialisation import Initialisation, jittered
from fewbayes.methods.gradient.inner_loop import InnerLoop, repeated
from fewbayes.methods.gradient.likelihood import Gaussian, Likelihood, Softmax
from fewbayes.methods.gradient.own_likelihood import OwnLikelihood
from fewbayes.methods.gradient.settings import GradientMethod
from fewbayes.methods.gradient.step_sizes import StepSizes
from fewbayes.networks.convolutional import Convolutional
from fewbayes.networks.export import module_with
from fewbayes.networks.features import embedded, embedded_episodes
from fewbayes.training.loop import Schedule
from fewbayes.training.run import Run
from fewbayes.training.warm_start import copy_tensors, first_difference

HUBER_DELTA = 3.0  # in standard deviations of the target, so that only outliers leave the squared error
_MOST_PREDICTION_MB = 128  # a budget of memory for predicting, however large `memory_mb` is


class GradientModel(EpisodicModel):
    """A method adds its `outer_loss` and its `adapted` state. Their rows have been through any `body`.

    Args:
        step_sizes: Their kind. By default they are fixed if `inner_lr` is given.
        copies: How many particles or samples of a task are adapted side by side.
    """

    training_steps = 2000

    def __init__(
        self,
        method: GradientMethod,
        problem: Problem,
        initialisation: Initialisation,
        step_sizes: str | None,
        copies: int = 1,
    ) -> None:
        super().__init__(method, problem)
        self.settings, self.copies = replace(method, network=None), copies
        self.network, body, self.other_particles, self._place, self._exact_layer = initialisation
        self.exact_rank = 0 if self._exact_layer is None else self.network.output_shape[0] - 1
        particles = None if self.other_particles is None else copies
        self.likelihood = _likelihood(method, problem, particles, self.exact_rank > 0)
        usual = "per-weight" if self.exact_rank else "per-layer"
        kind = step_sizes or (usual if method.inner_lr is None else "fixed")
        self.step_sizes = StepSizes(self.network, method.inner_lr, kind, problem.dtype)
        self.body = body
        self._needs_step_size = method.inner_lr is None

    @property
    def training_copies(self) -> int:
        """How many times MAML's memory a task takes in training, where samples are fewer than `copies`."""
        return self.copies

    @abstractmethod
    def outer_loss(self, episodes: Episodes, noise: Noise) -> Tensor: ...

    @abstractmethod
    def adapted(self, examples: Rows, context: Context) -> State:
        """What `state` gives, with "log_variances" if the inner loop moves the noise too."""

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        features = episodes if self.body is None else embedded_episodes(self.body, episodes)
        return self.outer_loss(features, noise)

    def adapt(self, examples: Rows, context: Context) -> State:
        state: State = {}
        if self.body is not None:
            examples, state["body_statistics"] = embedded(self.body, examples)
        state |= self.adapted(examples, context)
        if isinstance(self.likelihood, ExactLastLayer):
            state |= self.likelihood.conditioned(self.outputs(state, examples.x), examples)
        return state

    def _outputs_at(self, state: State, x: Tensor) -> Tensor:
        return self.outputs(
            state, x if self.body is None else self.body(x, statistics=state["body_statistics"])
        )

    def predict(self, state: State, x: Tensor) -> Predictive:
        return self.likelihood.predictive(self._outputs_at(state, x), state)

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        if not isinstance(self.likelihood, ExactLastLayer):
            return super().draw(state, x, count, seed)
        functions = self.likelihood.functions(self._outputs_at(state, x[None]), state)
        return functions.draw(count, torch_generator(seed, Stream.DRAWS))

    def start(self, tasks: int) -> Tensor:
        """The starting weights, (tasks, particles, size)."""
        others = [] if self.other_particles is None else [self.other_particles]
        return torch.cat([self.network.weights(), *others]).expand(tasks, -1, -1)

    def inner_loop(self, context: Context | None = None) -> InnerLoop:
        """The loop of training or, given the `context` of `adapt`, that of prediction."""
        settings, classes = self.settings, context.classes if context else 0
        steps = settings.prediction_steps if context else None
        # A pool's episodes are balanced; on unequal counts the steps would favour the commonest class.
        balanced = self.problem.new_classes and classes > 0
        loss = partial(self.likelihood.loss, classes=classes, balanced=balanced)
        steps = settings.inner_steps if steps is None else steps
        return InnerLoop(self.network, steps, self.step_sizes(), loss, settings.first_order)

    def state(self, weights: Tensor, examples: Rows, context: Context) -> State:
        """The state for adapted weights (tasks × components, size), which come task by task."""
        tasks, weights = len(examples.x), self.network.where_used(weights, self.network.weights())
        own = repeated(examples, len(weights) // tasks)
        statistics = self.network.statistics(own.x, own.mask, weights)
        return {
            "weights": weights.unflatten(0, (tasks, -1)),
            "statistics": statistics.unflatten(0, (tasks, len(weights) // tasks)),
            "shots": examples.mask.sum(1),
            "classes": torch.tensor(context.classes),
        }

    def outputs(self, state: State, x: Tensor) -> Tensor:
        """Outputs (tasks, components, rows, ...), with only the task's own classes."""
        tasks, components = state["weights"].shape[:2]
        weights, statistics = state["weights"].flatten(0, 1), state["statistics"].flatten(0, 1)
        outputs = self.network(x.repeat_interleave(components, 0), weights, statistics=statistics)
        return outputs.unflatten(0, (tasks, components))[..., : int(state["classes"]) or None]

    def sample_modules(self, state: State, count: int, seed: int) -> list[nn.Module]:
        weights, statistics = state["weights"][0], state["statistics"][0]
        picked = shuffled_cycle(len(weights), count, seed)
        modules = [module_with(self.network, weights[index], statistics[index]) for index in picked]
        if self.body is not None and self._place:
            for index, last in enumerate(modules):
                modules[index] = module_with(self.body, self.body.weights()[0], state["body_statistics"][0])
                modules[index].set_submodule(self._place, last)
        if self._exact_layer is not None:
            _, mean, root = (part[0, list(picked)] for part in HeadWeights.of(state))
            normal = torch.randn(mean.shape, generator=torch_generator(seed, Stream.DRAWS)).to(mean)
            for module, z in zip(modules, mean + root @ normal, strict=True):
                narrow(module.get_submodule(self._exact_layer), z[:, 0])
        return modules

    def _module_state(self) -> dict[str, Tensor]:
        """The whole module's live tensors, under its own names."""
        state = self.network.module.state_dict(prefix=self._place and f"{self._place}.")
        return state if self.body is None else self.body.module.state_dict() | state

    @torch.no_grad()
    def start_from(self, source: Model) -> None:
        """Copy the network of any gradient method, and each other part that has the same shape in both."""
        if isinstance(source, FeatureModel) and source.features.size:  # this network, less its last layer
            features, own = source.features.module.state_dict(), self._module_state()
            return copy_tensors({name: own[name] for name in features if name in own}, features)
        if not isinstance(source, GradientModel):
            return super().start_from(source)
        copy_tensors(self._module_state(), source._module_state())
        if self.other_particles is not None:
            self.other_particles.copy_(jittered(self.network.weights().expand_as(self.other_particles)))
        ours, theirs, copied = self.state_dict(), source.state_dict(), set()
        for part in {name.partition(".")[0] for name in ours} - {"network", "body"}:
            own, given = (
                {n: t for n, t in each.items() if n.partition(".")[0] == part} for each in (ours, theirs)
            )
            if first_difference(own, given) is None:
                copy_tensors(own, given)
                copied.add(part)
        if type(self.likelihood) is not type(source.likelihood):
            return
        if self._place == source._place and "step_sizes" in copied:
            self._needs_step_size = False
        elif self._needs_step_size and source.settings.inner_lr is None:  # a given one has its own units
            # Where only the last layer adapts, it goes on at the rate that it had among the others.
            rates = dict(zip(source.network.names, source.step_sizes(), strict=True))
            if (last := rates.get(f"{self._place}.weight")) is not None:
                self.step_sizes.chosen_rate.copy_(torch.as_tensor(last).mean())
                self._needs_step_size = False

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        self.choose_step_size(self.first_episodes(tasks, run).support.to(run.device))
        return super().learn(tasks, run)

    def training_loss(self, run: Run) -> Callable[[Episodes, Noise], Tensor]:
        if not run.compile:
            return self.loss
        if any(isinstance(part, Convolutional) for part in self.modules()):
            note("The convolutional network runs uncompiled: its time goes to large matrix products.")
            return self.loss
        if self.settings.likelihood is not None:
            note("With a likelihood of your own, training runs uncompiled: each step checks its labels.")
            return self.loss
        from fewbayes.training.compiling import CompiledLoss  # slow to import

        return CompiledLoss(self, self.loss)

    @torch.no_grad()
    def choose_step_size(self, support: Rows) -> None:
        """Measure the step size on `support`, unless `inner_lr` or a starting prior has given one."""
        if not self._needs_step_size:
            return
        support = support if self.body is None else embedded(self.body, support)[0]
        chunks = list(map(Rows, *(part.split(self.tasks_at_once(support.x.shape[1])) for part in support)))
        rate = self.likelihood.step_size(self.network, chunks, 1 / max(self.settings.inner_steps, 2))
        if rate > 0:
            self.step_sizes.chosen_rate.fill_(rate)

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        steps, ways = self.settings.inner_steps, max(shape.ways, 1)
        rows = ways * ((2 if self.settings.first_order else steps + 1) * shape.shots[1] + shape.queries)
        schedule = Schedule(
            steps=self.training_steps,
            learning_rate=self.settings.learning_rate,
            final_rate=FINAL_RATE,
            clip=GRADIENT_CLIP,
            chunk=self._tasks_within_memory(rows, steps, self.training_copies),
            suspect="inner_lr or learning_rate",
        )
        schedule = schedule.steadied() if self.exact_rank else schedule
        return schedule.unwatched(FAMILY_STEPS) if isinstance(tasks, Family) else schedule

    def _tasks_within_memory(self, rows: int, steps: int, copies: int) -> int:
        """How many tasks fit the budget if each keeps `rows` rows' activations, and weights for `steps`."""
        # The 3 is a rough allowance for a value, its gradient and their second derivative.
        floats = 3 * (rows * self.network.floats_per_row + (steps + 2) * self.network.size)
        return max(1, self.settings.memory_mb * 2**20 // (floats * copies * self.problem.dtype.itemsize))

    def tasks_at_once(self, examples: int) -> int:
        return min(self._tasks_within_memory(examples, 0, self.copies), MOST_TASKS_AT_ONCE)

    def rows_at_once(self, state: State) -> int:
        per_row = self.copies * self.network.floats_per_row * self.problem.dtype.itemsize
        return max(1, min(self.settings.memory_mb, _MOST_PREDICTION_MB) * 2**20 // per_row)


def _likelihood(
    method: GradientMethod, problem: Problem, particles: int | None, is_exact: bool
) -> Likelihood:
    if is_exact:
        return ExactLastLayer(
            problem, method._traits.point_estimate, HUBER_DELTA if method._scales_target else math.inf
        )
    if method.likelihood is not None:
        return OwnLikelihood(method.likelihood, problem)
    if problem.classes:
        return Softmax()
    robust = method.inner_lr is None and method._scales_target
    return Gaussian(problem, particles, HUBER_DELTA if robust else None)


def row_counts(rows: Rows) -> Tensor:
    """Each task's number of rows (tasks, 1), raised to at least 1 so that it can divide a sum."""
    return rows.mask.sum(1, keepdim=True).clamp(min=1)
