"""`help()` shows an example for each of the main names, and the examples are right."""

import doctest

import pytest

import fewbayes


@pytest.mark.parametrize(
    "name", ["fit", "adapt", "compare", "read", "load", "Prior", "Posterior", "Prediction"]
)
def test_the_example_runs_as_shown(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(getattr(fewbayes, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 1) == (0, True)
