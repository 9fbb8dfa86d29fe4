"""Flags that several commands share, in groups. A command takes a group as one argument."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from fewbayes.core.arguments import share, whole_number
from fewbayes.core.atomic import check_writable
from fewbayes.core.errors import InputError
from fewbayes.core.model_path import is_model_of_masks

Data = Annotated[
    Path,
    typer.Argument(
        help="A table, such as a CSV, Excel or Parquet file, or a folder of images.", metavar="DATA"
    ),
]
ModelFile = Annotated[
    Path | None,
    typer.Option("--model", metavar="FILE", help="A saved model; column roles then come from it."),
]
HeadOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The task to use, if the method has a head for each task.")
]
ClassesFile = Annotated[
    Path | None,
    typer.Option(
        "--classes",
        metavar="FILE",
        help="A file of a text task's classes, one on each line, as 'name' or 'name: description'.",
        rich_help_panel="Columns",
    ),
]
ModelOutput = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The model file to write.")]
TableOutput = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="The table to write, in the format of its suffix. Default: CSV on standard output. "
        "With masks, `predict` writes a folder.",
    ),
]


def _in(panel: str) -> Callable[..., Any]:
    """A function that makes options for that panel of the help."""
    return lambda metavar, text, *names: typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=panel
    )


_column, _mask, _answer, _learning, _episode, _reading = map(
    _in, ("Columns", "Masks", "Answers", "Learning", "Training", "Reading the file")
)

TargetsOption = Annotated[
    list[str] | None, _column("COLUMN", "The column to predict. Repeat it to predict several, one by one.")
]
PlotOutput = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also draw a picture: .png, .svg or .pdf.")
]
ClusterOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Work on a Dask cluster: 'local' for this machine's cores, or a scheduler's address. "
        "DATA may then be a folder of Parquet or CSV parts. Results are a folder of Parquet parts.",
    ),
]
Level = Annotated[float, _answer("SHARE", "The probability that an interval holds the true value.")]


@dataclass(frozen=True)
class Columns:
    target: Annotated[str | None, _column("COLUMN", "The column to predict.")] = None
    task: Annotated[
        list[str] | None,
        _column("COLUMN", "The column that groups rows. Repeat it for nested groups, outermost first."),
    ] = None
    time: Annotated[str | None, _column("COLUMN", "The column that orders rows. Default: inferred.")] = None
    holidays: Annotated[
        str | None, _column("PLACE", "Forecast with the public holidays of a place, such as DE or US-CA.")
    ] = None
    absent: Annotated[
        str | None, _column("MEANING", "What a time step with no row means: zero or unknown.")
    ] = None
    repeats: Annotated[
        str | None, _column("HOW", "How to combine a task's rows that have the same time: sum or mean.")
    ] = None
    kind: Annotated[
        str | None,
        _column("NAME", "regression, amount, count, bounded, rating or classification. Default: inferred."),
    ] = None
    bounds: Annotated[
        tuple[float, float] | None, _column("LOW HIGH", "The ends of a bounded target or a rating.")
    ] = None
    exposure: Annotated[
        str | None, _column("COLUMN", "A column that the target is proportional to, such as days at risk.")
    ] = None
    trials: Annotated[
        str | None, _column("COLUMN", "The number of trials, where the target counts successes.")
    ] = None
    censored: Annotated[
        str | None, _column("COLUMN", "True where the real value is at least the target.")
    ] = None
    categories: Annotated[
        list[str] | None,
        _column("COLUMN", "A column of numbers to treat as categories. Repeatable.", "--category"),
    ] = None
    ignore: Annotated[list[str] | None, _column("COLUMN", "A column not to learn from. Repeatable.")] = None
    text: Annotated[str | None, _column("COLUMN", "A column of texts to learn from.")] = None
    image: Annotated[str | None, _column("COLUMN", "A column of image paths to learn from.")] = None
    encoder: Annotated[str | None, _column("NAME", "A Hugging Face model or folder; 'none' for pixels.")] = (
        None
    )
    prompt: Annotated[str | None, _column("TEXT", "Words before each text, such as 'query: ' for e5.")] = None


@dataclass(frozen=True)
class MaskFlags:
    folder: Annotated[
        Path | None, _mask("FOLDER", "The masks, each named as its image in the folder DATA.", "--masks")
    ] = None
    column: Annotated[
        str | None, _mask("COLUMN", "A column of paths to the masks of a table's images.", "--mask")
    ] = None
    unlabelled: Annotated[
        str | None, _mask("VALUE", "The number or colour of pixels with no class, as between scribbles.")
    ] = None

    def are_meant(self, model: Path | None) -> bool:
        return self != MaskFlags() or is_model_of_masks(model)


@dataclass(frozen=True)
class Questions:
    """What `predict` is asked about the rows."""

    horizon: Annotated[int | None, _answer("N", "Also predict this many steps after the last date.")] = None
    level: Level = 0.9
    above: Annotated[float | None, _answer("Y", "Add p_above, the chance of a value above Y.")] = None
    total: Annotated[bool, _answer(None, "Write the predicted rows' sum in their place.", "--total")] = False
    total_by: Annotated[
        list[str] | None, _answer("COLUMN", "Write a sum for each value of this column. Repeatable.")
    ] = None
    conformal: Annotated[
        bool,
        _answer(None, "Give conformal intervals or label sets, from held-out tasks' errors.", "--conformal"),
    ] = False
    reject: Annotated[float | None, _answer("RATE", "Answer 'none of these' at this false-alarm rate.")] = (
        None
    )

    def __post_init__(self) -> None:
        share(self.level, "--level")
        if self.horizon is not None:
            whole_number(self.horizon, "--horizon")
        if self.reject is not None:
            share(self.reject, "--reject")
        if self.above is not None and not math.isfinite(self.above):
            raise InputError(f"--above is {self.above}; pass a value that the target could have.")
        if self.conformal and self.sums:
            raise InputError("--conformal sets the intervals of single rows, not of totals. Leave one out.")

    @property
    def sums(self) -> bool:
        return self.total or self.total_by is not None


@dataclass(frozen=True)
class Learning:
    method: Annotated[str, _learning("NAME", "The method, from those in docs/methods.md.")] = "auto"
    seed: Annotated[int, _learning("N", "The random seed.")] = 0
    steps: Annotated[int | None, _learning("N", "Take exactly this many training steps.")] = None
    device: Annotated[str, _learning("NAME", "cpu, cuda, or auto for a GPU where there is one.")] = "auto"


@dataclass(frozen=True)
class Training:
    tasks_per_step: Annotated[int | None, _episode("N", "Tasks in each step.")] = None
    ways: Annotated[int | None, _episode("N", "Classes in each episode drawn from a pool.")] = None
    shots: Annotated[int | None, _episode("N", "Examples in each episode. Default: varied.")] = None
    queries: Annotated[int | None, _episode("N", "Rows scored in each episode.")] = None
    compile: Annotated[bool, _episode(None, "Compile the training step.", "--compile")] = False
    checkpoint: Annotated[Path | None, _episode("FILE", "Save progress here; the same command resumes.")] = (
        None
    )


@dataclass(frozen=True)
class Reading:
    decimal: Annotated[str | None, _reading("MARK", "The decimal mark: . or ,")] = None
    date_order: Annotated[
        str | None, _reading("ORDER", "How to read dates like 01/02/03: dmy, mdy or ymd.")
    ] = None
    missing: Annotated[
        list[str] | None, _reading("WORD", "Another word that marks an empty cell. Repeatable.")
    ] = None
    delimiter: Annotated[str | None, _reading("CHAR", "The character between cells, or 'tab'.")] = None
    encoding: Annotated[
        str | None, _reading("NAME", "The text encoding, such as cp1252. Default: UTF-8.")
    ] = None
    sheet: Annotated[str | None, _reading("NAME", "The workbook's sheet.")] = None
    header_row: Annotated[int | None, _reading("N", "The row of column names, from 1.")] = None
    wide: Annotated[
        bool, _reading(None, "Turn columns headed by times into rows, with a time and a value.", "--wide")
    ] = False


def flag_of(keyword: str) -> str:
    return "--category" if keyword == "categories" else f"--{keyword.replace('_', '-')}"


def as_flags(keywords: dict[str, Any]) -> list[str]:
    """The words of a command line. A list is a flag repeated, and a tuple is one flag with several values."""
    words = []
    for keyword, value in keywords.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                values = each if isinstance(each, tuple) else () if each is True else [each]
                words += [flag_of(keyword), *map(str, values)]
    return words


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would destroy an input."""
    if output is None:
        return
    target = check_writable(output)
    if any(each and each.expanduser().resolve() == target for each in inputs):
        raise InputError(
            f"Writing {output} would replace a file that this command uses; choose another name."
        )


def check_plot(plot: Path | None, *inputs: Path | None) -> None:
    check_output(plot, *inputs)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw {plot}; name a .png, .svg or .pdf file.")
