import json
import os
import select
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from tiny_encoders import BODY, save_image_encoder, save_text_encoder

from fewbayes import InputError
from fewbayes.data.columns import content as content_module
from fewbayes.data.columns.content import DEFAULT_ENCODERS, Content
from fewbayes.data.encoders.cache import EmbeddingCache

transformers = pytest.importorskip("transformers")
TEXTS = ["my card", "send money", "lost my new card", "pin", "my card"]


def where(position):
    return f"row {position + 2}"


def restart():
    """Forget what only this process knows."""
    content_module._embedders.clear()


@pytest.fixture(autouse=True)
def _fresh_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWBAYES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(content_module, "_embedders", {})


@pytest.fixture
def embedded(monkeypatch):
    """The items that reach a model."""
    from fewbayes.data.encoders.embedding import Embedder

    seen, compute = [], Embedder._compute
    monkeypatch.setattr(
        Embedder,
        "_compute",
        lambda self, keys, items, at: seen.extend(items) or compute(self, keys, items, at),
    )
    return seen


def pictures(folder, sizes=((20, 30), (3, 3), (1, 1), (40, 9), (16, 16))):
    rng = np.random.default_rng(0)
    paths = [str(folder / f"{number}.png") for number in range(len(sizes))]
    for path, size in zip(paths, sizes, strict=True):
        Image.fromarray(rng.integers(0, 255, (*size, 3), dtype=np.uint8)).save(path)
    return paths


def token_states(folder, text):
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(folder)(**tokens).last_hidden_state[0].detach()


@pytest.mark.parametrize(
    ("stages", "pool"),
    [
        (None, lambda states: states.mean(0)),
        ({"Pooling": {"pooling_mode_cls_token": True}, "Normalize": {}}, lambda s: s[0] / s[0].norm()),
        ({"Pooling": {"pooling_mode": "lasttoken"}}, lambda states: states[-1]),
        (
            {"Pooling": {"pooling_mode_weightedmean_tokens": True}},
            lambda states: torch.tensor(np.average(states, 0, range(1, len(states) + 1))),
        ),
    ],
)
def test_text_is_pooled_as_its_model_says(tmp_path, stages, pool):
    folder = save_text_encoder(tmp_path / "model", stages=stages)
    expected = [pool(token_states(folder, text)) for text in TEXTS]
    np.testing.assert_allclose(Content.create("text", folder).encode(TEXTS, where), expected, atol=1e-5)


def _with_settings(folder, **settings):
    Path(folder, "config_sentence_transformers.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize("prompt", ["my new ", "query"])
@pytest.mark.parametrize(("include_prompt", "first"), [(True, 0), (False, 3)])
def test_a_prompt_is_read_and_is_pooled_only_if_the_model_says_so(tmp_path, prompt, include_prompt, first):
    stages = {"Pooling": {"pooling_mode": ["mean", "max"], "include_prompt": include_prompt}}
    folder = _with_settings(
        save_text_encoder(tmp_path / "model", stages=stages), prompts={"query": "my new "}
    )
    plain = Content.create("text", folder).encode(["card"], where)
    content = Content.from_json(Content.create("text", folder, prompt).to_json())
    states = token_states(folder, "my new card")[first:]
    expected = torch.cat([states.mean(0), states.amax(0)])
    np.testing.assert_allclose(content.encode(["card"], where)[0], expected, atol=1e-5)
    assert not np.allclose(plain[0], expected, atol=1e-3)


@pytest.mark.parametrize("width", [16, 8])
def test_residuals_and_truncation_are_followed_but_not_by_an_earlier_model(tmp_path, width):
    dense = {"activation_function": "torch.nn.Tanh", "use_residual": True}
    folder = save_text_encoder(
        tmp_path / "model", stages={"Pooling": {"pooling_mode": "mean"}, "Dense": dense}
    )
    weight, residual = torch.randn(width, 16), torch.eye(16) if width == 16 else torch.randn(width, 16)
    projection = {} if width == 16 else {"residual.weight": residual}
    save_file({"linear.weight": weight, **projection}, f"{folder}/2_Dense/model.safetensors")
    content, pooled = (
        Content.create("text", _with_settings(folder, truncate_dim=5)),
        token_states(folder, "pin").mean(0),
    )
    expected = (weight @ pooled).tanh()
    np.testing.assert_allclose(
        content.encode(["pin"], where)[0], (expected + residual @ pooled)[:5], atol=1e-5
    )
    earlier = Content.from_json(
        {"source": "text", "encoder": content.encoder, "fingerprint": content.fingerprint}
    )
    np.testing.assert_allclose(earlier.encode(["pin"], where)[0], expected, atol=1e-5)


def test_a_setting_that_is_not_followed_is_refused_by_name(tmp_path):
    folder = save_text_encoder(
        tmp_path / "model", stages={"Normalize": {"module_input_name": "token_embeddings"}}
    )
    with pytest.raises(InputError, match="sets module_input_name to 'token_embeddings'"):
        Content.create("text", folder)


def test_an_encoder_is_put_on_its_device_which_is_not_saved(tmp_path):
    content = Content.create("image", save_image_encoder(tmp_path / "model"), device="meta")
    encoder = content._embedder()._encoder
    assert next(encoder.batches(pictures(tmp_path), where))[1].device.type == "meta"
    assert Content.from_json(content.to_json()).device == "cpu"


def test_a_12_bit_picture_is_not_taken_from_the_cache_of_an_earlier_model(tmp_path):
    ramp, paths = np.arange(256).reshape(16, 16), [str(tmp_path / name) for name in ("8.png", "12.png")]
    Image.fromarray(ramp.astype(np.uint8)).save(paths[0])
    Image.fromarray(np.rint(ramp * 4095 / 255).astype(np.uint16)).save(paths[1])
    content = Content.create("image", save_image_encoder(tmp_path / "model"))
    assert not np.allclose(*replace(content, version=1).encode(paths, where), atol=1e-4)
    np.testing.assert_allclose(*content.encode(paths, where), atol=1e-6)


def test_a_cached_encoder_loads_without_a_word_to_the_hub():
    """The hub is a socket here that never answers."""
    default_encoder("text")
    script = "from fewbayes.data.encoders.files import locate; import sys; locate(sys.argv[1])"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        settings = {**os.environ, "HF_ENDPOINT": address, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        subprocess.run(
            [sys.executable, "-c", script, DEFAULT_ENCODERS["text"]], env=settings, check=True, timeout=60
        )
        assert select.select([silent], [], [], 0)[0] == []


def test_a_dense_stage_is_applied(tmp_path):
    stages = {"Pooling": {"pooling_mode": "mean"}, "Dense": {"activation_function": "torch.nn.Tanh"}}
    folder = save_text_encoder(tmp_path / "model", stages=stages)
    weight, bias = torch.randn(3, 16), torch.randn(3)
    save_file({"linear.weight": weight, "linear.bias": bias}, f"{folder}/2_Dense/model.safetensors")
    expected = (weight @ token_states(folder, "pin").mean(0) + bias).tanh()
    np.testing.assert_allclose(Content.create("text", folder).encode(["pin"], where)[0], expected, atol=1e-5)


@pytest.mark.parametrize("classifier", [False, True])
def test_images_follow_their_models_preprocessing_and_never_an_untrained_pooler(tmp_path, classifier):
    folder, paths = save_image_encoder(tmp_path / "model", classifier=classifier), pictures(tmp_path)
    small = np.stack([Image.open(path).resize((16, 16), Image.Resampling.BILINEAR) for path in paths])
    output = transformers.AutoModel.from_pretrained(folder)(torch.tensor(small).movedim(3, 1) / 127.5 - 1)
    expected = output.last_hidden_state[:, 0] if classifier else output.pooler_output
    generator = torch.get_rng_state()
    found = Content.create("image", folder).encode(paths, where)
    assert torch.equal(torch.get_rng_state(), generator)
    np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


@pytest.mark.parametrize(("side", "border_counts"), [(12, True), (48, False)])
def test_the_models_margin_is_trimmed_from_large_pictures_only(tmp_path, side, border_counts):
    folder = save_image_encoder(tmp_path / "model")
    transformers.BitImageProcessorPil(size={"shortest_edge": 48}, crop_size=16).save_pretrained(folder)
    paths = [str(tmp_path / f"{border}.png") for border in ("black", "white")]
    for path in paths:
        ImageOps.expand(Image.new("RGB", (side - 2, side - 2), "red"), 1, Path(path).stem).save(path)
    black, white = Content.create("image", folder).encode(paths, where)
    assert np.allclose(black, white, atol=1e-6) != border_counts


def _clip():
    text, vision = {"vocab_size": 16, "eos_token_id": 3, **BODY}, {"image_size": 16, "patch_size": 8, **BODY}
    return transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)


@pytest.mark.parametrize(
    ("source", "config"),
    [
        ("text", lambda: transformers.T5Config(vocab_size=16, d_model=8, d_kv=4, d_ff=8, num_layers=1)),
        ("text", lambda: transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2)),
        ("text", _clip),
        ("image", _clip),
        ("image", lambda: transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])),
    ],
)
def test_other_architectures_give_a_vector_an_item(tmp_path, source, config):
    folder = (save_text_encoder if source == "text" else save_image_encoder)(tmp_path / "model")
    transformers.AutoModel.from_config(config()).save_pretrained(folder)
    vectors = Content.create(source, folder).encode(TEXTS if source == "text" else pictures(tmp_path), where)
    assert vectors.shape == (5, 8)
    assert not np.allclose(vectors[0], vectors[1])


def test_raw_pixels(tmp_path):
    Image.new("RGB", (50, 9), (255, 0, 51)).save(tmp_path / "a.png")
    content = Content.create("image", "none")
    pixels = content.encode([str(tmp_path / "a.png")], where)
    np.testing.assert_allclose(pixels, np.broadcast_to([[[1]], [[0]], [[0.2]]], (1, 3, 32, 32)))
    assert content.encode([], where).shape == (0, 3, 32, 32)
    with pytest.raises(InputError, match="for images only"):
        Content.create("text", "none")


def test_an_item_is_embedded_once_even_across_processes(tmp_path, embedded):
    folder = save_text_encoder(tmp_path / "model")
    assert Content.create("text", folder).encode([], where).shape == (0, 16)
    first = Content.create("text", folder).encode(TEXTS, where)
    restart()
    again = Content.create("text", folder).encode(["fee", *TEXTS], where)
    np.testing.assert_array_equal(again[1:], first)
    assert embedded == [*TEXTS[:4], "fee"]


def test_images_are_known_by_content_not_by_name(tmp_path, embedded):
    content = Content.create("image", save_image_encoder(tmp_path / "model"))
    first, second = pictures(tmp_path)[:2]
    before = content.encode([first, second], where)
    shutil.copy(second, first)
    np.testing.assert_array_equal(content.encode([first], where)[0], before[1])
    assert embedded == [first, second]


def test_bad_items_are_named_and_work_already_done_is_kept(tmp_path, embedded):
    text = Content.create("text", save_text_encoder(tmp_path / "text"))
    with pytest.raises(InputError, match="row 3: the text is empty"):
        text.encode(["pin", " \n"], where)
    image, paths = Content.create("image", save_image_encoder(tmp_path / "image")), pictures(tmp_path)
    with pytest.raises(InputError, match=r"row 3: cannot open the image 'gone\.png'"):
        image.encode([paths[0], "gone.png"], where)
    Path(paths[4]).write_text("not a picture")
    with pytest.raises(InputError, match=r"row 7: .*4\.png is not a readable image"):
        image.encode([paths[0], *paths], where)
    embedded.clear()
    image.encode(paths[:4], where)
    assert not embedded


def test_a_long_text_is_cut_with_a_note(tmp_path, caplog):
    content = Content.create("text", save_text_encoder(tmp_path / "model"))
    vectors = content.encode(["pin", "my card " * 5 + "fee", "my card " * 50], where)
    np.testing.assert_allclose(vectors[1], vectors[2], atol=1e-6)
    assert "first 12 tokens" in caplog.text
    assert "row 3" in caplog.text


def test_a_saved_record_refuses_a_changed_or_different_encoder_but_takes_a_copy(tmp_path):
    folder = save_text_encoder(tmp_path / "model")
    copy = shutil.copytree(folder, tmp_path / "copy")
    content = Content.from_json(json.loads(json.dumps(Content.create("text", folder).to_json())))
    before = content.encode(TEXTS, where)
    content.refuse_other(None)
    for other in ("none", "some/other-model", save_text_encoder(tmp_path / "other", seed=1)):
        with pytest.raises(InputError, match="was made with the encoder"):
            content.refuse_other(other)
    restart()
    save_text_encoder(tmp_path / "model", seed=1)
    with pytest.raises(InputError, match="have changed since"):
        content.encode(TEXTS, where)
    assert not np.allclose(Content.create("text", folder).encode(TEXTS, where), before)
    content.refuse_other(copy)
    np.testing.assert_array_equal(content.encode(TEXTS, where), before)


def test_a_models_own_code_is_never_run(tmp_path):
    folder = Path(save_text_encoder(tmp_path / "model"))
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "custom.A", "AutoModel": "custom.B"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="own code is never run"):
        Content.create("text", folder).encode(TEXTS, where)
    assert not (tmp_path / "ran").exists()


def test_an_unsuitable_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no encoder folder"):
        Content.create("text", tmp_path / "absent")
    folder = Path(save_text_encoder(tmp_path / "model"))
    with pytest.raises(InputError, match="as an encoder of images"):
        Content.create("image", folder).encode(pictures(tmp_path), where)
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="no vocabulary"):
        Content.create("text", folder).encode(TEXTS, where)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled weights are never opened"):
        Content.create("text", folder)


def test_a_failed_download_says_what_to_do_and_the_next_attempt_works(tmp_path, monkeypatch):
    import huggingface_hub

    outcomes = [save_text_encoder(tmp_path / "snapshot"), ConnectionError("connection reset")]

    def download(*_, local_files_only=False, **__):
        if local_files_only:
            raise FileNotFoundError
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "get_cached_repo_tree", lambda *_, **__: [])
    with pytest.raises(InputError, match=r"'our/encoder'.*connection reset.*run again.*hf download"):
        Content.create("text", "our/encoder")
    assert not (tmp_path / "cache").exists()
    content = Content.create("text", "our/encoder")
    assert content.revision == "snapshot"
    assert content.encode(TEXTS, where).shape == (5, 16)


@pytest.mark.parametrize("is_listed", [True, False])
def test_an_encoder_that_was_downloaded_in_part_is_not_used(tmp_path, monkeypatch, is_listed):
    """The hub cannot be reached, and the cache has the weights, but not the file that says how to pool."""
    from huggingface_hub import constants
    from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

    commit, stored = "c" * 40, tmp_path / "hub" / f"models--our--encoder-{is_listed}"
    folder = stored / "snapshots" / commit
    save_text_encoder(folder, stages={"Pooling": {"pooling_mode": "cls"}})
    (stored / "refs").mkdir()
    (stored / "refs" / "main").write_text(commit)
    if is_listed:
        names = [file.relative_to(folder).as_posix() for file in folder.rglob("*.*")]
        write_tree_cache(str(stored), commit, {name: TreeCacheEntry(1, "blob") for name in names})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (folder / "modules.json").rename(tmp_path / "modules.json")
    with pytest.raises(InputError, match="Cannot get the encoder"):
        Content.create("text", f"our/encoder-{is_listed}")
    (tmp_path / "modules.json").rename(folder / "modules.json")
    vectors = Content.create("text", f"our/encoder-{is_listed}" if is_listed else folder).encode(
        ["pin"], where
    )
    np.testing.assert_allclose(vectors[0], token_states(folder, "pin")[0], atol=1e-5)


def test_a_stage_without_its_settings_is_refused(tmp_path):
    folder = save_text_encoder(tmp_path / "model", stages={"Pooling": {"pooling_mode": "mean"}, "Dense": {}})
    Path(folder, "2_Dense", "config.json").unlink()
    with pytest.raises(InputError, match="settings of its Dense stage"):
        Content.create("text", folder)


def test_an_empty_prompt_adds_nothing_except_for_an_earlier_model(tmp_path):
    folder = _with_settings(save_text_encoder(tmp_path / "model"), prompts={"fee ": ""})
    content, plain = Content.create("text", folder, "fee "), Content.create("text", folder)
    np.testing.assert_allclose(content.encode(["pin"], where), plain.encode(["pin"], where))
    earlier = replace(content, version=2).encode(["pin"], where)
    np.testing.assert_allclose(earlier, plain.encode(["fee pin"], where))


@pytest.mark.parametrize("stated", [None, 14])
def test_a_long_text_is_cut_to_the_positions_that_roberta_has_for_tokens(tmp_path, caplog, stated):
    folder = save_text_encoder(tmp_path / "model")
    config = transformers.RobertaConfig(vocab_size=16, max_position_embeddings=14, pad_token_id=1, **BODY)
    transformers.RobertaModel(config).save_pretrained(folder)
    Path(folder, "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": stated}))
    assert Content.create("text", folder).encode(["my card " * 50], where).shape == (1, 16)
    assert "first 12 tokens" in caplog.text


def test_a_damaged_cache_costs_only_time(tmp_path, caplog):
    folder = save_text_encoder(tmp_path / "model")
    before = Content.create("text", folder).encode(TEXTS, where)
    restart()
    next((tmp_path / "cache").iterdir()).write_bytes(b"damaged" * 100)
    np.testing.assert_array_equal(Content.create("text", folder).encode(TEXTS, where), before)
    assert caplog.text.count("will not be kept") == 1


def test_two_processes_share_a_cache():
    script = """
import sys, numpy as np
from fewbayes.data.encoders.cache import EmbeddingCache
cache = EmbeddingCache("shared")
print(flush=True), input()
for number in range(int(sys.argv[1]), int(sys.argv[1]) + 60):
    cache.put({bytes([number]): np.full(500, number)})
    assert bytes([number]) in cache.get([bytes([number])])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", script, start], **pipes) for start in ("0", "30")]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    for worker in workers:
        worker.communicate()
        assert worker.returncode == 0
    stored = EmbeddingCache("shared").get([bytes([number]) for number in range(90)])
    assert {key[0]: set(vector) for key, vector in stored.items()} == {n: {n} for n in range(90)}


def default_encoder(source):
    try:
        return Content.create(source, None)
    except InputError as error:
        pytest.skip(str(error))


def test_the_default_text_encoder():
    texts = ["I lost my card", "My card has gone missing", "What is the weather like?"]
    vectors = default_encoder("text").encode(texts, where)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.7 > 0.2 > vectors[0] @ vectors[2]


def test_the_default_image_encoder(tmp_path):
    squares = [(np.indices((64, 64)) // side).sum(0) % 2 == 0 for side in (8, 9)]
    paths = [str(tmp_path / f"{name}.png") for name in "abc"]
    for path, picture in zip(
        paths, [*map(Image.fromarray, squares), Image.radial_gradient("L")], strict=True
    ):
        picture.save(path)
    vectors = default_encoder("image").encode(paths, where)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert vectors.shape == (3, 384)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
