"""A method's state after some tasks' examples, and the calibrated predictions that it gives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.api.fitted import Fitted
from fewbayes.core.batches import Rows
from fewbayes.core.errors import InputError
from fewbayes.core.precision import full_precision
from fewbayes.core.threads import one_thread
from fewbayes.data.labels import Classes
from fewbayes.data.stages.imputation import VERSIONS, Imputation
from fewbayes.likelihoods.base import Distribution, Predictive
from fewbayes.methods.base import Context, Model, State

_ROWS_TO_IMPUTE = 256  # at once, as a budget of memory: each row becomes `VERSIONS` rows


@dataclass(frozen=True)
class Adapted:
    fitted: Fitted
    state: State
    counts: Tensor  # (tasks,); of examples seen
    classes: Classes
    examples: Rows | None = None  # those that the state rests on, where they are at hand

    @classmethod
    @torch.no_grad()
    def to(
        cls, fitted: Fitted, examples: Rows, classes: Classes, head: int = 0, before: State | None = None
    ) -> "Adapted":
        """Adapt to padded tasks; or, given a sequential method's state `before`, go on from it.

        Labels that the method takes for outliers do not count among the examples.
        """
        model, context = fitted.model, Context(fitted.run, len(classes), head, fitted.names_of(classes))
        rows = examples.to(fitted.run.device)
        with _inferring(model, examples.mask.numel()):
            state = model.adapt(rows, context) if before is None else model.update(before, rows, context)
        # Attacks differentiate through a state, which tensors made in inference mode would not allow.
        state = {name: part.clone() if part.is_inference() else part for name, part in state.items()}
        if (outliers := model.outlying_examples(state)) is not None:
            examples = examples._replace(mask=examples.mask & ~outliers.cpu())
        return cls(fitted, state, examples.mask.sum(1), classes, examples if before is None else None)

    @property
    def shots(self) -> Tensor:
        """Each task's number of examples; or, for new classes, its number for each class."""
        return self.counts / (len(self.classes) if self.fitted.pipeline.problem.new_classes else 1)

    def coded(self, x: Tensor) -> Predictive:
        """Calibrated predictions for `x` (tasks, rows, *input_shape), in coded units and differentiable."""
        if not x.shape[1]:  # one made-up row shows the shapes, so that no method need handle none
            return self.coded(x.new_zeros(len(x), 1, *x.shape[2:])).map_rows(lambda part: part[:, :, :0])
        model, device = self.fitted.model, self.fitted.run.device
        size = max(1, model.rows_at_once(self.state) // len(x))
        with _computing(model, len(x) * x.shape[1]):
            first, *rest = (model.predict(self.state, part.to(device)) for part in x.split(size, dim=1))
        return self.fitted.calibration.apply(first.joined(*rest), self.shots)

    @torch.no_grad()
    def left_out(self) -> Distribution:
        """Each example's prediction from its task's other examples, in the user's units."""
        assert self.examples is not None
        fitted = self.fitted
        with _inferring(fitted.model, self.examples.mask.numel()):
            found = fitted.model.leave_one_out(self.state, self.examples.to(fitted.run.device))
            calibrated = fitted.calibration.apply(found, (self.shots - 1).clamp(min=0))
        return fitted.pipeline.labels.decode(calibrated, self.examples.x)

    @torch.no_grad()
    def predict(self, x: Tensor, imputed: Tensor | None = None) -> Distribution:
        """As `coded`, but in the user's units, in float64 on the CPU, and averaged over `imputed` cells."""
        pipeline = self.fitted.pipeline
        with _inferring(self.fitted.model, len(x) * x.shape[1]):
            if imputed is not None and imputed.any() and (imputation := pipeline.stage(Imputation)):
                parts = zip(x.split(_ROWS_TO_IMPUTE, 1), imputed.split(_ROWS_TO_IMPUTE, 1), strict=True)
                first, *rest = (
                    self.coded(imputation.versions(*each, self.examples)).pooled(VERSIONS) for each in parts
                )
                predictive = pipeline.labels.decode(first.joined(*rest), x)
            else:
                predictive = pipeline.labels.decode(self.coded(x), x)
        if not predictive.is_finite:
            raise InputError(
                f"The predictions of {self.fitted.method.name} are not finite. The rows or labels may lie "
                "far outside those it was trained on, or its step size may be too large."
            )
        return predictive

    @torch.no_grad()
    def functions(self, x: Tensor, count: int, seed: int) -> Tensor:
        """One task's calibrated whole functions at `x` (rows, ...): coded values, or class probabilities."""
        if not len(x):
            return self.functions(x.new_zeros(1, *x.shape[1:]), count, seed)[:, :0]
        model, target = self.fitted.model, self.fitted.pipeline.target
        factor = float(self.fitted.calibration.widening(self.shots))

        def calibrated(part: Tensor) -> Tensor:
            drawn = model.draw(self.state, part, count, seed)
            return target.calibrated(drawn, factor, lambda: model.predict(self.state, part[None]))

        parts = x.split(model.rows_at_once(self.state))
        with _computing(model, count * len(x)):
            return torch.cat([calibrated(part.to(self.fitted.run.device)) for part in parts], dim=1)

    def conformal_threshold(self, level: float) -> Tensor:
        return self._for_each_task(lambda shots: self.fitted.calibration.conformal_threshold(level, shots))

    @torch.no_grad()
    def novelty_threshold(self, rate: float) -> Tensor:
        own = self.fitted.model.typical_novelty(self.state) if len(self.shots) == 1 else None

        def threshold(shots: float) -> float:
            typical = self.fitted.calibration.typical_novelty(shots) if own is None else own
            if not len(typical):
                raise InputError(
                    f"This {self.fitted.method.name} has no held-out rows to set a false-alarm rate by. "
                    "Rank the rows by their novelty instead."
                )
            return float(typical.double().quantile(1 - rate, interpolation="higher"))

        return self._for_each_task(threshold)

    def _for_each_task(self, threshold: Callable[[float], float]) -> Tensor:
        distinct, place = self.shots.unique(return_inverse=True)
        return torch.tensor([threshold(shots) for shots in distinct.tolist()], dtype=torch.float64)[place]


@contextmanager
def _computing(model: Model, rows: int) -> Iterator[None]:
    """Compute at full precision, and on one thread unless the work is large."""
    is_small = rows <= model.few_rows or not model.gains_by_threads(rows)
    with full_precision(), one_thread() if is_small else nullcontext():
        yield


@contextmanager
def _inferring(model: Model, rows: int) -> Iterator[None]:
    """As `_computing`. For a few rows, whose cost is all overhead, it also turns autograd off."""
    with _computing(model, rows), torch.inference_mode() if rows <= model.few_rows else nullcontext():
        yield
