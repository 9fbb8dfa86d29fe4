"""Baselines with one trend for all tasks, either alone or with Gaussian random effects for each task."""

import numpy as np

from fewbayes.core.episodes import Groups
from fewbayes.evaluation.baselines import mixed_classes, mixed_numbers
from fewbayes.evaluation.baselines.alone import BaselinePredictor
from fewbayes.evaluation.baselines.sample import MixedModelRows


def pooled(tasks: Groups, classes: int, rng: np.random.Generator) -> BaselinePredictor:
    sample = MixedModelRows.of(tasks, rng)
    return mixed_classes.pooled(sample, classes) if classes else mixed_numbers.pooled(sample)


def random_intercept(tasks: Groups, classes: int, rng: np.random.Generator) -> BaselinePredictor:
    return random_slopes(tasks, classes, rng, most=0)


def random_slopes(tasks: Groups, classes: int, rng: np.random.Generator, most: int = 5) -> BaselinePredictor:
    sample = MixedModelRows.of(tasks, rng)
    return mixed_classes.mixed(sample, classes, most, rng) if classes else mixed_numbers.mixed(sample, most)
