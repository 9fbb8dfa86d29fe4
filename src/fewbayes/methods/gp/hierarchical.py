"""A Gaussian posterior over the trend that tasks share, and a Gaussian process for each task about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.episodes import Family, Groups, Tasks
from fewbayes.core.randomness import SharedNormals, Stream, numpy_generator, torch_generator
from fewbayes.inference.calibration import Trial
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.base import Context, Growth, Method, Model, State, Traits
from fewbayes.methods.gp import adaptation, draws, held_out, population
from fewbayes.methods.gp.basis import Basis
from fewbayes.methods.gp.label_noise import LabelNoise
from fewbayes.methods.gp.leftover_network import LeftoverNetwork
from fewbayes.methods.gp.prior_training import PriorTraining, first_prior
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.methods.gp.task_kernel import TaskKernel
from fewbayes.methods.gp.task_process import LARGE_TASK
from fewbayes.methods.gp.trend import Trend
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.methods.settings import within
from fewbayes.training.run import Run

_TASKS_OF_A_FAMILY = 2000
_PARTS = ("basis", "trend", "kernel", "network", "noise")


@dataclass(frozen=True, kw_only=True)
class HierarchicalGP(Method):
    """The default for grouped tables: a mixed model that learns its own shape.

    Attributes:
        width: Of the two hidden layers of a network for what the trend's terms leave over. 0 is no network.
        stiffness: Prior precisions of its weights, all tried. High is nearly none.
        learning_rate: Of Adam, for that network.
    """

    name = "hierarchical-gp"
    _traits = Traits(no_examples=True, ignores_class_order=True, self_calibrating=True, models_tables=True)

    width: int = within(0, 0, 4096)
    stiffness: tuple[float, ...] = within((0.3, 20.0), 0)
    learning_rate: float = within(0.015, 0)

    def _build(self, problem: Problem) -> Model:
        return HierarchicalGPModel(self, problem)


class HierarchicalGPModel(Model):
    """A prior may be a mixture of members, which differ in their kernels and networks."""

    log_shares: Tensor  # (members,), or (1,) where they are equally likely
    tasks: Tensor  # (); how many the trend's posterior rests on
    few_rows = 256

    def __init__(self, method: HierarchicalGP, problem: Problem) -> None:
        super().__init__(problem)
        self._method, self.leaves_one_out = method, problem.kind == "regression"
        self.basis, self.trend, self.kernel = Basis(), Trend(), TaskKernel()
        self.network, self.noise = LeftoverNetwork(), LabelNoise()
        self.register_buffer("log_shares", torch.zeros(1))
        self.register_buffer("tasks", torch.zeros((), dtype=torch.int64))

    @property
    def estimate(self) -> ProcessPrior:
        """As it was learnt, and is stored."""
        return ProcessPrior(self.problem, self.basis, self.trend, self.kernel, self.network, self.noise)

    @cached_property
    def prior(self) -> ProcessPrior:
        """Only for use once training is over."""
        with torch.inference_mode(False):
            return self.estimate.for_new_tasks(int(self.tasks)) if self.tasks else self.estimate

    @property
    def has_shared_posterior(self) -> bool:
        return bool(self.tasks)

    def gains_by_threads(self, rows: int) -> bool:
        return False

    def start_from(self, source: Model) -> None:
        """The fit is too quick to gain by a start, so only the coding of the data is taken over."""
        if not isinstance(source, HierarchicalGPModel):
            super().start_from(source)

    @torch.no_grad()
    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        rng = numpy_generator(run.seed, Stream.SPLIT)
        groups = _as_groups(tasks, run)
        return self._trained(PriorTraining(first_prior(self.problem, groups, rng), groups, run))

    @torch.no_grad()
    def learn_more(self, source: Model, growth: Growth, tasks: Tasks, run: Run) -> list[Trial]:
        assert isinstance(source, HierarchicalGPModel)
        old = ProcessPrior(self.problem, *(getattr(source, name).replaced().cpu() for name in _PARTS))
        moved, added, siblings = growth
        columns = (old.basis.chosen == siblings[:, None]).nonzero()
        basis = old.basis.grown(moved, added[columns[:, 0]], columns[:, 1])
        trend = old.trend.grown(TrendFitting(basis).deviations(old.trend)[len(old.basis.term) :])
        kernel, network = old.kernel.grown(columns[:, 1]), old.network.grown(len(columns))
        prior = replace(old, basis=basis, trend=trend, kernel=kernel, network=network)
        return self._trained(PriorTraining(prior, _as_groups(tasks, run), run, int(source.tasks)))

    @torch.no_grad()
    def learn_scales(self, task: Groups, run: Run) -> None:
        prior = first_prior(self.problem, task, numpy_generator(run.seed, Stream.SPLIT))
        learnt = PriorTraining(prior, task, run).learn()
        trend = TrendFitting(prior.basis).unseen(learnt.prior.trend, len(prior.trend.mean))
        self._hold(replace(learnt.prior, trend=trend), run)
        self.wild_rows = learnt.wild

    def _trained(self, training: PriorTraining) -> list[Trial]:
        """The matrices are small and in float64, so this is done on the CPU whatever the device."""
        learnt, count = training.learn(), training.earlier + len(training.groups)
        self.tasks, self.wild_rows = torch.tensor(count), learnt.wild
        self._hold(learnt.prior, training.run)
        return list(held_out.trials(learnt, count, training.groups, training.run))

    def _hold(self, prior: ProcessPrior, run: Run) -> None:
        for name in _PARTS:
            setattr(self, name, getattr(prior, name))
        self.to(run.device)

    def adapt(self, examples: Rows, context: Context) -> State:
        return adaptation.adapt(self.prior, examples, self.log_shares)

    def wild_examples(self, state: State) -> Tensor | None:
        return state.get("wild")

    def predict(self, state: State, x: Tensor) -> Predictive:
        return adaptation.predict(self.prior, state, x)

    def leave_one_out(self, state: State, examples: Rows) -> Predictive:
        return adaptation.leave_one_out(self.prior, state, examples.x, self.log_shares)

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        generator = torch_generator(seed, Stream.DRAWS)
        return draws.functions(self.prior, state, x, SharedNormals(count, generator), generator)

    def draw_jointly(
        self, state: State, x: Tensor, shared: SharedNormals, generator: torch.Generator
    ) -> Tensor:
        return draws.jointly(self.prior, state, x, shared, generator)

    def shared_width(self, state: State) -> float:
        if self.problem.kind == "classification" or not self.tasks:
            return 0.0
        # Of the doubt about a new task's scale, this much is about the usual one; labels then take it away.
        before, after = (
            float(self.prior.noise.degrees_of_freedom.mean()),
            float(state["degrees_of_freedom"].mean()),
        )
        return min(1.0, before / int(self.tasks) * before / after)

    def population_means(
        self, x: Tensor, weights: Tensor, shared: SharedNormals, decode: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        return population.population_means(self.estimate, int(self.tasks), x, weights, shared, decode)

    def pair_evidence(self) -> dict[tuple[int, int], float]:
        return population.pair_evidence(self.prior)

    def tasks_at_once(self, examples: int) -> int:
        return 1 if examples >= LARGE_TASK else adaptation.tasks_at_once(self.prior, max(examples, 16))

    def rows_at_once(self, state: State) -> int:
        examples = max(state["alpha"].shape[-1], 16)
        return max(64, examples * adaptation.tasks_at_once(self.prior, examples))


def _as_groups(tasks: Tasks, run: Run) -> Groups:
    if isinstance(tasks, Family):
        return tasks.as_groups(numpy_generator(run.seed, Stream.SPLIT), _TASKS_OF_A_FAMILY)
    assert isinstance(tasks, Groups)
    return tasks
