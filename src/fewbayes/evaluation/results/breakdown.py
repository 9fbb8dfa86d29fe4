"""Scores are broken down by the number of labels or by the steps ahead. These classes put each into words."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from fewbayes.core.wording import joined

_TYPICAL_SHOTS = 5  # the report looks closely at the number of labels that is nearest to this


@dataclass(frozen=True)
class Breakdown(ABC):
    counts: list[int]
    column: ClassVar[str]  # of `Comparison.table`

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def judged(self) -> list[int]:
        """The counts that the verdict rests on."""
        return self.counts

    @property
    def typical(self) -> list[int]:
        """The counts at which one method is looked at closely."""
        return self.counts

    @property
    def tabled(self) -> list[int]:
        """The counts that get a table of their own."""
        return self.counts

    @abstractmethod
    def phrase(self, counts: list[int]) -> str:
        """Such as "1 and 5 labels per task"."""

    @abstractmethod
    def condition(self, counts: list[int]) -> str:
        """Such as "with 1 and 5 labels"."""

    @property
    def situation(self) -> str:
        """The `typical` condition, in full."""
        return self.condition(self.typical)


@dataclass(frozen=True)
class Shots(Breakdown):
    ways: int = 1  # more in a pool, where labels are counted by class
    column = "shots"

    @property
    def per(self) -> str:
        return "task" if self.ways == 1 else "class"

    @property
    def title(self) -> str:
        return f"Labels per {self.per}"

    @property
    def judged(self) -> list[int]:
        """Not every method can predict from no labels, so that case decides only when it is the only one."""
        return [count for count in self.counts if count] or [0]

    @property
    def typical(self) -> list[int]:
        return [min(self.judged, key=lambda count: abs(count - _TYPICAL_SHOTS))]

    def phrase(self, counts: list[int]) -> str:
        return f"{self.condition(counts).removeprefix('with ')} per {self.per}"

    def condition(self, counts: list[int]) -> str:
        return f"with {joined(counts)} {'label' if counts == [1] else 'labels'}"

    @property
    def situation(self) -> str:
        whose = "a new task" if self.ways == 1 else f"each of {self.ways} new classes"
        return f"{super().situation} of {whose}"


@dataclass(frozen=True)
class StepsAhead(Breakdown):
    column = "steps_ahead"

    @property
    def title(self) -> str:
        return "Steps ahead"

    @property
    def tabled(self) -> list[int]:
        return sorted({self.counts[place] for place in (0, (len(self.counts) - 1) // 2, -1)})

    def phrase(self, counts: list[int]) -> str:
        is_run = len(counts) > 2 and counts[-1] - counts[0] == len(counts) - 1
        steps = f"{counts[0]} to {counts[-1]}" if is_run else joined(counts)
        return f"{steps} {'step' if counts == [1] else 'steps'} ahead"

    def condition(self, counts: list[int]) -> str:
        return f"at {self.phrase(counts)}"
