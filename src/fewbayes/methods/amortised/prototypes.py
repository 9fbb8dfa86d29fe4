"""Prototypical networks (Snell, Swersky and Zemel 2017).

A class's prototype c is the mean of its examples' features, and a row's logit is −‖f(x) − c‖².
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.episodes import EpisodeShape, Tasks
from fewbayes.core.randomness import Noise
from fewbayes.inference.calibration import Trial
from fewbayes.inference.losses import ABSENT_LOGIT, class_log_prob
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.methods.amortised.feature_model import FeatureMethod, FeatureModel, class_sums
from fewbayes.methods.base import Context, State, Traits
from fewbayes.networks.features import embedded
from fewbayes.training.loop import Schedule
from fewbayes.training.run import Run

_LOG_SCALES_TRIED = [third / 3 for third in range(-12, 4)]  # starting scales of distances, from 0.02 to 2.7


@dataclass(frozen=True, kw_only=True)
class Prototypes(FeatureMethod):
    """Nearest class mean in learnt features: the baseline for classes, and a point estimate.

    Where classes mean the same in all tasks, each also has a learnt prototype and a learnt frequency,
    which count as some further examples.

    Attributes:
        residual: For vectors, the built-in network adds a correction to the row itself, and that starts
            at zero. So training starts from the nearest class mean of the rows as they are, or
            of the standardised rows where the training tasks favour that.
    """

    name = "prototypes"
    _traits = Traits(
        kinds=("classification",),
        new_classes=True,
        any_ways=True,
        no_examples=True,
        ignores_class_order=True,
        point_estimate=True,
        shaped_inputs=True,
    )

    residual: bool = True

    @property
    def _scales_inputs(self) -> bool:
        return bool(self.standardise) if self.residual else super()._scales_inputs

    def _build(self, problem: Problem) -> "PrototypeModel":
        return PrototypeModel(self, problem)


class PrototypeModel(FeatureModel):
    def __init__(self, method: Prototypes, problem: Problem) -> None:
        super().__init__(method, problem)
        self.residual = None
        if method.residual and method.network is None and len(problem.input_shape) == 1:
            self.residual = _Residual(problem.input_shape[0], self.width).to(problem.dtype)
            self.width = problem.input_shape[0]
            self.floats_per_row += 4 * self.width
        if not problem.new_classes:
            self.usual_prototypes = nn.Parameter(
                torch.zeros(problem.classes, self.width, dtype=problem.dtype)
            )
            # How many examples each usual prototype, and each usual frequency, is worth.
            self.log_counts = nn.Parameter(torch.zeros(2, problem.classes, 1, dtype=problem.dtype))

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        if self.residual is not None and not self.residual.correction.any():
            drawn = self.first_episodes(tasks, run)
            episodes = Episodes(drawn.support.to(run.device), drawn.query.to(run.device), drawn.task)
            rows = episodes.query.x[episodes.query.mask]
            self.residual.choose_scales(rows, lambda: self.loss(episodes, Noise(run.seed)))
        return super().learn(tasks, run)

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        schedule = super().schedule(tasks, shape)
        # Good embeddings need only a small correction, and rare checks would step past it.
        return schedule if self.residual is None else replace(schedule, check_every=20, patience=15)

    def _classifier(self, examples: Rows, classes: int) -> State:
        if self.problem.new_classes:
            sums, counts = class_sums(examples, classes)
            return {
                "prototypes": sums / counts.clamp(min=1),
                "offsets": ABSENT_LOGIT * (counts == 0).to(sums.dtype),
            }
        sums, counts = class_sums(examples, self.problem.classes)
        pseudo_counts, frequency = self.log_counts.exp()
        prototypes = (sums + pseudo_counts * self.usual_prototypes) / (counts + pseudo_counts)
        return {"prototypes": prototypes, "offsets": (counts + frequency).log()}

    def _inputs(self, x: Tensor) -> Tensor:
        return x if self.residual is None else self.residual.standardised(x)

    def _points(self, inputs: Tensor, features: Tensor) -> Tensor:
        """Where rows lie in the space in which distances are taken."""
        return features if self.residual is None else self.residual(inputs, features)

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query = (rows._replace(x=self._inputs(rows.x)) for rows in episodes[:2])
        features = self.features_of(Episodes(support, query, episodes.task), noise)
        support = support._replace(x=self._points(support.x, features.support.x))
        logits = _logits(
            self._classifier(support, self.problem.classes), self._points(query.x, features.query.x)
        )
        return -query.average(class_log_prob(logits, query.y)).mean()

    def adapt(self, examples: Rows, context: Context) -> State:
        examples = examples._replace(x=self._inputs(examples.x))
        features, statistics = embedded(self.features, examples)
        points = examples._replace(x=self._points(examples.x, features.x))
        return self._classifier(points, context.classes) | {"statistics": statistics}

    def predict(self, state: State, x: Tensor) -> Predictive:
        x = self._inputs(x)
        points = self._points(x, self.features(x, statistics=state["statistics"]))
        return Categoricals.of_samples(_logits(state, points)[:, None])


class _Residual(nn.Module):
    """A standardised row in the `units` that distances start in, plus a linear map of its features."""

    centre: Tensor
    std: Tensor
    units: Tensor

    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        self.correction = nn.Parameter(torch.zeros(features, width))
        self.log_scale = nn.Parameter(torch.zeros(()))
        for name, value in {"centre": 0.0, "std": 1.0, "units": 1.0}.items():
            self.register_buffer(name, torch.full((width,), value))

    def standardised(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.std

    def forward(self, standardised: Tensor, features: Tensor) -> Tensor:
        return self.log_scale.exp() * (self.units * standardised + features @ self.correction)

    @torch.no_grad()
    def choose_scales(self, rows: Tensor, loss: Callable[[], Tensor]) -> None:
        """Choose by `loss` between raw units, which suit embeddings, and standardised ones."""
        std = rows.std(0, correction=0)
        self.centre, self.std = rows.mean(0), std.where(std > 0, std.max().clamp(min=1e-6))

        def set_and_score(choice: tuple[int, float]) -> float:
            power, log_scale = choice
            self.units = (self.std / self.std.square().mean().sqrt()) ** power
            self.log_scale.fill_(log_scale)
            return float(loss())

        set_and_score(min(product((1, 0), _LOG_SCALES_TRIED), key=set_and_score))


def _logits(classifier: State, features: Tensor) -> Tensor:
    """−‖f − c‖² + offset, less the ‖f‖² that all classes share."""
    prototypes = classifier["prototypes"]
    biases = classifier["offsets"] - prototypes.square().sum(2, keepdim=True)
    return torch.baddbmm(biases.mT, features, prototypes.mT, alpha=2)
