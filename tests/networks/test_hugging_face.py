"""Hugging Face models as they come: named inputs of any length, named outputs, loaders, frozen weights."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fewbayes
from fewbayes import InputError
from fewbayes.methods import MAML, VI, Dropout, Ensemble, Laplace, Prototypes

transformers = pytest.importorskip("transformers")
BERT = {"vocab_size": 3000, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def bert(seed=0):
    torch.manual_seed(seed)
    config = transformers.BertConfig(**BERT, intermediate_size=8, initializer_range=0.5)
    model = transformers.BertForSequenceClassification(config).eval()
    model.bert.embeddings.requires_grad_(False)
    return model


def gpt():
    config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2, pad_token_id=49)
    return transformers.GPT2ForSequenceClassification(config).eval()


def sentences(count, length, pad=0):
    mask = (torch.arange(length) < torch.randint(2, length + 1, (count, 1))).long()
    tokens = torch.randint(1, 49, (count, length)).masked_fill(mask == 0, pad)
    return {"input_ids": tokens, "attention_mask": mask}, torch.arange(count) % 2


def padded(x, more):
    return {name: nn.functional.pad(part, (0, more)) for name, part in x.items()}


@pytest.mark.parametrize(
    ("build", "structure"), [(bert, "last-layer"), (bert, "kronecker"), (gpt, "diagonal")]
)
def test_at_no_temperature_laplace_is_the_model_at_any_length(build, structure):
    model = build()
    method = Laplace(network=model, trained=True, structure=structure, temperature=0)
    posterior = fewbayes.adapt(sentences(8, 5, model.config.pad_token_id), method=method)
    x, _ = sentences(4, 9, model.config.pad_token_id)
    expected = model(**x).logits.softmax(1).detach()
    for rows in (x, transformers.BatchEncoding(x), padded(x, 3)):
        np.testing.assert_allclose(posterior.predict(rows).probs, expected, atol=1e-5)


@pytest.mark.parametrize("settings", [Dropout, Ensemble, VI, Laplace])
def test_one_task_methods_train_and_update_on_other_lengths(settings):
    few = {"members": 2} if settings is Ensemble else {"samples": 4}
    posterior = fewbayes.adapt(sentences(6, 5), method=settings(network=bert(), **few), steps=3)
    updated, (x, _) = posterior.update(sentences(4, 7)), sentences(3, 4)
    prediction = updated.predict(x)
    assert prediction.epistemic.min() > 0
    if settings is not Dropout:  # whose masks have a token's place, so another length is another sample
        np.testing.assert_allclose(updated.predict(padded(x, 2)).probs, prediction.probs, atol=1e-4)


@pytest.mark.parametrize("settings", [MAML, Prototypes])
def test_tasks_of_different_lengths_are_learnt_from(settings):
    method = settings(network=bert() if settings is MAML else bert().bert, calibrate=False)
    prior = fewbayes.fit([sentences(6, 3 + n) for n in range(5)], method=method, steps=1, tasks_per_step=2)
    posterior, (x, _) = prior.adapt(sentences(4, 6)), sentences(3, 9)
    np.testing.assert_allclose(posterior.predict(padded(x, 2)).probs, posterior.predict(x).probs, atol=1e-4)


def test_a_loader_of_ragged_batches_equals_its_rows():
    method, parts = (
        Laplace(network=bert(), trained=True, structure="last-layer"),
        [sentences(4, n) for n in (3, 6)],
    )
    loader = DataLoader([x | {"labels": y} for x, y in parts], batch_size=None)
    whole = {name: torch.cat([padded(parts[0][0], 3)[name], parts[1][0][name]]) for name in parts[0][0]}
    expected = fewbayes.adapt((whole, torch.arange(8) % 2), method=method).predict(whole).probs
    np.testing.assert_allclose(fewbayes.adapt(loader, method=method).predict(loader).probs, expected)


def test_a_loader_of_pairs_equals_its_arrays():
    x, y = torch.randn(10, 2), torch.arange(10) % 2
    loader = DataLoader(TensorDataset(x, y), batch_size=4)
    expected = fewbayes.adapt((x, y), method="logistic").predict(x).probs
    np.testing.assert_allclose(fewbayes.adapt(loader, method="logistic").predict(loader).probs, expected)


def test_a_module_may_take_the_dict_itself():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.shop, self.last = nn.Embedding(3, 2), nn.Linear(6, 1)

        def forward(self, row):
            return self.last(torch.cat([self.shop(row["shop"]), row["patch"].flatten(1)], 1))

    module, x = Mixed(), {"shop": torch.arange(9) % 3, "patch": torch.randn(9, 2, 2)}
    posterior = fewbayes.adapt((x, torch.randn(9)), method=Laplace(network=module, trained=True))
    np.testing.assert_allclose(posterior.predict(x).mean, module(x).detach()[:, 0], atol=1e-5)


def test_frozen_weights_are_not_saved_and_must_come_back_the_same(tmp_path):
    model, (x, y) = bert(), sentences(6, 5)
    model.spare = nn.Linear(2, 2).requires_grad_(False)  # never called, so it may differ
    posterior = fewbayes.adapt((x, y), method=Dropout(network=model, samples=3), steps=2)
    posterior.save(path := tmp_path / "model")
    assert path.stat().st_size < model.bert.embeddings.word_embeddings.weight.nbytes / 4
    again = bert()
    again.classifier.reset_parameters()
    again.spare = nn.Linear(2, 2).requires_grad_(False)
    np.testing.assert_array_equal(
        fewbayes.load(path, network=again).predict(x).probs, posterior.predict(x).probs
    )
    for other in (bert(seed=1), bert().requires_grad_()):
        with pytest.raises(InputError, match="same pretrained weights"):
            fewbayes.load(path, network=other)


def test_mistakes_in_the_inputs_are_named():
    x, y = sentences(6, 5)
    posterior = fewbayes.adapt((x, y), method=Laplace(network=bert(), trained=True, structure="last-layer"))
    for rows in (x["input_ids"], {"input_ids": x["input_ids"]}):
        with pytest.raises(InputError, match="must hold 'attention_mask', 'input_ids'"):
            posterior.predict(rows)
    with pytest.raises(InputError, match="pad them"):
        posterior.predict({"input_ids": [[1, 2], [3]], "attention_mask": [[1, 1], [1]]})
    with pytest.raises(InputError, match="needs the module"):
        fewbayes.adapt((x, y))
    with pytest.raises(InputError, match="'labels'"):
        fewbayes.adapt(DataLoader([x], batch_size=None), method=posterior.method)
