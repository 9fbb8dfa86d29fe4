"""Only a whole model of a known format is opened, and a failed save loses nothing."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from clinic import clinic, clinic_prior
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

import fewbayes
from fewbayes import InputError
from fewbayes.core.tensor_file import read_tensor_file, write_tensor_file


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "whole.fewbayes"
    clinic_prior().save(path)
    return path


def rewritten(whole, path, change):
    header, tensors = read_tensor_file(whole, "model")
    change(header)
    write_tensor_file(path, "model", header, tensors)
    return path


def test_it_is_a_safetensors_file_with_a_readable_header(whole):
    with safe_open(whole, "pt") as opened:
        header = json.loads(opened.metadata()["fewbayes"])
    assert (header["format"], header["method"], header["settings"]) == (
        3,
        "hierarchical-gp",
        {"standardise": None},
    )


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.floats(0, 0.999), st.booleans())
def test_a_file_cut_or_changed_anywhere_is_refused_by_name(whole, place, cut):
    content = bytearray(whole.read_bytes())
    at = int(place**3 * len(content))
    content[at] ^= 0x15
    broken = whole.with_name("broken.fewbayes")
    broken.write_bytes(content[:at] if cut else content)
    with pytest.raises(InputError, match=r"broken\.fewbayes"):
        fewbayes.load(broken)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no model file"),
        (lambda path: path.write_text("patient,score\n"), "some other kind of file"),
        (lambda path: torch.save({"weight": torch.ones(2)}, path), "pickle"),
        (lambda path: pd.Series([1]).to_pickle(path), "pickle"),
        (lambda path: save_file({"weight": torch.ones(2)}, path), "another program"),
        (lambda path: write_tensor_file(path, "checkpoint", {}, {}), "it is a checkpoint"),
    ],
)
def test_foreign_files_are_refused(write, message, tmp_path):
    write(tmp_path / "other")
    with pytest.raises(InputError, match=message):
        fewbayes.load(tmp_path / "other")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(format=4), "format 4.*Upgrade"),
        (lambda header: header.update(method="os.system"), "no method"),
        (lambda header: header.pop("coding"), "damaged"),
        (lambda header: header["coding"]["problem"].update(input_shape=[10**11]), "in the file"),
        (lambda header: header["coding"]["problem"].update(classes=10**11), "classes"),
        (lambda header: header["settings"].update(width=4096), "damaged"),
    ],
)
def test_a_header_is_not_taken_at_its_word(whole, change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fewbayes.load(rewritten(whole, tmp_path / "changed", change))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    clinic_prior().adapt(None).save(tmp_path / "model")
    old = (tmp_path / "model").read_bytes()

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        clinic_prior().save(tmp_path / "model")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("model", old)]


def tied():
    network = nn.Sequential(nn.Linear(2, 6), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 1))
    network[3].weight = network[1].weight
    return network


def test_a_users_module_is_handed_back_and_tied_weights_are_stored_once(tmp_path):
    rng = np.random.default_rng(0)
    tasks = [(rng.normal(size=(12, 2)), rng.normal(size=12)) for _ in range(6)]
    prior = fewbayes.fit(tasks, method=fewbayes.methods.MAML(network=tied()), steps=2)
    prior.save(tmp_path / "model")
    assert sum(t.shape == (6, 6) for t in read_tensor_file(tmp_path / "model", "model")[1].values()) == 1
    with pytest.raises(InputError, match="network=module"):
        fewbayes.load(tmp_path / "model")
    with pytest.raises(InputError, match="network it was made with"):
        fewbayes.load(tmp_path / "model", network=nn.Linear(2, 1))
    loaded = fewbayes.load(tmp_path / "model", network=tied())
    np.testing.assert_allclose(*(each.adapt(tasks[0]).predict(tasks[1][0]).mean for each in (prior, loaded)))


names = st.text(st.characters(categories=["L", "S", "P"]), min_size=1, max_size=6).map(
    lambda text: f"k{text}"
)


@pytest.mark.usefixtures("rough_fits")
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.lists(names, min_size=5, max_size=5, unique_by=lambda name: name.encode("ascii", "ignore").lower()))
def test_any_names_of_columns_and_classes_survive_saving(whole, words):
    column, target, *labels = words
    table = (
        clinic(4)
        .rename(columns={"week": column})
        .drop(columns="score")
        .assign(**{target: (labels * 11)[:32]})
    )
    posterior = fewbayes.fit(table, task="patient", target=target, steps=1, shots=1).adapt(table[:4])
    posterior.save(whole.with_name("named"))
    loaded = fewbayes.load(whole.with_name("named"))
    pd.testing.assert_frame_equal(loaded.predict(table).to_frame(), posterior.predict(table).to_frame())
    assert set(loaded.predict(table).classes) == set(labels)
