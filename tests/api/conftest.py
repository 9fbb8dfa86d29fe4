import pytest


@pytest.fixture
def fewest_draws(monkeypatch):
    """A total is drawn as few times as that of a very large table."""
    monkeypatch.setattr("fewbayes.api.prediction._VALUES_FOR_A_TOTAL", 0)
