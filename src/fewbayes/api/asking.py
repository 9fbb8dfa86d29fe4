"""When an ambiguous table stops a prediction: only where that is a forecast."""

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.data.columns.ambiguity import ambiguities, question
from fewbayes.data.columns.regular_table import RegularTable
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.preprocessor import Preprocessor


def ask_before_forecasting(
    preprocessor: Preprocessor,
    times: NDArray[np.float64],
    is_forecast: NDArray[np.bool_],
    last_label: float,
    regular: RegularTable | None = None,
) -> None:
    """For the rows to predict, at `times`. Gaps that happen to lie at a task's end get only a note."""
    schema = preprocessor.schema
    if not (is_forecast.any() and isinstance(schema, TableSchema)):
        return
    found = ambiguities(schema, regular, preprocessor.may_count) if regular else {}
    if asked := question(schema, found, is_fitted=True):
        if is_forecast.all() or times[is_forecast].max() > last_label:
            raise InputError(asked)
        preprocessor.note(asked)
