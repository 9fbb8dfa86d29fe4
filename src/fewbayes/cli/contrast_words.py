"""A contrast in plain sentences. This imports PyTorch, so import it late."""

from fewbayes.api.population import ColumnValues
from fewbayes.api.prediction import Prediction
from fewbayes.core.wording import joined, number, percent
from fewbayes.data.cells.spelling import spelling


def in_words(prediction: Prediction, target: str, a: ColumnValues, b: ColumnValues, level: float) -> str:
    """A sentence for each row of a contrast, and a caution about causes."""
    common = {name: value for name, value in a.items() if b.get(name) == value}

    def values(setting: ColumnValues) -> str:
        equations = [f"{name} = {spelling(value)}" for name, value in setting.items()]
        return joined(equations or ["the table's values"])

    first, second = ({name: value for name, value in each.items() if name not in common} for each in (a, b))
    where = f", at {values(common)}" if common else ""
    opening, lines = f"With {values(first)} rather than {values(second)}{where}", []
    labels, estimates = prediction.rows.get("class", [None]), prediction.to_frame(level).to_numpy()
    for label, (mean, _, lower, upper) in zip(labels, estimates, strict=True):
        subject = target if label is None else f"the chance that {target} is {label}"
        factor, unit = (1, "") if label is None else (100, " percentage points")
        size, low, high = (
            number(factor * each, factor * max(-lower, upper)) for each in (abs(mean), lower, upper)
        )
        verdict = "" if lower > 0 or upper < 0 else ", so the data do not show which way it goes"
        lines.append(
            f"{opening}, {subject} is {size}{unit} {'higher' if mean > 0 else 'lower'} on average. "
            f"The {percent(level)} interval of the difference runs from {low} to {high}{verdict}."
        )
    changed = list(first | second)
    verb = "were" if changed[1:] else "was"
    cause = f"This is an association, unless {joined(changed)} {verb} assigned at random."
    return "\n".join([*lines, cause])
