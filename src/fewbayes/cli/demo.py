"""The main job on one small real table.

elnino.csv holds monthly mean sea-surface temperatures of the Pacific at 0–10°S, 80–90°W, from
1950 to 2010. They are from NOAA's National Weather Service, are in the public domain, and are
taken from the copy in statsmodels.
"""

from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated

import typer

from fewbayes.cli.options import Columns, Learning, MaskFlags, Questions, Reading, Training
from fewbayes.cli.predict import predict
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform
from fewbayes.core.terminal import command_line

_FIRST_HIDDEN_YEAR = 2005  # which leaves six years to predict
_MONTHS_KEPT = (2, 8)  # February and August


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="The folder to write the files to.")
    ] = Path("fewbayes-demo"),
) -> None:
    """Predict six years of El Niño sea temperatures from two months of each. Needs no network.

    Example: fewbayes demo
    """
    import pandas as pd

    from fewbayes.data.files.writing import write_table

    with as_file(files("fewbayes.cli") / "elnino.csv") as source:
        whole = pd.read_csv(source)
    hidden = (whole["year"] >= _FIRST_HIDDEN_YEAR) & ~whole["month"].isin(_MONTHS_KEPT)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {output}: {error.strerror}.") from None
    data, filled, plot = (output / name for name in ("elnino.csv", "predictions.csv", "predictions.png"))
    write_table(whole.assign(temperature_c=whole["temperature_c"].mask(hidden)), data)
    flags = ["--task", "year", "--target", "temperature_c", "-o", filled, "--plot", plot]
    inform(
        "Pacific sea temperatures, 1950 to 2010 (NOAA, public domain). A year is a task.\n"
        f"From {_FIRST_HIDDEN_YEAR} on, all months but February and August have been left empty. Running:\n\n"
        f"  {command_line(['fewbayes', 'predict', data, *flags])}\n"
    )
    predict(
        data,
        output=filled,
        plot=plot,
        target=["temperature_c"],
        columns=Columns(task=["year"]),
        masks=MaskFlags(),
        questions=Questions(),
        learning=Learning(),
        training=Training(),
        reading=Reading(),
    )

    truth, predicted = whole[hidden].reset_index(), pd.read_csv(filled)
    usual = truth["month"].map(whole[~hidden].groupby("month")["temperature_c"].mean())
    ours, plain = (
        (guess - truth["temperature_c"]).abs().mean() for guess in (predicted["prediction"], usual)
    )
    covered = truth["temperature_c"].between(predicted["lower"], predicted["upper"]).mean()
    inform(
        f"\nAgainst the hidden months, the mean error is {ours:.2f} °C (each month's average would give "
        f"{plain:.2f} °C), and the 90% intervals cover {covered:.0%}."
    )
