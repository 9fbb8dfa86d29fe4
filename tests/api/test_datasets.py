"""A Dataset is a pool of classes or a set of examples, and gives what the same arrays give."""

import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

import fewbayes
from fewbayes import InputError
from fewbayes.methods import MAML, Logistic, Prototypes, StreamingGP

RNG = np.random.default_rng(0)
Y = np.arange(96) % 8
X = (2 * RNG.normal(size=(8, 6))[Y] + RNG.normal(size=(96, 6))).astype(np.float32)
BRIEF = {"steps": 2, "ways": 3, "shots": 2, "queries": 2, "tasks_per_step": 2}
SMALL = MAML(hidden=(8,), inner_steps=1)


class Items(Dataset):
    def __init__(self, count, item):
        self.count, self.item = count, item

    def __len__(self):
        return self.count

    def __getitem__(self, place):
        return self.item(place)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


TENSORS = TensorDataset(torch.tensor(X), torch.tensor(Y))
FORMS = {
    "tensors": TENSORS,
    "subset": Subset(TENSORS + TENSORS, range(96, 192)),
    "numpy": Items(96, lambda at: (X[at], int(Y[at]))),
    "lists": Items(96, lambda at: [X[at].tolist(), torch.tensor([Y[at]])]),
    "words": Items(96, lambda at: (X[at], f"class {Y[at]}")),
    "iterable": Stream(),
    "loader": DataLoader(TENSORS, batch_size=7),
}


def probs(prior, x=X):
    return prior.adapt((x[:3], Y[:3])).predict(x[8:20]).probs


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_pool_gives_the_prior_that_arrays_give(form):
    expected = probs(fewbayes.fit((X, Y), method=SMALL, **BRIEF))
    np.testing.assert_allclose(probs(fewbayes.fit(FORMS[form], method=SMALL, **BRIEF)), expected, atol=1e-5)


def test_auto_and_compare_take_a_pool():
    np.testing.assert_array_equal(probs(fewbayes.fit(TENSORS)), probs(fewbayes.fit((X, Y))))
    first, second = (fewbayes.compare(each, methods=[], shots=1, ways=2).table for each in (TENSORS, (X, Y)))
    np.testing.assert_array_equal(first["accuracy"], second["accuracy"])


@pytest.mark.parametrize("item", [np.copy, lambda x: Image.fromarray(x[0])])
def test_bytes_are_pixels(item):
    x, method = RNG.integers(256, size=(96, 1, 8, 8), dtype=np.uint8), Prototypes(hidden=(4,))
    prior = fewbayes.fit(Items(96, lambda at: (item(x[at]), Y[at])), method=method, **BRIEF)
    np.testing.assert_array_equal(probs(prior, x), probs(fewbayes.fit((x, Y), method=method, **BRIEF), x))


def test_examples_and_rows_to_predict_or_choose_from():
    first, rest, rows = Subset(TENSORS, range(16)), Subset(TENSORS, range(16, 24)), Items(96, X.__getitem__)
    for adapt in (fewbayes.fit((X, Y)).adapt, lambda data: fewbayes.adapt(data, method="logistic")):
        given, expected = adapt(first).update(rest), adapt((X[:16], Y[:16])).update((X[16:24], Y[16:24]))
        for each in (TENSORS, rows, TensorDataset(torch.tensor(X)), Stream()):
            np.testing.assert_array_equal(given.predict(each).probs, expected.predict(X).probs)
        assert given.suggest(rows, 3).equals(expected.suggest(X, 3))
        np.testing.assert_array_equal(given.draw(rows, 2), expected.draw(X, 2))


def test_tasks_may_be_datasets():
    pairs = [(torch.tensor(X[at::8]), torch.tensor(X[at::8, 0])) for at in range(8)]
    priors = [
        fewbayes.fit(tasks, method=SMALL, steps=1) for tasks in (pairs, [TensorDataset(*p) for p in pairs])
    ]
    np.testing.assert_array_equal(*(prior.adapt(pairs[0]).predict(X).mean for prior in priors))


def test_sequences_with_masks_may_differ_in_length():
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(9, 4)

        def forward(self, input_ids, attention_mask):
            return (self.words(input_ids) * attention_mask[..., None]).sum(1)

    def item(at):
        length = 2 + at % 3
        return {"input_ids": [1 + at % 8] * length, "attention_mask": [1] * length, "labels": at % 8}

    prior = fewbayes.fit(Items(48, item), method=Prototypes(network=Bag(), calibrate=False), **BRIEF)
    assert prior.adapt(Items(3, item)).predict(Items(3, item)).label.tolist() == [0, 1, 2]


def test_a_large_dataset_is_never_in_memory_at_once(monkeypatch, caplog):
    monkeypatch.setattr("fewbayes.data.columns.datasets.MOST_VALUES", 2**18)
    monkeypatch.setattr("fewbayes.core.lazy_rows._VALUES_AT_ONCE", 2**16)
    monkeypatch.setattr("fewbayes.methods.further_tasks.rehearsal._SUMMARISED_VALUES", 2**16)
    items = Items(1000, lambda at: (np.full(8192, at % 20 + at / 1000, np.float32), at % 20))  # 33 MB
    method = Prototypes(hidden=(2,), residual=False, calibrate=False, memory_mb=1)
    fewbayes.fit(TENSORS, method=method, **BRIEF)  # so that imports do not count
    tracemalloc.start()  # which follows NumPy's arrays
    try:
        posterior = fewbayes.fit(items, method=method, **BRIEF).adapt(Subset(items, range(3)))
        assert len(posterior.predict(items).to_frame()) == 1000
        chosen = posterior.suggest(items, 2, "random")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12e6
    assert [row[0] for row in chosen.to_numpy()] == [items[at][0][0] for at in chosen.index]
    assert "among 32 of the 1,000 items" in caplog.text


def test_lazy_rows_are_predicted_as_those_in_memory(monkeypatch):
    posterior = fewbayes.adapt((X[:40, 1:], X[:40, 0]), method=StreamingGP(), steps=2)
    monkeypatch.setattr("fewbayes.data.columns.datasets.MOST_VALUES", 10)
    lazy, expected = posterior.predict(Items(96, lambda at: X[at, 1:])), posterior.predict(X[:, 1:])
    assert lazy.to_frame().equals(expected.to_frame())
    assert lazy.rows.equals(expected.rows)
    np.testing.assert_array_equal(lazy.sample(3), expected.sample(3))


def test_a_sequential_method_takes_a_large_dataset_in_batches(monkeypatch, caplog):
    monkeypatch.setattr("fewbayes.data.columns.datasets.MOST_VALUES", 200)
    numbers = TensorDataset(torch.tensor(X), torch.tensor(X[:, 0]))
    posterior = fewbayes.adapt(numbers, method=StreamingGP(), steps=2).update(numbers)
    assert "from 192 examples" in repr(posterior)
    assert "in 3 batches" in caplog.text
    assert "from 96 examples" in repr(fewbayes.adapt(TENSORS, method=Logistic()))


def test_compare_samples_a_large_pool(monkeypatch):
    monkeypatch.setattr("fewbayes.data.columns.datasets.MOST_VALUES", 200)
    assert "at most 11 rows each of 8" in str(fewbayes.compare(TENSORS, methods=[], shots=1, ways=2))


def spoilt(item):
    return Items(96, lambda at: item if at in (5, 9) else (X[at], Y[at]))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (spoilt((X[0, :4], 1)), r"item 5 of the Dataset, x has shape \(4,\), and in item 0 .* \(6,\)"),
        (spoilt((X[0], [1, 2])), r"item 5 of the Dataset, y has shape \(2,\)"),
        (spoilt((bytes(6), 1)), "item 5 of the Dataset, x is of type uint8"),
        (spoilt((X[0] * np.nan, 1)), "item 5 of the Dataset, x holds nan"),
        (spoilt(("a text", 1)), "item 5 of the Dataset, x is .* pass an array of numbers"),
        (spoilt((X[0], 1, 2)), r"Item 5 of the Dataset is a tuple of length 3.*\(x, y\) pair"),
        (spoilt(None), "Item 5 of the Dataset is a NoneType"),
        (TensorDataset(torch.tensor(X)), "Item 0 of the Dataset is a tuple of length 1"),
        (Items(0, None), "The Dataset is empty"),
        (Dataset(), "has no length"),
    ],
)
def test_bad_items_are_named(dataset, message):
    for call in (fewbayes.fit, fewbayes.adapt, fewbayes.compare):
        with pytest.raises(InputError, match=message):
            call(dataset)


def test_examples_that_no_memory_could_hold_are_refused():
    with pytest.raises(InputError, match=r"all items of the Dataset in memory.*Subset"):
        fewbayes.adapt(Items(10**13, lambda at: (X[0], at % 2)))
