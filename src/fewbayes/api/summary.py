"""A few lines on the kind of target, and on how well held-out tasks were predicted."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fewbayes.data.training_data import TrainingData
from fewbayes.inference.calibration import Calibration, Trial
from fewbayes.likelihoods.base import Target
from fewbayes.methods.base import Model


def kind_lines(target: Target, data: TrainingData) -> list[str]:
    if data.schema.kind != "regression" or not (data.table or data.kind or data.bounds):
        return []
    scale = f", modelled by their {target.scale_name}" if target.scale_name else ""
    line = f"Kind: {target.kind} ({target.possible}{scale})"
    is_settled = data.kind or data.bounds or (target.counting and data.sizes is not None)
    return [line if is_settled else f"{line}, chosen on held-out rows; kind= or --kind overrules it"]


def sample_lines(model: Model) -> list[str]:
    if not (tasks := model.sampled_tasks):
        return []
    return [f"The scales by which tasks differ were learnt from an even sample of {tasks:,} of those tasks."]


def held_out_lines(trials: Sequence[Trial], calibration: Calibration, target: Target, unit: str) -> list[str]:
    """One line for each number of shots."""
    if not trials:
        return []
    shots = torch.cat([trial.shots for trial in trials]).round().cpu()
    scores = [_scores(trial, calibration, target) for trial in trials]
    counts, often = shots.unique(return_counts=True)
    widened = " (which also set the width of predictions)" * bool(calibration.log_widening.any())
    lines = [f"On tasks held out from training{widened}:"]
    for count in counts[often >= often.max() / 3].tolist():
        means = {
            name: float(torch.cat([each[name] for each in scores])[shots == count].mean())
            for name in scores[0]
        }
        found = target.held_out_wording.format(**means)
        lines.append(f"  from {count:2.0f} example{' ' if count == 1 else 's'} {unit}: {found}")
    return lines


def _scores(trial: Trial, calibration: Calibration, target: Target) -> dict[str, Tensor]:
    """Each episode's means."""
    scores = target.held_out_scores(calibration.apply(trial.predictive, trial.shots), trial.y)
    return {name: trial.average(values.float()).cpu() for name, values in scores.items()}
