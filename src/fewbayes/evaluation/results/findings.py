"""All that a comparison found, as plain data for the report."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fewbayes.evaluation.results.breakdown import Breakdown
from fewbayes.evaluation.results.resampling import Bootstrap
from fewbayes.evaluation.results.scoring import MethodResult
from fewbayes.evaluation.results.verdict import Verdict
from fewbayes.metrics import Floats


class ExampleTask(NamedTuple):
    """Functions drawn for one held-out task. For classes, they are the probability of one class."""

    name: str
    x_label: str
    y_label: str
    x: NDArray[Any]  # (points,)
    draws: Floats  # (draws, points)
    mean: Floats
    band: tuple[Floats, Floats] | None
    labelled: tuple[NDArray[Any], Floats]
    hidden: tuple[NDArray[Any], Floats]


class ExampleRow(NamedTuple):
    row: str
    guess: str
    truth: str
    probability: float


class ActiveLearning(NamedTuple):
    """Errors (units, counts) after labelling the rows that `suggest` chose, or random ones."""

    counts: list[int]  # of labels in all
    chosen: Floats
    random: Floats
    bootstrap: Bootstrap  # resamples the tasks or classes of the trial


class NextStep(NamedTuple):
    lead: str  # the sentence that introduces the command
    command: str


class Diagnostics(NamedTuple):
    """What the best of the methods does on held-out tasks."""

    name: str
    examples: list[ExampleTask]
    example_rows: list[ExampleRow]
    labelling: ActiveLearning | None


@dataclass(frozen=True)
class ComparisonFindings:
    subject: str  # what is predicted, and from which data
    unit: str  # what counts as independent, such as "task"
    breakdown: Breakdown
    protocol: str  # a paragraph on how rows were held out and scored
    columns: list[str]  # a sentence on how each was read
    results: list[MethodResult]
    bootstrap: Bootstrap
    verdict: Verdict
    next_step: NextStep | None
    left_out: list[str]
    diagnostics: Diagnostics | None
    seed: int
    budget: float
    seconds: float
