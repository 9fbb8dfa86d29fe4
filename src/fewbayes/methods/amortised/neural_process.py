"""A transformer neural process (Müller et al. 2022; Nguyen and Grover 2022).

A token is (x, y·m, m), where m is 1 for an example and 0 for a query. Training minimises the queries'
negative log-likelihood one at a time, plus that of all together. Both are least at the exact posterior.
For numbers, the last layer also conditions on the examples in closed form.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.episodes import EpisodeShape, Family, Tasks
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Noise, Stream, torch_generator
from fewbayes.inference.calibration import Trial
from fewbayes.inference.linear_heads import LowRankGaussians
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.amortised.attention import SetTransformer
from fewbayes.methods.amortised.feature_model import FeatureMethod, FeatureModel
from fewbayes.methods.amortised.mixture_heads import ClassHead, Classifiers, NumberHead
from fewbayes.methods.base import Context, State, Traits
from fewbayes.methods.settings import within
from fewbayes.networks.features import embedded
from fewbayes.training.loop import Schedule
from fewbayes.training.run import Run

# Budgets of time. Between the limits, a fixed set of tasks gets two steps for each task.
FEWEST_STEPS = 1000
MOST_STEPS = 5000
TASKS_PER_STEP = 32


@dataclass(frozen=True, kw_only=True)
class NeuralProcess(FeatureMethod):
    """Attention over a task's examples: near the exact posterior, given thousands of tasks to learn from.

    It is at its best up to the most `shots` that it was trained with, by default 10.

    Attributes:
        hidden: By default vectors reach the transformer as they are, and images through four convolutions.
        width: The width of a token. It must be a multiple of `heads`.
        depth: The number of attention blocks.
        heads: The number of attention heads in each block.
        components: The size of the predicted mixture: by default 4 for numbers, and 16 for classes.
        rank: For numbers, the directions in which the functions of one component vary together.
    """

    name = "neural-process"
    _traits = Traits(no_examples=True, shaped_inputs=True)

    width: int = within(64, 1, 65_536)
    depth: int = within(3, 1, 64)
    heads: int = within(4, 1, 1024)
    components: int | None = within(None, 1, 1024, whole=True)
    rank: int = within(8, 1, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(
                f"NeuralProcess needs a width that heads={self.heads} divides, not {self.width}."
            )

    def _build(self, problem: Problem) -> "NeuralProcessModel":
        as_they_are = self.hidden is None and len(problem.input_shape) == 1
        return NeuralProcessModel(replace(self, hidden=()) if as_they_are else self, problem)


class NeuralProcessModel(FeatureModel):
    def __init__(self, method: NeuralProcess, problem: Problem) -> None:
        super().__init__(method, problem)
        width = method.width
        self.head = (
            ClassHead(width, method.components or 16, problem.classes, self.width)
            if problem.classes
            else NumberHead(width, method.components or 4, method.rank)
        )
        inputs = self.width + self.head.target_width + 1
        self.embedding = nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))
        self.transformer = SetTransformer(width, method.depth, method.heads)
        self.floats_per_row += 16 * width * method.depth + 4 * self.head.outputs.out_features
        self.to(problem.dtype)

    def _mixture(self, examples: Rows, x: Tensor) -> LowRankGaussians | Classifiers:
        """The predicted mixture, from the features of the examples and of the queries."""
        labels = nn.functional.pad(self.head.encoded(examples.y), (0, 1), value=1)
        labels = nn.functional.pad(labels, (0, 0, 0, x.shape[1]))
        tokens = self.embedding(torch.cat([torch.cat([examples.x, x], dim=1), labels], dim=2))
        return self.head(*self.transformer(tokens, examples.mask), examples, x)

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = self.features_of(episodes, noise)
        mixture = self._mixture(support, query.x)
        alone = query.average(mixture.marginals().log_prob(query.y))
        together = mixture.joint_log_prob(query) / query.mask.sum(1).clamp(min=1)
        return -(alone + together).mean() / 2

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        return super().learn(tasks, replace(run, tasks_per_step=run.tasks_per_step or TASKS_PER_STEP))

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        schedule = super().schedule(tasks, shape).steadied()
        if isinstance(tasks, Family):
            return schedule.unwatched(MOST_STEPS)
        return replace(schedule, steps=min(max(FEWEST_STEPS, 2 * len(tasks)), MOST_STEPS))

    def adapt(self, examples: Rows, context: Context) -> State:
        features, statistics = embedded(self.features, examples)
        return features._asdict() | {"statistics": statistics}

    def _at(self, state: State, x: Tensor) -> LowRankGaussians | Classifiers:
        examples = Rows(state["x"], state["y"], state["mask"])
        return self._mixture(examples, self.features(x, statistics=state["statistics"]))

    def predict(self, state: State, x: Tensor) -> Predictive:
        return self._at(state, x).marginals()

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        return self._at(state, x[None]).draw(count, torch_generator(seed, Stream.DRAWS))
