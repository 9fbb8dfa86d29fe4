"""When `auto` tries a network, and that held-out tasks decide. The networks are made small."""

import logging
from dataclasses import replace

import numpy as np
import pytest

import fewbayes
from fewbayes.api.auto import challenge
from fewbayes.methods import ALPaCA, NeuralProcess

SMALL = {
    "alpaca": ALPaCA(hidden=(8,), heads=4, rank=1, learning_rate=0.05),
    "neural-process": NeuralProcess(width=16, depth=1, components=2, rank=1, learning_rate=0.03),
}


@pytest.fixture(autouse=True)
def _small(monkeypatch, caplog):
    monkeypatch.setattr(challenge, "resolve", SMALL.get)
    monkeypatch.setattr(challenge, "FEWEST_ARRAY_TASKS", 100)
    monkeypatch.setattr(challenge, "FEWEST_TASKS", 100)
    monkeypatch.setattr(challenge, "TRIAL_STEPS", 40)
    monkeypatch.setattr("fewbayes.methods.gp.learning._TASKS_OF_A_FAMILY", 100)
    caplog.set_level(logging.INFO, "fewbayes")


def on_or_off(rng):
    return rng.normal(size=8), rng.choice([-1, 1]) + rng.normal(0, 0.1, 8)


@pytest.mark.parametrize(("winner", "stalled"), [tuple(SMALL), tuple(SMALL)[::-1]])
def test_the_better_network_takes_over_where_tasks_are_far_from_gaussian(winner, stalled, monkeypatch):
    monkeypatch.setitem(SMALL, stalled, replace(SMALL[stalled], learning_rate=0))
    prior = fewbayes.fit(on_or_off, steps=40, shots=(0, 1))
    assert prior.method.name == winner
    assert len(prior.history) == 40


def test_it_does_not_where_it_gains_nothing(monkeypatch, caplog):
    def slope(rng):
        x = rng.normal(size=8)
        return x, rng.normal() * x + rng.normal(0, 0.3, 8)

    monkeypatch.setattr(challenge, "TRIAL_STEPS", 1)
    assert fewbayes.fit(slope, steps=2, shots=4).method.name == "hierarchical-gp"
    assert "too little" in caplog.text


@pytest.mark.parametrize(("count", "noise", "tried"), [(100, 0.01, True), (100, 9, False), (99, 0.01, False)])
def test_a_list_has_a_trial_only_if_its_tasks_are_many_and_not_mostly_noise(
    count, noise, tried, monkeypatch, caplog
):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(count, 8, 3))
    tasks = [(x, x @ rng.normal(size=3) + rng.normal(0, noise, 8)) for x in xs]
    monkeypatch.setattr(challenge, "TRIAL_STEPS", 1)
    fewbayes.fit(tasks, steps=2, shots=1)
    assert ("short trial" in caplog.text) == tried
