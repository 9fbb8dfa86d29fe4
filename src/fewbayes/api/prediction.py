"""A predicted distribution for each row, as NumPy arrays in the user's own units and labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fewbayes.api.parts import DrawnBlock, Part, TotalPart
from fewbayes.api.predicted_rows import GroupBy, PredictedRows
from fewbayes.api.sums import GroupSums, common_support, draws_for, summed
from fewbayes.core.arguments import share, whole_number
from fewbayes.core.batches import aligned
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.notebook import html_summary
from fewbayes.core.randomness import SharedNormals, Stream, torch_generator
from fewbayes.core.threads import one_thread
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.arrays import as_array
from fewbayes.data.labels import label_array
from fewbayes.likelihoods.base import Distribution, NumericDistribution, mixed
from fewbayes.likelihoods.categorical import Categoricals, class_indices
from fewbayes.likelihoods.counted import WHOLE
from fewbayes.likelihoods.support import Support
from fewbayes.methods.forecasting import Panel
from fewbayes.metrics import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NONE_OF_THESE = "none of these"


class Prediction:
    """A distribution for each row, from `Posterior.predict` or `Prior.predict`.

    For a pixel map, read `rows` as (rows, *target shape).
    Numbers have `mean`, `std`, `quantile`, `interval`, `cdf`, and `prob_above`. Classes have
    `classes`, `probs`, `label`, `entropy`, `label_set`, `novelty` and `none_of_these`. Both have the rest.

    Examples:
        >>> import numpy as np
        >>> import fewbayes
        >>> x = np.linspace(0, 10, 20)
        >>> y = 2 * x + np.random.default_rng(0).normal(size=20)
        >>> prediction = fewbayes.adapt((x, y)).predict([5.0])
        >>> lower, upper = prediction.interval(0.9)
        >>> bool(lower[0] < 10 < upper[0])
        True
        >>> list(prediction.to_frame())
        ['prediction', 'std', 'lower', 'upper']
    """

    def __init__(self, parts: Sequence[Part], rows: PredictedRows) -> None:
        self._parts, self._rows = parts, rows
        # Where tasks have classes of their own, another task's class has no probability.
        self._classes = tuple(dict.fromkeys(label for part in parts for label in part.classes))
        self._order = np.concatenate([part.places[part.places >= 0] for part in parts]).argsort()

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        of = f"{len(self._classes)} classes" if self._classes else "regression"
        return f"<Prediction: {len(self):,} rows, {of}>"

    def _repr_html_(self) -> str:
        frame, rows = self.to_frame().iloc[:, :8], self.rows.iloc[:, :6]
        shown = pd.concat([rows, frame.set_axis(rows.index)], axis=1) if len(frame) == len(rows) else frame
        lines = [] if self._classes else ["From lower to upper is a 90% interval."]
        return html_summary(f"Prediction of {len(self):,} rows", lines, shown, index=True)

    def _by_row(self, of_part: Callable[[Part], Tensor]) -> NDArray[Any]:
        return np.concatenate([part.real(of_part(part)) for part in self._parts])[self._order]

    def _numbers(self, ask: Callable[[NumericDistribution], Tensor]) -> Floats:
        return self._by_row(lambda part: ask(_numeric(part)))

    def _categories(self, ask: Callable[[Categoricals], Tensor]) -> Floats:
        return self._by_row(lambda part: ask(_categorical(part)))

    @property
    def rows(self) -> pd.DataFrame:
        """The rows that were predicted, with their index; or the groups of a total."""
        return self._rows.frame.copy()

    @property
    def mean(self) -> Floats:
        """The expected value of each row's target."""
        return self._numbers(lambda each: each.mean)

    @property
    def std(self) -> Floats:
        """The standard deviation of a new observation, which includes the noise."""
        return self._numbers(lambda each: each.std)

    def quantile(self, levels: ArrayLike) -> Floats:
        """Each row's quantiles, with the shape (rows, levels), or (rows,) for a single level."""
        shares = [share(level, "A level") for level in np.ravel(levels).tolist()]
        found = self._numbers(lambda each: each.quantile(torch.tensor(shares, dtype=torch.float64)))
        return found if np.ndim(levels) else found[..., 0]

    def interval(self, level: float = 0.9, *, conformal: bool = False) -> tuple[Floats, Floats]:
        """The lower and upper ends of a central interval.

        With `conformal`, its width is set by the held-out tasks' errors, whatever their distribution.
        A forecast keeps the width that backtests gave it.
        """
        level = share(level, "The level")

        def ends(part: Part) -> Tensor:
            numbers, threshold = _numeric(part), part.conformal_threshold(level) if conformal else None
            if threshold is None:
                return numbers.quantile(torch.tensor([1 - level, 1 + level], dtype=torch.float64) / 2)
            return torch.stack(numbers.conformal_interval(threshold), -1)

        found = self._by_row(ends)
        return found[..., 0], found[..., 1]

    def cdf(self, y: ArrayLike) -> Floats:
        """The chance that the target is at most `y`: one number, or one for each row."""
        values = as_array(np.broadcast_to(y, self._shape) if np.ndim(y) == 0 else y, "y")
        if values.dtype.kind not in "biuf" or np.isnan(values).any():
            raise InputError("y must hold numbers, and no empty value.")
        values = self._one_a_row(values).astype(float)
        chances = self._by_row(lambda part: _numeric(part).cdf(torch.from_numpy(values[part.places])))
        return chances.clip(0, 1)

    def prob_above(self, y: ArrayLike) -> Floats:
        """The chance that the target is more than `y`: one number, or one for each row."""
        return 1 - self.cdf(y)

    def total(self, by: GroupBy = None) -> "Prediction":
        """The prediction of the sum of all rows, or of each group's rows, in sorted order of `by`.

        For two classes, it is the number of rows of the second.

        Args:
            by: A column's name, a list of names, or a group for each row.
        """
        self._check_has_total()
        group, names = self._rows.groups(by)
        sums = self._sums(group, draws_for(len(self)))
        part = TotalPart.of(sums, self._support_of_sums, partial(self._drawn_sums, group))
        return Prediction([part], PredictedRows(names, summed=self._rows))

    def _check_has_total(self) -> None:
        if len(self._classes) not in (0, 2) or len(self._shape) > 1 or not len(self):
            raise InputError(
                "A total needs rows that are each predicted as one number, or as one of two classes."
            )

    @property
    def _support_of_sums(self) -> Support:
        return common_support(WHOLE if self._classes else part.support.of_sums() for part in self._parts)

    def _sums(self, group: Indices, count: int) -> GroupSums:
        mean, noise = (summed(torch.from_numpy(each), group) for each in self._means_and_noise())
        return GroupSums(self._drawn_sums(group, count, 0).T, mean, noise)

    def _means_and_noise(self) -> tuple[Floats, Floats]:
        if not self._classes:
            return self.mean, self.aleatoric
        return self.probs[:, 1], self._categories(
            lambda each: mixed(each.log_weights, each.log_probs.sum(-1).exp())
        )

    def _drawn_sums(self, group: Indices, count: int, seed: int) -> Tensor:
        sums = torch.zeros(int(group.max()) + 1, count, dtype=torch.float64)
        for places, draws, values in self._draws(count, seed):
            sums[:, draws].index_add_(0, torch.from_numpy(group[places]), values.T.double())
        return sums.T

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of the columns of `probs`."""
        _categorical(self._parts[0])
        return label_array(self._classes)

    @property
    def probs(self) -> Floats:
        """The probability of each class, with the shape (rows, classes)."""

        def of_all_classes(part: Part) -> Tensor:
            own = _categorical(part).log_mean.exp()
            probs = own.new_zeros(*own.shape[:-1], len(self._classes))
            return probs.index_copy_(-1, self._places_of(part), own[..., : len(part.classes)])

        return self._by_row(of_all_classes)

    def _places_of(self, part: Part) -> Tensor:
        return class_indices(label_array(part.classes), self._classes)

    @property
    def label(self) -> NDArray[Any]:
        """The most probable class."""
        return self.classes[self.probs.argmax(-1)]

    @property
    def entropy(self) -> Floats:
        """The entropy of each row's class probabilities, in nats."""
        return self._categories(lambda each: each.entropy)

    @property
    def novelty(self) -> Floats:
        """A score that is higher for rows that are more likely to belong to none of the classes."""
        return self._categories(lambda each: each.novelty)

    def none_of_these(self, rate: float = 0.05) -> NDArray[np.bool_]:
        """True for rows so novel that only a share `rate` of the known classes' rows would be."""
        novelty, rate = self.novelty, share(rate, "The false-alarm rate")
        return novelty > self._of_tasks(lambda part: part.novelty_threshold(rate))

    def _of_tasks(self, of_part: Callable[[Part], Tensor | None]) -> Floats:
        """Each row's value of something that its task has."""

        def spread(part: Part) -> Tensor:
            values, like = of_part(part), part.distribution.novelty
            assert values is not None
            return aligned(values, like).expand_as(like)

        return self._by_row(spread)

    def label_set(self, level: float = 0.9, *, conformal: bool = False) -> NDArray[np.object_]:
        """For each row, a list of the fewest labels whose probability reaches `level`, best first.

        With `conformal`, the held-out tasks set how probable a label must be to be listed.
        """
        level, probs, classes = share(level, "The level"), self.probs, self.classes
        order = np.argsort(-probs, axis=-1, kind="stable")
        ranked = np.take_along_axis(probs, order, axis=-1)
        if conformal:
            threshold = self._of_tasks(lambda part: part.conformal_threshold(level))[..., None]
            sizes = np.maximum(((1 - ranked <= threshold) & (ranked > 0)).sum(-1), 1)
        else:
            sizes = (ranked.cumsum(-1) < level).sum(-1) + 1
        sets = np.empty(sizes.shape, dtype=object)
        for row in np.ndindex(sizes.shape):
            sets[row] = classes[order[row][: sizes[row]]].tolist()
        return sets

    @property
    def epistemic(self) -> Floats:
        """The uncertainty that more labels could remove: a variance, or nats for classes."""
        return self._by_row(lambda part: part.distribution.epistemic)

    @property
    def aleatoric(self) -> Floats:
        """The noise that more labels would leave: a variance, or nats for classes."""
        return self._by_row(lambda part: part.distribution.aleatoric)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return len(self), *self._parts[0].distribution.novelty.shape[2:]

    def _one_a_row(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.shape not in (self._shape, (*self._shape, 1)):
            raise InputError(f"y has shape {values.shape}; pass one target for each row: {self._shape}.")
        return values.reshape(self._shape)

    def log_prob(self, y: ArrayLike) -> Floats:
        """Log density of each row's true target; or log probability, for classes, counts and ratings."""
        values = self._one_a_row(as_array(y, "y"))
        if not self._classes:
            numbers = values.astype(float)
            return self._by_row(
                lambda part: part.distribution.log_prob(torch.from_numpy(numbers[part.places]))
            )
        labels = class_indices(values, self._classes)

        def of_part(part: Part) -> Tensor:
            is_own = labels[part.places][..., None] == self._places_of(part)
            found = part.distribution.log_prob(is_own.long().argmax(-1))
            return found.masked_fill(~is_own.any(-1), -torch.inf).masked_fill(labels[part.places] < 0, 0)

        return self._by_row(of_part)

    def _against(
        self, y: NDArray[Any], measure: Callable[[Distribution, Tensor], dict[str, Tensor]]
    ) -> dict[str, NDArray[Any]]:
        """Measures of each row's distribution at its true target, which must be among its task's classes."""
        found = []
        for part in self._parts:
            own = y[np.where(part.places >= 0, part.places, part.places.max())]
            truth = (
                class_indices(own.ravel(), part.classes) if part.classes else torch.tensor(own.astype(float))
            )
            measures = measure(part.distribution, truth.view(own.shape))
            found.append({name: part.real(values) for name, values in measures.items()})
        return {name: np.concatenate([each[name] for each in found])[self._order] for name in found[0]}

    def _scores(self, y: NDArray[Any], level: float) -> dict[str, NDArray[Any]]:
        return self._against(y, lambda distribution, truth: distribution.scores(truth, level))

    def _beside(self, labelled: Table | Panel | None) -> "Prediction":
        """With labelled rows of the same tasks, for its picture."""
        return Prediction(self._parts, replace(self._rows, labelled=labelled))

    def sample(self, n: int, seed: int = 0) -> NDArray[Any]:
        """Draw (n, rows) observations, with noise. Rows of one task, or of one date, move together.

        For whole functions without noise, see `Posterior.draw`.
        """
        count, seed = whole_number(n, "n"), whole_number(seed, "seed", 0)
        drawn: NDArray[Any] = np.empty((count, *self._shape), np.int64 if self._classes else np.float64)
        for places, draws, values in self._draws(count, seed):
            drawn[draws, places] = values.numpy()
        return self.classes[drawn] if self._classes else drawn

    def _draws(self, count: int, seed: int) -> Iterator[DrawnBlock]:
        shared = SharedNormals(count, torch_generator(seed, Stream.DRAWS))
        with one_thread():
            for part in self._parts:
                for block in part.draws(self._rows, shared, seed):
                    yield (
                        block._replace(values=self._places_of(part)[block.values]) if self._classes else block
                    )

    def to_frame(
        self, level: float = 0.9, *, conformal: bool = False, reject: float | None = None
    ) -> pd.DataFrame:
        """`prediction`, `std`, `lower` and `upper`; or `prediction`, `probability`, `novelty` and `p_CLASS`.

        For classes, `conformal` adds a column `label_set`, and `reject` predicts "none of these"
        at that false-alarm rate. The index is that of the rows predicted.
        """
        index = self._rows.index
        if len(self._shape) > 1:
            index = pd.MultiIndex.from_product([range(size) for size in self._shape])
        columns: dict[str, NDArray[Any]]
        if not self._classes:
            if reject is not None:
                raise InputError("reject is for classes, and the target is a number; leave it out.")
            lower, upper = self.interval(level, conformal=conformal)
            columns = {"prediction": self.mean, "std": self.std, "lower": lower, "upper": upper}
        else:
            probs, label = self.probs, self.label
            if reject is not None:
                label = np.where(self.none_of_these(reject), NONE_OF_THESE, label.astype(object))
            columns = {"prediction": label, "probability": probs.max(-1), "novelty": self.novelty}
            columns |= {f"p_{name}": probs[..., place] for place, name in enumerate(self._classes)}
            if conformal:
                columns["label_set"] = self.label_set(level, conformal=True)
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index=index)

    def plot(self, x: str | ArrayLike | None = None, level: float = 0.9) -> "Figure":
        """A Matplotlib figure: intervals for numbers, probabilities for classes, maps for images.

        Args:
            x: The horizontal axis for numbers: a column's name, or a value for each row. By default
                the time, or the one column that the predictions follow, or else their rank.
        """
        from fewbayes.api.pictures import numbers_by_task, totals  # Matplotlib takes a second to import
        from fewbayes.plots import predictions

        if len(self._shape) > 1:
            spread = self.entropy if self._classes else self.std
            return predictions.maps(self.probs.argmax(-1) if self._classes else self.mean, spread)
        if self._classes:
            return predictions.probabilities(self.probs, self._classes, self._rows.target or "the classes")
        if self._rows.summed is not None and x is None:
            return totals(self.to_frame(level), self._rows, level)
        return numbers_by_task(self.to_frame(level), self._rows, x, level)


def _numeric(part: Part) -> NumericDistribution:
    if not isinstance(part.distribution, NumericDistribution):
        raise AttributeError("This is a prediction of classes; use probs, label or label_set.")
    return part.distribution


def _categorical(part: Part) -> Categoricals:
    if not isinstance(part.distribution, Categoricals):
        raise AttributeError("This is a prediction of numbers; use mean, std, quantile or interval.")
    return part.distribution
