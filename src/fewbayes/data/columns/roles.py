"""What the user says about a table's columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

NUMERIC_KINDS = ("regression", "amount", "count", "bounded", "rating")


@dataclass(frozen=True)
class Roles:
    """Columns by name, as typed. What is not said is inferred."""

    target: str | None = None
    task: str | Sequence[str] | None = None  # several are nested, outermost first
    text: str | None = None
    image: str | None = None
    encoder: str | None = None
    ignore: str | Sequence[str] | None = ()
    kind: str | None = None
    time: str | None = None
    bounds: tuple[float, float] | None = None
    categories: str | Sequence[str] | None = ()
    classes: Sequence[Any] | Mapping[Any, str] | None = None  # of a text task: names, perhaps described
    prompt: str | None = None
    device: str = "cpu"  # of the encoder
    exposure: str | None = None
    trials: str | None = None
    censored: str | None = None

    def __post_init__(self) -> None:
        names = as_names(self.task)
        object.__setattr__(self, "task", names if len(names) > 1 else names[0] if names else None)


def as_names(given: Any) -> tuple[str, ...]:
    """None, one name or several, as a tuple."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(given)
    return () if given is None else (given,)
