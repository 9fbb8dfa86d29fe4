"""Notes and progress, from the work on each partition to the process that asked for it."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from distributed import Client, default_client, get_worker

from fewbayes.core.feedback import note, progress
from fewbayes.core.note_filters import held_back

_MOST_OF_A_KIND = 5  # notes; each of a thousand partitions may have some
_PARTICULARS = re.compile(r"'[^']*'|\S*\d\S*")  # by which notes of one kind differ
_JOBS_REMEMBERED = 64


def current_client() -> Client | None:
    with suppress(ValueError):
        return default_client()
    return None


@dataclass
class _Listener:
    said: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by kind
    planned: int = 0  # steps that no bar has counted yet; a step is one function on one partition
    advance: Callable[[float], None] = lambda _: None

    def hear(self, notes: list[str]) -> None:
        self.advance(1)
        for message in notes:
            alike = self.said[_PARTICULARS.sub("", message)]
            if message not in alike and len(alike) < _MOST_OF_A_KIND:
                alike.add(message)
                note(message + " Further notes like this are not shown." * (len(alike) == _MOST_OF_A_KIND))


@lru_cache(_JOBS_REMEMBERED)
def _listener(job: str) -> _Listener:
    return _Listener()


def _hear_event(event: tuple[float, tuple[str, list[str]]]) -> None:
    _, (job, notes) = event
    _listener(job).hear(notes)


@dataclass(frozen=True)
class Reports:
    job: str
    topic: str | None  # of a cluster's events, if there is a client to hear them

    @classmethod
    def new(cls) -> "Reports":
        topic = None
        if client := current_client():
            client.subscribe_topic(topic := f"fewbayes-{client.id}", _hear_event)
        return cls(uuid.uuid4().hex, topic)

    def reporting(self, work: Callable[..., Any], partitions: int) -> Callable[..., Any]:
        """`work`, which is to be done on so many partitions, with a report after each."""
        _listener(self.job).planned += partitions
        return partial(self._reported, work)

    def _reported(self, work: Callable[..., Any], *given: Any) -> Any:
        with held_back() as notes:
            result = work(*given)
        try:
            worker = get_worker()
        except ValueError:  # Dask's threads, in the process that asked
            worker = None
        if worker and self.topic:
            worker.log_event(self.topic, (self.job, notes))
        else:
            _listener(self.job).hear(notes)
        return result

    @contextmanager
    def bar(self, description: str) -> Iterator[None]:
        """Show the progress of the work that has been planned since the last bar."""
        listener = _listener(self.job)
        with progress(description, listener.planned) as listener.advance:
            listener.planned = 0
            yield
