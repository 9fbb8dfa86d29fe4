"""`Prior.update` for methods other than the default: against closed forms, and on each form of data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from second_device import second_device
from torch import nn
from torch.utils.data import TensorDataset

import fewbayes
from fewbayes import InputError, extend
from fewbayes.methods import MAML, VERSA, GaussianClasses, Prototypes

BRIEF = {"steps": 2, "tasks_per_step": 2, "shots": 2, "queries": 2}
SMALL = MAML(hidden=(8,), inner_steps=1)


@dataclass(frozen=True, kw_only=True)
class Level(extend.EpisodicMethod):
    """It learns one Gaussian for all labels, so the pooled mean and variance are the right answer."""

    _traits = extend.Traits(kinds=("regression",), no_examples=True, shaped_inputs=True)
    learns_noise: bool = True

    def _build(self, problem):
        return LevelModel(self, problem)


class LevelModel(extend.EpisodicModel):
    def __init__(self, method, problem):
        super().__init__(method, problem)
        self.mean = nn.Parameter(torch.zeros(1, 1))
        self.log_noise = nn.Parameter(torch.zeros(()), method.learns_noise)

    def adapt(self, examples, context):
        return {}

    def predict(self, state, x):
        return extend.Gaussians.of_samples(self.mean.repeat(len(x), 1, x.shape[1]), self.log_noise.exp())

    def loss(self, episodes, noise):
        return -episodes.query.average(self.predict({}, episodes.query.x).log_prob(episodes.query.y)).mean()

    def schedule(self, tasks, shape):
        return extend.Schedule(steps=100, learning_rate=0.05, final_rate=0)


def levels(count, mean, std, shape=(1,)):
    rng = np.random.default_rng(mean)
    return [(rng.normal(size=(20, *shape)), rng.normal(mean, std, 20)) for _ in range(count)]


def test_rehearsal_gives_the_mean_and_the_spread_of_all_tasks_however_far_apart():
    first, second, third = levels(60, 0, 10), levels(20, 100, 50), levels(40, 300, 1)
    prior = fewbayes.fit(first, method=Level(calibrate=False), steps=100).update(second).update(third)
    prediction, labels = prior.adapt().predict([0.0]), np.ravel([y for _, y in first + second + third])
    assert prediction.mean[0] == pytest.approx(labels.mean(), abs=0.05 * labels.std())
    assert prediction.std[0] == pytest.approx(labels.std(), rel=0.03)


def test_the_penalty_for_images_weighs_earlier_tasks_by_their_number(monkeypatch):
    monkeypatch.setattr("fewbayes.methods.further_tasks.curvature._UNDERSTATEMENT", 1)  # it has one weight
    method = Level(calibrate=False, standardise=False, learns_noise=False)
    prior = fewbayes.fit(levels(60, 0, 1, (2, 2)), method=method, steps=100)
    prediction = prior.update(levels(20, 2, 1, (2, 2))).adapt().predict(np.zeros((1, 2, 2)))
    assert prediction.mean[0] == pytest.approx(2 * 20 / 80, abs=0.12)


def lines(seed, count=8):
    rng = np.random.default_rng(seed)
    return [line(rng) for _ in range(count)]


def line(rng):
    x = rng.normal(size=(6, 2))
    return x, x @ rng.normal(size=2)


def pool(seed, classes=8, shape=(6,), rows=8):
    rng, y = np.random.default_rng(seed), np.arange(classes).repeat(rows)
    return (2 * rng.normal(size=(classes, *shape))[y] + rng.normal(size=(len(y), *shape))).astype("f"), y


def counts(outputs):
    return torch.distributions.Poisson(outputs[:, 0].exp())


def tokens(seed):
    rng = np.random.default_rng(seed)
    return [(rng.integers(40, size=(6, 3)), rng.integers(2, size=6)) for _ in range(6)]


FORMS = {
    "a family, then a list": (SMALL, line, lines(1)),
    "a list, then a family": (SMALL, lines(0), line),
    "one further task of one row": (SMALL, lines(0), [(np.ones((1, 2)), [3.0])]),
    "vectors as targets": (VERSA(width=8), *([(x, x) for x, _ in lines(seed)] for seed in (0, 1))),
    "no features": (SMALL, *([(x[:, :0], y) for x, y in lines(seed)] for seed in (0, 1))),
    "a Dataset": (SMALL, pool(0), TensorDataset(*map(torch.tensor, pool(1)))),
    "images": (Prototypes(hidden=(4,)), pool(0, shape=(1, 4, 4)), pool(1, shape=(1, 4, 4))),
    "tokens": (
        MAML(network=nn.Sequential(nn.Embedding(40, 2), nn.Flatten(), nn.Linear(6, 2))),
        tokens(0),
        tokens(1),
    ),
    "a likelihood": (
        MAML(network=nn.Linear(2, 1), likelihood=counts),
        *([(x, np.abs(y).round()) for x, y in lines(seed)] for seed in (0, 1)),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_update_takes_what_fit_takes(form, caplog):
    method, first, further = FORMS[form]
    prior = fewbayes.fit(first, method=method, **BRIEF).update(further)
    x, y = first if isinstance(first, tuple) else lines(0)[0] if callable(first) else first[0]
    assert np.isfinite(prior.adapt((x[:16], y[:16])).predict(x[:5]).log_prob(y[:5])).all()
    assert len(prior.history) == 2
    assert "no longer finite" not in caplog.text


@pytest.mark.parametrize("form", ["a Dataset", "images", "a list, then a family"])
def test_an_update_runs_on_a_second_device(form):
    method, first, further = FORMS[form]
    with second_device() as device:
        there = fewbayes.fit(first, method=method, device=device, **BRIEF).update(further).history
    here = fewbayes.fit(first, method=method, **BRIEF).update(further).history
    np.testing.assert_allclose(there["loss"], here["loss"], rtol=1e-2)


def shops(first, size=1):
    rng, shop = np.random.default_rng(first), np.arange(first, first + 6).repeat(6)
    kind = rng.choice(["kiosk", "market", f"chain {first}"], 36)
    return pd.DataFrame({"shop": shop, "kind": kind, "sold": size * rng.poisson(2, 36)})


def test_a_table_of_counts_keeps_its_kind_and_refuses_a_task_twice(caplog):
    prior = fewbayes.fit(shops(0), task="shop", target="sold", kind="count", method=SMALL, **BRIEF)
    prior = prior.update(shops(10, size=50))
    assert "'chain 10', not seen in training" in caplog.text
    low, high = prior.adapt(shops(20, size=50)[:6]).predict({"kind": ["kiosk"]}).interval()
    assert 0 <= low[0] == round(low[0]) < 60 < high[0]
    with pytest.raises(InputError, match="already seen 6 tasks"):
        prior.update(shops(10))


def test_updates_hardly_enlarge_a_file(tmp_path):
    prior, sizes = fewbayes.fit(levels(8, 0, 1), method=Level(), steps=1), []
    for mean in range(1, 4):
        prior.save(tmp_path / "prior")
        sizes.append((tmp_path / "prior").stat().st_size)
        prior = prior.update(levels(8, mean, 1))
    assert np.diff(sizes).max() < 10_000


@pytest.mark.parametrize("further", [2, 30])
def test_gaussian_classes_become_those_of_one_fit_on_all_classes(further):
    x, y = pool(0, 30 + further)
    x[y >= 30] = 1 + x[y >= 30] * [3, 1, 1, 1, 1, 0.2]
    method = GaussianClasses(within_shrinkage=0, between_shrinkage=0, calibrate=False)
    priors = (
        fewbayes.fit((x[y < 30], y[y < 30]), method=method).update((x[y >= 30], y[y >= 30] - 30)),
        fewbayes.fit((x, y), method=method),
    )
    stepwise, at_once = (prior.adapt((x[:40:8], y[:40:8])).predict(x[::5]) for prior in priors)
    np.testing.assert_allclose(stepwise.probs, at_once.probs, atol=1e-3)
    np.testing.assert_allclose(stepwise.novelty, at_once.novelty, atol=1e-3)


@pytest.mark.parametrize(
    ("first", "further", "message"),
    [
        (lines(0), lines(1)[0], r"pass a list of \(x, y\) tasks"),
        (lines(0), pd.DataFrame({"y": [1.0]}), r"pass a list of \(x, y\) tasks"),
        (lines(0), [(x[:, :1], y) for x, y in lines(1)], r"made for \(rows, 2\)"),
        (lines(0), lines(0)[:1], "already seen 1 task"),
        (lines(0), [], "empty"),
        (tokens(0), [(x, y + 1) for x, y in tokens(1)], "class 2 is not one that the model knows"),
        (pool(0), line, "pool of classes or a Dataset"),
        (pool(0), pool(1, classes=3), "Episodes of 5 classes cannot be drawn from the 3"),
    ],
)
def test_further_tasks_of_another_form_are_refused(first, further, message):
    with pytest.raises(InputError, match=message):
        fewbayes.fit(first, method=SMALL, **BRIEF).update(further)


@pytest.mark.parametrize("name", ["maml-numbers", "class-blend-new-classes"])
def test_a_prior_of_an_earlier_release_refuses(name):
    prior = fewbayes.load(Path(__file__).parents[1] / "saved" / "format-2" / f"{name}.prior")
    with pytest.raises(InputError, match=r"earlier release.*Fit it again"):
        prior.update(pd.DataFrame({"y": [1.0]}))
