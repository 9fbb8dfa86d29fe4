"""Bayesian logistic regression: p(y|x) = softmax(Wx + b), with the prior N(0, I/λ).

The Laplace posterior is N(ŵ, (G + λI)⁻¹), at the mode ŵ, with G the curvature of the log loss.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.inference.antithetic import antithetic_normals
from fewbayes.inference.curvature.gauss_newton import CurvatureBlock
from fewbayes.inference.curvature.jacobians import Jacobian, each_output
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.methods.base import Context, Method, Model, State, Traits
from fewbayes.methods.settings import one_of, within
from fewbayes.methods.single_task.linear_classifier import (
    LinearClassifier,
    class_logits,
    normal_grid,
    probit_logits,
)
from fewbayes.training.rows import real_rows

# This precision is a standard deviation of 3.2, so the log odds of one row in a thousand, −6.9, is plausible.
WIDE_INTERCEPT = 0.1
_LOG_PRECISION_STD = 3  # of the weak prior on the log precision
_LOG_PRECISION_REACH = 10  # the search covers a little over three of those standard deviations each way
_FLOATS_AT_ONCE = 2**22  # a budget of memory


@dataclass(frozen=True, kw_only=True)
class Logistic(Method):
    """Logistic regression for two or more classes, with the evidence and intervals on its coefficients.

    Attributes:
        inference: "laplace", "vi" (independent weights), "map" (the mode alone), or "ml" (maximum
            likelihood: no prior, and the usual large-sample intervals on coefficients).
        prior_precision: The precision of each weight's prior. By default the evidence chooses it.
        intercept_precision: By default, that of the weights if it is given, and otherwise 0.1.
        temperature: Multiplies the posterior covariance in predictions. Below 1 they are bolder.
        sharpness: Multiplies the logits in predictions. A strong prior can find a better boundary than a
            weak one, yet leave its logits too small. Coefficients and the evidence are not affected.
        probit: Predict by the probit formula, and not by averaging over the posterior. All
            uncertainty then counts as aleatoric.
        samples: Weight samples in a prediction of more than two classes. Two are integrated.
    """

    name = "logistic"
    _traits = Traits(kinds=("classification",), learns_prior=False, stated_prior=True, shaped_inputs=True)

    inference: Literal["laplace", "vi", "map", "ml"] = one_of("laplace", "vi", "map", "ml")
    prior_precision: float | None = within(None, 1e-8, 1e8)
    intercept_precision: float | None = within(None, 1e-8, 1e8)
    temperature: float = within(1.0, 0, 100)
    sharpness: float = within(1.0, 0.01, 100)
    probit: bool = False
    samples: int = within(256, 1, 100_000)

    def _build(self, problem: Problem) -> "LogisticModel":
        return LogisticModel(self, problem)

    def _classifier(self, x: Tensor, y: Tensor, classes: int, precision: float) -> LinearClassifier:
        """The constant feature is scaled so that one precision serves the intercept and the weights."""
        intercept = self.intercept_precision or self.prior_precision or WIDE_INTERCEPT
        return LinearClassifier(_with_constant(x, math.sqrt(precision / intercept)), y, classes)


class LogisticModel(Model):
    def __init__(self, method: Logistic, problem: Problem) -> None:
        super().__init__(problem)
        self.method = method
        self._temperature = 0.0 if method.inference in ("map", "ml") else method.temperature

    def adapt(self, examples: Rows, context: Context) -> State:
        x, y = real_rows(examples)
        rows = x.flatten(1).cpu().double(), y.cpu(), context.classes
        fitted = self._most_likely(*rows) if self.method.inference == "ml" else self._posterior(*rows)
        state = {name: value.to(x.device, self.problem.dtype) for name, value in fitted.items()}
        return state | {"classes": y.new_tensor(context.classes), "seed": y.new_tensor(context.run.seed)}

    def _posterior(self, x: Tensor, y: Tensor, classes: int) -> State:
        precision = self.method.prior_precision or self._precision_by_evidence(x, y, classes)
        likelihood = self.method._classifier(x, y, classes, precision)
        mean = likelihood.mode(precision)
        if self.method.inference == "vi":
            posterior, evidence = likelihood.factorised(precision, mean)
            mean, block = posterior.mean, CurvatureBlock(1 / posterior.variance - precision)
        else:
            block = likelihood.curvature(mean)
            evidence = likelihood.log_evidence(mean, block, precision)
        state = _state(likelihood, mean, block, 1 / (block.values + precision))
        return state | {"log_evidence": evidence, "prior_precision": x.new_tensor(precision)}

    def _precision_by_evidence(self, x: Tensor, y: Tensor, classes: int) -> float:
        # A weak prior about a precision that suits the features' scale settles tiny tables.
        variance = float((x - x.mean(0)).square().mean(0).sum()) or 1.0
        centre, mean = math.log(variance) - math.log(max(x.shape[1], 1)) / 2, None

        def cost(log_precision: float) -> float:
            nonlocal mean
            precision = math.exp(log_precision)
            likelihood = self.method._classifier(x, y, classes, precision)
            mean = likelihood.mode(precision, mean)
            evidence = likelihood.log_evidence(mean, likelihood.curvature(mean), precision)
            return ((log_precision - centre) / _LOG_PRECISION_STD) ** 2 / 2 - float(evidence)

        bounds = centre - _LOG_PRECISION_REACH, centre + _LOG_PRECISION_REACH
        best = minimize_scalar(cost, bounds=bounds, options={"xatol": 0.05})
        return math.exp(best.x)

    def _most_likely(self, x: Tensor, y: Tensor, classes: int) -> State:
        likelihood = LinearClassifier(_with_constant(x, 1.0), y, classes)
        mean = likelihood.mode(0.0)
        if classes > 1 and likelihood.is_separable(mean):
            raise InputError(
                f"The classes of these {len(x):,} rows are separable: a linear boundary sets some rows apart "
                "without error, so maximum likelihood has no finite solution. "
                "Use a prior, with Logistic(inference='map') or the default, 'laplace'."
            )
        block = likelihood.curvature(mean)
        # Directions that no row informs, such as a shift of all logits, are held at zero.
        informed = block.values > 1e-12 * block.values.max()
        return _state(likelihood, mean, block, torch.where(informed, 1 / block.values, 0))

    def predict(self, state: State, x: Tensor) -> Categoricals:
        classes, features = int(state["classes"]), self._features(state, x[0])
        outputs = features @ state["mean"].T
        if self._temperature == 0:
            return Categoricals.of_samples(class_logits(outputs, classes)[None, None])
        if classes > 2 and not self.method.probit:
            logits = self._sampled(state, features, self.method.samples, int(state["seed"]), Stream.POSTERIOR)
            return Categoricals.of_samples(logits[None])
        jacobian = Jacobian(each_output(outputs)[:, :, None], features[:, None])
        variance = self._temperature * _block(state).variance(jacobian, state["variances"])
        if self.method.probit:
            return Categoricals.of_samples(
                probit_logits(class_logits(outputs, classes), variance)[None, None]
            )
        points, log_weights = normal_grid(outputs)
        logits = class_logits(outputs + variance.sqrt() * points[:, None, None], classes)
        return Categoricals(log_weights[None], logits.log_softmax(-1)[None])

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        return self._sampled(state, self._features(state, x), count, seed, Stream.DRAWS)

    def _features(self, state: State, x: Tensor) -> Tensor:
        return self.method.sharpness * _with_constant(x.flatten(1), state["constant"])

    def _sampled(self, state: State, features: Tensor, count: int, seed: int, stream: Stream) -> Tensor:
        block, mean = _block(state), state["mean"]
        # Rotating there and back makes the samples the same for any choice of eigenvectors.
        noise = block.rotated(antithetic_normals(count, mean, torch_generator(seed, stream)))
        weights = mean + block.restored(noise * (self._temperature * state["variances"]).sqrt())
        return class_logits(features @ weights.mT, int(state["classes"]))

    def log_evidence(self, state: State) -> Tensor | None:
        return state.get("log_evidence")

    def coefficients(self, state: State) -> tuple[Tensor, Tensor]:
        if state["classes"] < 2:
            raise InputError("All the examples have the same class; coefficients need rows of a second.")
        unit = _with_constant(torch.ones_like(state["mean"][:1, 1:]), state["constant"])[0]
        return state["mean"] * unit, _block(state).row_covariances(state["variances"]) * unit.outer(unit)

    def rows_at_once(self, state: State) -> int:
        return max(16, min(8192, _FLOATS_AT_ONCE // (self.method.samples * int(state["classes"]))))


def _with_constant(x: Tensor, constant: float | Tensor) -> Tensor:
    return torch.cat([x, x.new_ones(len(x), 1) * constant], 1)


def _state(likelihood: LinearClassifier, mean: Tensor, block: CurvatureBlock, variances: Tensor) -> State:
    state = {"mean": mean, "variances": variances, "constant": likelihood.features[0, -1].clone()}
    return state | prefixed("curvature", block.tensors())


def _block(state: State) -> CurvatureBlock:
    return CurvatureBlock(**under("curvature", state))
