import pytest
from brief_fits import rough_fits  # noqa: F401


@pytest.fixture
def fewest_draws(monkeypatch):
    """A total is drawn as few times as that of a very large table."""
    monkeypatch.setattr("fewbayes.api.sums._VALUES_FOR_A_TOTAL", 0)
