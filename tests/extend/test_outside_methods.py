"""A method in someone's own package reaches the shell, `compare`, saving and the contract."""

import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fewbayes
from fewbayes import InputError
from fewbayes.cli import app
from fewbayes.extend import contract_checks, register
from fewbayes.methods import MAML, registry

PACKAGE = """
import torch
from fewbayes import extend


@extend.register
class Shrinkage(extend.EpisodicMethod):
    _traits = extend.Traits(kinds=("regression",), no_examples=True)

    def _build(self, problem):
        return ShrinkageModel(self, problem)


class ShrinkageModel(extend.EpisodicModel):
    def __init__(self, method, problem):
        super().__init__(method, problem)
        self.log_variances = torch.nn.Parameter(torch.zeros(2))

    def adapt(self, examples, context):
        between, noise = self.log_variances.exp()
        variance = 1 / (1 / between + examples.mask.sum(1) / noise)
        return {"mean": variance * (examples.y * examples.mask).sum(1) / noise, "variance": variance}

    def predict(self, state, x):
        mean, latent = (state[part][:, None, None].expand(-1, 1, x.shape[1]) for part in ("mean", "variance"))
        noise = self.log_variances[1].exp().expand_as(mean)
        return extend.Gaussians(extend.equal_weights(mean), mean, latent, noise)

    def draw(self, state, x, count, seed):
        normal = torch.randn(count, 1, generator=torch.Generator().manual_seed(seed)).to(x)
        return (state["mean"] + state["variance"].sqrt() * normal).expand(-1, len(x))

    def loss(self, episodes, noise):
        predictive = self.predict(self.adapt(episodes.support, None), episodes.query.x)
        return -episodes.query.average(predictive.log_prob(episodes.query.y)).mean()

    def schedule(self, tasks, shape):
        return extend.Schedule(steps=10, learning_rate=0.01)
"""
LEVELS = np.random.default_rng(0).normal(size=(12, 1)) + np.random.default_rng(1).normal(size=(12, 8)) / 3
TABLE = pd.DataFrame(
    {"task": np.repeat(list("abcdefghijkl"), 8), "x": np.arange(96) % 7, "y": LEVELS.ravel()}
)


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()
    sys.modules.pop("outside", None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def declare(entries="shrinkage = outside:Shrinkage"):
        (tmp_path / "outside.py").write_text(PACKAGE)
        (info := tmp_path / "outside-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: outside\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[fewbayes.methods]\n{entries}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return declare


def fitted(method):
    return fewbayes.fit(TABLE, target="y", task="task", method=method, steps=1, shots=2)


def test_an_installed_method_reaches_the_shell_loading_and_compare(install, tmp_path):
    install()
    TABLE.to_csv(data := tmp_path / "data.csv", index=False)
    command = ["fit", str(data), "--target", "y", "--task", "task", "--method", "shrinkage"]
    assert CliRunner().invoke(app, [*command, "-o", str(tmp_path / "model")]).exit_code == 0
    registry._REGISTERED.clear()
    assert type(fewbayes.load(tmp_path / "model").method).__module__ == "outside"
    comparison = fewbayes.compare(
        [(np.arange(8.0), levels) for levels in LEVELS], methods=["shrinkage"], shots=[2]
    )
    assert "shrinkage" in comparison.table.to_string()


def test_the_contract_passes_a_sound_method_and_fails_a_false_trait(install):
    install()
    sound = registry.method_class("shrinkage")
    for check in contract_checks(sound):
        check()

    class Boastful(sound):
        _traits = replace(sound._traits, point_estimate=True)

    (draws,) = (check for check in contract_checks(Boastful) if "draws" in str(check))
    with pytest.raises(AssertionError):
        draws()


def test_a_broken_package_spoils_only_its_own_methods(install, caplog):
    install("broken = outside:Missing\nmisnamed = outside:Shrinkage")
    assert {"broken", "misnamed"}.isdisjoint(registry.names())
    assert "make them agree" in caplog.text
    with pytest.raises(InputError, match="'broken' at outside:Missing cannot be used"):
        fitted("broken")


def test_a_subclass_never_opens_as_its_parent(tmp_path, caplog):
    class MyMAML(MAML):
        pass

    fitted(MyMAML(hidden=(4,), calibrate=False)).save(tmp_path / "model")
    assert "not registered" in caplog.text
    with pytest.raises(InputError, match=r"no method 'my-maml'.*register"):
        fewbayes.load(tmp_path / "model")
    register(MyMAML)
    assert type(fewbayes.load(tmp_path / "model").method) is MyMAML


def test_a_taken_name_is_refused(tmp_path):
    class Namesake(MAML):
        name = "maml"

    with pytest.raises(InputError, match="is taken"):
        register(Namesake)
    with pytest.raises(InputError, match="would open as"):
        fitted(Namesake(hidden=(4,), calibrate=False)).save(tmp_path / "model")


def test_loading_imports_no_module_that_the_file_names(install, tmp_path):
    install(entries="")

    class Lure(MAML):
        name = "outside:Shrinkage"

    fitted(Lure(hidden=(4,), calibrate=False)).save(tmp_path / "model")
    with pytest.raises(InputError, match="no method"):
        fewbayes.load(tmp_path / "model")
    assert "outside" not in sys.modules


def test_mistakes_in_registering_are_named():
    class Undecorated(MAML):
        strength: float = 1.0

    with pytest.raises(InputError, match="@dataclass"):
        register(Undecorated)
    with pytest.raises(InputError, match="subclass of"):
        register(MAML())
    assert register(dataclass(frozen=True, kw_only=True)(Undecorated))(strength=2).name == "undecorated"
