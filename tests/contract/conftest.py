import pytest
from method_cases import CASES


def pytest_generate_tests(metafunc):
    """Give `case` every registered case, or those that the test's `where` marker accepts."""
    if "case" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("where")
        chosen = [case for case in CASES if marker is None or marker.kwargs["holds"](case)]
        marks = {case: pytest.mark.xdist_group(case.name) for case in chosen}  # a prior is fitted once
        metafunc.parametrize("case", [pytest.param(c, id=str(c), marks=marks[c]) for c in chosen])
