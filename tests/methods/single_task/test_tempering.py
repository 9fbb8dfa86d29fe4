from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

import fewbayes
from fewbayes.inference.curvature.jacobians import Functional
from fewbayes.methods import Laplace
from fewbayes.methods.single_task.linear_classifier import LinearClassifier
from fewbayes.methods.single_task.tempering import _refitted, sketched_gradients

ROWS = 80


def blobs(classes=4):
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(1000) % classes
    centres = 0.7 * torch.randn(classes, 10, generator=generator)
    return centres[y] + torch.randn(1000, 10, generator=generator), y


def trained(x, y, steps, rate):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, int(y.max()) + 1))
    optimiser = torch.optim.Adam(module.parameters(), rate)
    for _ in range(steps):
        optimiser.zero_grad()
        cross_entropy(module(x), y).backward()
        optimiser.step()
    return module


@pytest.mark.parametrize("structure", ["kronecker", "diagonal", "last-layer"])
@pytest.mark.parametrize(("steps", "rate", "classes"), [(15, 0.003, 4), (150, 0.03, 4), (150, 0.03, 12)])
def test_a_trained_classifier_keeps_its_accuracy_and_lowers_its_log_loss(structure, steps, rate, classes):
    x, y = blobs(classes)
    module = trained(x[:ROWS], y[:ROWS], steps, rate)
    method = Laplace(network=module, trained=True, structure=structure)
    prediction = fewbayes.adapt((x[:ROWS], y[:ROWS]), method=method).predict(x[ROWS:])
    logits, truth = module(x[ROWS:]).detach(), y[ROWS:].numpy()
    assert np.mean(prediction.label == truth) > np.mean(logits.argmax(1).numpy() == truth) - 0.02
    assert -prediction.log_prob(truth).mean() < 0.9 * cross_entropy(logits, y[ROWS:])


def test_the_tempering_is_saved_and_drawn_and_leaves_far_rows_less_certain(tmp_path):
    x, y = blobs()
    module = trained(x[:ROWS], y[:ROWS], 150, 0.03)
    posterior = fewbayes.adapt(
        (x[:ROWS], y[:ROWS]), method=Laplace(network=module, trained=True, samples=2000)
    )
    posterior.save(tmp_path / "model")
    near, far = (
        fewbayes.load(tmp_path / "model", network=module).predict(each) for each in (x[:20], 4 * x[-20:])
    )
    assert near.probs == pytest.approx(posterior.draw(x[:20], 2000).mean(0), abs=0.02)
    assert far.epistemic.mean() > near.epistemic.mean() > 0


def test_a_stated_prior_is_not_tempered():
    module = nn.Linear(2, 1, bias=False)
    module.weight.data = torch.tensor([[0.37502, 1.85834]])  # the mode
    x = np.c_[np.ones(6), [-2, -1, 0.5, 1, 3, 2]]
    method = Laplace(network=module, trained=True, structure="last-layer", prior_precision=0.25, probit=True)
    prediction = fewbayes.adapt((x[:5], np.array([0, 0, 1, 1, 1])), method=method).predict(x[5:])
    assert prediction.probs[0, 1] == pytest.approx(0.88571, abs=1e-4)


def test_the_refits_of_a_linear_model_are_its_cross_validation():
    x, y = blobs(2)
    model, folds = LinearClassifier(x[:200].double(), y[:200], 2), torch.arange(200) // 2 % 5
    logits = model.logits(model.mode(3.0))
    odds = torch.stack([model.logits(model.of_rows(folds != fold).mode(3.0))[:, 1] for fold in range(5)])
    shifts, variance = _refitted(model.features, logits - logits.mean(1, keepdim=True), model.y)
    exact = odds[folds, torch.arange(200)] - logits[:, 1]
    assert (2 * shifts[:, 1] - exact).norm() < 0.15 * exact.norm()
    assert float(variance) == pytest.approx(float(4 * (odds / 2).var(0, correction=0).mean()), rel=0.2)


def test_sketches_keep_the_tangent_kernel():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(1, 8, 2), nn.Flatten(), nn.LayerNorm(32), nn.Linear(32, 300), nn.Linear(300, 2)
    )
    weights, x = {name: each.detach() for name, each in module.named_parameters()}, torch.randn(7, 1, 3, 3)
    function, contrast = (
        Functional(module, lambda w, rows: functional_call(module, dict(w), rows)),
        torch.randn(2),
    )
    linearised = partial(function.linearised, weights, function.hookable(weights, x))
    sketches = sketched_gradients(linearised, x, contrast, 3, 0)
    by_weight = torch.func.jacrev(lambda each: function.forward(each, x) @ contrast)(weights)
    exact = torch.cat([each.flatten(1) for each in by_weight.values()], 1)
    assert (sketches @ sketches.T - exact @ exact.T).abs().max() < 0.06 * exact.square().sum(1).max()


@pytest.mark.parametrize("rows", [1, 2, 6])
@pytest.mark.parametrize("weight", [0.0, 1.0, 1e4])
def test_few_rows_and_degenerate_networks_give_probabilities(rows, weight):
    module = nn.Sequential(nn.Linear(2, 3, bias=False), nn.ReLU(), nn.Linear(3, 2, bias=False))
    module[0].weight.data, module[2].weight.data = weight * torch.eye(3, 2), torch.eye(2, 3)
    y = np.arange(rows) % 2
    posterior = fewbayes.adapt((np.eye(2)[y], y), method=Laplace(network=module, trained=True))
    assert (posterior.predict(np.eye(2)).probs.diagonal() > 0.499).all()
