"""Whether a network should replace the Gaussian process that `auto` has fitted to many tasks.

Training one takes far longer, so it must first win on held-out tasks with a short training.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fewbayes.api.auto.choice import objection
from fewbayes.api.fitted import Fitted
from fewbayes.core.batches import Episodes
from fewbayes.core.episodes import EpisodeShape, Family, Groups, Tasks
from fewbayes.core.feedback import inform
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.inference.calibration import Trial
from fewbayes.methods.base import Context, Method
from fewbayes.methods.registry import resolve
from fewbayes.training.loop import in_parts
from fewbayes.training.run import Run

# These are budgets of time: trials are short, and take place only where tasks are enough for a network.
CHALLENGERS, TRIAL_STEPS = ("alpaca", "neural-process"), 500
FEWEST_TASKS = 1000
# A table's Gaussian process also gives contrasts and joint totals. Arrays have none to lose.
FEWEST_ARRAY_TASKS = 200  # for the first challenger alone
_EPISODES, _AT_ONCE = 512, 64
_OPEN_SHARE = 1 / 3  # of the uncertainty; where the rest is noise, no prior can gain much


def challenger(default: Fitted, tasks: Tasks, trials: Sequence[Trial], run: Run) -> Method | None:
    """The challenger that leads most in a trial, if it leads by two standard errors."""
    problem = default.pipeline.problem
    is_plain = (
        len(problem.input_shape) == 1 and problem.time is None and not (problem.groupings or problem.counting)
    )
    if not (is_plain and (run.steps is None or run.steps >= TRIAL_STEPS)):
        return None
    methods = [resolve(name) for name in _worth_a_trial(tasks, trials, problem.source == "array")]
    if not (methods := [each for each in methods if not objection(each._traits, problem, related=True)]):
        return None
    inform(f"With so many tasks, networks get a short trial against {default.method.name}.")
    shape, rng = EpisodeShape(run.shots or (0, 10), 10), numpy_generator(run.seed, Stream.HELD_OUT)
    training, held_out = tasks.split(rng, shape)
    episodes = held_out.draw(rng, _EPISODES, shape)
    to_beat, leads = _losses(default, episodes), []
    for method in methods:
        rival = Fitted.untrained(method, default.pipeline, default.run)
        rival.model.learn(training, replace(run, steps=TRIAL_STEPS))
        leads.append(to_beat - _losses(rival, episodes))
    method, gains = max(
        zip(methods, leads, strict=True), key=lambda pair: float(pair[1].mean().nan_to_num(-torch.inf))
    )
    wins = bool(gains.mean() > 2 * gains.std() / len(gains) ** 0.5)
    verdict = f"so it is trained in full; method={default.method.name!r} is quicker" if wins else "too little"
    inform(f"On held-out tasks {method.name} gains {float(gains.mean()):+.2f} nats a row, {verdict}.")
    return method if wins else None


def _worth_a_trial(tasks: Tasks, trials: Sequence[Trial], are_arrays: bool) -> Sequence[str]:
    """Tasks must be endless, or be many and still uncertain after about five examples."""
    if isinstance(tasks, Family):
        return CHALLENGERS
    fewest = FEWEST_ARRAY_TASKS if are_arrays else FEWEST_TASKS
    if not (isinstance(tasks, Groups) and len(tasks) >= fewest and trials and _are_open(trials)):
        return ()
    return CHALLENGERS if len(tasks) >= FEWEST_TASKS else CHALLENGERS[:1]


def _are_open(trials: Sequence[Trial]) -> bool:
    trial = min(trials, key=lambda each: abs(float(each.shots.mean()) - 5))
    epistemic, noise = trial.predictive.epistemic, trial.predictive.aleatoric
    return float(trial.average(epistemic / (epistemic + noise)).mean()) > _OPEN_SHARE


@torch.no_grad()
def _losses(fitted: Fitted, episodes: Episodes) -> Tensor:
    """Each task's mean loss, since its episodes are not independent."""
    model, context, losses = fitted.model, Context(fitted.run, fitted.model.problem.classes), []
    for part in in_parts(episodes, _AT_ONCE, fitted.run.device):
        losses.append(Trial.of(part, model.predict(model.adapt(part.support, context), part.query.x)).loss)
    _, task = episodes.task.to(fitted.run.device).unique(return_inverse=True)
    return task.bincount(torch.cat(losses)) / task.bincount()
