"""The zone behind times that are written with an offset, such as 2024-03-31 03:00+02:00."""

import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

import numpy as np
import pandas as pd

from fewbayes.core.episodes import Indices
from fewbayes.data.cells.dates import MINUTES_PER_DAY, SECONDS_PER_DAY
from fewbayes.data.columns.timeline import Timeline
from fewbayes.metrics import Floats

_CHANGES_CHECKED = 4  # the latest two years of changes, since a place may have had other rules before


def zone_groups(line: Timeline) -> Indices:
    """(tasks,): each task's zone. All share one, unless the offsets change more than twice a year."""
    whole = line.whole
    offsets = _offsets(whole)
    changes = np.count_nonzero(np.diff(offsets[whole.instant.argsort()])) if offsets.any() else 0
    if changes <= 2 * (np.ptp(whole.instant) / 365 + 1):
        return np.zeros(line.task_count, np.int64)
    return np.unique(winter_offsets(whole)).searchsorted(winter_offsets(line))


def winter_offsets(line: Timeline) -> Floats:
    """(tasks,): each task's least offset from UTC, in minutes."""
    least = pd.Series(_offsets(line)).groupby(line.task).min()
    return np.asarray(least.reindex(range(line.task_count)), np.float64)


def zone_of(line: Timeline, last_offset: float) -> tzinfo | None:
    """A zone whose clocks changed as these did. If they never changed, it has the last offset."""
    fixed = timezone(timedelta(minutes=round(last_offset * MINUTES_PER_DAY))) if last_offset else None
    if not (offsets := _offsets(line)).any():
        return fixed
    instants, firsts = np.unique(line.instant, return_index=True)
    changes = np.flatnonzero(np.diff(offsets[firsts]))[-_CHANGES_CHECKED:]
    if not len(changes):
        return fixed
    checked = np.r_[changes, changes + 1, -1]
    seen = list(zip(instants[checked].tolist(), offsets[firsts][checked].tolist(), strict=True))
    fitting = [zone for zone in _all_zones() if all(_offset_at(day, zone) == offset for day, offset in seen)]
    # Zones that agreed so far may differ later. The rules that most of them follow are the likeliest.
    ahead = [tuple(_offset_at(instants[-1] + day, zone) for day in range(0, 366, 7)) for zone in fitting]
    return fitting[ahead.index(max(ahead, key=ahead.count))] if fitting else fixed


@cache
def _all_zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in sorted(zoneinfo.available_timezones())]


def _offsets(line: Timeline) -> Indices:
    """Each row's offset from UTC, in minutes."""
    return np.round((line.time - line.instant) * MINUTES_PER_DAY).astype(np.int64)


def _offset_at(day: float, zone: tzinfo) -> float:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=round(day * SECONDS_PER_DAY))
    return (moment.astimezone(zone).utcoffset() or timedelta()) / timedelta(minutes=1)
