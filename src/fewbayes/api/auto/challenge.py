"""Whether a neural process should replace the Gaussian process that `auto` has fitted to many tasks.

It takes minutes to train, so it must first win on held-out tasks with a short training.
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

# These are budgets of time: the trial is short, and takes place only where tasks are enough for a network.
FEWEST_TASKS, TRIAL_STEPS = 1000, 500
_EPISODES, _AT_ONCE = 512, 64
_OPEN_SHARE = 1 / 3  # of the uncertainty; where the rest is noise, no prior can gain much


def challenger(default: Fitted, tasks: Tasks, trials: Sequence[Trial], run: Run) -> Method | None:
    """The neural process, if it is worth a trial and leads in it by two standard errors."""
    problem = default.pipeline.problem
    is_plain = (
        len(problem.input_shape) == 1 and problem.time is None and not (problem.groupings or problem.counting)
    )
    if not (
        is_plain and (run.steps is None or run.steps >= TRIAL_STEPS) and _is_worth_a_trial(tasks, trials)
    ):
        return None
    method = resolve("neural-process")
    if objection(method._traits, problem, related=True):
        return None
    inform(f"With so many tasks, {method.name} gets a short trial against {default.method.name}.")
    shape, rng = EpisodeShape(run.shots or (0, 10), 10), numpy_generator(run.seed, Stream.HELD_OUT)
    training, held_out = tasks.split(rng, shape)
    rival = Fitted.untrained(method, default.pipeline, default.run)
    rival.model.learn(training, replace(run, steps=TRIAL_STEPS))
    episodes = held_out.draw(rng, _EPISODES, shape)
    gains = _losses(default, episodes) - _losses(rival, episodes)
    wins = bool(gains.mean() > 2 * gains.std() / len(gains) ** 0.5)
    verdict = f"so it is trained in full; method={default.method.name!r} is quicker" if wins else "too little"
    inform(f"On held-out tasks it gains {float(gains.mean()):+.2f} nats a row, {verdict}.")
    return method if wins else None


def _is_worth_a_trial(tasks: Tasks, trials: Sequence[Trial]) -> bool:
    """Whether tasks are endless, or are many and still uncertain after about five examples."""
    if isinstance(tasks, Family):
        return True
    if not (isinstance(tasks, Groups) and len(tasks) >= FEWEST_TASKS and trials):
        return False
    trial = min(trials, key=lambda each: abs(float(each.shots.mean()) - 5))
    epistemic, noise = trial.predictive.epistemic, trial.predictive.aleatoric
    return float(trial.average(epistemic / (epistemic + noise)).mean()) > _OPEN_SHARE


@torch.no_grad()
def _losses(fitted: Fitted, episodes: Episodes) -> Tensor:
    model, context, losses = fitted.model, Context(fitted.run, fitted.model.problem.classes), []
    for part in in_parts(episodes, _AT_ONCE, fitted.run.device):
        losses.append(Trial.of(part, model.predict(model.adapt(part.support, context), part.query.x)).loss)
    return torch.cat(losses)
