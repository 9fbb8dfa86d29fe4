"""An oversized mean-field network on little data: the units that the data keeps, and those it prunes.

A pruned unit is switched off by a negative bias. Its outgoing weight can then go back to the prior, which
costs no KL. A unit counts as kept if its outgoing weight is three standard deviations from 0.
This is the papers' form of `vi`. Its default integrates the last layer out, and so needs to prune nothing.
"""

import numpy as np

from experiments.helpers import figures
from experiments.helpers.options import training_parser
from experiments.helpers.shelf import Shelf
from fewbayes.methods import VI

UNITS, STEPS, NOISE, SIZES = 50, 10_000, 0.1, (40, 400)
SHOWN = {"linear1.weight": "Incoming weights", "linear1.bias": "Biases", "head.weight": "Outgoing weights"}
GRID = np.linspace(-3, 3, 121)[:, None]


def rows(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (count, 1))
    return x, np.sin(2 * x[:, 0]) + rng.normal(0, NOISE, count)


def main() -> None:
    args = training_parser(__doc__, validates=False).parse_args()
    figure, panels = figures.panels(len(SIZES), 4, (3, 2.4), sharex="col", sharey="col")
    method = VI(hidden=(UNITS,), prior_precision=1, noise=NOISE, standardise=False, batch_size=max(SIZES))
    for (curves, *others), count in zip(panels, SIZES, strict=True):
        x, y = rows(count)
        posterior, seconds = Shelf(args).adapt(f"wave-{count}", (x, y), method=method, steps=STEPS)
        weights = {name: [part.ravel() for part in each] for name, each in posterior.weights().items()}
        z_scores = np.abs(np.divide(*weights["head.weight"]))
        order, kept = np.argsort(-z_scores), int((z_scores > 3).sum())
        print(f"{count} rows keep {kept} of {UNITS} units, after {seconds:.0f} CPU seconds")

        curves.plot(GRID, posterior.draw(GRID, 20).T, color="C0", alpha=0.3, linewidth=1)
        curves.plot(x, y, "k.", markersize=3)
        curves.set(title=f"{count} rows: drawn functions", ylim=(-3, 3))
        for axes, (name, title) in zip(others, SHOWN.items(), strict=True):
            mean, std = weights[name]
            for units, colour, label in ((slice(kept), "C1", "kept"), (slice(kept, None), "grey", "pruned")):
                own = order[units]
                axes.errorbar(
                    np.arange(UNITS)[units], mean[own], 2 * std[own], fmt=".", color=colour, label=label
                )
            axes.set_title(f"{title}, ± 2 sd")
    panels[0, 2].legend(loc="upper right")
    for axes, label in zip(panels[-1], ("x", "unit", "unit", "unit"), strict=True):
        axes.set_xlabel(label)
    figures.save(figure, args.out, "pruning")


if __name__ == "__main__":
    main()
