"""Tasks that are a sinusoid or a line (Finn, Xu and Levine 2018): sampled curves, and the exact ones.

Every method has its defaults. Those named "plain" take only gradient steps, or only VERSA's one pass, with no
exact last layer. The methods that are compared with MAML are trained from several seeds.
"""

from functools import partial

import numpy as np

from experiments.helpers import figures, spread
from experiments.helpers.class_tasks import Rows
from experiments.helpers.curve_families import QUERIES, SHOTS, SINUSOID_OR_LINE, Exact
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf, Trained
from experiments.helpers.spread import Adapted, Entrant
from fewbayes.methods import ABML, BMAML, MAML, PLATIPUS, VERSA, ALPaCA, NeuralProcess

CURVES = 20
GRID = np.linspace(-5, 5, 101)[:, None]
REPEATED = {"maml": MAML(), "platipus": PLATIPUS(), "abml": ABML(), "bmaml": BMAML(), "versa": VERSA()}
METHODS = REPEATED | {
    "alpaca": ALPaCA(),
    "neural-process": NeuralProcess(),
    "plain maml": MAML(exact_rank=0),
    "plain platipus": PLATIPUS(exact_rank=0),
    "plain versa": VERSA(exact_rank=0),
}
DRAWN = ("exact", "alpaca", "neural-process", *REPEATED)


def trained(shelf: Shelf, name: str, **keywords) -> Trained:
    sizes = {"shots": SHOTS, "queries": QUERIES}
    return shelf.fit("sinusoid or line", SINUSOID_OR_LINE.task, method=METHODS[name], **sizes, **keywords)


def plot(entrants: dict[str, Entrant], examples: list[Rows]):
    figure, panels = figures.panels(len(examples), len(entrants), (1.6, 1.8), sharex=True, sharey=True)
    for row, seen in zip(panels, examples, strict=True):
        for axes, (adapt, _) in zip(row, entrants.values(), strict=True):
            axes.plot(GRID, adapt(seen).draw(GRID, CURVES).T, color="C0", alpha=0.35, linewidth=1)
            axes.plot(*seen, "k.", markersize=7)
    panels[0, 0].set_ylim(-9, 9)
    for axes, name in zip(panels[0], entrants, strict=True):
        axes.set_title(name)
    return figure


def main() -> None:
    options = training_parser(__doc__, METHODS)
    options.add_argument("--seeds", type=int, default=3, help="how many, for the methods that are repeated")
    args = options.parse_args()
    shelf, exact = Shelf(args), partial(Exact, SINUSOID_OR_LINE)
    tasks = SINUSOID_OR_LINE.tasks(task_seed(args), 3 if args.quick else 600)
    entrants = {"exact": [Entrant(exact)]}
    for name in args.methods:
        seeds = range(args.seed, args.seed + (args.seeds if name in REPEATED and not args.quick else 1))
        fits = [trained(shelf, name, seed=seed) for seed in seeds]
        entrants[name] = [Entrant(partial(Adapted, prior), seconds) for prior, seconds in fits]
    print(spread.table(entrants, tasks))

    # The two most ambiguous tasks, by the exact posterior, and a typical one.
    order = np.argsort([-spread.spread_at(exact(seen), x).mean() for seen, (x, _) in tasks])
    shown = [tasks[index][0] for index in (*order[:2], order[len(order) // 2])]
    drawn = {name: entrants[name][0] for name in DRAWN if name in entrants}
    figures.save(plot(drawn, shown[:1] if args.quick else shown), args.out, "sinusoid-or-line")


if __name__ == "__main__":
    main()
