"""Inference gets all of float32's bits, whatever the process asked of PyTorch, which is left as it was."""

import numpy as np
import pytest
import torch

import fewbayes
from fewbayes.methods import MAML, Laplace

MATMUL, CONV = torch.backends.cuda.matmul, torch.backends.cudnn.conv
TASKS = [(np.arange(6.0), np.arange(6.0) + shift) for shift in range(6)]


def settings():
    return MATMUL.fp32_precision, CONV.fp32_precision


@pytest.fixture(params=["older switch", "newer switch"])
def _tf32(request):
    before = MATMUL.fp32_precision
    if request.param == "older switch":
        torch.set_float32_matmul_precision("high")
    else:
        MATMUL.fp32_precision = "tf32"
    yield
    after = settings()
    torch.set_float32_matmul_precision("highest")
    MATMUL.fp32_precision = before
    assert after == ("tf32", "tf32")


@pytest.mark.usefixtures("_tf32")
def test_a_curvature_and_its_predictions_get_no_tf32():
    class Watched(torch.nn.Linear):
        def forward(self, x):
            seen.append((MATMUL.allow_tf32, torch.backends.cudnn.allow_tf32, *settings()))
            return super().forward(x)

    seen = []
    posterior = fewbayes.adapt(TASKS[0], method=Laplace(network=Watched(1, 1)), steps=2)
    posterior.predict([1.0])
    posterior.draw([1.0], 2)
    posterior.suggest([1.0, 2.0])
    assert set(seen) == {(False, False, "ieee", "ieee")}


@pytest.mark.usefixtures("_tf32")
@pytest.mark.parametrize(("method", "expected"), [("hierarchical-gp", "ieee"), (MAML(hidden=(4,)), "tf32")])
def test_only_a_networks_training_steps_follow_the_callers_setting(method, expected):
    seen = []
    fewbayes.fit(TASKS, method=method, steps=1, callback=lambda _: seen.append(settings()))
    assert seen == [(expected, expected)]
