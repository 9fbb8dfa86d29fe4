"""Data sets of labelled texts or images, their base and new classes, and embeddings for rivals.

A data set is a table with two columns. The first is `text`, or `image` for a file's path, and the second
is `label`.
"""

import hashlib
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from experiments.helpers import options

# The package's default encoders, so that rivals see the same features.
ENCODERS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
ROWS_OF_A_CLASS = {"text": 30, "image": 20}  # These limit the time that embedding takes.
BATCH = 32


def read_items(data: Path, name: str, classes: int | None = None, each: int | None = None) -> pd.DataFrame:
    """Read `text/NAME.csv`, or unpack the folders of classes in `images/NAME.tar.gz` into `build/`.

    A quick run asks for only `each` rows of the first `classes` classes, and gets the shortest texts.
    """

    def wanted(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows["label"].isin(rows["label"].unique()[:classes])]
        if each and "text" in rows:
            rows = rows.sort_values("text", key=lambda texts: texts.str.len(), kind="stable")
        return rows.groupby("label").head(each or len(rows))

    texts = data / "text" / f"{name}.csv"
    if texts.exists():
        # CLINC150 gives the label "oos" to texts of no class.
        return wanted(pd.read_csv(texts)[["text", "label"]].query("label != 'oos'"))
    folder = options.ROOT / "build" / "images" / name
    with tarfile.open(data / "images" / f"{name}.tar.gz") as archive:
        files = [member for member in archive if member.isfile()]
        rows = wanted(
            pd.DataFrame({"image": files, "label": [Path(file.name).parent.name for file in files]})
        )
        archive.extractall(folder, rows["image"], filter="data")
    return rows.assign(image=[str(folder / file.name) for file in rows["image"]])


def roles(rows: pd.DataFrame) -> dict[str, str]:
    """The keywords that tell `fit` and `adapt` what the two columns are."""
    return {rows.columns[0]: rows.columns[0], "target": "label"}


def base_and_new(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split the classes in half at random, and keep a sample of each.

    The package's default weights were fitted on these base halves, so the seeds must not change.
    """
    source = rows.columns[0]
    shuffled = rows.drop_duplicates(source).sample(frac=1, random_state=0)
    kept = shuffled.groupby("label").head(ROWS_OF_A_CLASS[source]).reset_index(drop=True)
    labels = np.random.default_rng(0).permutation(sorted(set(kept["label"])))
    is_base = kept["label"].isin(labels[: len(labels) // 2])
    return kept[is_base], kept[~is_base]


def embeddings(*parts: pd.DataFrame, side: int = 224) -> pd.DataFrame:
    """A vector for each row of `parts`, under its index. They are kept in `build/` for the next run.

    Images are scaled to `side` pixels, which only a quick run changes.
    """
    rows = pd.concat(parts)
    source, items = rows.columns[0], rows.iloc[:, 0].tolist()
    key = hashlib.sha256(repr((ENCODERS[source], side, items)).encode()).hexdigest()[:12]
    path = options.ROOT / "build" / "embeddings" / f"{key}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        batches = [items[first : first + BATCH] for first in range(0, len(items), BATCH)]
        embed = _of_texts if source == "text" else partial(_of_images, side=side)
        with torch.inference_mode():
            np.save(path, torch.cat(embed(AutoModel.from_pretrained(ENCODERS[source]), batches)).numpy())
    return pd.DataFrame(np.load(path).astype(float), rows.index)


def _of_texts(model: torch.nn.Module, batches: list[list[str]]) -> list[torch.Tensor]:
    """The mean over a text's tokens, scaled to unit length."""
    tokenizer, vectors = AutoTokenizer.from_pretrained(ENCODERS["text"]), []
    for texts in batches:
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        vectors.append(torch.nn.functional.normalize(states.sum(1)))
    return vectors


def _of_images(model: torch.nn.Module, batches: list[list[str]], side: int) -> list[torch.Tensor]:
    """The class token of each image's whole central square."""
    prepare = AutoImageProcessor.from_pretrained(
        ENCODERS["image"], backend="pil", size={"shortest_edge": side}, crop_size=side
    )
    images = ([Image.open(path).convert("RGB") for path in paths] for paths in batches)
    return [model(**prepare(batch, return_tensors="pt")).pooler_output for batch in images]
