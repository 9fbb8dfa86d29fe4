import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Noise
from fewbayes.methods import AGILE, MAML
from fewbayes.methods.base import Context
from fewbayes.training.run import Run

NUMBERS = Problem("regression", "array", (3,), precision="float64")


def numbers(rows):
    x = torch.randn(2, rows, 3, dtype=torch.float64)
    return Rows(x, x.sum(-1), torch.ones(2, rows, dtype=torch.bool))


def test_with_no_dropout_it_is_maml():
    episodes, results = Episodes(numbers(4), numbers(5), torch.arange(2)), []
    for method in (AGILE(dropout=0, exact_rank=0), MAML(exact_rank=0)):
        torch.manual_seed(0)
        model = method._build(NUMBERS)
        loss = model.loss(episodes, Noise(0, 0, range(2)))
        predictive = model.predict(model.adapt(episodes.support, Context(Run())), episodes.query.x)
        results.append(
            (loss, torch.autograd.grad(loss, list(model.parameters())), predictive.mean, predictive.std)
        )
    assert_close(*results)


def test_the_oracle_for_a_linear_model_with_input_dropout():
    torch.manual_seed(0)
    linear, x = nn.Linear(3, 1, bias=False).double(), numbers(4).x
    model = AGILE(network=nn.Sequential(nn.Dropout(0.2), linear), samples=10_000)._build(NUMBERS)
    predictive = model.predict(model.adapt(numbers(0), Context(Run())), x)
    assert_close(predictive.mean, linear(x)[..., 0], rtol=0, atol=0.04)
    assert_close(predictive.epistemic, 0.2 / 0.8 * (x * linear.weight).square().sum(-1), rtol=0.06, atol=0)


def test_dropout_is_on_while_adapting():
    model, support = AGILE()._build(NUMBERS), numbers(4)
    first, second = (model.adapt(support, Context(Run(seed=seed)))["weights"] for seed in (0, 1))
    assert not torch.allclose(first, second)


@pytest.mark.parametrize(("shape", "variants"), [((4, 4), 4), ((2, 4, 4), 8), ((3, 4), 2)])
def test_augmentation_transforms_a_tasks_support_and_query_alike(shape, variants):
    model = AGILE(hidden=(2,), flip_labels=True)._build(Problem("classification", "array", shape, classes=2))
    x = torch.randn(shape).expand(400, 2, *shape)
    rows = Rows(x, torch.tensor([0, 1]).expand(400, 2), torch.ones(400, 2, dtype=torch.bool))
    support, query, _ = model._augmented(Episodes(rows, rows, torch.arange(400)), Noise(0, 0, range(400)))
    assert_close(support, query)
    assert len(support.x.unique(dim=0)) == variants
    assert_close(support.x.flatten(2).sort().values, x.flatten(2).sort().values)
    assert support.y[:, 0].double().mean().item() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("setting", "message"), [("augment", "needs images"), ("flip_labels", "two classes")]
)
def test_an_augmentation_that_cannot_apply_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        AGILE(**{setting: True})._build(NUMBERS)
