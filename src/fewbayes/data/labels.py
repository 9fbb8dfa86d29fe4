"""Labels as the user gave them: the classes among them, and the values that a kind refuses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.data.cells.limits import MOST_CLASSES
from fewbayes.likelihoods.base import Target

Label = str | int | float | bool
Classes = tuple[Label, ...]


def refuse_outside(target: Target, values: NDArray[Any], where: Callable[[int], str]) -> None:
    if (refused := target.refuses(values)).any():
        first = int(refused.argmax())
        raise InputError(
            f"{where(first)}: the target is {values[first]:g}, but the kind {target.kind!r} "
            f"allows only {target.possible}. Correct it, or state another kind."
        )


def refuse_above_trials(successes: NDArray[Any], trials: NDArray[Any], where: Callable[[int], str]) -> None:
    if (refused := successes > trials * (1 + 1e-6)).any():  # beyond the rounding of float32
        first = int(refused.argmax())
        raise InputError(
            f"{where(first)}: {successes[first]:g} successes are more than its {trials[first]:g} trials. "
            "Correct it. The target must be the number of successes, or their share from 0 to 1."
        )


def classes_in(values: NDArray[Any]) -> Classes:
    """The distinct labels, sorted. In a pixel map, a negative number marks an unlabelled pixel."""
    found = [each.item() if isinstance(each, np.generic) else each for each in pd.unique(values.ravel())]
    if odd := [label for label in found if not isinstance(label, Label)]:
        raise InputError(f"The label {odd[0]!r} is a {type(odd[0]).__name__}; use text, numbers or booleans.")
    if values.ndim > 1:
        found = [label for label in found if isinstance(label, str) or label >= 0]
    if len(found) > MOST_CLASSES:
        raise InputError(
            f"The target has {len(found):,} classes, and the limit is {MOST_CLASSES:,}. "
            'If it is a quantity, pass kind="regression".'
        )
    return tuple(sorted(found, key=lambda label: (isinstance(label, str), label)))


def label_array(classes: Sequence[Label]) -> NDArray[Any]:
    """The labels as an array that keeps their types."""
    numeric = len({type(label) for label in classes}) == 1 and not isinstance(classes[0], str)
    return np.array(classes, dtype=None if numeric else object)
