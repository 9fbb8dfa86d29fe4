"""Maximum likelihood, Laplace and factorised VI against the exact posterior of logistic regression.

The exact posterior is summed on a grid over the weights and the intercept.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.special import expit, log_expit, logit, logsumexp
from scipy.stats import multivariate_normal, norm

import fewbayes
from experiments.helpers import figures
from experiments.helpers.options import parser
from fewbayes.methods import Logistic

PRECISION = 0.25
COLOURS = {"exact": "black", "ml": "tab:red", "laplace": "tab:blue", "vi": "tab:green"}
NAMES = {"exact": "Exact", "ml": "Maximum likelihood", "laplace": "Laplace", "vi": "Factorised VI"}


def grid(axis: np.ndarray, dimensions: int) -> np.ndarray:
    return np.stack(np.meshgrid(*[axis] * dimensions), -1).reshape(-1, dimensions)


def rows(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows lie off centre, so that weights are correlated. Two swapped labels give ML a finite solution."""
    x = np.random.default_rng(0).normal(size=(12, dimensions)) + 1
    x = x[x.sum(1).argsort()]
    y = (np.arange(12) >= 6).astype(int)
    y[4], y[7] = 1, 0
    return x, y


class Exact:
    def __init__(self, x: np.ndarray, y: np.ndarray, points: int) -> None:
        self.axis = np.linspace(-9, 9, points)
        self.weights = grid(self.axis, x.shape[1] + 1)  # the intercept comes last
        joint = norm.logpdf(self.weights, scale=PRECISION**-0.5).sum(1)
        joint += log_expit((2 * y - 1) * self.logits(self.weights, x)).sum(1)
        self.mass = np.exp(joint - logsumexp(joint))
        self.log_evidence = logsumexp(joint) + self.weights.shape[1] * np.log(self.axis[1] - self.axis[0])

    @staticmethod
    def logits(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        return weights[:, :-1] @ x.T + weights[:, -1:]

    def probability(self, x: np.ndarray) -> np.ndarray:
        kept = self.mass > 1e-9
        parts = np.array_split(x, 50)
        return np.concatenate(
            [self.mass[kept] @ expit(self.logits(self.weights[kept], each)) for each in parts]
        )


def compare(dimensions: int, points: int, queries: np.ndarray):
    x, y = rows(dimensions)
    exact = Exact(x, y, points)
    posteriors = {
        name: fewbayes.adapt(
            (x, y), method=Logistic(inference=name, prior_precision=PRECISION, standardise=False)
        )
        for name in ("ml", "laplace", "vi")
    }
    probs = {name: each.predict(queries).probs[:, 1] for name, each in posteriors.items()}
    probs["exact"] = exact.probability(queries)
    evidence = {
        name: getattr(each, "log_evidence", np.nan) for name, each in {**posteriors, "exact": exact}.items()
    }
    errors = {name: np.abs(each - probs["exact"]).mean() for name, each in probs.items()}
    table = pd.DataFrame({"log evidence": evidence, "mean error of p": errors}).rename(NAMES)
    print(f"{dimensions}-D\n{table.round(3).to_string()}")
    return x, y, exact, posteriors, probs


def draw_weights(axes, exact: Exact, posteriors: dict) -> None:
    """Contours that hold 50% and 95% of each posterior."""
    masses = {"exact": exact.mass}
    for name in ("laplace", "vi"):
        at_0, at_1 = logit(posteriors[name].draw(np.array([[0.0], [1.0]]), 20_000)[..., 1]).T
        drawn = np.c_[at_1 - at_0, at_0]
        masses[name] = multivariate_normal(drawn.mean(0), np.cov(drawn.T)).pdf(exact.weights)
    for name, mass in masses.items():
        ordered = np.sort(mass)
        levels = ordered[np.searchsorted(ordered.cumsum() / mass.sum(), [0.05, 0.5])]
        axes.contour(exact.axis, exact.axis, mass.reshape(len(exact.axis), -1), levels, colors=COLOURS[name])
    at_0, at_1 = logit(posteriors["ml"].predict(np.array([[0.0], [1.0]])).probs[:, 1])
    axes.plot(at_1 - at_0, at_0, "x", color=COLOURS["ml"], markersize=9, markeredgewidth=2)
    axes.set(
        xlim=(-1, 7), ylim=(-7, 1.5), xlabel="slope", ylabel="intercept", title="1-D: 50% and 95% regions"
    )


def main() -> None:
    args = parser(__doc__).parse_args()
    layout = [["weights", "weights", "curves", "curves"], list(NAMES)]
    figure = Figure(figsize=(11, 7), layout="constrained")
    axes = figure.subplot_mosaic(layout, height_ratios=[1.3, 1])

    line = np.linspace(-4, 6, 200)
    x, y, exact, posteriors, probs = compare(1, 101 if args.quick else 401, line[:, None])
    draw_weights(axes["weights"], exact, posteriors)
    for name, each in probs.items():
        axes["curves"].plot(line, each, color=COLOURS[name])
    axes["curves"].plot(x, y, "o", color="grey")
    axes["curves"].set(xlabel="x", ylabel="p(y = 1)", title="1-D: predictions")
    axes["curves"].legend(
        [Line2D([], [], color=COLOURS[name]) for name in NAMES], NAMES.values(), loc="lower right"
    )

    side = np.linspace(-4, 6, 11 if args.quick else 41)
    x, y, _, _, probs = compare(2, 31 if args.quick else 61, grid(side, 2))
    for name, each in probs.items():
        filled = axes[name].contourf(
            side, side, each.reshape(len(side), -1), np.linspace(0, 1, 11), cmap="RdBu_r"
        )
        axes[name].scatter(*x.T, c=y, cmap="bwr", edgecolors="white")
        axes[name].set(title=f"2-D: {NAMES[name]}", aspect="equal")
    figure.colorbar(filled, ax=axes["vi"], label="p(y = 1)", shrink=0.8)
    figures.save(figure, args.out, "logistic-regression")


if __name__ == "__main__":
    main()
