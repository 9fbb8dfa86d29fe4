import numpy as np
import pytest
import torch

import fewbayes
from fewbayes import InputError


def line(rng, rows=12):
    x = rng.uniform(100, 110, rows)
    return x, rng.normal(0, 5) + 2 * x + rng.normal(0, 0.1, rows)


def lines():
    rng = np.random.default_rng(0)
    return [line(rng, 6 + number % 9) for number in range(30)]


@pytest.mark.parametrize(
    "data", [line, lines(), [(torch.tensor(x)[:, None], torch.tensor(y)[:, None]) for x, y in lines()]]
)
def test_a_family_a_list_and_tensors_all_teach_the_shared_slope(data, monkeypatch):
    monkeypatch.setattr("fewbayes.methods.gp.learning._TASKS_OF_A_FAMILY", 100)
    posterior = fewbayes.fit(data, steps=2, shots=1).adapt((np.array([101.0]), np.array([205.0])))
    np.testing.assert_allclose(posterior.predict([103.0, 109.0]).mean, [209, 221], atol=0.7)


def test_two_tasks_are_not_mistaken_for_one_pair():
    assert "2 tasks" in fewbayes.fit(lines()[:2], steps=1, shots=1).summary


def test_a_pool_of_arrays_adapts_to_new_labels():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(14, 16))
    y = np.repeat(np.arange(14), 8)
    x = centres[y] + 0.2 * rng.normal(size=(len(y), 16))
    posterior = fewbayes.fit((x[y < 12], y[y < 12])).adapt((centres[12:], ["left", "right"]))
    assert posterior.predict(x[y >= 12]).label.tolist() == ["left"] * 8 + ["right"] * 8


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "empty"),
        (3, "a int"),
        ((np.zeros((4, 2)), np.array([0.5, 1, 2, 3])), "needs related tasks"),
        ([(np.zeros((4, 2)), np.zeros(3))], "x has 4 rows"),
        ([(np.zeros((4, 2)), np.zeros(4)), (np.zeros((4, 3)), np.zeros(4))], "one shape"),
        ([(np.array([1, np.inf]), np.array([0.5, 1]))], "row 1: x holds inf"),
        ([(np.array([1, 2]), np.array([0.5, -np.inf]))], "row 1: y holds -inf"),
        ([(np.array(["a", "b"]), np.array([0.5, 1]))], "array of numbers"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(data, message):
    with pytest.raises(InputError, match=message):
        fewbayes.fit(data)


def test_other_features_at_prediction_are_refused():
    with pytest.raises(InputError, match=r"shape \(3, 2\).*\(rows, 1\)"):
        fewbayes.fit(lines()[:3], steps=1, shots=1).adapt().predict(np.zeros((3, 2)))


def test_widths_beside_a_network_of_ones_own_get_a_note(caplog):
    x = np.eye(3)
    fewbayes.adapt((x, x[0] + 0.5), method=fewbayes.methods.VI(network=torch.nn.Linear(3, 1)), steps=1)
    assert not caplog.text
    method = fewbayes.methods.VI(network=torch.nn.Linear(3, 1), hidden=(8,))
    fewbayes.adapt((x, x[0] + 0.5), method=method, steps=1)
    assert "beside network= it has no effect" in caplog.text
