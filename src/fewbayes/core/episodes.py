"""Sources of related tasks, and how episodes are drawn from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import Episodes, Rows
from fewbayes.core.folds import hold_out
from fewbayes.core.lazy_rows import in_memory

Indices = NDArray[np.int64]

_HELD_OUT_SHARE = 0.2  # the customary 80/20 split
_MOST_HELD_OUT_TASKS = 500  # calibration draws only some hundreds of episodes, so more would go unused
_MOST_KEYS_PER_SAMPLE = 8  # from a group that is larger than this many samples, rows are drawn directly


@dataclass(frozen=True)
class EpisodeShape:
    """Counts are per class in a `Pool`, and per task otherwise."""

    shots: tuple[int, int]  # fewest and most
    queries: int
    ways: int = 0


@dataclass(frozen=True)
class Grouped:
    """Rows in groups. Subsets share `x` and `y`, so they cost no memory."""

    x: Tensor  # (rows, *input_shape); a pool may have `LazyRows`, which `in_memory` reads
    y: Tensor  # (rows, *target_shape)
    order: Indices  # row numbers, group by group
    starts: Indices  # (groups,); where each group begins in `order`
    sizes: Indices  # (groups,)

    @classmethod
    def by(cls, x: Tensor, y: Tensor, group: Indices, time: NDArray[np.floating] | None = None) -> Self:
        """Group rows by `group` (rows,), whose values are 0, 1, 2, ... With `time`, each group is sorted."""
        sizes = np.bincount(group)
        return cls(
            x, y, np.lexsort([group] if time is None else [time, group]), np.cumsum(sizes) - sizes, sizes
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, groups: Indices) -> Self:
        return replace(self, starts=self.starts[groups], sizes=self.sizes[groups])

    def rows_of(self, group: int) -> Indices:
        return self.order[self.starts[group] : self.starts[group] + self.sizes[group]]

    def sample(self, rng: np.random.Generator, groups: Indices, count: int) -> tuple[Tensor, Tensor]:
        """Row numbers (*groups.shape, count), without replacement, and the mask of real ones."""
        sizes = self.sizes[groups].reshape(-1, 1)
        width = max(count, min(int(sizes.max()), _MOST_KEYS_PER_SAMPLE * count))
        keys = np.where(np.arange(width) < sizes, rng.random((len(sizes), width)), np.inf)
        within = np.argsort(keys, axis=1)[:, :count]
        # Sorting a key for each row of a large group would make a step's cost grow with the data.
        for large in np.flatnonzero(sizes > width):
            within[large] = rng.choice(sizes[large, 0], count, replace=False)
        real = within < sizes
        rows = self.order[self.starts[groups].reshape(-1, 1) + within * real]
        shape = (*groups.shape, count)
        return torch.from_numpy(rows.reshape(shape)), torch.from_numpy(real.reshape(shape))

    def gather(self, rows: Tensor, mask: Tensor) -> Rows:
        return Rows(in_memory(self.x[rows]), self.y[rows], mask)

    def _split(self, rng: np.random.Generator, held: int) -> tuple[Self, Self]:
        training, held_out = hold_out(rng.permutation(len(self)), held)
        return self.take(training), self.take(held_out)


@dataclass(frozen=True)
class Groups(Grouped):
    """A fixed set of tasks, one for each group, whose targets mean the same in all of them."""

    def split(self, rng: np.random.Generator, shape: EpisodeShape) -> tuple[Self, Self]:
        """Tasks to train on, and a fifth to hold out."""
        return self._split(rng, min(max(1, round(len(self) * _HELD_OUT_SHARE)), _MOST_HELD_OUT_TASKS))

    def draw(self, rng: np.random.Generator, count: int, shape: EpisodeShape) -> Episodes:
        """`count` episodes. No task comes twice before all have come once."""
        rounds, rest = divmod(count, len(self))
        tasks = np.r_[np.tile(np.arange(len(self)), rounds), rng.choice(len(self), rest, replace=False)]
        fewest, most = shape.shots
        rows, real = self.sample(rng, tasks, most + shape.queries)
        wanted = rng.integers(fewest, most + 1, count)
        shots = torch.from_numpy(np.minimum(wanted, self.sizes[tasks] - 1))[:, None]
        after = shots + torch.arange(shape.queries)
        support = self.gather(rows[:, :most], torch.arange(most) < shots)
        query = self.gather(rows.gather(1, after), real.gather(1, after))
        return Episodes(support, query, torch.from_numpy(self.starts[tasks]))


@dataclass(frozen=True)
class Pool(Grouped):
    """Classes, one for each group, from which N-way tasks are drawn with fresh class indices.

    `y` holds the task that each row's class belongs to (all 0 in a plain pool). An episode's
    classes come from one task wherever a task has enough of them.
    """

    @cached_property
    def _task_of_class(self) -> Indices:
        return self.y[self.order[self.starts]].numpy()

    def split(self, rng: np.random.Generator, shape: EpisodeShape) -> tuple[Self, Self]:
        """Classes to train on, and a fifth to hold out. If there are too few, both sides get them all."""
        if len(self) < 2 * shape.ways:
            return self, self
        return self._split(rng, max(shape.ways, round(len(self) * _HELD_OUT_SHARE)))

    def draw(self, rng: np.random.Generator, count: int, shape: EpisodeShape) -> Episodes:
        """`count` episodes with one number of shots, or fewer where a class has too few rows."""
        support, query, task = self.draw_lazily(rng, count, shape)
        support, query = (rows._replace(x=in_memory(rows.x)) for rows in (support, query))
        return Episodes(support, query, task)

    def draw_lazily(self, rng: np.random.Generator, count: int, shape: EpisodeShape) -> Episodes:
        """As `draw`, but lazy rows are read only when they are moved to a device."""
        keys = rng.random((count, len(self)))
        eligible = np.flatnonzero(np.bincount(self._task_of_class) >= shape.ways)
        if len(eligible):
            keys += self._task_of_class != rng.choice(eligible, (count, 1))
        classes = np.argsort(keys, axis=1)[:, : shape.ways]
        most = int(rng.integers(shape.shots[0], shape.shots[1] + 1))
        rows, real = self.sample(rng, classes, most + shape.queries)
        shots = torch.from_numpy(np.clip(self.sizes[classes] - 1, 1, most))[..., None]
        after = shots + torch.arange(shape.queries)

        def relabelled(chosen: Tensor, mask: Tensor) -> Rows:
            labels = torch.arange(shape.ways)[:, None].expand(chosen.shape)
            return Rows(self.x[chosen.flatten(1)], labels.flatten(1), mask.flatten(1))

        support = relabelled(rows[..., :most], torch.arange(most) < shots)
        query = relabelled(rows.gather(2, after), real.gather(2, after))
        return Episodes(support, query, torch.from_numpy(self.starts[classes[:, 0]]))


@dataclass(frozen=True)
class Family:
    """An endless supply of tasks. A task's first rows are its support, and the next its query."""

    sample: Callable[[np.random.Generator, int], Rows]

    def split(self, rng: np.random.Generator, shape: EpisodeShape) -> tuple[Self, Self]:
        return self, self

    def draw(self, rng: np.random.Generator, count: int, shape: EpisodeShape) -> Episodes:
        x, y, real = self.sample(rng, count)
        fewest, most = shape.shots
        wanted = torch.from_numpy(rng.integers(fewest, most + 1, count))
        if fewest == most < x.shape[1] and real.all():  # slices cost far less than the gathering below
            parts = slice(most), slice(most, most + shape.queries)
            support, query = (Rows(x[:, part], y[:, part], real[:, part]) for part in parts)
            return Episodes(support, query, torch.arange(count))
        shots = torch.minimum(wanted, real.sum(1) - 1)[:, None]
        after = shots + torch.arange(min(shape.queries, x.shape[1] - int(shots.min())))
        inside = after < x.shape[1]
        picked = torch.arange(count)[:, None], after * inside
        support = Rows(x[:, :most], y[:, :most], torch.arange(min(most, x.shape[1])) < shots)
        return Episodes(support, Rows(x[picked], y[picked], real[picked] & inside), torch.arange(count))

    def as_groups(self, rng: np.random.Generator, count: int) -> Groups:
        """A fixed sample, for methods that learn from a finite set of tasks."""
        x, y, real = self.sample(rng, count)
        return Groups.by(x[real], y[real], real.nonzero()[:, 0].numpy())


@dataclass(frozen=True)
class Rehearsal:
    """Made-up episodes that stand in for earlier tasks. Each has its examples, and queries to spare."""

    examples: Rows
    shots: Tensor  # (episodes,); as asked for, of each class in a pool
    x: Tensor  # (episodes, rows, *input_shape)
    y: Tensor  # (episodes, answers, rows, *target_shape); each answer is one joint draw

    def __len__(self) -> int:
        return len(self.shots)

    def take(self, chosen: Indices) -> "Rehearsal":
        examples = Rows(*(part[chosen] for part in self.examples))
        return Rehearsal(examples, self.shots[chosen], self.x[chosen], self.y[chosen])

    def draw(self, rng: np.random.Generator, count: int, shape: EpisodeShape) -> Episodes:
        """From those with the nearest number of shots. Their task is -1."""
        distance = (self.shots - self.shots.clamp(*shape.shots)).abs().numpy()
        own = self.take(rng.choice(np.flatnonzero(distance == distance.min()), count))
        x, y, examples = own.x, own.y, own.examples
        rows = rng.random(x.shape[:2]).argsort(1)[:, : max(shape.ways, 1) * shape.queries]
        each, answer = np.arange(count)[:, None], rng.integers(y.shape[1], size=(count, 1))
        query = Rows(x[each, rows], y[each, answer, rows], torch.ones(rows.shape, dtype=torch.bool))
        return Episodes(examples, query, torch.full((count,), -1))


@dataclass(frozen=True)
class Continued:
    """Further tasks, mixed with any rehearsal of the earlier ones in proportion to their numbers."""

    further: Groups | Pool | Family
    rehearsal: Rehearsal | None
    counts: tuple[int, int]  # of the earlier tasks or classes, and of the further ones
    are_held_out: bool = False  # whether the further tasks are none of those that training sees

    def __len__(self) -> int:
        return sum(self.counts)

    def split(self, rng: np.random.Generator, shape: EpisodeShape) -> tuple[Self, Self]:
        """If the further tasks are too few to spare a fifth, both sides get them all."""
        further, rehearsal = self.further, self.rehearsal
        are_few = isinstance(further, Groups) and len(further) * _HELD_OUT_SHARE < 1
        training, held_out = (further, further) if are_few else further.split(rng, shape)
        kept = spare = None
        if rehearsal:
            kept, spare = map(
                rehearsal.take, hold_out(np.arange(len(rehearsal)), round(len(rehearsal) * _HELD_OUT_SHARE))
            )
        is_apart = isinstance(further, Family) or training is not held_out
        return (
            replace(self, further=training, rehearsal=kept),
            replace(self, further=held_out, rehearsal=spare, are_held_out=is_apart),
        )

    def draw(self, rng: np.random.Generator, count: int, shape: EpisodeShape) -> Episodes:
        # Rounding at random keeps the proportion, even where it is less than one episode of a batch.
        recalled = int(count * self.counts[0] / len(self) + rng.random()) if self.rehearsal else 0
        sources = (self.rehearsal, recalled), (self.further, count - recalled)
        parts = [source.draw(rng, own, shape) for source, own in sources if own and source is not None]
        support, query, task = zip(*parts, strict=True)
        return Episodes(Rows.stacked(support), Rows.stacked(query), torch.cat(task))


Tasks = Groups | Pool | Family | Continued
