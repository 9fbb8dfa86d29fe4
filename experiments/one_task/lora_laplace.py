"""Laplace's approximation for a text model that was fine-tuned with LoRA (Yang et al. 2024).

MiniLM learns four close intents of banking77 from eight short texts each, with adapters of rank 2. Scores are
on 200 other texts, and are means over the seeds. A row is named by its structure and its temperature: the
default, or the paper's 1.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

import fewbayes
from experiments.helpers.options import parser
from fewbayes.methods import Laplace

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
INTENTS = ["card_payment_fee_charged", "extra_charge_on_statement", "transfer_fee_charged", "exchange_charge"]


def fine_tuned(loader: DataLoader, epochs: int) -> torch.nn.Module:
    base = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(INTENTS))
    model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"]))
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for batch in (batch for _ in range(epochs) for batch in loader):
        optimiser.zero_grad()
        model(**batch).loss.backward()
        optimiser.step()
    return model


def scores(posterior: fewbayes.Posterior, x, y: np.ndarray) -> dict[str, float]:
    prediction = posterior.predict(x)
    with tempfile.TemporaryDirectory() as folder:
        posterior.save(path := Path(folder) / "model")
        size = path.stat().st_size / 1e6
    return {
        "accuracy": np.mean(prediction.label == y),
        "log loss": -prediction.log_prob(y).mean(),
        "file, MB": size,
        "epistemic": prediction.epistemic.mean(),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=3)
    args, tokenizer = options.parse_args(), AutoTokenizer.from_pretrained(MODEL)
    texts = pd.read_csv(args.data / "text" / "banking77.csv").sample(frac=1, random_state=0)
    texts = texts[texts["label"].isin(INTENTS) & (texts["text"].str.len() < (35 if args.quick else 70))]
    texts = texts.assign(label=texts["label"].map(INTENTS.index))
    learnt = texts.groupby("label").head(8)
    rest, cut = texts.drop(learnt.index), {"truncation": True, "max_length": 12 if args.quick else 32}
    scored = rest[:4] if args.quick else rest[60:260]
    test = (
        tokenizer(list(scored["text"]), padding=True, return_tensors="pt", **cut),
        scored["label"].to_numpy(),
    )
    rows = [{**tokenizer(row.text, **cut), "label": row.label} for row in learnt.itertuples()]
    loader = DataLoader(rows, batch_size=8, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer))
    settings = {"plain": {"structure": "last-layer", "temperature": 0}}
    for structure in ["last-layer"] if args.quick else ["last-layer", "kronecker"]:
        settings[f"{structure}, default"] = {"structure": structure}
        settings[f"{structure}, 1"] = {"structure": structure, "temperature": 1}
    found = []
    for seed in range(1 if args.quick else args.seeds):
        torch.manual_seed(seed)
        model = fine_tuned(loader, 1 if args.quick else 8)
        for name, each in settings.items():
            posterior = fewbayes.adapt(loader, method=Laplace(network=model, trained=True, **each), seed=seed)
            found.append({"row": name} | scores(posterior, *test))
    groups = pd.DataFrame(found).groupby("row", sort=False)
    table = groups.mean().assign(
        **{"log loss by seed": groups["log loss"].agg(lambda each: list(each.round(2)))}
    )
    print(f"{len(scored)} test texts\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
