import numpy as np
import pytest
from compared_data import clinic

import fewbayes


@pytest.fixture(scope="module")
def prediction():
    table = clinic(4)
    table.loc[table["week"].isin([3, 6]), "score"] = np.nan
    prior = fewbayes.fit(table, task="patient", target="score", kind="regression", steps=1, shots=1)
    return prior.predict(table)


def test_totals_are_drawn_by_name_with_the_largest_first(prediction):
    totals = prediction.total(by="patient")
    figure, order = totals.plot(), np.argsort(-totals.mean)
    (axes,) = figure.axes
    assert figure.get_suptitle() == "Total score by patient"
    assert [each.get_text() for each in axes.get_yticklabels()] == totals.rows["patient"][order].tolist()
    np.testing.assert_allclose(axes.lines[0].get_xdata(), totals.mean[order])
    assert prediction.total().plot().axes[0].get_yticklabels()[0].get_text() == "all rows"


def test_totals_by_time_are_drawn_along_it(prediction):
    totals = prediction.total(by="week")
    np.testing.assert_allclose(totals.plot().axes[0].lines[0].get_xydata(), np.c_[[3, 6], totals.mean])
