"""An ensemble of MAMLs (Yoon et al. 2018): particles that each descend on their own."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.episodes import Continued, EpisodeShape, Groups, Tasks
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Noise, Stream, torch_generator
from fewbayes.inference.calibration import Trial
from fewbayes.methods.base import Context, State
from fewbayes.methods.gradient.initialisation import Initialisation
from fewbayes.methods.gradient.inner_loop import repeated
from fewbayes.methods.gradient.model import GradientModel, row_counts
from fewbayes.methods.gradient.settings import (
    STEP_SIZES,
    GradientMethod,
)
from fewbayes.methods.settings import one_of, within
from fewbayes.training.loop import Schedule
from fewbayes.training.run import Run


@dataclass(frozen=True, kw_only=True)
class EMAML(GradientMethod):
    """Differently initialised MAMLs, each with its own noise variance, whose predictions are mixed.

    Attributes:
        step_sizes: As for `MAML`.
        particles: How many. The first starts from the network's weights, and the others afresh.
        last_layer: Particles are only the last linear layer. They share the rest, which does not adapt.
        bootstrap: Train each particle on its own bootstrap sample of the tasks.
    """

    name = "emaml"

    step_sizes: str | None = one_of(None, *STEP_SIZES)
    particles: int = within(5, 1, 1000)
    last_layer: bool = False
    bootstrap: bool = False

    def _build(self, problem: Problem) -> "EMAMLModel":
        return EMAMLModel(self, problem)


class EMAMLModel(GradientModel):
    training_steps = 700

    def __init__(self, method: EMAML, problem: Problem) -> None:
        particles = Initialisation.point(method, problem).as_particles(method.particles, method.last_layer)
        super().__init__(method, problem, particles, method.step_sizes, method.particles)
        self._bootstraps = method.bootstrap
        self._seed = 0
        self._resampled: tuple[Tensor, Tensor] | None = None  # task numbers, and each particle's counts

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        if self._bootstraps and not isinstance(tasks, Groups | Continued):
            raise InputError(
                "EMAML(bootstrap=True) resamples a fixed set of tasks, and a pool or a task family has none. "
                "Pass a table with a task column or a list of tasks, or leave bootstrap off."
            )
        self._seed = run.seed
        trials = super().learn(tasks, run)
        self._resampled = None
        return trials

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        if self._bootstraps and isinstance(tasks, Groups):
            generator = torch_generator(self._seed, Stream.SPLIT, 2)
            picks = torch.randint(len(tasks), (len(tasks), self.copies), generator=generator)
            counts = torch.zeros_like(picks).scatter_add_(0, picks, torch.ones_like(picks))
            self._resampled = torch.from_numpy(tasks.starts).sort().values, counts
        schedule = super().schedule(tasks, shape)
        return replace(schedule, clip=schedule.clip and schedule.clip * math.sqrt(self.copies))

    def outer_loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, task = episodes
        start = self.start(len(task)).flatten(0, 1)
        x = self.likelihood.inputs(support, query.x).repeat_interleave(self.copies, 0)
        outputs = self.inner_loop().outputs(start, repeated(support, self.copies), x)
        losses = -self.likelihood.log_prob(outputs, query, support) / row_counts(query)
        if self._resampled:
            numbers, counts = (part.to(task.device) for part in self._resampled)
            losses = losses * counts[torch.searchsorted(numbers, task)]
        return losses.sum(1).mean()

    def adapted(self, examples: Rows, context: Context) -> State:
        start = self.start(len(examples.x)).flatten(0, 1)
        weights = self.inner_loop(context).adapt_safely(start, repeated(examples, self.copies))
        return self.state(weights, examples, context)
