"""Time embedding against a plain batched transformers loop, then fitting and an episode once cached.

Both sides have their model loaded before the clock starts, and take turns. fewbayes starts from an empty
cache, and its time includes reading the table, writing the cache and predicting the rows.
"""

import os
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

import fewbayes
from benchmarks.helpers.measuring import seconds
from benchmarks.helpers.options import parser

ENCODERS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
ROUNDS, BATCH = 3, 32


def plain_loop(source: str) -> Callable[[list[str]], None]:
    model = AutoModel.from_pretrained(ENCODERS[source]).eval()
    prepare = (AutoTokenizer if source == "text" else AutoImageProcessor).from_pretrained(ENCODERS[source])

    @torch.inference_mode()
    def embed(items: list[str]) -> None:
        for first in range(0, len(items), BATCH):
            batch = items[first : first + BATCH]
            if source == "text":
                model(**prepare(batch, padding=True, truncation=True, return_tensors="pt"))
            else:
                model(**prepare([Image.open(path).convert("RGB") for path in batch], return_tensors="pt"))

    return embed


def compare_embedding(source: str, items: list[str]) -> None:
    examples = pd.DataFrame({source: items[:2], "label": ["a", "b"]})
    posterior, plain = fewbayes.adapt(examples, target="label", **{source: source}), plain_loop(source)
    plain(items[:2])
    ours = theirs = 0.0
    for turn in range(ROUNDS):
        part = items[2 + turn :: ROUNDS]
        theirs += seconds(partial(plain, part))
        ours += seconds(partial(posterior.predict, pd.DataFrame({source: part})))
    count = len(items) - 2
    print(f"{source}: {count / ours:.1f} a second, plain loop {count / theirs:.1f}: {theirs / ours:.2f}x")


def time_cached(rows: pd.DataFrame) -> None:
    is_base = rows["label"].isin(rows["label"].unique()[::2])
    fit = partial(fewbayes.fit, rows[is_base], target="label", text="text")
    prior = fit()
    print(
        f"fit on {is_base.sum():,} rows of {rows['label'][is_base].nunique()} classes: {seconds(fit):.1f} s"
    )
    novel = rows[rows["label"].isin(rows["label"][~is_base].unique()[:20])]
    support = novel.groupby("label").head(5)
    query = novel.drop(support.index).sample(250, random_state=0)
    unaided = partial(fewbayes.adapt, novel.groupby("label").head(15), target="label", text="text")
    jobs = {
        "20-way 5-shot episode with 250 queries": lambda: prior.adapt(support).predict(query).probs,
        "adapt on 300 examples with no base classes": unaided,
    }
    for name, job in jobs.items():
        print(f"{name}: {1000 * median(seconds(job) for _ in range(21)):.0f} ms")


def main() -> None:
    options = parser(__doc__, reads_data=True)
    data = options.parse_args().data
    texts = pd.read_csv(data / "text" / "clinc150.csv").query("label != 'oos'")[["text", "label"]]
    texts = texts.drop_duplicates("text").sample(frac=1, random_state=0).groupby("label").head(30)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEWBAYES_CACHE"] = folder
        with tarfile.open(data / "images" / "blood_cells.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        compare_embedding("image", sorted(map(str, Path(folder).rglob("*.png")))[: 2 + ROUNDS * BATCH])
        compare_embedding("text", texts["text"].head(1500).tolist())
        time_cached(texts)


if __name__ == "__main__":
    main()
