"""Accuracy, log loss and CPU time beside SetFit, on the same encoder and the same examples.

A task has eight classes: intents of BANKING77 that no default was fitted to, or domains of CLINC150, each
of which gathers fifteen intents. Examples come from the training split, and 40 rows a class from the test
split. SetFit has its default settings, with the 20 rounds of pairs of its paper. The time is that from
texts to a model, once the encoder is loaded.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.options import parser
from fewbayes import metrics

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WAYS, QUERIES = 8, 40
# SetFit takes minutes for one episode of 20 shots.
EPISODES = {1: 3, 5: 1, 20: 1}

Predictor = Callable[[list[str]], np.ndarray]  # probabilities of the classes, in sorted order


def load(data: Path, name: str) -> pd.DataFrame:
    if name == "domains":
        rows = pd.read_csv(data / "text" / "clinc150.csv").query("label != 'oos'")
        return rows.assign(label=rows["domain"])
    rows = pd.read_csv(data / "text" / "banking77.csv")
    classes = np.random.default_rng(0).permutation(sorted(rows["label"].unique()))
    return rows[rows["label"].isin(classes[len(classes) // 2 :])]


def episode(rows: pd.DataFrame, shots: int, number: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    classes = np.random.default_rng([shots, number]).permutation(sorted(rows["label"].unique()))[:WAYS]
    rows = rows[rows["label"].isin(classes)].sample(frac=1, random_state=number)
    train, test = (rows.loc[rows["split"] == split, ["text", "label"]] for split in ("train", "test"))
    return train.groupby("label").head(shots), test.groupby("label").head(QUERIES)


def setfit(examples: pd.DataFrame, rounds: int) -> tuple[Predictor, float]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER)
    settings = TrainingArguments(
        tempfile.gettempdir(),
        num_iterations=rounds,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    trainer = Trainer(model, settings, Dataset.from_pandas(examples, preserve_index=False))
    start = time.process_time()
    trainer.train()
    return partial(model.predict_proba, as_numpy=True), time.process_time() - start


def ours(examples: pd.DataFrame, codes: bool) -> tuple[Predictor, float]:
    adapt = partial(fewbayes.adapt, text="text", target="label", encoder=ENCODER)
    adapt(pd.DataFrame({"text": ["Load", "the encoder"], "label": ["a", "b"]}))
    if codes:
        examples = examples.assign(label=pd.factorize(examples["label"], sort=True)[0])
    start = time.process_time()
    posterior = adapt(examples, kind="classification")
    return lambda texts: posterior.predict(texts).probs, time.process_time() - start


def main() -> None:
    options = parser(__doc__, reads_data=True)
    options.add_argument("datasets", nargs="*", default=["banking77", "domains"])
    options.add_argument("--shots", type=int, nargs="+", default=list(EPISODES), choices=list(EPISODES))
    options.add_argument("--entrants", nargs="+", default=["setfit", "names", "codes"])
    options.add_argument("--rounds", type=int, default=20, help="SetFit's num_iterations")
    args = options.parse_args()
    entrants = {
        "setfit": partial(setfit, rounds=args.rounds),
        "names": partial(ours, codes=False),
        "codes": partial(ours, codes=True),
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEWBAYES_CACHE"] = folder
        for name in args.datasets:
            rows = load(args.data, name)
            for shots in args.shots:
                scores = []
                for number in range(EPISODES[shots]):
                    examples, queries = episode(rows, shots, number)
                    truth = pd.factorize(queries["label"], sort=True)[0]
                    for entrant in args.entrants:
                        predict, seconds = entrants[entrant](examples)
                        probs = predict(queries["text"].tolist())
                        scores.append(
                            (entrant, metrics.accuracy(probs, truth), metrics.nll(probs, truth), seconds)
                        )
                table = pd.DataFrame(scores, columns=["entrant", "accuracy", "log loss", "CPU seconds"])
                print(f"\n{name}, {shots} shots\n{table.groupby('entrant').mean().round(3)}", flush=True)


if __name__ == "__main__":
    main()
