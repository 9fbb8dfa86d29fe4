"""The pictures of a comparison, each with its caption."""

import itertools

import numpy as np
import pandas as pd

from fewbayes.core.wording import counted, number, percent
from fewbayes.evaluation.results.findings import ActiveLearning, ComparisonFindings, Diagnostics
from fewbayes.evaluation.results.scoring import (
    LEVEL,
    MethodResult,
    errors,
    estimate,
    reliability_bins,
    row_weights,
)
from fewbayes.metrics import Floats
from fewbayes.plots.curves import Curve, Pen, key, lines, reliability_diagram, sampled_curves
from fewbayes.plots.pages import Picture, embedded
from fewbayes.plots.style import COLOURS

# Methods are drawn in colours, and baselines in these.
_GREYS = (
    Pen("#2f3842", "s", True),
    Pen("#6d7783", "^", True),
    Pen("#8a6d4b", "+", True),
    Pen("#a3abb5", "x", True),
)
_ASIDE = np.arange(9) / 10  # the shares of the most uncertain rows that are set aside

# Each score's title, a note on which direction is good, and the label of its axis.
_NUMERIC = {
    "crps": ("Error of the whole distribution", "Lower is better.", "CRPS"),
    "mae": ("Error of the prediction", "Lower is better.", "Mean absolute error"),
    "coverage": ("Coverage of 90% intervals", "Nearer the dotted line is better.", "True values inside"),
    "width": ("Width of 90% intervals", "Narrower is better, if coverage holds.", "Mean width"),
}
_CLASSES = {
    "nll": ("Quality of the probabilities", "Lower is better.", "Log loss"),
    "accuracy": ("Accuracy", "Higher is better.", "Rows right"),
    "ece": ("Gap between confidence and accuracy", "Lower is better.", "ECE"),
    "width": ("Size of 90% label sets", "Smaller is better, if coverage holds.", "Classes in the set"),
}


def _top(curves: list[Curve]) -> float | None:
    """Where to end the axis, if one very poor method would flatten all the others."""
    highest = [float(np.max(curve.y)) for curve in curves]
    usual = max(highest[0], float(np.median(highest)), *(float(np.min(curve.y)) for curve in curves[:3]))
    return 1.4 * usual if max(highest) > 2 * usual > 0 else None


class Figures:
    def __init__(self, findings: ComparisonFindings, table: pd.DataFrame) -> None:
        self._findings, self._table = findings, table
        ranking = findings.verdict.ranking
        styles = map(Pen, itertools.cycle(COLOURS), itertools.cycle("oDvP*"))
        baselines = (result.name for result in findings.results if result.baseline)
        self._pens = {result.name: next(styles) for result in ranking if not result.baseline}
        self._pens |= dict(zip(baselines, _GREYS, strict=False))
        self._numeric = ranking[0].numeric
        self._breakdown = findings.breakdown
        self.keys = {result.name: embedded(key(self._pens[result.name])) for result in ranking}

    def learning(self) -> list[Picture]:
        pictures, ticks = [], self._breakdown.counts
        for score, (title, note, axis) in (_NUMERIC if self._numeric else _CLASSES).items():
            curves = []
            for result in self._findings.verdict.ranking:
                own = self._table[self._table["method"] == result.name]
                band = own[f"{score}_low"], own[f"{score}_high"]
                chosen = result is self._findings.verdict.choice
                curves.append(
                    Curve(
                        self._pens[result.name],
                        own[self._breakdown.column],
                        own[score],
                        band if chosen else None,
                    )
                )
            top = None if score in ("coverage", "accuracy") else _top(curves)
            note += " Higher values run off the top." if top else ""
            figure = lines(
                curves,
                self._breakdown.title,
                axis,
                percent="y" if score in ("coverage", "accuracy", "ece") else "",
                ticks=ticks,
                top=top,
                goal=LEVEL if score == "coverage" else None,
            )
            alt = (
                f"{title} by {self._breakdown.title.lower()}. The figures are in the tables under All scores."
            )
            pictures.append(Picture(title, note, embedded(figure), alt))
        return pictures

    def reliability(self) -> list[Picture]:
        return [self._reliability(result) for result in self._findings.verdict.ranking]

    def _reliability(self, result: MethodResult) -> Picture:
        rows, pen = result.at(self._breakdown.typical), self._pens[result.name]
        if self._numeric:
            levels = np.r_[np.arange(1, 10) / 10, 0.95, 0.99]
            held = np.average(rows["level_needed"].to_numpy() <= levels[:, None], 1, row_weights(rows))
            figure = reliability_diagram(Curve(pen, levels, held), "Stated level", "Values inside")
            note = f"At 90%: {percent(estimate(rows, 'coverage', self._findings.bootstrap).value)} inside"
        else:
            share, stated, right = reliability_bins(rows)
            figure = reliability_diagram(Curve(pen, stated, right), "Confidence", "Accuracy", share)
            note = f"Mean gap (ECE) {percent(share @ np.abs(right - stated), 1)}"
        return Picture(result.name, note, embedded(figure), f"Reliability diagram of {result.name}. {note}.")

    def curves(self, diagnostics: Diagnostics) -> list[Picture]:
        pictures = []
        for task in diagnostics.examples:
            mean = Curve(self._pens[diagnostics.name], task.x, task.mean, task.band)
            shares = "" if self._numeric else "y"
            figure = sampled_curves(
                mean, task.draws, task.labelled, task.hidden, task.x_label, task.y_label, shares
            )
            pictures.append(Picture(task.name, "", embedded(figure), f"Sampled curves for {task.name}."))
        return pictures

    def set_aside(self) -> Picture:
        verdict = self._findings.verdict
        kept = {
            result.name: errors_when_set_aside(result.at(self._breakdown.typical))
            for result in verdict.ranking
        }
        curves = [Curve(self._pens[name], _ASIDE, error) for name, error in kept.items()]
        axis, written = self._error_axis(), number if self._numeric else percent
        figure = lines(curves, "Most uncertain rows set aside", axis, percent="x" if self._numeric else "xy")
        before, after = kept[verdict.choice.name][[0, 2]]
        note = (
            f"Setting aside the fifth of rows that {verdict.choice.phrase} is least sure of takes its "
            f"{axis.lower()} from {written(before)} to {written(after)}, "
            f"{self._breakdown.situation}. A flat line means that a method "
            "cannot tell hard rows from easy ones."
        )
        return Picture("", note, embedded(figure), f"{axis} against the share of rows set aside.")

    def labelling(self, name: str, trial: ActiveLearning) -> tuple[Picture, dict[str, str]]:
        """The picture and its legend."""
        pens = {"chosen by suggest": self._pens[name], "at random": _GREYS[1]}
        curves, bootstrap = [], trial.bootstrap
        for pen, error in zip(pens.values(), (trial.chosen, trial.random), strict=True):
            mean, low, high = np.array([bootstrap.estimate(each) for each in bootstrap.means(error).T]).T
            curves.append(Curve(pen, trial.counts, mean, (low.clip(0), high)))
        axis = self._error_axis()
        figure = lines(
            curves, "Labels in all", axis, percent="" if self._numeric else "y", ticks=trial.counts
        )
        gain = bootstrap.gain(trial.chosen[:, 1:].mean(1), trial.random[:, 1:].mean(1))
        noun = f"held-out {self._findings.unit}"
        answer = "Yes." if gain.low > 0 else "No." if gain.high < 0 else "Not clearly."
        note = (
            f"{answer} When {name} chooses the rows to label, its {axis.lower()} is "
            f"{percent(abs(gain.value))} {'lower' if gain.value >= 0 else 'higher'} than with as many random "
            f"ones (a gain of {percent(gain.low)} to {percent(gain.high)}). This is over "
            f"{counted(bootstrap.units, noun)}, scored on rows that it could not choose."
        )
        picture = Picture("", note, embedded(figure), f"{axis} with chosen and with random labels.")
        return picture, {way: embedded(key(pen)) for way, pen in pens.items()}

    def _error_axis(self) -> str:
        return "Mean absolute error" if self._numeric else "Error rate"


def errors_when_set_aside(rows: pd.DataFrame) -> Floats:
    """The mean error that is left as each tenth of the rows is set aside, the most uncertain first.

    Rows that are equally uncertain are set aside in equal part.
    """
    weights = row_weights(rows)
    _, rank = np.unique(rows["uncertainty"].to_numpy(np.float32), return_inverse=True)
    share, error = (np.r_[0, np.bincount(rank, each).cumsum()] for each in (weights, weights * errors(rows)))
    kept = share[-1] * (1 - _ASIDE)
    return np.interp(kept, share, error) / kept
