"""A comparison's scores as cells of text, for the report and the terminal."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pandas as pd

from fewbayes.core.wording import duration, number, percent
from fewbayes.evaluation.results.findings import ComparisonFindings
from fewbayes.evaluation.results.resampling import Estimate
from fewbayes.evaluation.results.scoring import CLASS_SCORES, NUMERIC_SCORES, SHARES, MethodResult, estimate

ScoreCell = tuple[str, str]  # a value, and its interval


class TableLine(NamedTuple):
    name: str
    remark: str
    chosen: bool
    cells: list[ScoreCell]


class TextTable(NamedTuple):
    caption: str
    columns: list[str]
    lines: list[TableLine]


def ranking_table(findings: ComparisonFindings) -> TextTable:
    """The few figures that the verdict rests on, best method first."""
    verdict, bootstrap = findings.verdict, findings.bootstrap
    numeric, rival = verdict.choice.numeric, verdict.best_baseline
    breakdown, judged = findings.breakdown, findings.breakdown.judged
    scores = ["crps", "mae", "coverage"] if numeric else ["nll", "accuracy", "ece"]
    columns = {_heading(score, numeric): (score, judged) for score in scores}
    if len(breakdown.typical) > 1:  # forecasts show their first and last steps in place of MAE and time
        ends = {f"CRPS {breakdown.phrase([count])}": ("crps", [count]) for count in (judged[0], judged[-1])}
        columns = {"CRPS": columns["CRPS"], **ends, "Coverage": columns["Coverage"]}

    def cell(result: MethodResult, score: str, counts: list[int]) -> ScoreCell:
        own, chosen = (estimate(each.at(counts), score, bootstrap) for each in (result, verdict.choice))
        return _cell(own, _writer(score, chosen.value))

    timed, lines = len(columns) == len(scores), []
    for result in verdict.ranking:
        loss, *others = (cell(result, *column) for column in columns.values())
        gain = bootstrap.gain(result.losses(judged), rival.losses(judged), verdict.level)
        ratio = Estimate(1 - gain.value, max(0, 1 - gain.high), 1 - gain.low)
        versus = ("1", "") if result is rival else _cell(ratio, "{:.2f}".format)
        lines.append(
            _line(findings, result, [loss, versus, *others, *[(duration(result.fit_seconds), "")] * timed])
        )
    first, *rest = columns
    headings = [first, "Ratio to best baseline", *rest, *["Time to fit"] * timed]
    return TextTable(f"Averaged over {breakdown.phrase(judged)}", headings, lines)


def scores_table(findings: ComparisonFindings, table: pd.DataFrame, count: int) -> TextTable:
    """Every score, from the lines of `Comparison.table` at one number of labels or steps."""
    table = table[table[findings.breakdown.column] == count]
    numeric, by_name = findings.verdict.choice.numeric, table.set_index("method").to_dict("index")
    scores = NUMERIC_SCORES if numeric else CLASS_SCORES
    writers = {score: _writer(score, table[score].abs().median()) for score in scores}
    lines = []
    for result in findings.verdict.ranking:
        if own := by_name.get(result.name):
            cells = [_cell(Estimate(own[s], own[f"{s}_low"], own[f"{s}_high"]), writers[s]) for s in scores]
            lines.append(_line(findings, result, [*cells, (duration(own["predict_seconds"]), "")]))
    caption = findings.breakdown.phrase([count])
    return TextTable(caption, [*(_heading(score, numeric) for score in scores), "Time"], lines)


def _heading(score: str, numeric: bool) -> str:
    if not numeric and score in ("nll", "width"):
        return "Log loss" if score == "nll" else "Set size"
    return score.upper() if len(score) <= 4 else score.capitalize()


def _writer(score: str, typical: float) -> Callable[[float], str]:
    return partial(percent, decimals=1) if score in SHARES else partial(number, like=typical)


def _cell(score: Estimate, write: Callable[[float], str]) -> ScoreCell:
    return write(score.value), f"{write(score.low).removesuffix('%')} to {write(score.high)}"


def _line(findings: ComparisonFindings, result: MethodResult, cells: list[ScoreCell]) -> TableLine:
    remark = "baseline" if result.baseline else "cut short" if result.cut_short else ""
    return TableLine(result.name, remark, result is findings.verdict.choice, cells)
