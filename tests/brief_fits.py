"""A fit of the default model for tests that do not need it at its best."""

import pytest
from panels import quick_fit

from fewbayes.inference import kind_choice
from fewbayes.methods.gp import held_out, kernel_fitting, prior_training, streaming


def brief_fit(table, **options):
    """Two rounds are the fewest that both learn and then look for outliers.

    Held-out tasks are scored with one number of examples, where the default tries several.
    """
    return quick_fit(table, **{"steps": 2, "shots": 1} | options)


@pytest.fixture
def rough_fits(monkeypatch):
    """For tests that judge neither an inferred kind nor the predictions of a Gaussian process.

    Every stage of a fit still runs, but briefly. Do not call a cached fit under it, since other tests would
    be given the rough result.
    """
    shorten_fits(monkeypatch)


def shorten_fits(patch):
    patch.setattr(kind_choice, "_ROUNDS", 2)
    patch.setattr(kernel_fitting, "_LBFGS_STEPS", 1)
    patch.setattr(kernel_fitting, "_MOST_SIMULATIONS", 1)
    patch.setattr(kernel_fitting, "_MOST_NUMBERS", 2000)
    patch.setattr(prior_training, "_FOLDS", 2)
    patch.setattr(prior_training, "_SCALE_ROUNDS", 1)
    patch.setattr(held_out, "_FEWEST_EPISODES", 6)
    patch.setattr(streaming, "_FIRST_STEPS", 2)
