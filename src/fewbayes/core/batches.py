"""The tensors that methods see: padded batches of tasks, and a description of their shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fewbayes.core.packing import Fields

Kind = Literal["regression", "classification"]
Counting = Literal["events", "successes"]  # negative binomial, or binomial
LEVEL_BITS = 24  # in each half of a level's hash; float32 holds whole numbers of up to 24 bits exactly
Source = Literal["table", "array", "text", "image"]


@dataclass(frozen=True)
class Problem:
    """All that a method needs to know in order to build its model."""

    kind: Kind
    source: Source  # text and images arrive as embeddings, or as (channels, height, width) pixels
    input_shape: tuple[int, ...]
    target_shape: tuple[int, ...] = ()  # () for one number or class a row
    classes: int = 0  # 0 for regression; with `new_classes`, the ways of a training episode
    new_classes: bool = False  # class indices mean nothing outside their own task
    precision: Literal["float32", "float64"] = "float32"
    fields: Fields = ()  # where a row is a packed dict of tensors, whose sequences may vary in length
    time: int | None = None  # the feature that orders a task's rows
    categories: tuple[tuple[int, int], ...] = ()  # the start and width of each run of one-hot features
    cycles: tuple[int, ...] = ()  # features that are a sine, and are followed by its cosine
    groupings: int = 0  # after the features, each has two columns: the halves of the hash of the row's level
    # Whether the last two columns describe the label: its exposure or trials, and its side if it is a limit.
    qualifies_labels: bool = False
    counting: Counting | None = None  # where labels are counts, which come as they are

    @property
    def features(self) -> int:
        """How many of a flat row's columns are features."""
        return self.input_shape[0] - 2 * self.groupings - 2 * self.qualifies_labels

    def size_and_side(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's exposure or trials, and its censoring: 1 for a lower limit, -1 for an upper, or 0."""
        if not self.qualifies_labels:
            ones = x.new_ones(x.shape[: x.ndim - len(self.input_shape)], dtype=torch.float64)
            return ones, 0 * ones
        size, side = x[..., -2:].double().unbind(-1)
        return size.where(size > 0, 1), side.sign()  # padding has no size

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.precision == "float64" else torch.float32


class Rows(NamedTuple):
    """Labelled rows of several tasks. Padding is finite, and `mask` is False there."""

    x: Tensor  # (tasks, rows, *input_shape)
    y: Tensor  # (tasks, rows, *target_shape); class indices are int64, -1 for an unlabelled pixel
    mask: Tensor  # (tasks, rows)

    @classmethod
    def of_one_task(cls, x: Tensor, y: Tensor) -> "Rows":
        return cls(x[None], y[None], torch.ones(1, len(x), dtype=torch.bool, device=x.device))

    @classmethod
    def padded(cls, xs: Sequence[Tensor], ys: Sequence[Tensor]) -> "Rows":
        x, y = (pad_sequence(list(parts), batch_first=True) for parts in (xs, ys))
        return cls(x, y, torch.arange(x.shape[1]) < torch.tensor([len(part) for part in xs])[:, None])

    @classmethod
    def stacked(cls, batches: Sequence["Rows"]) -> "Rows":
        """The tasks of all the batches, padded to the most rows."""
        if len(batches) == 1:
            return batches[0]
        parts = zip(*batches, strict=True)
        return cls(*(pad_sequence([task for each in part for task in each], True) for part in parts))

    def joined(self, other: "Rows") -> "Rows":
        """Each task's rows, followed by its rows in `other`."""
        return Rows(*(torch.cat(pair, dim=1) for pair in zip(self, other, strict=True)))

    def to(self, device: torch.device | str) -> "Rows":
        return Rows(*(tensor.to(device) for tensor in self))

    def average(self, values: Tensor) -> Tensor:
        """Each task's mean of `values` (tasks, rows, ...) over its real rows; 0 if it has none."""
        return masked_average(values, self.mask)


def aligned(leading: Tensor, values: Tensor) -> Tensor:
    """`leading` with axes added at its end, so that it broadcasts against `values`."""
    return leading.reshape(leading.shape + (1,) * (values.ndim - leading.ndim))


def masked_average(values: Tensor, mask: Tensor) -> Tensor:
    per_row = values.flatten(2).mean(2) if values.ndim > 2 else values
    return torch.where(mask, per_row, 0).sum(1) / mask.sum(1).clamp(min=1)


class Episodes(NamedTuple):
    """Tasks split into the rows to adapt on and the rows to be scored on."""

    support: Rows
    query: Rows
    task: Tensor  # (tasks,); episodes with the same number come from the same task
