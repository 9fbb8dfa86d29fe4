"""What an explanation shows, as plain tables. Matplotlib is not needed until they are drawn."""

from dataclasses import dataclass

import pandas as pd

from fewbayes.core.wording import number


@dataclass(frozen=True)
class Outcome:
    """A numeric target, or the chance of one class. Its frames have `effect`, `lower` and `upper`."""

    target: str
    label: object  # the class, or None for a number
    effects: dict[str, pd.DataFrame]  # by the values of each column, the most important column first
    tasks: pd.DataFrame  # by the task's name, highest first

    @property
    def is_chance(self) -> bool:
        return self.label is not None

    @property
    def name(self) -> str:
        return f"the chance that {self.target} is {self.label}" if self.is_chance else self.target

    def written(self, effect: float) -> str:
        size = f"{100 * effect:z.1f} points".replace("-", "−") if self.is_chance else number(effect)
        return f"+{size}" if effect > 0 else size


@dataclass(frozen=True)
class Pair:
    """Two columns that act together, and the outcome on which they do so most."""

    column: str
    other: str
    outcome: Outcome
    curves: dict[object, pd.DataFrame]  # for values of `column`: `mean`, `lower` and `upper` along `other`
    compared: tuple[object, object]  # the two curves whose gap changes most


@dataclass(frozen=True)
class Findings:
    target: str
    headline: str
    sentences: list[str]
    importance: pd.DataFrame
    variation: pd.DataFrame
    outcomes: list[Outcome]
    pairs: list[Pair]


def value_text(value: object) -> str:
    """A column's value, as a sentence or a chart writes it."""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e4 else number(value)
    return str(value) or "(empty)"
