"""Model-agnostic meta-learning (Finn, Abbeel and Levine 2017), and the same with noisy steps.

Learn starting weights θ from which a few gradient steps on a task's examples predict its other rows.
"""

from dataclasses import dataclass, replace

from torch import Tensor

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.randomness import Noise
from fewbayes.methods.base import Context, State
from fewbayes.methods.gradient.initialisation import Initialisation
from fewbayes.methods.gradient.inner_loop import InnerLoop, repeated
from fewbayes.methods.gradient.model import GradientModel, row_counts
from fewbayes.methods.gradient.settings import (
    STEP_SIZES,
    TRAITS,
    GradientMethod,
)
from fewbayes.methods.settings import one_of, within


@dataclass(frozen=True, kw_only=True)
class MAML(GradientMethod):
    """One adapted network for each task: a point estimate, with a learnt noise variance for numbers.

    Attributes:
        step_sizes: "fixed", or learnt "per-layer" or "per-weight" (Meta-SGD), starting from
            `inner_lr`. By default they are fixed if you give `inner_lr`, as published. Otherwise they are
            per weight where the last layer is solved exactly, and per layer elsewhere.
    """

    name = "maml"
    _traits = replace(TRAITS, point_estimate=True)

    step_sizes: str | None = one_of(None, *STEP_SIZES)

    def _build(self, problem: Problem) -> "MAMLModel":
        return MAMLModel(self, problem)


@dataclass(frozen=True, kw_only=True)
class MAMLNoise(GradientMethod):
    """MAML with Gaussian noise added to each inner gradient, so that each run gives another network.

    Attributes:
        step_sizes: As for `MAML`.
        gradient_noise: The noise's standard deviation.
        samples: Runs to predict with. Training takes one.
    """

    name = "maml-noise"

    step_sizes: str | None = one_of(None, *STEP_SIZES)
    gradient_noise: float = within(0.05, 0)
    samples: int = within(10, 1, 10_000)

    def _build(self, problem: Problem) -> "MAMLModel":
        return MAMLModel(self, problem, self.samples, self.gradient_noise)


class MAMLModel(GradientModel):
    def __init__(
        self, method: MAML | MAMLNoise, problem: Problem, runs: int = 1, gradient_noise: float | None = None
    ) -> None:
        super().__init__(method, problem, Initialisation.point(method, problem), method.step_sizes, runs)
        self._gradient_noise = gradient_noise

    @property
    def training_copies(self) -> int:
        return 1

    def _noisy(self, loop: InnerLoop, noise: Noise, like: Tensor, runs: int) -> InnerLoop:
        if (std := self._gradient_noise) is None:
            return loop
        shape = (len(like), runs, self.network.size)
        return replace(loop, jitter=lambda: std * noise.normal(shape, like).flatten(0, 1))

    def outer_loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = episodes
        x = self.likelihood.inputs(support, query.x)
        outputs = self._noisy(self.inner_loop(), noise, x, 1).outputs(None, support, x)
        return -(self.likelihood.log_prob(outputs, query, support) / row_counts(query)).mean()

    def adapted(self, examples: Rows, context: Context) -> State:
        loop = self._noisy(self.inner_loop(context), Noise(context.run.seed), examples.x, self.copies)
        return self.state(loop.adapt_safely(None, repeated(examples, self.copies)), examples, context)
