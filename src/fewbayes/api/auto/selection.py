"""What `method="auto"` picks for one table: the candidate with the lowest cross-validated log loss.

The work is bounded by counts of rows, folds and steps, never by the clock, so a seed fixes the choice.
"""

import math
from dataclasses import fields, replace
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.api.auto.cross_validation import CrossValidation
from fewbayes.core.batches import Problem, Rows
from fewbayes.core.feedback import inform
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.inference.calibration import Calibration
from fewbayes.methods.base import Method
from fewbayes.methods.gp.streaming import StreamingGP
from fewbayes.methods.single_task.dropout import Dropout
from fewbayes.methods.single_task.ensemble import Ensemble
from fewbayes.methods.single_task.laplace import Laplace
from fewbayes.methods.single_task.linear_classifier import output_count
from fewbayes.methods.single_task.logistic import WIDE_INTERCEPT, Logistic
from fewbayes.training.rows import real_rows
from fewbayes.training.run import Run

# These are budgets of time.
MOST_ROWS = 3000
_MOST_WORK = 2**23  # rows times features times classes
_LEAST_SAMPLE = 300  # rows, however wide they are
_WIDE = 100  # features, beyond which training is shortened
_STEPS_TIMES_FEATURES, _FEWEST_STEPS = 200_000, 100  # of that shorter training
_MOST_CHALLENGE_FOLDS = 3
_MOST_EXACT_ROWS = 500  # up to here the exact process is the faster, as it has no inducing points to move
_LIGHT_WORK, _HEAVY_WORK = 2e5, 2e6  # logistic regression's weights times rows
_FEW_ROWS = 300  # few enough to cross-validate on three shuffles
_FEW_WEIGHTS = 300  # few enough to try several priors for the posterior
# These are judgements.
_FEWEST_ROWS = 6
_FEWEST_ROWS_FOR_NETWORKS = 40
_PRECISIONS = torch.logspace(4, -3, 22).tolist()  # three to each power of ten
_STRONG_PRECISION = 10  # the search does not stop at a prior as strong as this
_CLEARLY_WORSE, _NEARLY_EQUAL = 1.1, 1.005  # ratios of losses
_USUAL_PRECISION, _PRECISION_SCALE, _HUBER_BEND = 0.3, 1.5, 1.5  # a Huber prior on the precision's logarithm
_SHARPNESSES = (1.0, 1.25, 1.6, 2.0, 2.5, 3.2)
_TEMPERATURES = (1.0, 0.3, 0.1, 0.0)
LINEAR_REGRESSION = Laplace(hidden=(), structure="last-layer")


class _Challenge(NamedTuple):
    """A challenger against the plainest candidate, on the folds that it took to tell them apart."""

    method: Method
    folds: int
    won: bool


def choose_method(pipeline: Pipeline, examples: Rows, run: Run) -> tuple[Method, Calibration]:
    """Settings for these standardised examples, and how far to widen numbers. Says which, and why."""
    (x, y), problem = real_rows(examples), pipeline.problem
    if forced := _forced_choice(problem, y):
        inform(f"auto chose {_described(forced[0])}: {forced[1]}.")
        return forced[0], Calibration.none() if problem.classes else Calibration.of_one_task(len(x))
    validation = _validation(pipeline, x, y, run)
    incumbent = _tuned_logistic(validation) if problem.classes else _plain_regression(validation, len(x))
    challenges = [_challenge(validation, variants, incumbent) for variants in _challengers(problem, len(x))]
    winners = [each for each in challenges if each.won]
    shared = min((each.folds for each in winners), default=0)
    chosen = validation.best([each.method for each in winners], shared) if winners else incumbent
    inform(_account(validation, chosen, incumbent, challenges))
    if problem.classes:  # their candidates differ in temperature already
        return chosen, Calibration.none()
    errors = validation.errors(chosen, shared or validation.enough_folds)
    return chosen, Calibration.of_one_task(len(x), errors)


def _forced_choice(problem: Problem, y: Tensor) -> tuple[Method, str] | None:
    vectors = len(problem.input_shape) == 1
    if problem.target_shape:
        return Ensemble() if vectors else Dropout(), f"the targets have shape {problem.target_shape}"
    if not (problem.classes or vectors):
        return Dropout(), f"the rows have shape {problem.input_shape}"
    plain = Logistic() if problem.classes else StreamingGP()
    if len(y) < _FEWEST_ROWS:
        needs = f"cross-validation needs at least {_FEWEST_ROWS} rows, and there are {len(y)}"
        return plain, f"{needs}, so its predictions are unchecked and may be too sure"
    if (y == y[0]).all():
        return plain, "every row has the same target"
    if problem.classes and y.bincount().max() < 2:
        return plain, "cross-validation needs a class with two rows"
    return None


def _validation(pipeline: Pipeline, x: Tensor, y: Tensor, run: Run) -> CrossValidation:
    """A large table is sampled, and wide rows get shorter training."""
    features = max(1, x[0].numel())
    most = max(_LEAST_SAMPLE, min(MOST_ROWS, _MOST_WORK // (features * max(1, pipeline.problem.classes))))
    if len(x) > most:
        sample = torch.randperm(len(x), generator=torch_generator(run.seed, Stream.SPLIT))[:most]
        x, y = x[sample], y[sample]
    if run.steps is None and features > _WIDE:
        run = replace(run, steps=max(_FEWEST_STEPS, _STEPS_TIMES_FEATURES // features))
    return CrossValidation(pipeline, x, y, run)


def _challengers(problem: Problem, rows: int) -> list[list[Method]]:
    """Each is a list of variants that share one fit."""
    if rows < _FEWEST_ROWS_FOR_NETWORKS or len(problem.input_shape) > 3:
        return []
    if len(problem.input_shape) > 1:
        return [[Dropout()]]
    temperatures = _TEMPERATURES if problem.classes else [1.0]
    return [[Ensemble()], [Laplace(temperature=each) for each in temperatures]]


def _challenge(validation: CrossValidation, variants: list[Method], incumbent: Method) -> _Challenge:
    """A network must lead by a standard error, as it has more ways to do well by chance.

    No more folds are fitted once it trails, or leads by two.
    """
    for folds in range(1, min(_MOST_CHALLENGE_FOLDS, validation.enough_folds) + 1):
        best = validation.best(variants, folds)
        lead = validation.lead(best, incumbent, folds)
        if not 0 < lead < 2:
            break
    return _Challenge(best, folds, lead > 1)


def _plain_regression(validation: CrossValidation, rows: int) -> Method:
    is_exact = StreamingGP().inducing < rows <= _MOST_EXACT_ROWS
    process = StreamingGP(inducing=_MOST_EXACT_ROWS) if is_exact else StreamingGP()
    return validation.best([LINEAR_REGRESSION, process], validation.enough_folds)


def _tuned_logistic(validation: CrossValidation) -> Logistic:
    """Finds the best prior for the mode alone, and then whether a posterior near it does better."""
    rows = len(validation.x)
    weights = output_count(validation.problem.classes) * (validation.x[0].numel() + 1)
    shuffles = 3 if rows <= _FEW_ROWS and weights * rows < _LIGHT_WORK else 1
    folds = shuffles * validation.folds if weights * rows < _HEAVY_WORK else 2
    precision, sharpness = _best_for_mode(validation, folds)
    mode = Logistic(intercept_precision=WIDE_INTERCEPT, sharpness=sharpness)
    factors, folds = ((1, 0.3, 0.1), folds) if weights <= _FEW_WEIGHTS else ((1,), 2)
    candidates = [
        replace(mode, prior_precision=float(f"{precision * factor:.2g}"), temperature=each)
        for factor in factors
        for each in _TEMPERATURES
    ]
    losses = {
        each: validation.loss(each, folds) + _log_prior_penalty(each.prior_precision or 1, sharpness, rows)
        for each in candidates
    }
    # Of near equals the warmest is taken, as it still tells what more labels would teach.
    near = [each for each in candidates if losses[each] <= _NEARLY_EQUAL * min(losses.values())]
    best = max(near, key=lambda each: each.temperature)
    return best if best.temperature else replace(best, inference="map", temperature=1.0)


def _best_for_mode(validation: CrossValidation, folds: int) -> tuple[float, float]:
    """The best precision and sharpness.

    It walks from a strong prior to ever weaker ones, each fit starting from the last, until it gets worse.
    """
    x, y, classes = validation.x.flatten(1).cpu().double(), validation.y.cpu(), validation.problem.classes
    splits = [[part.cpu() for part in validation.split(fold)] for fold in range(folds)]
    modes: list[Tensor | None] = [None] * folds
    losses: dict[tuple[float, float], float] = {}
    for precision in _PRECISIONS:
        whole, totals = Logistic()._classifier(x, y, classes, precision), x.new_zeros(len(_SHARPNESSES))
        for fold, (learnt, scored) in enumerate(splits):
            modes[fold] = mode = whole.of_rows(learnt).mode(precision, modes[fold], tolerance=1e-3)
            held_out = whole.of_rows(scored)
            totals -= torch.stack([held_out.log_likelihood(each * mode) for each in _SHARPNESSES])
        means = (totals / sum(len(scored) for _, scored in splits)).tolist()
        latest = {
            (precision, each): mean + _log_prior_penalty(precision, each, len(x))
            for each, mean in zip(_SHARPNESSES, means, strict=True)
        }
        losses |= latest
        if precision < _STRONG_PRECISION and min(latest.values()) > _CLEARLY_WORSE * min(losses.values()):
            break
    return min(losses, key=losses.__getitem__)


def _log_prior_penalty(precision: float, sharpness: float, rows: int) -> float:
    """A prior on the two settings, worth about one row, as a loss per row.

    On nearly separable classes, the one or two rows that happen to be misjudged would decide alone.
    """
    distance = abs(math.log(precision / _USUAL_PRECISION)) / _PRECISION_SCALE
    on_precision = distance**2 / 2 if distance < _HUBER_BEND else _HUBER_BEND * (distance - _HUBER_BEND / 2)
    return (on_precision + math.log(sharpness) ** 2) / rows


def _described(method: Method) -> str:
    """The method as it would be typed."""
    changed = [(f.name, value) for f in fields(method) if (value := getattr(method, f.name)) != f.default]
    return f"{type(method).__name__}({', '.join(f'{name}={value!r}' for name, value in changed)})"


def _account(
    validation: CrossValidation, chosen: Method, incumbent: Method, challenges: list[_Challenge]
) -> str:
    lines = [f"auto chose {_described(chosen)}, by cross-validated log loss on {len(validation.x):,} rows."]
    plain = "linear regression" if incumbent is LINEAR_REGRESSION else incumbent.name
    if not challenges:
        lines.append(f"  Networks are tried from {_FEWEST_ROWS_FOR_NETWORKS} rows.")
    for each in challenges:
        own, other = (validation.loss(method, each.folds) for method in (each.method, incumbent))
        scored = len(validation.losses(incumbent, each.folds))
        verdict = "" if each.won or own >= other else ", which is within chance"
        lines.append(
            f"  {_described(each.method)} scored {own:.3f} on {scored:,} held-out rows, "
            f"against {other:.3f} for {plain}{verdict}."
        )
    return "\n".join(lines)
