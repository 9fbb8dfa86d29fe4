import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector

import fewbayes
from fewbayes import InputError
from fewbayes.inference.curvature.jacobians import Functional
from fewbayes.methods import Laplace
from fewbayes.methods.single_task.laplace_posterior import LaplacePosterior

STRUCTURES = ["kronecker", "diagonal", "last-layer"]


def linear_rows(rows=40):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    return x, x @ [1.0, -2.0, 0.5] + 0.7 + 0.3 * rng.normal(size=rows)


def blobs(labels, rows=20, seed=0):
    y = np.repeat(labels, rows)
    return 3 * np.eye(4)[y] + 0.5 * np.random.default_rng(seed).normal(size=(len(y), 4)), y


def network(outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, outputs)).double()


def linear(**settings):
    return Laplace(hidden=(), structure="last-layer", standardise=False, **settings)


def test_a_linear_model_gives_the_conjugate_posterior_and_evidence():
    x, y = linear_rows()
    posterior = fewbayes.adapt((x[:25], y[:25]), method=linear(prior_precision=2, noise=0.3))
    posterior = posterior.update((x[25:], y[25:]))
    features = np.c_[x, np.ones(len(x))]
    covariance = np.linalg.inv(features.T @ features / 0.09 + 2 * np.eye(4))
    prediction = posterior.predict(x)
    assert prediction.mean == pytest.approx(features @ covariance @ features.T @ y / 0.09, abs=1e-4)
    assert prediction.epistemic == pytest.approx((features @ covariance * features).sum(1), rel=1e-4)
    exact = multivariate_normal(cov=features @ features.T / 2 + 0.09 * np.eye(len(x))).logpdf(y)
    assert posterior.log_evidence == pytest.approx(exact, abs=1e-3)


def test_the_evidence_finds_the_noise_of_a_linear_model_however_the_rows_arrive():
    x, y = linear_rows(400)
    at_once = fewbayes.adapt((x, y), method=linear())
    in_turn = fewbayes.adapt((x[:2], y[:2]), method=linear()).update((x[2:], y[2:]))
    assert at_once.predict(x).aleatoric[0] == pytest.approx(0.09, rel=0.15)
    assert in_turn.predict(x).mean == pytest.approx(at_once.predict(x).mean, abs=1e-3)
    assert in_turn.log_evidence == pytest.approx(at_once.log_evidence, abs=0.01)


@pytest.mark.parametrize(("structure", "order"), [("diagonal", (1, 2, 3)), ("kronecker", (3, 1, 2))])
def test_online_laplace_gives_the_known_posterior_of_a_mean(structure, order):
    mean = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(mean.weight)
    settings = {"prior_precision": 1, "noise": 1, "standardise": False, "learning_rate": 0.1}
    first, *others = ((np.ones((1, 1)), np.array([float(value)])) for value in order)
    posterior = fewbayes.adapt(
        first, method=Laplace(network=mean, structure=structure, **settings), steps=170
    )
    for row in others:
        posterior = posterior.update(row)
    prediction = posterior.predict(first[0])
    assert (prediction.mean[0], prediction.epistemic[0]) == pytest.approx((1.5, 0.25), abs=2e-3)
    exact = multivariate_normal(cov=np.ones((3, 3)) + np.eye(3)).logpdf(order)
    assert posterior.log_evidence == pytest.approx(exact, abs=5e-3)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_trained_network_keeps_its_weights_and_its_predictions(structure):
    (x, y), module = linear_rows(), network(1)
    before = copy.deepcopy(module.state_dict())
    posterior = fewbayes.adapt((x, 50 + y), method=Laplace(network=module, trained=True, structure=structure))
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    prediction = posterior.predict(x)
    assert prediction.mean == pytest.approx(module.eval()(torch.tensor(x)).detach()[:, 0].numpy(), abs=1e-5)
    drawn = posterior.draw(x, 4000)
    assert drawn.var(0) == pytest.approx(prediction.epistemic, rel=0.15)
    assert posterior.draw(x[5:7], 4000) == pytest.approx(drawn[:, 5:7], abs=1e-3)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("logits", [1, 4])
def test_a_trained_classifier_keeps_classes_that_the_rows_lack(structure, logits):
    x, module = linear_rows()[0], network(logits).eval()
    method = Laplace(network=module, trained=True, structure=structure, temperature=0)
    prediction = fewbayes.adapt((x, np.ones(len(x), int)), method=method).predict(x)
    own = module(torch.tensor(x)).detach()
    own = own.softmax(1) if logits > 1 else torch.cat([-own, own], 1).sigmoid()
    assert list(prediction.classes) == list(range(max(logits, 2)))
    assert prediction.probs == pytest.approx(own.numpy(), abs=1e-5)


def test_the_chosen_prior_precision_has_the_highest_evidence():
    x, y = linear_rows()
    evidence = {
        precision: fewbayes.adapt(
            (x, y), method=Laplace(network=network(1), trained=True, noise=1, prior_precision=precision)
        ).log_evidence
        for precision in (None, 0.1, 1, 10, 100)
    }
    assert max(evidence, key=evidence.get) is None


@pytest.mark.parametrize("structure", ["kronecker", "diagonal"])
def test_a_small_table_is_not_taken_for_noise(structure):
    x = np.linspace(-2, 2, 20)[:, None]
    y = np.sin(2 * x[:, 0])
    posterior = fewbayes.adapt((x, y), method=Laplace(hidden=(32, 32), structure=structure), steps=240)
    assert np.abs(posterior.predict(x).mean - y).mean() < 0.15
    near, far = posterior.predict(np.array([[0.0], [8.0]])).epistemic
    assert far > 5 * near


def noisy_table(rows, seed):
    """A network can learn 60 of these rows by heart."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    return x, x[:, 0] + np.abs(x[:, 1]) + 0.7 * rng.normal(size=rows)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_intervals_from_a_small_noisy_table_cover_new_rows(structure):
    x, y = noisy_table(1000, 9)
    fits = [
        fewbayes.adapt(noisy_table(60, s), method=Laplace(structure=structure), steps=300) for s in (0, 1)
    ]
    lower, upper = np.stack([each.predict(x).interval(0.9) for each in fits], axis=1)
    assert 0.83 < ((lower < y) & (y < upper)).mean() < 0.98


@pytest.mark.parametrize("shape", [(3,), (1, 3, 3)])
def test_the_tangent_kernel_gives_the_evidence_of_the_linearised_network(shape):
    first = [nn.Linear(3, 8)] if len(shape) == 1 else [nn.Conv2d(1, 2, 2), nn.Flatten()]
    module = nn.Sequential(*first, nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 1)).double()
    x, y = torch.randn(12, *shape).double(), torch.randn(12).double()
    weights = {name: weight.detach() for name, weight in module.named_parameters()}
    function = Functional(module, lambda each, rows: functional_call(module, dict(each), rows))
    linearised = partial(function.linearised, weights, function.hookable(weights, x))
    posterior = LaplacePosterior(weights, {}, 2.0, 0.3, 1.0).as_linear_model(linearised, x, y)

    by_weight = torch.func.jacrev(lambda each: function.forward(each, x)[:, 0])(weights)
    jacobian = torch.cat([each.flatten(1) for each in by_weight.values()], 1)
    targets = y - function.forward(weights, x)[:, 0] + jacobian @ parameters_to_vector(weights.values())
    marginal = multivariate_normal(cov=jacobian @ jacobian.T / 2 + 0.3 * torch.eye(12))
    assert posterior.log_evidence() == pytest.approx(marginal.logpdf(targets))


def test_a_trained_network_that_knows_its_rows_by_heart_is_named(caplog):
    x, y = noisy_table(30, 0)
    module = nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 1)).double()
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(200):
        optimiser.zero_grad()
        (module(torch.tensor(x))[:, 0] - torch.tensor(y)).square().mean().backward()
        optimiser.step()
    fewbayes.adapt(noisy_table(300, 1), method=Laplace(network=module, trained=True))
    assert "too narrow" not in caplog.text
    fewbayes.adapt((x, y), method=Laplace(network=module, trained=True))
    assert "too narrow" in caplog.text


@pytest.mark.parametrize("structure", STRUCTURES)
def test_an_update_learns_new_classes_from_a_state_of_level_size(structure, tmp_path):
    method = Laplace(
        hidden=(16,), structure=structure, prior_precision=0.1, learning_rate=0.05, temperature=0.1
    )
    first = fewbayes.adapt(blobs([1, 2]), method=method, steps=50)
    first.save(tmp_path / "first")
    second = first.update(blobs([0, 1, 2]))
    x, y = blobs([0, 1, 2], seed=1)
    assert (second.predict(x).label == y).mean() > 0.9
    reloaded = fewbayes.load(tmp_path / "first").update(blobs([0, 1, 2]))
    assert np.array_equal(reloaded.predict(x).probs, second.predict(x).probs)
    second.save(tmp_path / "second")
    second.update(blobs([0], rows=500)).save(tmp_path / "third")
    assert (tmp_path / "third").stat().st_size < (tmp_path / "second").stat().st_size + 32


def test_the_old_posterior_holds_what_the_old_rows_taught():
    x = np.linspace(-2, 2, 60)[:, None]
    y = np.abs(x[:, 0]) * 2
    method = Laplace(hidden=(32,), noise=0.05, prior_precision=1, standardise=False, learning_rate=0.03)
    posterior = fewbayes.adapt((x[:30], y[:30]), method=method, steps=200).update((x[30:], y[30:]))
    forgetful = fewbayes.adapt((x[30:], y[30:]), method=method, steps=200)
    error, without = (np.abs(each.predict(x).mean - y) for each in (posterior, forgetful))
    assert error[30:].mean() < 0.1
    assert error[:30].mean() < without[:30].mean() / 3


def test_one_class_then_a_second():
    posterior = fewbayes.adapt(blobs([2], rows=1), method=Laplace(hidden=(16,), learning_rate=0.1), steps=60)
    x, y = blobs([2, 3])
    assert posterior.predict(x).probs == pytest.approx(np.ones((40, 1)))
    assert (posterior.update((x, y)).predict(x).label == y).all()


def test_an_update_whose_columns_differ_is_refused():
    table = pd.DataFrame({"dose": [1.0, 2.0, 3.5], "age": [30, 41, 38], "score": [0.2, 0.5, 0.9]})
    posterior = fewbayes.adapt(table, target="score", method=linear())
    with pytest.raises(InputError, match="'age'"):
        posterior.update(table.drop(columns="age"))
    with pytest.raises(InputError, match=r"shape|columns"):
        fewbayes.adapt(linear_rows(), method=linear()).update((np.ones((2, 4)), np.ones(2)))


def test_settings_that_cannot_work_are_named():
    with pytest.raises(InputError, match="network="):
        Laplace(trained=True)
    method = Laplace(network=nn.Sequential(network(1), nn.Sigmoid()), structure="last-layer")
    with pytest.raises(InputError, match=r"must end in an nn\.Linear"):
        fewbayes.adapt(linear_rows(), method=method)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.reader, self.head = (
            nn.Embedding(5, 3),
            nn.GRU(3, 4, batch_first=True),
            nn.Linear(4, 3),
        )

    def forward(self, tokens):
        return self.head(self.reader(self.words(tokens))[0][:, -1]).log_softmax(1)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_layers_of_any_kind_grow_surer_with_more_rows(structure):
    torch.manual_seed(0)
    tokens = np.random.default_rng(0).integers(5, size=(90, 3))
    method = Laplace(network=Recurrent(), trained=True, structure=structure, prior_precision=1, samples=20)
    few, many = (fewbayes.adapt((x, x[:, -1] % 3), method=method) for x in (tokens[:3], tokens))
    assert many.predict(tokens[:9]).epistemic.mean() < few.predict(tokens[:9]).epistemic.mean() / 2
    with pytest.raises(InputError, match="no gradient by x"):
        fewbayes.attack(many, tokens[:2], epsilon=0.1)


@pytest.mark.parametrize("method", ["laplace", "dropout", "ensemble", "logistic"])
def test_rows_without_features_are_told_the_commoner_class(method):
    posterior = fewbayes.adapt((np.zeros((12, 0)), np.arange(12) > 1), method=method, steps=15)
    assert posterior.predict(np.zeros((1, 0))).label[0]


def test_a_broken_network_is_named():
    module = nn.Linear(3, 1)
    nn.init.constant_(module.weight, np.nan)
    with pytest.raises(InputError, match="not finite on these rows"):
        fewbayes.adapt(linear_rows(), method=Laplace(network=module, trained=True))


def test_a_network_that_four_rows_shrink_to_nothing_still_predicts():
    x, y = np.array([[3.417], [3.6], [2.417], [4.733]]), np.array([64.0, 83, 54, 75])
    prediction = fewbayes.adapt((x, y), kind="regression", method="laplace", seed=1).predict(x)
    assert (prediction.std > y.std()).all()
