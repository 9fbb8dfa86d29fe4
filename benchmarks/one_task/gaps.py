"""How much of the exact predictive a method's 90% intervals hold between two clusters of rows.

Functions come from a Gaussian process with a squared exponential kernel and a variance of 1. Each is seen,
with noise, in two clusters of width 1. The exact predictive is that of the true kernel and noise.

held    its mass within the interval, averaged over the gap; the exact interval has 90%
width   the interval's width over the exact one's, as a geometric mean
excess  the expected log loss above the exact one's, in nats
"""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm

import fewbayes
from benchmarks.helpers.options import parser


class Case(NamedTuple):
    length_scale: float
    gap: float
    noise: float
    rows: int


CASES = {
    "usual": Case(1.0, 2.0, 0.1, 40),
    "rough": Case(0.4, 2.0, 0.1, 40),
    "smooth": Case(2.0, 2.0, 0.1, 40),
    "narrow": Case(0.5, 1.0, 0.1, 40),
    "wide": Case(1.0, 4.0, 0.1, 40),
    "noisy": Case(0.7, 2.0, 0.3, 40),
    "quiet": Case(0.7, 2.0, 0.03, 40),
    "few": Case(0.7, 2.0, 0.1, 12),
    "many": Case(0.7, 2.0, 0.1, 200),
}
POINTS = 20  # at which the gap is scored, and each cluster
LEVELS = (np.arange(20) + 0.5) / 20  # of the exact predictive, over which a log loss is averaged


def scores(method, case: Case, seed: int, steps: int | None = None) -> dict[str, float]:
    rng, even = np.random.default_rng([seed, case.rows]), (np.arange(POINTS) + 0.5) / POINTS
    x = (case.gap / 2 + rng.uniform(size=case.rows)) * np.resize([-1, 1], case.rows)
    new = np.r_[case.gap * (even - 0.5), case.gap / 2 + even, -case.gap / 2 - even]

    def kernel(a, b):
        return np.exp(-(((a[:, None] - b) / case.length_scale) ** 2) / 2)

    covariance = kernel(x, x) + case.noise**2 * np.eye(case.rows)
    y = np.linalg.cholesky(covariance) @ rng.normal(size=case.rows)
    gain = np.linalg.solve(covariance, kernel(x, new))
    exact = norm(y @ gain, np.sqrt(1 + case.noise**2 - (gain * kernel(x, new)).sum(0)))

    posterior = fewbayes.adapt((x[:, None], y), kind="regression", method=method, seed=seed, steps=steps)
    prediction = posterior.predict(new[:, None])
    lower, upper = prediction.interval(0.9)
    held, width = (
        exact.cdf(upper) - exact.cdf(lower),
        np.log((upper - lower) / np.ptp(exact.interval(0.9), 0)),
    )
    excess = np.mean([exact.logpdf(at) - prediction.log_prob(at) for at in map(exact.ppf, LEVELS)], 0)
    gap, clusters = slice(POINTS), slice(POINTS, None)
    return {
        "held": held[gap].mean(),
        "width": width[gap].mean(),
        "excess": excess[gap].mean(),
        "clusters: held": held[clusters].mean(),
        "clusters: excess": excess[clusters].mean(),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "methods", nargs="*", default=["laplace", "ensemble", "dropout", "vi", "streaming-gp"]
    )
    options.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options.add_argument("--draws", type=int, default=8, help="functions in each case")
    options.add_argument("--seed", type=int, default=0, help="that of the first function")
    options.add_argument("--quick", action="store_true", help="a few seconds' run that checks the script")
    args = options.parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    cases, draws, steps = (args.cases[:1], 1, 10) if args.quick else (args.cases, args.draws, None)
    for method in args.methods:
        found = pd.DataFrame(
            {"case": name} | scores(method, CASES[name], args.seed + place + len(CASES) * draw, steps)
            for place, name in enumerate(CASES)
            for draw in range(draws)
            if name in cases
        )
        groups = pd.concat([found, found.assign(case="all")]).groupby("case", sort=False)
        table = groups.mean().assign(width=lambda means: np.exp(means["width"]))
        table.insert(1, "standard error", groups["held"].sem())
        print(f"{method}\n{table.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
