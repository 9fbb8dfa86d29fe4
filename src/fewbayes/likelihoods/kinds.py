"""The kinds of target, by name. A new kind is a file in this folder, and an entry here."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing
from fewbayes.likelihoods.amount import Amount
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.bounded import Bounded
from fewbayes.likelihoods.categorical import Classification
from fewbayes.likelihoods.count import Count
from fewbayes.likelihoods.counted import Events, Successes
from fewbayes.likelihoods.distribution import AsGiven
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.likelihoods.rating import Rating

KINDS: dict[str, type[Target]] = {
    target.kind: target for target in (Regression, Classification, Amount, Count, Bounded, Rating)
}


def checked_bounds(kind: str | None, bounds: Any) -> tuple[float, float] | None:
    """The user's bounds as floats, once they and the kind are found to make sense together."""
    if kind is not None and kind not in KINDS:
        raise InputError(f"kind={kind!r} is unknown; pass {listing(KINDS)} or nothing.")
    if bounds is None:
        return None
    ends = list(bounds) if np.ndim(bounds) == 1 else []
    if not (
        len(ends) == 2 and all(isinstance(end, Real) for end in ends) and -np.inf < ends[0] < ends[1] < np.inf
    ):
        raise InputError(f"bounds is {bounds!r}; pass the lowest and the highest value, such as (0, 100).")
    if kind is not None and not KINDS[kind].takes_bounds:
        raise InputError(f"bounds are for the kinds 'bounded' and 'rating', and not {kind!r}; leave one out.")
    return float(ends[0]), float(ends[1])


def candidates(values: NDArray[Any], kind: str | None, bounds: tuple[float, float] | None) -> list[Target]:
    """The targets that fit these numeric labels, among those that the user allows."""
    allowed = [KINDS[kind]] if kind else [each for each in KINDS.values() if each.takes_bounds or not bounds]
    found = [each for target in allowed for each in target.candidates(values.ravel(), bounds, bool(kind))]
    if not found:
        raise InputError(
            f"The bounds {bounds} do not suit the kind {kind!r}; a rating's ends are whole numbers."
        )
    return found


def target_from_json(saved: Mapping[str, Any]) -> Target:
    fields = dict(saved)
    # Users cannot ask for the last three by name, so they are not in `KINDS`.
    stored: dict[str, type[Target]] = KINDS | {
        AsGiven.kind: AsGiven,
        "events": Events,
        "successes": Successes,
    }
    return stored[fields.pop("kind")].from_json(fields)
