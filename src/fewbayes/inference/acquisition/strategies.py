"""Which rows of a pool to label next, for any method.

A batch is built greedily: each row is scored as if the labels of those before it were known. Exact
marginals come from the predictive, and how rows inform each other from whole functions drawn at a
shortlist of them, so time and memory grow only linearly with the pool.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.inference.acquisition.conditioning import Conditioning
from fewbayes.inference.acquisition.coverage import Coverage
from fewbayes.likelihoods.base import Predictive

STRATEGIES = ("variance", "entropy", "bald", "random", "thompson")

# Budgets of time. Larger values would estimate the gains more precisely.
_DRAWS = 512
_SHORTLIST = 1024  # rows that are compared jointly
_SCREENED = 16_384  # rows that stand for a large pool, where a gain is summed over the pool
_JOINT_PICKS = _DRAWS // 2  # each pick uses up one of the directions that the draws span
_EXCHANGED = 8  # the largest batch that is improved after its greedy choice
_EXCHANGE_ROUNDS = 2
_ELEMENTS = 8  # elements that stand for a whole target that is a vector or an image
# Budgets of memory.
_NUMBERS_AT_ONCE = 2**24
_COMPONENTS = 1024  # the numbers that one output of a predictive is assumed to take

_TINY = 1e-30  # keeps a variance or a weight above zero
_NEGLIGIBLE_GAIN = 1e-6  # as a share of the first pick's; about the rounding error of float32


class TaskPosterior(Protocol):
    """One task's posterior, as functions of rows `x` (rows, *input_shape)."""

    @property
    def classes(self) -> int:
        """The number of classes, or 0 for a numeric target."""

    @property
    def elements(self) -> int:
        """The size of one row's target, which is 1 unless it is a vector or an image."""

    def predict(self, x: Tensor) -> Predictive: ...

    def draw(self, x: Tensor, count: int) -> Tensor:
        """Values or class probabilities, (count, rows, ...). Every call gives the same functions."""


class Choice(NamedTuple):
    positions: Tensor  # (n,), best first
    scores: Tensor  # (n,), float64


class Marginals(NamedTuple):
    """Each row's uncertainty taken alone: variances for numbers, nats for classes."""

    epistemic: Tensor
    aleatoric: Tensor
    numeric: bool

    @classmethod
    def of(cls, predictive: Predictive) -> "Marginals":
        """(tasks, rows), averaged over the elements of a shaped target."""
        parts = (predictive.epistemic, predictive.aleatoric)
        epistemic, aleatoric = (part[..., None].flatten(2).mean(2).double().cpu() for part in parts)
        return cls(epistemic, aleatoric, predictive.numeric)

    def at(self, rows: Tensor) -> "Marginals":
        return Marginals(self.epistemic[rows], self.aleatoric[rows], self.numeric)

    def information(self, strategy: str, share_left: Tensor | float = 1.0) -> Tensor:
        """Entropy or BALD in nats, once only that share of the epistemic part is left."""
        epistemic = self.epistemic * share_left
        if not self.numeric:
            return epistemic + self.aleatoric if strategy == "entropy" else epistemic
        noise = self.aleatoric.clamp(min=_TINY)
        if strategy == "entropy":
            return 0.5 * (2 * math.pi * math.e * (epistemic + noise)).log()
        return 0.5 * (epistemic / noise).log1p()


def acquire(
    posterior: TaskPosterior, x: Tensor, n: int, strategy: str, seed: int, whole: bool = True
) -> Choice:
    """Choose n of the rows `x`, 1 ≤ n ≤ rows, by one of `STRATEGIES`.

    `whole` says that all n will be labelled, so that the best set need not begin with the best single row.
    """
    if strategy == "random":
        return at_random(x, n, seed)
    if strategy == "thompson":
        return _without_copies(x, n, lambda rows, _, count: _thompson(posterior, x, rows, count))

    def choose(rows: Tensor, copies: Tensor, count: int) -> Choice:
        if strategy == "variance":
            return _least_variance(posterior, x, rows, copies, count, seed, whole)
        return _most_information(posterior, x, rows, count, strategy, seed)

    return _without_copies(x, n, choose)


def at_random(x: Tensor, n: int, seed: int) -> Choice:
    def choose(rows: Tensor, copies: Tensor, count: int) -> Choice:
        # The largest of as many uniform numbers as the row has copies.
        best = (_uniform(len(rows), seed) ** (1 / copies)).topk(count)
        return Choice(rows[best.indices], best.values)

    return _without_copies(x, n, choose)


def cover(x: Tensor, n: int, seed: int, labelled: Tensor, posterior: TaskPosterior | None = None) -> Choice:
    """Typical rows unlike each other and the `labelled` ones, favouring those with uncertain predictions."""

    def choose(rows: Tensor, copies: Tensor, count: int) -> Choice:
        rows, weights = _screened(rows, copies, count, seed)
        if posterior is not None:
            marginals = _marginals(posterior, x, rows)
            weights = weights * (marginals.epistemic + marginals.aleatoric).clamp(min=1e-6).sqrt()
        order, stands_for = _priority_sample(weights, _SHORTLIST, seed + 1)
        short = order[:_SHORTLIST]
        coverage = Coverage(x[rows[short]].cpu(), stands_for * weights[short], labelled.cpu())
        return _completed(_greedy(lambda: coverage.gain, coverage.observe, count), rows[order], count)

    return _without_copies(x, n, choose)


def _screened(rows: Tensor, copies: Tensor, n: int, seed: int) -> tuple[Tensor, Tensor]:
    """A sample of a large pool, and how many of its rows each stands for."""
    size = max(_SCREENED, n)
    order, stands_for = _priority_sample(copies, size, seed)
    return rows[order[:size]], stands_for * copies[order[:size]]


def _least_variance(
    posterior: TaskPosterior, x: Tensor, rows: Tensor, copies: Tensor, n: int, seed: int, whole: bool
) -> Choice:
    rows, weights = _screened(rows, copies, n, seed)
    marginals = _marginals(posterior, x, rows)
    size = _shortlist_size(posterior, x)
    order, stands_for = _priority_sample(weights * (marginals.epistemic + _TINY), size, seed + 1)
    short = order[:size]
    joint = _joint(posterior, x[rows[short]], marginals.at(short), stands_for * weights[short], seed)
    barred = torch.zeros(len(short), dtype=torch.bool)
    if whole and marginals.numeric and 1 < n <= _EXCHANGED:
        barred = (~barred).index_fill(0, torch.tensor(_exchanged(joint, n)), False)
    picked = _greedy(lambda: joint.gain.masked_fill(barred, -math.inf), joint.observe, n)
    return _completed(picked, rows[order], n)


def _exchanged(joint: Conditioning, n: int) -> list[int]:
    """A greedy batch, and then each of its rows in turn swapped for the best one given the others.

    A greedy choice starts in the middle of a curve, but the best batch of two or four has no row there.
    """
    picks: list[int] = []
    for _ in range((1 + _EXCHANGE_ROUNDS) * n):
        picks = picks[1 - n :]
        gains = joint.given(picks).gain
        picks.append(int(gains.index_fill(0, torch.tensor(picks, dtype=torch.int64), -math.inf).argmax()))
    return picks


def _most_information(
    posterior: TaskPosterior, x: Tensor, rows: Tensor, n: int, strategy: str, seed: int
) -> Choice:
    marginals = _marginals(posterior, x, rows)
    alone = marginals.information(strategy)
    if n == 1:
        return Choice(rows[alone.argmax()][None], alone.max()[None])
    # The very best rows of a large pool are often all alike, so half the shortlist is a weighted sample.
    size = _shortlist_size(posterior, x)
    priority = (alone - alone.min() + _TINY) / _uniform(len(rows), seed)
    priority[alone.topk(min(size // 2, len(rows))).indices] = math.inf
    order = priority.argsort(descending=True, stable=True)
    short = marginals.at(order[:size])
    joint = _joint(posterior, x[rows[order[:size]]], short, None, seed)
    picked = _greedy(lambda: short.information(strategy, joint.share_left), joint.observe, n)
    return _completed(picked, rows[order], n)


def _thompson(posterior: TaskPosterior, x: Tensor, rows: Tensor, n: int) -> Choice:
    """Each of n functions takes the free row where it is highest. For classes, the last is the highest."""
    count = min(n, _JOINT_PICKS)
    values = torch.empty(count, len(rows))
    at_once = _rows_at_once(posterior, x, count)
    for start in range(0, len(rows), at_once):
        drawn = posterior.draw(x[rows[start : start + at_once]], count)
        values[:, start : start + at_once] = (
            (drawn[..., -1] if posterior.classes else drawn)[..., None].flatten(2).mean(2)
        )
    free = torch.ones(len(rows), dtype=torch.bool)
    picks = []
    for turn in range(n):
        picks.append(int(values[turn % count].where(free, -math.inf).argmax()))
        free[picks[-1]] = False
    return _sorted(rows[picks], values[torch.arange(n) % count, picks])


def _marginals(posterior: TaskPosterior, x: Tensor, rows: Tensor) -> Marginals:
    at_once = _rows_at_once(posterior, x, _COMPONENTS)
    parts = [Marginals.of(posterior.predict(x[part])) for part in rows.split(at_once)]
    epistemic = torch.cat([part.epistemic[0] for part in parts])
    return Marginals(epistemic, torch.cat([part.aleatoric[0] for part in parts]), parts[0].numeric)


def _rows_at_once(posterior: TaskPosterior, x: Tensor, count: int) -> int:
    width = posterior.elements * max(posterior.classes, 1)
    return max(1, _NUMBERS_AT_ONCE // max(count * width, x[0].numel()))


def _shortlist_size(posterior: TaskPosterior, x: Tensor) -> int:
    return min(_SHORTLIST, max(_JOINT_PICKS, _rows_at_once(posterior, x, _DRAWS)))


def _joint(
    posterior: TaskPosterior, x: Tensor, marginals: Marginals, weights: Tensor | None, seed: int
) -> Conditioning:
    parts = []
    for part in x.split(_rows_at_once(posterior, x, _DRAWS)):
        drawn = posterior.draw(part, _DRAWS)
        drawn = drawn[..., None, None] if marginals.numeric else drawn.unsqueeze(-2)
        drawn = drawn.flatten(2, -2)  # (draws, rows, elements, classes or 1)
        if drawn.shape[2] > _ELEMENTS:
            drawn = drawn[:, :, _uniform(drawn.shape[2], seed).topk(_ELEMENTS).indices]
        parts.append(drawn.cpu())
    draws = torch.cat(parts, dim=1)
    if not marginals.numeric:
        return Conditioning.of_probabilities(draws, weights)
    # The draws give correlations; variances are known exactly, and calibrated.
    values = draws[..., 0].double()
    drawn_variance = values.var(0, correction=0).mean(1).clamp(min=_TINY)
    values = (values - values.mean(0)) * (marginals.epistemic / drawn_variance).sqrt()[:, None]
    return Conditioning.of_values(values, marginals.aleatoric, weights)


def _greedy(gain: Callable[[], Tensor], observe: Callable[[int], None], n: int) -> Choice:
    """Up to n picks: fewer if nothing is left to gain."""
    picks: list[int] = []
    scores: list[float] = []
    while len(picks) < min(n, _JOINT_PICKS):
        if picks:
            observe(picks[-1])
        gains = (
            gain()
            .nan_to_num(0, neginf=-math.inf)
            .index_fill(0, torch.tensor(picks, dtype=torch.int64), -math.inf)
        )
        best = float(gains.max())
        if best == -math.inf or (picks and abs(best) <= _NEGLIGIBLE_GAIN * abs(scores[0])):
            break
        picks.append(int(gains.argmax()))
        scores.append(best)
    return _sorted(torch.tensor(picks), torch.tensor(scores, dtype=torch.float64))


def _sorted(positions: Tensor, scores: Tensor) -> Choice:
    scores, order = scores.double().sort(descending=True, stable=True)
    return Choice(positions[order], scores)


def _completed(picked: Choice, rows: Tensor, n: int) -> Choice:
    """Turn picks among `rows` into positions, and make them up to n with the first of the others."""
    others = torch.ones(len(rows), dtype=torch.bool).index_fill(0, picked.positions, False)
    return _extended(Choice(rows[picked.positions], picked.scores), rows[others], n)


def _extended(choice: Choice, spare: Tensor, n: int) -> Choice:
    spare = spare[: n - len(choice.positions)]
    nothing = choice.scores.min().clamp(max=0).expand(len(spare))
    return Choice(torch.cat([choice.positions, spare]), torch.cat([choice.scores, nothing]))


def _without_copies(x: Tensor, n: int, choose: Callable[[Tensor, Tensor, int], Choice]) -> Choice:
    """Call `choose` with the distinct rows, how often each occurs and how many to pick.

    Copies are used only when n exceeds the distinct rows, and then evenly.
    """
    flat = np.ascontiguousarray(x.reshape(len(x), -1).cpu().numpy()) if x.numel() else np.zeros((len(x), 1))
    seen: dict[int, int] = {}
    first = torch.tensor([seen.setdefault(hash(row.tobytes()), at) for at, row in enumerate(flat)])
    rows, group, copies = first.unique(return_inverse=True, return_counts=True)
    choice = choose(rows, copies.double(), min(n, len(rows)))
    if n <= len(rows):
        return choice
    by_group = group.argsort(stable=True)
    copy_number = torch.empty_like(group)
    copy_number[by_group] = torch.arange(len(x)) - (copies.cumsum(0) - copies)[group[by_group]]
    rank = choice.positions.argsort()[group]
    return _extended(choice, (copy_number * len(rows) + rank).argsort()[len(rows) :], n)


def _uniform(count: int, seed: int) -> Tensor:
    """Uniform numbers on (0, 1], from a different stream than the one that functions are drawn with."""
    return 1 - torch.rand(count, dtype=torch.float64, generator=torch_generator(seed, Stream.DRAWS, 1, 1))


def _priority_sample(sizes: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """All rows in a random order that favours large `sizes`, and weights for the first `count`.

    With those weights, a sum over the first rows is an unbiased estimate of the sum over all
    (Duffield, Lund and Thorup 2007).
    """
    priorities, order = (sizes / _uniform(len(sizes), seed)).sort(descending=True, stable=True)
    threshold = float(priorities[count]) if count < len(sizes) else 0.0
    return order, (threshold / sizes[order[:count]]).clamp(min=1)
