"""A fit of the default model for tests that do not need it at its best."""

from panels import quick_fit


def brief_fit(table, **options):
    """Two rounds are the fewest that both learn and then look for outliers.

    Held-out tasks are scored with one number of examples, where the default tries several.
    """
    return quick_fit(table, **{"steps": 2, "shots": 1} | options)
