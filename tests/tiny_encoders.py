"""Tiny random models, saved as the hub's are."""

import json

import pytest
import torch

WORDS = ["card", "lost", "money", "send", "pin", "new", "my", "fee", "rate", "cash", "a"]
BODY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def _library(seed):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    return transformers


def save_text_encoder(folder, seed=0, stages=None):
    """`stages` maps sentence-transformers' stage names to their settings."""
    transformers = _library(seed)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    transformers.BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(folder)
    config = transformers.BertConfig(vocab_size=len(tokens), max_position_embeddings=12, **BODY)
    transformers.BertModel(config).save_pretrained(folder)
    if stages:
        modules = [{"type": "sentence_transformers.models.Transformer", "path": ""}]
        for number, (kind, settings) in enumerate(stages.items(), 1):
            modules.append({"type": f"sentence_transformers.models.{kind}", "path": f"{number}_{kind}"})
            (folder / f"{number}_{kind}").mkdir()
            (folder / f"{number}_{kind}" / "config.json").write_text(json.dumps(settings))
        (folder / "modules.json").write_text(json.dumps(modules))
    return str(folder)


def save_image_encoder(folder, seed=0, classifier=False):
    transformers = _library(seed)
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    config = transformers.ViTConfig(image_size=16, patch_size=8, **BODY)
    architecture = transformers.ViTForImageClassification if classifier else transformers.ViTModel
    architecture(config).save_pretrained(folder)
    return str(folder)
