"""Long names are whole, inside the picture, and clear of each other."""

from itertools import pairwise

import pandas as pd
import pytest

from fewbayes.plots import estimates
from fewbayes.plots.style import fitted

SENTENCE = "Household disposable income after housing costs, in pounds, adjusted for prices "
NAMES = [SENTENCE[:79], SENTENCE.upper()[:79], SENTENCE.replace(" ", "_")[:79], "W" * 79]


def charts(name):
    rows = pd.DataFrame([[1.0, 0.5, 1.5]] * 6, index=[f"{name}{number}" for number in range(6)])
    label = f"Difference in {name}"
    line = estimates.curve(rows.reset_index(drop=True), name, label, False)
    return [estimates.bars(rows, label, False), estimates.points(rows, label, True), line]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_names_of_eighty_characters_are_shown_whole(name):
    drawn = charts(name)
    for figure in (*map(estimates.single, drawn), estimates.grid(name, [(name, each) for each in drawn])):
        figure.draw_without_rendering()
        for part in figure.subfigs or [figure]:
            [axes] = part.axes
            ticks = [tick for tick in axes.get_yticklabels() if len(tick.get_text()) > 20]
            for text in filter(lambda each: each.get_text(), [*part.texts, axes.yaxis.label, *ticks]):
                assert "".join(name.split()) in "".join(text.get_text().split())
                assert all(part.bbox.padded(1).contains(*each) for each in text.get_window_extent().corners())
            assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(ticks))


def test_a_name_that_must_be_cut_keeps_its_end():
    assert fitted("a" * 50 + " north", 12, 1) == "aaaaaa…north"
