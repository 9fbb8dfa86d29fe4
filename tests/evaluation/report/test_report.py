import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from compared_data import clinic
from headless_browser import browser  # noqa: F401

from fewbayes import InputError, compare
from fewbayes.evaluation.protocol import episodes
from fewbayes.methods import MAML

pytestmark = [pytest.mark.usefixtures("small_comparisons"), pytest.mark.xdist_group("report")]

SCRIPT, MATHS = "<script>alert(1)</script>", "cost $\\x^{$ 体"
SMALL = MAML(hidden=(4,), inner_steps=1, calibrate=False)


def pictures(page):
    """The texts in each picture."""
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [set(ElementTree.fromstring(base64.b64decode(each)).itertext()) for each in found]


@pytest.fixture(scope="module")
def comparison():
    table = clinic(6).rename(columns={"score": MATHS, "week": "<b>week"})
    table["patient"] += SCRIPT + "x" * 80
    methods = {'{{ 7 * 7 }}"><u>': SMALL}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(episodes, "FOLDS", 3)  # the report then draws the two tasks of the first fold
        return compare(
            table, task="patient", target=MATHS, kind="regression", methods=methods, shots=[1, 3], steps=1
        )


@pytest.fixture(scope="module")
def report(comparison, tmp_path_factory):
    comparison.save(path := tmp_path_factory.mktemp("report") / "report.html")
    return path


def test_the_verdict_comes_first_and_every_section_follows(comparison, report):
    page = report.read_text(encoding="utf-8")
    assert comparison.verdict.startswith(re.search("<h1>(.*)</h1>", page)[1])
    assert re.findall("<h2>(.*)</h2>", page) == [
        "What does each label buy?",
        "Can the uncertainty be trusted?",
        "What does it predict for a new task?",
        "Does it know when it is wrong?",
        "Does choosing labels help?",
        "All scores",
        "How this was measured",
    ]


def test_names_stay_text_and_nothing_is_fetched(report):
    page = report.read_text(encoding="utf-8")
    assert not re.search("<script|<b>week|<u>|url\\(|@import", page)
    assert "&lt;script&gt;alert(1)" in page
    assert "{{ 7 * 7 }}" in page
    assert all(link.startswith("data:") for link in re.findall('(?:src|href)="([^"]*)"', page))
    assert sum({MATHS, "<b>week"} <= texts for texts in pictures(page)) == 2


def test_in_a_browser_it_fits_a_phone_and_draws_every_picture(report, browser):  # noqa: F811
    browser.get(report.as_uri())
    for width in (360, 1200):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.execute_script(
            "const r = document.querySelector('.scroll'); return r.scrollWidth <= r.clientWidth"
        )
    assert min(browser.execute_script("return [...document.images].map(image => image.naturalWidth)")) > 0
    assert SCRIPT in browser.execute_script("return document.body.innerText")
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(
    ("change", "axis"),
    [
        (lambda rows: rows, "week"),
        (
            lambda rows: rows.assign(week=pd.Timestamp("2020") + pd.to_timedelta(70 * rows["week"], "D")),
            "week",
        ),
        (lambda rows: rows.assign(dose=np.sin(rows.index)), "Rows, in order of prediction"),
        (lambda rows: rows.drop(columns="week"), "Rows, in order of prediction"),
    ],
)
@pytest.mark.usefixtures("no_active_learning", "rough_fits")
def test_curves_run_along_the_one_column_that_varies(change, axis):
    table = change(clinic(4))
    found = compare(
        table, task="patient", target="score", kind="regression", methods="auto", shots=2, steps=1
    )
    task = found._findings.diagnostics.examples[0]
    assert task.x_label == axis
    if axis == "week":
        rows = table[table["patient"] == task.name.removeprefix("patient ")].set_index("score")
        x, y = task.hidden
        assert pd.Series(x.round(6) if x.dtype.kind == "f" else x).tolist() == rows.loc[y, "week"].tolist()


def test_a_report_cannot_replace_data(comparison, tmp_path):
    with pytest.raises(InputError, match=r"ends in \.html"):
        comparison.save(tmp_path / "clinic.csv")
