"""The forecaster: fitted to a panel once, then asked about any tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.core.wording import counted, joined
from fewbayes.likelihoods.support import Support
from fewbayes.methods.forecasting.baseline import BaselineForecaster, Quantiles
from fewbayes.methods.forecasting.clock import UNITS, YEAR, Clock
from fewbayes.methods.forecasting.effects.calendar import CalendarColumns
from fewbayes.methods.forecasting.effects.closures import Closures
from fewbayes.methods.forecasting.effects.link import Link
from fewbayes.methods.forecasting.effects.mixing import censored, mixture_quantiles, with_effects
from fewbayes.methods.forecasting.effects.outcomes import outcomes
from fewbayes.methods.forecasting.effects.trend import Effects
from fewbayes.methods.forecasting.forecast import KNOTS, Forecast
from fewbayes.methods.forecasting.season import FEWEST_CYCLES
from fewbayes.methods.forecasting.series import Panel, starts
from fewbayes.methods.forecasting.shocks import since_launch
from fewbayes.methods.forecasting.warp import Warp

# These budgets bound the time of a fit. It learns from a random sample of tasks, and from their latest times.
FEWEST_TASKS, MOST_TASKS, MOST_ROWS = 10, 400, 40_000
WINDOW_CYCLES, WINDOW_LIMITS = 5, (400, 2000)  # The window holds so many of the longest cycle, within limits.
TRAINING_WINDOWS = 1.5  # Training sees more, so that its backtests still have a whole window.
# These bound memory. While it is forecast, each label takes about 4 kB, and each row to forecast about 20 kB.
TASKS_AT_ONCE, LABELS_AT_ONCE, ROWS_AT_ONCE = 200, 40_000, 10_000
FEWEST_STEPS_A_YEAR = 1.9  # A yearly season needs two steps in a year, less rounding.


class SeriesTraits(NamedTuple):
    """What is known of a panel besides its rows."""

    is_date: bool = False
    support: Support = Support()
    categories: Sequence[tuple[int, int]] = ()  # the start and width of each run of one-hot columns
    holidays: str | None = None


@dataclass(frozen=True)
class Forecaster:
    """What tasks have in common. It holds none of their rows."""

    clock: Clock
    calendar: CalendarColumns
    closures: Closures
    effects: Effects | None
    baseline: BaselineForecaster
    floor: float | None  # below which the target cannot lie
    value_step: float  # between the values that it can take, or 0
    misses_year: bool  # whether the history was too short to show a yearly season

    @classmethod
    def fit(cls, panel: Panel, traits: SeriesTraits, seed: int = 0) -> Self:
        # This loads SciPy, which is slow, and which a saved model does not need to forecast.
        from fewbayes.methods.forecasting.effects.fitting import fit_effects

        rng, panel, support = np.random.default_rng(seed), panel.in_order(), traits.support
        clock, columns = Clock.fit(panel, traits.is_date), panel.x.shape[1]
        cycles = clock.periods[clock.periods < np.ptp(clock.steps(panel.time))]
        window = int(np.clip(WINDOW_CYCLES * cycles.max(initial=0), *WINDOW_LIMITS))
        panel = _affordable_part(since_launch(panel).latest(TRAINING_WINDOWS * window), rng).filled()
        may_have_year = clock.is_date and clock.step < YEAR / FEWEST_STEPS_A_YEAR
        misses_year = may_have_year and np.ptp(panel.time) < FEWEST_CYCLES * YEAR
        calendar = (
            CalendarColumns.fit(panel.time, clock.step, traits.holidays)
            if clock.is_date
            else CalendarColumns()
        )
        panel = _dated(panel, clock, calendar)
        varies = np.count_nonzero(np.diff(panel.x, axis=0)[~starts(panel.task)[1:]], 0) > 0
        closures = Closures.fit(panel, varies[:columns], calendar.may_close)
        panel = panel.take(~closures.of(panel, panel.take(slice(0))).labels)
        link = Link(Warp.floor_of(panel.y, support.ends[0]) == 0 and support.high is None, support.step)
        effects = (
            fit_effects(panel, link, clock.periods, traits.categories, calendar) if varies.any() else None
        )
        panel = panel._replace(y=effects.of(panel).baseline if effects else panel.y, x=panel.x[:, :0])
        baseline = BaselineForecaster.fit(
            panel, Warp.suiting(panel.y, *support.ends), clock.periods, window, rng
        )
        return cls(clock, calendar, closures, effects, baseline, support.low, support.step, bool(misses_year))

    @property
    def end(self) -> float:
        """The last time that it learnt from."""
        return self.clock.origin

    @one_thread_in_numpy_too()
    def forecast(self, history: Panel, rows: Panel) -> Forecast:
        """Each of `rows` lies after the last label of its task, which has at least one in `history`."""
        tasks, task = np.unique(rows.task, return_inverse=True)
        history = history.take(np.isin(history.task, tasks)).in_order()
        if len(np.unique(history.task)) < len(tasks):
            raise ValueError("Every task to forecast needs at least one label.")
        history, rows = since_launch(history).filled().latest(self.baseline.window), rows._replace(task=task)
        quantiles, shares = np.empty((len(task), len(KNOTS))), np.empty((2, 3, len(task)))
        for known, chosen in _batches(history, task):
            some = (each._replace(task=each.task - known.task[0]) for each in (known, rows.take(chosen)))
            dated = (_dated(each, self.clock, self.calendar) for each in some)
            quantiles[chosen], shares[..., chosen] = self._forecast_some(*dated)
        time = self.clock.steps(rows.time)
        ahead = time - self.clock.steps(history.time[history.last_rows])[task]
        unchecked = ahead > self.baseline.blend.checked + 0.5
        misses_year = self.misses_year and ahead.max(initial=0) * self.clock.step >= UNITS["week"]
        beyond_path = np.minimum(ahead, time - self.baseline.views[0].path.end)
        return Forecast(quantiles, unchecked, bool(misses_year), task, time, ahead, beyond_path, *shares)

    def _forecast_some(self, known: Panel, rows: Panel) -> Quantiles:
        closed = self.closures.of(known, rows)
        known = known.take(~closed.labels)
        if self.effects is None:
            values, shares = self.baseline.forecast(known, rows)
            scenarios = values[:, None]
        else:
            past = self.effects.of(known)
            bare = self.baseline.forecast(known._replace(y=past.baseline), rows)
            found = outcomes(self.effects, past, known, rows)
            scenarios, shares = with_effects(bare, found, self.effects.link)
        scenarios = scenarios if self.floor is None else censored(scenarios, self.floor, self.value_step)
        return Quantiles(mixture_quantiles(scenarios, closed.chance), shares)

    def summary(self) -> list[str]:
        waves = [each.frequencies for view in self.baseline.views for each in (view.path, view.season)]
        cycles = [
            self.clock.in_words(period)
            for period in self.clock.periods
            if np.isclose(np.concatenate(waves), 1 / period).any()
        ]
        season = f"a season that repeats every {' and every '.join(cycles)}" if cycles else "no season"
        used = (
            np.r_[self.closures.columns, self.effects.used if self.effects else []]
            - self.closures.user_columns
        )
        days = dict.fromkeys(kind for at, kind in enumerate(self.calendar.kinds) if at in used)
        if days:
            season = f"{season}, and " * bool(cycles) + f"effects of {joined(days)}"
        lines = [f"Forecasts go in steps of {self.clock.in_words(1)}, with {season}."]
        lines += ["The history is too short to show a yearly season."] * self.misses_year
        if not (steps := round(self.baseline.blend.checked)):
            return [*lines, "There are too few times to check forecasts by backtests."]
        return [*lines, f"Their widths were set by backtests up to {counted(steps, 'step')} ahead."]


def _dated(panel: Panel, clock: Clock, calendar: CalendarColumns) -> Panel:
    """The panel with its time in steps, and with the calendar's columns after its own."""
    return panel._replace(time=clock.steps(panel.time), x=np.hstack([panel.x, calendar.columns(panel.time)]))


def _affordable_part(panel: Panel, rng: np.random.Generator) -> Panel:
    """A random sample of the tasks, within the budgets."""
    order = rng.permutation(panel.task[-1] + 1)[:MOST_TASKS]
    count = max(np.searchsorted(np.cumsum(np.bincount(panel.task)[order]), MOST_ROWS), FEWEST_TASKS)
    return panel.take(np.isin(panel.task, order[:count])).in_order()


def _batches(history: Panel, task: Indices) -> Iterator[tuple[Panel, Indices]]:
    """The history of some successive tasks, and the places of some of their rows to forecast."""
    labels = np.bincount(history.task)
    size = int(np.clip(LABELS_AT_ONCE // labels.max(initial=1), 1, TASKS_AT_ONCE))
    for first in range(0, len(labels), size):
        wanted = np.flatnonzero((first <= task) & (task < first + size))
        known = history.take(slice(*np.searchsorted(history.task, [first, first + size])))
        yield from (
            (known, each) for each in np.split(wanted, range(ROWS_AT_ONCE, len(wanted), ROWS_AT_ONCE))
        )
