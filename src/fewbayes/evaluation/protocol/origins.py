"""Where the history is cut for each backtest, and how many steps ahead the later rows lie."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.wording import counted
from fewbayes.evaluation.protocol.dataset import FEWEST_UNITS
from fewbayes.metrics import Floats

_ORIGINS = 3  # a budget of time, since every method is trained once for each
_MOST_ORIGINS = 8  # for a single series, whose forecasts are all that there is to resample
_LONGEST_HORIZON = 12  # of the default horizon, which is otherwise a fifth of the dates
_SHORTEST_HISTORY = 2  # dates before a cut; the fewest that show a change


@dataclass(frozen=True)
class Origin:
    """Rows are positions in the dataset."""

    past: Indices
    future: Indices  # those within the horizon, of tasks that have a past
    step: Indices  # of every row: 0 is the last before the cut, and 1 the first after it


def choose_origins(times: Floats, task: Indices, horizon: int | None, name: str) -> list[Origin]:
    """The origins, latest first. At least half of the history comes before each, if the horizon allows."""
    by_task = pd.Series(times).groupby(task)
    calendar, lengths = np.unique(times), by_task.nunique()
    # Where each task has dates of its own, a step is from one of its dates to the next.
    is_shared = len(calendar) <= 2 * lengths.max()
    if not is_shared:
        calendar = np.unique(
            np.quantile(times, np.linspace(0, 1, int(lengths.median()) + 1)[1:], method="lower")
        )
    steps = horizon or int(np.clip(len(calendar) // 5, 1 + (len(calendar) > 5), _LONGEST_HORIZON))
    if (latest := len(calendar) - 1 - steps) < _SHORTEST_HISTORY - 1:
        advice = "Ask for a shorter horizon." if horizon and horizon > 1 else "Compare on new tasks instead."
        raise InputError(
            f"A backtest of {counted(steps, 'step')} needs {steps + _SHORTEST_HISTORY} dates, and "
            f"{'' if is_shared else 'a typical task of '}{name} has {len(calendar)}. {advice}"
        )
    wanted = (
        _ORIGINS if len(lengths) >= FEWEST_UNITS else max(_ORIGINS, math.ceil(_MOST_ORIGINS / len(lengths)))
    )
    earliest = min(latest, max(len(calendar) // 2 - 1, latest - (wanted - 1) * steps, _SHORTEST_HISTORY - 1))
    place = calendar.searchsorted(times) if is_shared else by_task.rank(method="dense").to_numpy(np.int64)
    origins = []
    for cut in np.unique(np.linspace(earliest, latest, wanted + 1)[1:].round().astype(int))[::-1]:
        is_past = times <= calendar[cut]
        own_last = pd.Series(np.where(is_past, place, -1)).groupby(task).transform("max").to_numpy()
        step = (place - (cut if is_shared else own_last)).astype(np.int64)
        if len(future := np.flatnonzero(~is_past & (own_last >= 0) & (step <= steps))):
            origins.append(Origin(np.flatnonzero(is_past), future, step))
    return origins
