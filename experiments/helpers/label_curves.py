"""A score against the number of labels, when `suggest` picks them one at a time."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from experiments.helpers.class_tasks import Rows
from experiments.helpers.intervals import half_width, mean_and_interval

STRATEGIES = ("entropy", "random")
# For each method and strategy, the scores, with a row for each task and a column for each number of labels.
Curves = Mapping[tuple[str, str], pd.DataFrame]


def accuracy(prediction, y: np.ndarray) -> float:
    return 100 * np.mean(prediction.label == y)


def label_curves(prior, tasks: list[list[Rows]], strategy: str, added: int, score: Callable) -> pd.DataFrame:
    """A task is its first examples, a pool, and the rows to be scored on."""
    rows = []
    for number, (first, (x, y), (scored_x, scored_y)) in enumerate(tasks):
        posterior = prior.adapt(first)
        found = [score(posterior.predict(scored_x), scored_y)]
        for step in range(added):
            picked = posterior.suggest(x, 1, strategy, seed=added * number + step).index
            posterior = posterior.update((x[picked], y[picked]))
            x, y = np.delete(x, picked, 0), np.delete(y, picked, 0)
            found.append(score(posterior.predict(scored_x), scored_y))
        rows.append(found)
    return pd.DataFrame(rows, columns=len(tasks[0][0][1]) + np.arange(added + 1))


def table(curves: Curves, decimals: int) -> str:
    """Scores at the first, middle and last number of labels, with each method's paired gain over random."""
    lines = {}
    for (name, strategy), scores in curves.items():
        lines[name, strategy] = scores
        if strategy != "random":
            lines[name, "difference"] = scores - curves[name, "random"]
    counts = scores.columns[[0, scores.shape[1] // 2, -1]].unique()
    cells = {key: each[counts].apply(mean_and_interval, args=[decimals]) for key, each in lines.items()}
    return pd.DataFrame(cells).T.rename_axis(columns="labels").to_string()


def draw(axes: Axes, curves: Curves) -> None:
    names = list(dict.fromkeys(name for name, _ in curves))
    for (name, strategy), scores in curves.items():
        colour, mean, half = f"C{names.index(name)}", scores.mean(), scores.apply(half_width)
        axes.plot(mean, "--" if strategy == "random" else "-", color=colour, label=f"{name}, {strategy}")
        axes.fill_between(mean.index, mean - half, mean + half, color=colour, alpha=0.1, linewidth=0)
    axes.set_xlabel("labels")
    axes.locator_params("x", integer=True)
    axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, frameon=False)
