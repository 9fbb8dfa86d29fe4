"""What `auto` makes of a family that is far from Gaussian: a bump of unknown place, width and height.

A task is a map of 100 by 100 metres, on which a source adds 20 to 60 to a background of 400, with a width of
15 to 30 metres. Readings have a noise of 3. All settings are the defaults. The exact posterior is
approximated by weighing 100,000 draws from the prior.
"""

import time

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax
from scipy.stats import norm, spearmanr

import fewbayes
from experiments.helpers.class_tasks import Rows
from experiments.helpers.intervals import mean_and_interval
from experiments.helpers.options import parser
from experiments.helpers.spread import Adapted, spread_at

NOISE, SHOTS, QUERIES = 3.0, (2, 5, 10, 30), 20
LOWEST, HIGHEST = [0, 0, 15, 20], [100, 100, 30, 60]


def readings(sources: np.ndarray, x: np.ndarray) -> np.ndarray:
    east, north, width, height = sources.T[..., None]
    return 400 + height * np.exp(-((x[:, 0] - east) ** 2 + (x[:, 1] - north) ** 2) / (2 * width**2))


def task(rng: np.random.Generator) -> Rows:
    x = rng.uniform(0, 100, (max(SHOTS) + QUERIES, 2))
    return x, readings(rng.uniform(LOWEST, HIGHEST, (1, 4)), x)[0] + rng.normal(0, NOISE, len(x))


class Exact:
    def __init__(self, sources: np.ndarray, examples: Rows) -> None:
        weights = softmax(-0.5 * ((readings(sources, examples[0]) - examples[1]) ** 2).sum(1) / NOISE**2)
        self.sources = np.random.default_rng(0).choice(sources, 1000, p=weights)

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return logsumexp(norm.logpdf(y, readings(self.sources, x), NOISE), axis=0, b=1 / len(self.sources))

    def draw(self, x: np.ndarray, n: int) -> np.ndarray:
        return readings(self.sources[:n], x)


def scores(adapt, tasks: list[Rows], shots: int) -> tuple[pd.Series, np.ndarray]:
    """Each task's negative log-likelihood, and the spread of drawn functions at every query."""
    losses, spreads = [], []
    for x, y in tasks:
        posterior = adapt((x[:shots], y[:shots]))
        losses.append(-posterior.log_prob(x[-QUERIES:], y[-QUERIES:]).mean())
        spreads.append(spread_at(posterior, x[-QUERIES:]))
    return pd.Series(losses), np.concatenate(spreads)


def main() -> None:
    args, rng = parser(__doc__).parse_args(), np.random.default_rng(1)
    tasks = [task(rng) for _ in range(3 if args.quick else 150)]
    sources = rng.uniform(LOWEST, HIGHEST, (5000 if args.quick else 100_000, 4))
    entrants = {"exact": lambda seen: Exact(sources, seen)}
    for method in ["auto"] if args.quick else ["hierarchical-gp", "auto"]:
        started = time.process_time()
        if args.quick:
            prior = fewbayes.fit([task(rng) for _ in range(8)], method=method, steps=2, shots=2)
        else:
            prior = fewbayes.fit(task, method=method)
        print(f"Asked for {method}: {prior.method.name}, in {time.process_time() - started:.0f} CPU seconds")
        entrants[method] = lambda seen, prior=prior: Adapted(prior, seen)
    found = {
        name: {shots: scores(adapt, tasks, shots) for shots in SHOTS} for name, adapt in entrants.items()
    }
    table = {
        name: {f"NLL, {shots} examples": mean_and_interval(each[shots][0], 2) for shots in SHOTS}
        | {"rank correlation of spread, 5": round(spearmanr(each[5][1], found["exact"][5][1])[0], 2)}
        for name, each in found.items()
    }
    print(pd.DataFrame(table).T.to_string())


if __name__ == "__main__":
    main()
