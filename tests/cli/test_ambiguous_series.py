"""The shell asks about an ambiguous table before it fits anything."""

import io

import pandas as pd
import pytest
from series_tables import DAYS, MONTHS, in_parts, sales, without_zeros

pytestmark = pytest.mark.usefixtures("rough_fits")

ROLES = "--task shop --target sold --steps 1"


@pytest.mark.parametrize(
    ("frame", "flag", "mean"),
    [
        (without_zeros(sales(DAYS[:60], mean=4, selling=0.25)), "--absent zero", 1),
        (in_parts(sales(MONTHS)), "--repeats sum", 30),
    ],
)
def test_a_forecast_stops_before_fitting_and_runs_with_the_flag(shell, frame, flag, mean):
    frame.to_csv("sales.csv", index=False)
    refused = shell(f"predict sales.csv {ROLES} --horizon 1", 2).err
    assert flag in refused
    assert "Fitted" not in refused
    forecast = pd.read_csv(io.StringIO(shell(f"predict sales.csv {ROLES} --horizon 1 {flag}").out))
    assert len(forecast) == 6
    assert forecast["prediction"].mean() == pytest.approx(mean, rel=0.35)


def test_a_saved_model_keeps_the_flags_that_it_was_made_with(shell):
    in_parts(sales(MONTHS)).to_csv("sales.csv", index=False)
    shell(f"fit sales.csv {ROLES} --kind regression --repeats sum --holidays US-CA -o sales.fewbayes")
    shell("predict sales.csv --model sales.fewbayes --horizon 1 --holidays us-california --plot next.png")
    refused = shell("predict sales.csv --model sales.fewbayes --horizon 1 --repeats mean", 2).err
    assert "was made with --repeats sum, not --repeats mean" in refused
