import copy
import math

import pytest
import torch
from networks.user_modules import MODULES, inputs_for, sequential
from torch import nn
from torch.testing import assert_close

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.randomness import Noise
from fewbayes.methods import AGILE, MAML, MAMLNoise
from fewbayes.methods.base import Context
from fewbayes.training.run import Run

NUMBERS = Problem("regression", "array", (1,), precision="float64")
CLASSES = Problem("classification", "array", (4,), classes=3, new_classes=True, precision="float64")


def one_row(y, x=1.0):
    return Rows.of_one_task(torch.tensor([[x]]).double(), torch.tensor([y]).double())


def quadratic(method, **settings):
    """One weight, at 0. The inner loss is (φ − s)², so a step size of 0.05 is 0.1 on ½(φ − s)²."""
    network = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(network.weight)
    return method(network=network, **{"inner_steps": 2, "inner_lr": 0.05} | settings)._build(NUMBERS)


def episodes_for(name):
    def rows():
        return Rows(
            inputs_for(name, 2, 4), torch.randint(3, (2, 4)), torch.arange(4) < torch.tensor([[4], [3]])
        )

    return Episodes(rows(), rows(), torch.arange(2))


@pytest.mark.parametrize(("first_order", "expected"), [(False, -1.4661), (True, -1.81)])
def test_the_quadratic_oracle(first_order, expected):
    model = quadratic(MAML, first_order=first_order)
    model.loss(Episodes(one_row(1), one_row(2), torch.zeros(1)), Noise(0)).backward()
    assert model.adapt(one_row(1), Context(Run()))["weights"].item() == pytest.approx(0.19)
    assert model.network.module.weight.grad.item() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["per-layer", "per-weight"])
def test_the_oracle_for_the_derivative_in_the_step_size(kind):
    model = quadratic(MAML, step_sizes=kind)
    model.loss(Episodes(one_row(1), one_row(2), torch.zeros(1)), Noise(0)).backward()
    assert model.step_sizes.log_factors.grad.item() / 0.1 == pytest.approx(-3.258)


def test_prediction_may_take_more_steps_than_training():
    state = quadratic(MAML, prediction_steps=10).adapt(one_row(1), Context(Run()))
    assert state["weights"].item() == pytest.approx(1 - 0.9**10)


def test_the_oracle_for_noisy_steps():
    model = quadratic(MAMLNoise, gradient_noise=2.0, samples=10_000)  # 1 on ½(φ − s)²
    predictive = model.predict(model.adapt(one_row(1), Context(Run())), one_row(0).x)
    assert predictive.mean.item() == pytest.approx(0.19, abs=0.005)
    assert predictive.epistemic.item() == pytest.approx(0.1**2 * (1 + 0.9**2), rel=0.05)


@pytest.mark.parametrize(
    ("method", "name"),
    [
        *((MAML, name) for name in MODULES),
        (MAMLNoise, "batch norm"),
        (AGILE, "dropout"),
        (AGILE, "convolution"),
    ],
)
def test_meta_gradients_match_finite_differences_and_leave_the_module_alone(method, name):
    module = MODULES[name]()
    before = copy.deepcopy(module.state_dict())
    model = method(network=module, inner_steps=2, inner_lr=0.3, step_sizes="per-weight")._build(CLASSES)
    episodes, weights = episodes_for(name), [each for each in model.parameters() if each.requires_grad]
    centre = nn.utils.parameters_to_vector(weights).detach()
    direction = torch.randn_like(centre)

    def loss_at(distance):
        nn.utils.vector_to_parameters(centre + distance * direction, weights)
        return model.loss(episodes, Noise(0, 0, range(2)))

    gradient = nn.utils.parameters_to_vector(torch.autograd.grad(loss_at(0), weights, materialize_grads=True))
    assert_close(gradient @ direction, (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, rtol=1e-6, atol=1e-8)
    assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training


def test_a_relu_perceptrons_step_sizes_for_each_weight_match_finite_differences():
    model = MAML(network=sequential(nn.ReLU), inner_lr=0.3, step_sizes="per-weight")._build(CLASSES)
    episodes, factors = episodes_for(""), model.step_sizes.log_factors
    assert torch.autograd.gradcheck(lambda _: model.loss(episodes, Noise(0)), factors, fast_mode=True)


def test_a_task_with_fewer_classes_than_training_had_uses_only_its_own():
    model, support = MAML(inner_lr=0.5)._build(CLASSES), episodes_for("").support
    state = model.adapt(support._replace(y=support.y % 2), Context(Run(), classes=2))
    assert model.predict(state, support.x).log_probs.shape == (2, 1, 4, 2)
    assert_close(state["weights"][:, 0, -1], model.network.module.head.bias[-1].expand(2))


def test_an_outlying_example_cannot_make_the_steps_run_away():
    model = quadratic(MAML, prediction_steps=200)
    weight = model.adapt(one_row(100, x=100.0), Context(Run()))["weights"].item()
    assert weight == pytest.approx(1)


def test_the_default_step_size_is_safe_where_examples_gradients_cancel():
    model = MAML()._build(Problem("classification", "text", (384,), classes=5, new_classes=True))
    x = nn.functional.normalize(1 + torch.randn(4, 25, 384), dim=-1)
    rows = Rows(x, torch.arange(25).expand(4, -1) % 5, torch.ones(4, 25, dtype=torch.bool))
    model.choose_step_size(rows)
    assert model.loss(Episodes(rows, rows, torch.arange(4)), Noise(0)) < math.log(5)


@pytest.mark.parametrize(("exact_rank", "left"), [(0, 0.8), (None, 1)])
@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_default_step_size_suits_any_scale_of_input(scale, exact_rank, left):
    model = MAML(exact_rank=exact_rank)._build(Problem("regression", "array", (50,)))
    support = Rows(scale * torch.randn(8, 5, 50), 1 + torch.randn(8, 5), torch.ones(8, 5, dtype=torch.bool))
    model.choose_step_size(support)
    loop = model.inner_loop()
    after, before = (
        loop.loss(support)(y).mean()
        for y in (loop.outputs(None, support, support.x), model.network(support.x))
    )
    assert after < left * before
