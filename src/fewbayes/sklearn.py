"""scikit-learn estimators, for pipelines, cross-validation and grid searches."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fewbayes.api.fitting import adapt, fit, load
from fewbayes.api.posterior import Posterior
from fewbayes.api.prediction import Prediction
from fewbayes.api.prior import Prior
from fewbayes.core.errors import InputError
from fewbayes.data.files.frames import as_pandas, is_frame
from fewbayes.data.files.reading import open_table
from fewbayes.methods.base import Method
from fewbayes.metrics import Floats

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError('These estimators need scikit-learn: pip install "fewbayes[sklearn]".') from error

__all__ = ["FewBayesClassifier", "FewBayesRegressor"]

ColumnNames = str | int | Sequence[str | int] | None
_COLUMNS = ("task", "time", "text", "image", "ignore", "categories", "exposure", "trials", "censored")
_NOT_SAVED = ("network", "likelihood")
_FOR_RELATED_TASKS = ("tasks_per_step", "shots", "queries", "compile", "checkpoint", "callback", "start")


@dataclass(repr=False, eq=False, kw_only=True)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    task: ColumnNames = None
    time: str | int | None = None
    text: str | int | None = None
    image: str | int | None = None
    encoder: str | None = None
    prompt: str | None = None
    ignore: ColumnNames = None
    categories: ColumnNames = None
    method: str | Method = "auto"
    seed: int = 0
    steps: int | None = None
    tasks_per_step: int | None = None
    shots: int | tuple[int, int] | None = None
    queries: int | None = None
    device: str = "auto"
    compile: bool = False
    checkpoint: str | Path | None = None
    callback: Any = None
    start: Prior | None = None

    def __getstate__(self) -> dict[str, Any]:
        """The model travels as its own file's bytes."""
        state = dict(super().__getstate__())
        if "model_" in state:
            with tempfile.TemporaryDirectory() as folder:
                self.model_.save(path := Path(folder, "model"))
                state["model_"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            given = {
                name: getattr(self.method, name) for name in _NOT_SAVED if getattr(self.method, name, None)
            }
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "model")).write_bytes(state["model_"])
                self.model_: Prior | Posterior = load(path, device=self.device, **given)

    def _fit(self, X: Any, y: NDArray[Any], kind: str | None) -> Self:
        options = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        self._is_table = hasattr(X, "columns") or not options.keys().isdisjoint(_COLUMNS)
        rows = self._rows(X, reset=True)
        check_consistent_length(rows, y)
        options |= {name: self._named(options[name]) for name in _COLUMNS if name in options} | {"kind": kind}
        examples: Any = (rows, y)
        if self._is_table:
            self._target = next(name for name in ("y", "y" + max(self._names, key=len)) if name not in rows)
            labelled = rows.assign(**{self._target: y})
            options["target"], examples = self._target, open_table(labelled, every_row=True)
        if self.task is not None:
            self.model_, self._examples = fit(examples, **options), labelled
        elif unused := [name for name in _FOR_RELATED_TASKS if options.get(name) not in (None, False)]:
            raise InputError(f"{unused[0]}= is for related tasks; name the task column, or leave it out.")
        else:
            self.model_ = adapt(
                examples, **{name: value for name, value in options.items() if name != "compile"}
            )
        return self

    def _predict(self, X: Any) -> Prediction:
        check_is_fitted(self, "model_")
        rows = self._rows(X, reset=False)
        if isinstance(self.model_, Posterior):
            return self.model_.predict(rows)
        # Joined as they are, long whole numbers would become floats beside another type of number.
        unlike = [name for name in rows if rows[name].dtype != self._examples[name].dtype]
        examples = self._examples.astype(dict.fromkeys([*unlike, self._target], object))
        both = pd.concat([examples, rows.astype(dict.fromkeys(unlike, object))])
        return self.model_.predict(open_table(both, every_row=True))

    def _rows(self, X: Any, reset: bool) -> Any:
        """Numbers or, for a model of a table, a DataFrame whose cells are as they came."""
        if not self._is_table:
            return validate_data(self, X, reset=reset, dtype=np.float64, ensure_min_samples=1 + reset)
        if not hasattr(X, "columns"):
            X = check_array(X, dtype=None if hasattr(X, "dtype") else object, ensure_all_finite=False)
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = as_pandas(X) if is_frame(X) else pd.DataFrame(np.asarray(X)).infer_objects()
        return frame.set_axis(self._names, axis=1)

    @property
    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)]))

    def _named(self, columns: Any) -> Any:
        """A number stands for the column at that position."""
        if isinstance(columns, list | tuple):
            return [self._named(each) for each in columns]
        if isinstance(columns, str):
            return columns
        if columns not in range(-self.n_features_in_, self.n_features_in_):
            raise InputError(
                f"X has {self.n_features_in_} columns, so there is none at position {columns!r}."
            )
        return self._names[columns]


@dataclass(repr=False, eq=False, kw_only=True)
class FewBayesRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts numbers, with intervals. It takes the keywords of `fewbayes.fit`.

    `task` is a column of X, by name or position; without it, all rows are one task. A row is predicted
    from the rows that its task had in `fit`, or from the prior if the task is new.

    Attributes:
        model_: The fitted `Prior` or, with no `task`, the `Posterior`.
    """

    kind: str | None = None
    bounds: tuple[float, float] | None = None
    exposure: str | int | None = None
    trials: str | int | None = None
    censored: str | int | None = None
    holidays: str | None = None
    absent: str | None = None
    repeats: str | None = None

    def fit(self, X: Any, y: ArrayLike) -> Self:
        values = _targets(y, np.float64)
        looks_like_classes = self.bounds is None and self.trials is None and np.isin(values, (0, 1)).all()
        return self._fit(X, values, self.kind or ("regression" if looks_like_classes else None))

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Floats: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Floats, Floats]: ...
    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The mean and, if asked for, the standard deviation of a new observation."""
        prediction = self._predict(X)
        return (prediction.mean, prediction.std) if return_std else prediction.mean

    def predict_interval(self, X: Any, level: float = 0.9) -> Floats:
        """(rows, 2): the ends of each row's central interval."""
        return np.column_stack(self._predict(X).interval(level))


class FewBayesClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts classes that mean the same in every task. Otherwise it is as `FewBayesRegressor`."""

    def fit(self, X: Any, y: ArrayLike) -> Self:
        check_classification_targets(labels := _targets(y, None))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y holds one class, {self.classes_.tolist()[0]!r}; at least two are needed.")
        return self._fit(X, codes, "classification")

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`. A class that a task's model lacks has none."""
        prediction = self._predict(X)
        probs = np.zeros((len(prediction), len(self.classes_)))
        probs[:, prediction.classes] = prediction.probs
        return probs

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


def _targets(y: ArrayLike, dtype: type | None) -> NDArray[Any]:
    return check_array(column_or_1d(y, warn=True), dtype=dtype, ensure_2d=False, input_name="y")
