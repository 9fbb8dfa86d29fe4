"""Heads, new classes and saving, for the methods that learn batch by batch."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from torch import nn

import fewbayes
from fewbayes.core.randomness import seeded_globally
from fewbayes.methods import EWC, VCL, VI, StreamingGP

CENTRES = 3 * np.eye(4)
NETWORKS = [VCL(hidden=(8,), samples=16, learning_rate=0.03), EWC(hidden=(8,), learning_rate=0.03)]
each_network = pytest.mark.parametrize("method", NETWORKS, ids=lambda method: method.name)


def blobs(*classes):
    y = np.repeat(classes, 40)
    return CENTRES[y] + 0.3 * np.random.default_rng(0).normal(size=(len(y), 4)), y


def saved(posterior, path):
    posterior.save(path)
    return load_file(path)


@each_network
def test_heads_learn_opposite_labels_and_leave_each_other_untouched(method, tmp_path):
    x, y = blobs(0, 1)
    first = fewbayes.adapt((x, y), method=method, steps=50, head="a")
    second = first.update((x, np.where(y, "no", "yes")), head="b")
    assert second.predict(CENTRES[:2], head="a").label.tolist() == [0, 1]
    assert second.predict(CENTRES[:2], head="b").label.tolist() == ["yes", "no"]
    before, after = saved(first, tmp_path / "first"), saved(second, tmp_path / "second")
    changed = [name for name in before if not np.array_equal(before[name], after[name])]
    assert any(".body." in name for name in changed)
    assert not any(".head0" in name for name in changed)


@each_network
@pytest.mark.parametrize("outputs", [None, 2, 7])
def test_classes_can_first_appear_in_an_update(method, outputs):
    if outputs:
        with seeded_globally(0):
            network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, outputs), nn.LogSoftmax(1))
        method = replace(method, network=network, hidden=None)
    first = fewbayes.adapt(blobs(2), method=replace(method, standardise=False), steps=70)
    assert first.predict(CENTRES).probs.tolist() == [[1.0]] * 4
    assert first.update(blobs(0, 1, 2, 3)).predict(CENTRES).label.tolist() == [0, 1, 2, 3]


@each_network
def test_a_network_that_cannot_grow_says_so(method):
    posterior = fewbayes.adapt(blobs(0, 1), method=replace(method, network=nn.Linear(4, 1)), steps=1)
    with pytest.raises(fewbayes.InputError, match="3 classes, and the network has outputs for 2"):
        posterior.update(blobs(2))


@pytest.mark.parametrize(
    "method",
    [*NETWORKS, VCL(hidden=(4,), coreset_size=3), StreamingGP(inducing=5)],
    ids=lambda each: each.name,
)
def test_an_update_after_loading_equals_one_without(method, tmp_path):
    x = blobs(0, 1, 2)[0]
    heads = ["a", "b", "a"] if method._traits.heads else [None] * 3
    batches = [(part, np.sin(part[:, 0])) for part in np.split(x, 3)]
    posterior = fewbayes.adapt(batches[0], method=method, steps=4, seed=3, head=heads[0])
    for batch, head in zip(batches[1:], heads[1:], strict=True):
        posterior.save(tmp_path / "before")
        posterior, loaded = (
            each.update(batch, head=head) for each in (posterior, fewbayes.load(tmp_path / "before"))
        )
        assert loaded.predict(x, head=head).to_frame().equals(posterior.predict(x, head=head).to_frame())


@pytest.mark.parametrize("method", [*NETWORKS, StreamingGP(inducing=5)], ids=lambda each: each.name)
def test_what_is_kept_does_not_grow(method, tmp_path):
    x = blobs(0, 1, 2)[0]
    posterior = fewbayes.adapt((x[:10], x[:10, 0]), method=method, steps=2)
    later = posterior.update((x[10:], x[10:, 0]))
    shapes = [{k: v.shape for k, v in saved(each, tmp_path / "file").items()} for each in (posterior, later)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("method", [*NETWORKS, VI(samples=32), StreamingGP()], ids=lambda each: each.name)
def test_one_row_and_a_constant_target_give_finite_intervals(method):
    posterior = fewbayes.adapt((CENTRES[:1], np.array([2.5])), method=method, steps=10)
    for each in (posterior, posterior.update((CENTRES[[0, 0, 1]], np.full(3, 2.5)))):
        lower, upper = each.predict(CENTRES).interval(0.99)
        assert np.isfinite([lower, upper]).all()
        assert lower[0] < 2.5 < upper[0]


@pytest.mark.parametrize("released", [1, 2])
@pytest.mark.parametrize("case", ["vi-numbers", "vcl-classes", "vcl-numbers", "ewc-numbers"])
def test_a_released_file_still_updates(released, case):
    path = Path(__file__).parents[2] / "saved" / f"format-{released}" / f"{case}-alone"
    then, old = json.loads(path.with_suffix(".json").read_text()), fewbayes.load(f"{path}.posterior")
    rows = pd.DataFrame(then["rows"])
    before, after = (each.predict(rows).to_frame() for each in (old, old.update(rows)))
    assert after.notna().all(axis=None)
    assert not after.equals(before)
