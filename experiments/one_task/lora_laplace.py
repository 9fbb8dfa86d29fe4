"""Laplace's approximation for a text model that was fine-tuned with LoRA (Yang et al. 2024).

MiniLM learns four close intents of banking77 from eight short texts each, with adapters of rank 2. A row is
named by its structure and temperature: 1, and the best on 60 validation texts. Scores are on 200 other texts.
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
TEMPERATURES = (0.001, 0.01, 0.1, 1)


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
    args, tokenizer = parser(__doc__).parse_args(), AutoTokenizer.from_pretrained(MODEL)
    texts = pd.read_csv(args.data / "text" / "banking77.csv").sample(frac=1, random_state=0)
    texts = texts[texts["label"].isin(INTENTS) & (texts["text"].str.len() < (35 if args.quick else 70))]
    texts = texts.assign(label=texts["label"].map(INTENTS.index))
    learnt = texts.groupby("label").head(8)
    rest, cut = texts.drop(learnt.index), {"truncation": True, "max_length": 12 if args.quick else 32}
    validation, test = (
        (tokenizer(list(part["text"]), padding=True, return_tensors="pt", **cut), part["label"].to_numpy())
        for part in ((rest[:4], rest[:4]) if args.quick else (rest[:60], rest[60:260]))
    )
    rows = [{**tokenizer(row.text, **cut), "label": row.label} for row in learnt.itertuples()]
    loader = DataLoader(rows, batch_size=8, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer))
    torch.manual_seed(0)
    model = fine_tuned(loader, 1 if args.quick else 8)

    def laplace(structure: str, temperature: float) -> fewbayes.Posterior:
        method = Laplace(network=model, trained=True, structure=structure, temperature=temperature)
        return fewbayes.adapt(loader, method=method)

    table = {"plain": scores(laplace("last-layer", 0), *test)}
    for structure in ["last-layer"] if args.quick else ["last-layer", "kronecker"]:
        tried = {each: laplace(structure, each) for each in TEMPERATURES[-1 if args.quick else 0 :]}
        losses = {each: scores(posterior, *validation)["log loss"] for each, posterior in tried.items()}
        table |= {
            f"{structure}, {each}": scores(tried[each], *test) for each in (1, min(losses, key=losses.get))
        }
    print(f"{len(test[1])} test texts\n{pd.DataFrame(table).T.round(3).to_string()}")


if __name__ == "__main__":
    main()
