import pytest
from brief_fits import rough_fits  # noqa: F401
from compared_data import shrink_comparisons

from fewbayes.evaluation.protocol import active


@pytest.fixture(scope="module")
def small_comparisons():
    with pytest.MonkeyPatch.context() as patch:
        shrink_comparisons(patch)
        yield


@pytest.fixture
def no_active_learning(monkeypatch):
    monkeypatch.setattr(active, "active_learning", lambda *_: None)
