"""A Gaussian posterior over the trend that tasks share, and a Gaussian process for each task about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.episodes import Groups, Tasks
from fewbayes.core.randomness import SharedNormals, Stream, torch_generator
from fewbayes.inference.calibration import Trial
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.base import Context, Earlier, Method, Model, State, Traits
from fewbayes.methods.gp import adaptation, draws, population
from fewbayes.methods.gp.basis import Basis
from fewbayes.methods.gp.label_noise import LabelNoise
from fewbayes.methods.gp.leftover_network import LeftoverNetwork
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.methods.gp.task_kernel import TaskKernel
from fewbayes.methods.gp.task_process import LARGE_TASK
from fewbayes.methods.gp.trend import Trend
from fewbayes.training.run import Run

if TYPE_CHECKING:
    from fewbayes.methods.gp.learning import LearningResult

_PARTS = ("basis", "trend", "kernel", "network", "noise")
_FEWEST_ROWS_AT_ONCE = 64  # Smaller parts would spend their time on overhead.


@dataclass(frozen=True, kw_only=True)
class HierarchicalGP(Method):
    """The default for grouped tables: a mixed model that learns its own shape."""

    name = "hierarchical-gp"
    _traits = Traits(no_examples=True, ignores_class_order=True, self_calibrating=True, models_tables=True)

    def _build(self, problem: Problem) -> Model:
        return HierarchicalGPModel(problem)


class HierarchicalGPModel(Model):
    """A prior may be a mixture of members, which differ in their kernels and networks."""

    log_shares: Tensor  # (members,), or (1,) where they are equally likely
    tasks: Tensor  # (); how many the trend's posterior rests on
    few_rows = 256

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.leaves_one_out = problem.kind == "regression"
        self.basis, self.trend, self.kernel = Basis(), Trend(), TaskKernel()
        self.network, self.noise = LeftoverNetwork(), LabelNoise()
        self.register_buffer("log_shares", torch.zeros(1))
        self.register_buffer("tasks", torch.zeros((), dtype=torch.int64))

    @property
    def estimate(self) -> ProcessPrior:
        """The prior as it was learnt and is stored, before any allowance for the fewness of its tasks."""
        return ProcessPrior(self.problem, self.basis, self.trend, self.kernel, self.network, self.noise)

    @cached_property
    def prior(self) -> ProcessPrior:
        """The prior for new tasks. It is cached, so it must not be read before training is over."""
        with torch.inference_mode(False):
            return self.estimate.for_new_tasks(int(self.tasks)) if self.tasks else self.estimate

    @property
    def has_shared_posterior(self) -> bool:
        return bool(self.tasks)

    def gains_by_threads(self, rows: int) -> bool:
        return False

    def start_from(self, source: Model) -> None:
        """Takes no weights from `source`, since the fit is too quick to gain by them."""
        if not isinstance(source, HierarchicalGPModel):
            super().start_from(source)

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        from fewbayes.methods.gp import learning  # It loads SciPy, which predicting does not need.

        return self._keep(learning.from_tasks(self.problem, tasks, run), run)

    def learn_more(self, earlier: Earlier, tasks: Tasks, count: int, run: Run) -> list[Trial]:
        from fewbayes.methods.gp import learning

        source, growth = earlier.model, earlier.growth
        assert isinstance(source, HierarchicalGPModel)
        old = replace(source.on_cpu(), problem=self.problem)
        sampled_from = count if isinstance(tasks, Groups) else 0
        return self._keep(
            learning.from_further_tasks(old, int(source.tasks), growth, tasks, sampled_from, run), run
        )

    def on_cpu(self) -> ProcessPrior:
        """A copy of `estimate`, to learn from."""
        return ProcessPrior(self.problem, *(getattr(self, name).replaced().cpu() for name in _PARTS))

    def with_trend(self, trend: Trend, tasks: int) -> "HierarchicalGPModel":
        """A model whose trend rests on that many tasks."""
        model = HierarchicalGPModel(self.problem)
        for name in _PARTS:
            setattr(model, name, trend if name == "trend" else getattr(self, name))
        model.tasks = torch.tensor(tasks)
        return model.to(self.tasks.device)

    def learn_scales(self, task: Groups, run: Run) -> None:
        from fewbayes.methods.gp import learning

        self._keep(learning.from_one_task(self.problem, task, run), run)

    def _keep(self, result: "LearningResult", run: Run) -> list[Trial]:
        for name in _PARTS:
            setattr(self, name, getattr(result.prior, name))
        self.tasks = torch.tensor(result.tasks)
        self.to(run.device)
        self.outlying_rows, self.sampled_tasks = result.outliers, result.sampled
        return result.trials

    def adapt(self, examples: Rows, context: Context) -> State:
        # With so many labels the members would all predict alike, and each would hold a copy of the rows.
        prior = self.estimate if examples.x.shape[1] >= LARGE_TASK else self.prior
        return adaptation.adapt(prior, examples, self.log_shares)

    def _prior_of(self, state: State) -> ProcessPrior:
        return self.estimate if len(state["log_weights"]) == len(self.kernel.log_sizes) else self.prior

    def outlying_examples(self, state: State) -> Tensor | None:
        return state.get("outliers")

    def predict(self, state: State, x: Tensor) -> Predictive:
        return adaptation.predict(self._prior_of(state), state, x)

    def leave_one_out(self, state: State, examples: Rows) -> Predictive:
        return adaptation.leave_one_out(self._prior_of(state), state, examples.x)

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        generator = torch_generator(seed, Stream.DRAWS)
        return draws.functions(self._prior_of(state), state, x, SharedNormals(count, generator), generator)

    def draw_jointly(
        self, state: State, x: Tensor, shared: SharedNormals, generator: torch.Generator
    ) -> Tensor:
        return draws.jointly(self._prior_of(state), state, x, shared, generator)

    def shared_width(self, state: State) -> float:
        if self.problem.kind == "classification" or not self.tasks:
            return 0.0
        # This share of the variance of a new task's scale is common to all tasks. Its labels shrink it.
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
        if examples >= LARGE_TASK:
            return 1
        return adaptation.tasks_at_once(self.prior, max(examples, adaptation.SMALL_TASK))

    def rows_at_once(self, state: State) -> int:
        examples = max(state["alpha"].shape[-1], adaptation.SMALL_TASK)
        return max(_FEWEST_ROWS_AT_ONCE, examples * adaptation.tasks_at_once(self.prior, examples))
