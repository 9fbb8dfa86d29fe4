"""A comparison as one HTML page that needs no other file."""

import os

import pandas as pd

from fewbayes.core.wording import duration, percent, plural
from fewbayes.evaluation.report.figures import Figures
from fewbayes.evaluation.report.tables import ranking_table, scores_table
from fewbayes.evaluation.results.breakdown import StepsAhead
from fewbayes.evaluation.results.findings import ComparisonFindings
from fewbayes.plots.pages import write_page


def save_report(
    path: str | os.PathLike[str], findings: ComparisonFindings, table: pd.DataFrame, permissions: int
) -> None:
    figures = Figures(findings, table)
    shown, breakdown = findings.diagnostics, findings.breakdown
    active, active_keys = (
        figures.labelling(shown.name, shown.labelling) if shown and shown.labelling else (None, {})
    )
    write_page(
        path,
        permissions,
        "fewbayes.evaluation.report",
        "report.html",
        findings=findings,
        shown=shown,
        title=findings.subject,
        verdict=findings.verdict,
        numeric=findings.verdict.choice.numeric,
        unit=findings.unit,
        units=plural(findings.unit),
        forecasts=isinstance(breakdown, StepsAhead),
        typical=breakdown.phrase(breakdown.typical),
        judged=breakdown.phrase(breakdown.judged),
        ranking=ranking_table(findings),
        tables=[scores_table(findings, table, count) for count in breakdown.tabled],
        keys=figures.keys,
        learning=figures.learning(),
        reliability=figures.reliability(),
        curves=figures.curves(shown) if shown else [],
        set_aside=figures.set_aside(),
        active=active,
        active_keys=active_keys,
        percent=percent,
        duration=duration,
    )
