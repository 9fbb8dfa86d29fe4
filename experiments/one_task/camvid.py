"""CamVid with a small dropout network (Kendall et al. 2015): uncertainty maps, and accuracy by certainty.

Test pixels are pooled and ranked, and the most uncertain are set aside. They are ranked by mutual
information, which is the disagreement among dropout masks, or by the largest mean probability.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from experiments.helpers import figures
from experiments.helpers.options import training_parser, with_show_data
from experiments.helpers.shelf import Shelf
from fewbayes.methods import Dropout

SAMPLES, STEPS = 10, 2500
SET_ASIDE = (0, 10, 30, 50, 70, 90)  # percent


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Segmenter(nn.Module):
    """An encoder and decoder with skip connections, and dropout at the deepest stages."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.down = nn.ModuleList([block(3, 16, 2), block(16, 32, 2), block(32, 64, 2)])
        self.middle = nn.Sequential(nn.Dropout(0.5), block(64, 64, 2), block(64, 64), nn.Dropout(0.5))
        self.up = nn.ModuleList([nn.Sequential(block(64, 32), nn.Dropout(0.2)), block(32, 16)])
        self.head = nn.Conv2d(16, classes, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        x, skips = images, []
        for stage in self.down:
            skips.append(x := stage(x))
        x = self.middle(x)
        for stage in (*self.up, self.head):
            x = stage(skips.pop() + nn.functional.interpolate(x, scale_factor=2))
        return nn.functional.interpolate(x, scale_factor=2, mode="bilinear")


def maps(posterior, image: np.ndarray) -> dict[str, np.ndarray]:
    """The class of each pixel, and two scores that are higher where it is less certain."""
    prediction = posterior.predict(image[None])
    probs = prediction.probs[0]
    return {
        "label": prediction.classes[probs.argmax(-1)],
        "mutual information": prediction.epistemic[0].astype(np.float32),
        "confidence": -probs.max(-1).astype(np.float32),
    }


def scores(truth: np.ndarray, label: np.ndarray, classes: int) -> tuple[dict[str, float], np.ndarray]:
    """In percent, with each class's recall."""
    confusion = np.bincount(classes * truth + label, minlength=classes**2).reshape(classes, classes)
    hits, present = confusion.diagonal(), confusion.sum(1)
    recall = 100 * hits / np.where(present, present, np.nan)
    overlap = 100 * hits / np.where(present, present + confusion.sum(0) - hits, np.nan)
    return {
        "global": 100 * hits.sum() / present.sum(),
        "class mean": np.nanmean(recall),
        "mean IoU": np.nanmean(overlap),
    }, recall


def plot(images: np.ndarray, truth: np.ndarray, found: dict[str, np.ndarray], show_data: bool):
    classes = {"cmap": "tab20", "vmin": 0, "vmax": 19, "interpolation": "nearest"}
    information = found["mutual information"]
    rows = {
        "prediction": (found["label"], classes),
        "1 − confidence": (1 + found["confidence"], {"cmap": "Greys", "vmin": 0, "vmax": 0.8}),
        "mutual information": (information, {"cmap": "Greys", "vmax": np.quantile(information, 0.995)}),
    }
    if show_data:
        rows = {
            "image": (images.transpose(0, 2, 3, 1), {}),
            "truth": (np.ma.masked_less(truth, 0), classes),
        } | rows
    figure, panels = figures.panels(len(rows), 4, (2.3, 1.7))
    for row, (name, (pictures, style)) in zip(panels, rows.items(), strict=True):
        for axes, index in zip(row, np.linspace(0, len(images) - 1, len(row)).astype(int), strict=True):
            axes.imshow(pictures[index], **style)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
    return figure


def main() -> None:
    args = with_show_data(training_parser(__doc__)).parse_args()
    part, first = "val" if args.validation else "test", slice(3 if args.quick else None)
    with np.load(args.data / "camvid.npz") as data:
        names, videos = data["class_names"], np.char.partition(data[f"frame_{part}"][first], "_")[:, 0]
        x, images = (data[f"x_{each}"][first].transpose(0, 3, 1, 2) for each in ("train", part))
        y, truth = (data[f"y_{each}"][first].astype(int) for each in ("train", part))
        y[y == data["ignore_index"]], truth[truth == data["ignore_index"]] = -1, -1
    torch.manual_seed(args.seed)
    method = Dropout(network=Segmenter(len(names)), samples=SAMPLES, learning_rate=0.01)
    mirrored = tuple(np.concatenate([each, each[..., ::-1]]) for each in (x, y))
    posterior, seconds = Shelf(args).adapt("camvid", mirrored, method=method, steps=STEPS)

    each_image = [maps(posterior, image) for image in images]
    found = {key: np.array([each[key] for each in each_image]) for key in each_image[0]}
    labelled = truth >= 0
    true, label = truth[labelled], found["label"][labelled]
    overall, recall = scores(true, label, len(names))
    print(f"After {seconds:.0f} CPU seconds:", *(f"{name} {value:.1f}" for name, value in overall.items()))
    for video in np.unique(videos):
        own = labelled & (videos == video)[:, None, None]
        print(f"Global accuracy on video {video}: {100 * np.mean(found['label'][own] == truth[own]):.1f}")
    kept, recalls = {}, {"all": recall}
    for name in ("mutual information", "confidence"):
        order = np.argsort(found[name][labelled])
        for share in SET_ASIDE:
            surest = order[: len(order) * (100 - share) // 100]
            kept.setdefault(name, {})[share], recall = scores(true[surest], label[surest], len(names))
            if share == 50:
                recalls[f"surer half, by {name}"] = recall
    table = pd.concat({name: pd.DataFrame(each) for name, each in kept.items()}).rename_axis(
        columns="% set aside"
    )
    print(table.round(1).to_string(), pd.DataFrame(recalls, names).round(0).T.to_string(), sep="\n\n")
    figures.save(plot(images, truth, found, args.show_data), args.out, "camvid")


if __name__ == "__main__":
    main()
