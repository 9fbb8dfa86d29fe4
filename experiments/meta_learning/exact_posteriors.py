"""How near `alpaca` comes to the exact posterior, with its defaults, on five families of curves.

The defaults were chosen with `--validation` on the first three families, and never on the last two.
"""

from functools import partial

from experiments.helpers import spread
from experiments.helpers.curve_families import FAMILIES, QUERIES, SHOTS, Exact
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf
from experiments.helpers.spread import Adapted, Entrant
from fewbayes.methods import ALPaCA


def main() -> None:
    args = training_parser(__doc__).parse_args()
    shelf = Shelf(args)
    for name, family in FAMILIES.items():
        prior, seconds = shelf.fit(name, family.task, method=ALPaCA(), shots=SHOTS, queries=QUERIES)
        entrants = {
            "exact": [Entrant(partial(Exact, family))],
            "alpaca": [Entrant(partial(Adapted, prior), seconds)],
        }
        print(f"\n{name}\n{spread.table(entrants, family.tasks(task_seed(args), 3 if args.quick else 600))}")


if __name__ == "__main__":
    main()
