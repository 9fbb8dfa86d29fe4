"""Which rows are forecasts, and the forecaster that answers for them in place of the method."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.stages.timing import Timing
from fewbayes.methods.forecasting import Forecaster, Mixture, Panel, SeriesTraits

# With fewer labels than this, the other tasks' values on that date predict a task better than its own past.
_FEWEST_TO_PREFER_OWN_PAST = 12
_FEWEST_WITHOUT_CALENDAR = (
    4  # where no other task's dates help, so many labels show a level, a slope and noise
)
_MOST_TIMES_OF_A_CALENDAR = (
    1.5  # over the longest task's; tasks that were each seen at their own times have more
)


@one_thread_in_numpy_too()
def fit_forecaster(labels: Panel | None, pipeline: Pipeline, seed: int) -> Forecaster | None:
    """None unless some task has been seen at two times."""
    schema, timing = pipeline.table_schema, pipeline.stage(Timing)
    if not (labels and schema.time and timing):
        return None
    seen = np.unique(np.stack([labels.task, labels.time], 1), axis=0)[:, 0]
    if not (seen[1:] == seen[:-1]).any():
        return None
    covariates = timing.covariates(schema)
    runs = (
        np.flatnonzero(np.isin(covariates, range(at, at + width)))
        for at, width in pipeline.problem.categories
    )
    categories = [(int(run[0]), len(run)) for run in runs if len(run)]
    traits = SeriesTraits(schema.time.is_date, pipeline.target.possible, categories, schema.time.holidays)
    return Forecaster.fit(labels, traits, seed)


@dataclass(frozen=True)
class ForecastRouter:
    """A method learns to fill gaps, and knows nothing of times later than its training rows."""

    forecaster: Forecaster | Mixture | None = None  # None for one task, whose own history then makes one
    has_calendar: bool = True  # whether tasks are seen at the same times

    @classmethod
    def learn(cls, labels: Panel | None, pipeline: Pipeline, seed: int) -> "ForecastRouter | None":
        time = pipeline.table_schema.time
        if not (labels and time and (forecaster := fit_forecaster(labels, pipeline, seed))):
            return None
        is_grid = len(np.unique(labels.time)) <= _MOST_TIMES_OF_A_CALENDAR * np.bincount(labels.task).max()
        return cls(forecaster, bool(is_grid) or time.is_date)

    def covers(self, history: Panel, rows: Panel) -> NDArray[np.bool_]:
        """Which rows are to be forecast."""
        tasks = int(max(history.task.max(initial=0), rows.task.max(initial=0))) + 1
        last, labels = np.full(tasks, -np.inf), np.bincount(history.task, minlength=tasks)[rows.task]
        np.fmax.at(last, history.task, history.time)
        is_new_time = rows.time > (self.forecaster.end if self.forecaster else -np.inf)
        needed = (1, _FEWEST_TO_PREFER_OWN_PAST) if self.has_calendar else (_FEWEST_WITHOUT_CALENDAR, np.inf)
        return (rows.time > last[rows.task]) & (labels >= np.where(is_new_time, *needed))
