"""What the user says about a table's columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from fewbayes.core.errors import InputError
from fewbayes.core.public_holidays import place_code

NUMERIC_KINDS = ("regression", "amount", "count", "bounded", "rating")
TIME_KEYWORDS = ("holidays", "absent", "repeats")
MEANINGS = {"absent": ("zero", "unknown"), "repeats": ("sum", "mean")}


@dataclass(frozen=True)
class Roles:
    """The columns' roles, with names as the user typed them. Whatever is not given is inferred."""

    target: str | None = None
    task: str | Sequence[str] | None = None  # several are nested, outermost first
    _: KW_ONLY
    text: str | None = None
    image: str | None = None
    encoder: str | None = None
    ignore: str | Sequence[str] | None = ()
    kind: str | None = None
    time: str | None = None
    holidays: str | None = None
    absent: str | None = None
    repeats: str | None = None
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
        for keyword, (one, other) in MEANINGS.items():
            value = getattr(self, keyword)
            if value is not None and not (isinstance(value, str) and value in (one, other)):
                raise InputError(f"{keyword} is {value!r}; pass {one!r} or {other!r}.")
        if not isinstance(self.holidays, str | None):
            raise InputError(f"holidays is {self.holidays!r:.60}; pass one code, such as 'DE' or 'US-CA'.")
        if self.holidays is not None:
            object.__setattr__(self, "holidays", place_code(self.holidays))

    @property
    def may_count(self) -> bool:
        return self.kind in (None, "count") and self.bounds is None

    @property
    def about_time(self) -> dict[str, str]:
        """Those of `TIME_KEYWORDS` that are given."""
        return {keyword: value for keyword in TIME_KEYWORDS if (value := getattr(self, keyword))}


def as_names(given: Any) -> tuple[str, ...]:
    """None, one name or several, as a tuple."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(given)
    return () if given is None else (given,)
