"""Which terms a table's trend has. All have a line; curves and pairs go to the likeliest columns first."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.methods.gp.basis import OVERTONES, PER_CURVE, SMOOTH_WAVES, WAVES, Basis, Shape

# The posterior's covariance grows as the square of the coefficients, so these budgets bound time and memory.
_MOST_COLUMNS = 1024  # This holds a wide embedding, at one line for each column.
_MOST_COEFFICIENTS = 320  # Curves and pairs are added until there are about so many.
_MOST_NUMBERS = 2_000_000  # in the covariances of all latents, and in their ties to the levels of groupings
_COLUMNS_AT_ONCE = 128

# These shapes of the prior are judgements.
_CURVE_DECAY = 1.5  # A wave's prior size falls as this power of its frequency.
_PATTERN_WAVES = (6, 2, 2)  # Tasks may differ along so many waves of the three likeliest varying columns.
_WAVES_IN_PAIRS = 6  # So many of a column's waves are multiplied by another column.
_SMOOTH_IN_PAIRS = 2  # Only so many of those are multiplied by another curved column.
_WAVE_SIZE_IN_PAIRS = 0.7  # of the first wave, against the line
# Outcomes are clipped to these, so that outliers do not rank the columns.
_RELEVANCE_QUANTILES = 0.005, 0.995
_IDLE_KEPT = 0.25  # Of too many columns without effect, fewer than this are expected to pass each test.

Weighted = list[tuple[int, float]]  # primitives, with their sizes


class _Term(NamedTuple):
    shape: Shape
    blocks: tuple[int, int]
    coefficients: list[tuple[int, int, float]]  # two primitives and a size


def basis_for(
    problem: Problem, x: Tensor, outcomes: Tensor, task: Tensor, levels: int = 0, days: int = 0
) -> Basis:
    """The basis for a sample of `x` (rows, features), rough latent values (rows, latents) and tasks 0, 1, ...

    The last `days` features mark days of the calendar. They have no curves, and are in no pairs.
    """
    block = torch.arange(x.shape[1])
    for start, width in (*problem.categories, *((sine, 2) for sine in problem.cycles)):
        block[start : start + width] = start
    is_single = block.bincount(minlength=len(block))[block] == 1
    relevance = torch.cat(
        [_relevance(part.double(), outcomes, task) for part in x.split(_COLUMNS_AT_ONCE, 1)]
    )
    if problem.time is not None:
        relevance[problem.time] = math.inf
    relevance = torch.zeros_like(relevance).scatter_reduce(0, block, relevance, "amax")[block]
    chosen = _chosen(relevance)
    x, block = x[:, chosen].double(), block[chosen]
    relevance, is_single = relevance[chosen], is_single[chosen]
    varies = (x - _task_means(x, task)).abs().gt(1e-9).any(0)
    distinct = x.sort(0).values.diff(dim=0).ne(0).sum(0) + 1

    latents, is_day = outcomes.shape[1], chosen >= problem.features - days
    room = min(
        _MOST_COEFFICIENTS, math.isqrt(_MOST_NUMBERS // latents), _MOST_NUMBERS // (latents * levels + 1)
    )
    # However many lines there are, a third of the room stays for other terms. Curves may take half of it.
    room = max(room - int((~is_day).sum()), room // 3)
    order = relevance.argsort(descending=True, stable=True)
    order = order[~is_day[order]]
    curved = order[(is_single & (distinct > 2))[order]]
    curved = curved[(distinct[curved] + 1).clamp(max=PER_CURVE).cumsum(0) <= room // 2]
    cycles = torch.isin(chosen, chosen.new_tensor(problem.cycles)).nonzero()[:, 0]
    basis = Basis(
        chosen=chosen, block=block, varies=varies.to(x), curved=curved, cycles=cycles
    ).with_ranks_of(x)

    waves = {column: min(WAVES, int(distinct[column]) - 2) for column in curved.tolist()}
    blocks = list(dict.fromkeys(block[order].tolist()))
    terms = [_Term(Shape.LEVEL, (-1, -1), [(0, 0, 1.0)]), *_single_terms(basis, blocks, waves)]
    room -= sum(len(each.coefficients) for each in terms if each.shape != Shape.LINE)
    for pair in _pair_terms(basis, blocks, waves):
        if len(pair.coefficients) <= room:
            terms.append(pair)
            room -= len(pair.coefficients)
    for day in block[is_day].unique().tolist():
        terms.append(_Term(Shape.DAY, (day, -1), [(at, 0, size) for at, size in _straight(basis, day)]))
    *factors, sizes = zip(*(each for term in terms for each in term.coefficients), strict=True)
    return basis.replaced(
        patterns=chosen.new_tensor(_patterns(basis, waves)),
        factors=torch.tensor(factors),
        sizes=x.new_tensor(sizes),
        term=torch.arange(len(terms)).repeat_interleave(torch.tensor([len(t.coefficients) for t in terms])),
        shapes=torch.tensor([term.shape for term in terms]),
        term_blocks=torch.tensor([term.blocks for term in terms]),
    )


def _task_means(values: Tensor, task: Tensor) -> Tensor:
    sums = values.new_zeros(int(task.max()) + 1, values.shape[1]).index_add_(0, task, values)
    return (sums / task.bincount().clamp(min=1)[:, None])[task]


def _relevance(x: Tensor, outcomes: Tensor, task: Tensor) -> Tensor:
    """The largest squared z-score (features,) of each column or its square, within tasks or between them."""
    sizes, scores = task.bincount()[task][:, None], []
    outcomes = outcomes.clamp(*outcomes.quantile(outcomes.new_tensor(_RELEVANCE_QUANTILES), 0))
    of_task = _task_means(outcomes, task)
    for values in (x, x * x):
        means = _task_means(values, task)
        within = values - means, outcomes - of_task, torch.ones_like(sizes)
        between = means - (means / sizes).sum(0) / (task.max() + 1), of_task - of_task.mean(0), 1 / sizes
        for own, other, weight in (within, between):
            spreads = (weight * own.square()).sum(0)[:, None] * (weight * other.square()).sum(0)
            scores.append((((weight * own).T @ other).square() / (spreads + 1e-9) * weight.sum()).amax(1))
    return torch.stack(scores).amax(0)


def _chosen(relevance: Tensor) -> Tensor:
    """All features, unless there are too many. Then it is those whose relevance is beyond chance."""
    if len(relevance) <= _MOST_COLUMNS:
        return torch.arange(len(relevance))
    # A squared z-score exceeds 2 log(n) with a chance below 1 / n.
    least = max(
        2 * math.log(len(relevance) / _IDLE_KEPT), float(relevance.topk(_MOST_COLUMNS + 1).values[-1])
    )
    return (relevance > least).nonzero()[:, 0]


def _straight(basis: Basis, block: int) -> Weighted:
    return [(basis.first_column + column, 1.0) for column in (basis.block == block).nonzero()[:, 0].tolist()]


def _first_of_curve(basis: Basis, column: int) -> int:
    return 1 + PER_CURVE * basis.curved.tolist().index(column)


def _single_terms(basis: Basis, blocks: list[int], waves: dict[int, int]) -> Iterator[_Term]:
    for block in blocks:
        parts = {Shape.LINE: (straight := _straight(basis, block))}
        column = straight[0][0] - basis.first_column
        if column in waves:
            ranks = _first_of_curve(basis, column)
            sized = [(ranks + wave, wave**-_CURVE_DECAY) for wave in range(1, waves[column] + 1)]
            parts[Shape.CURVE], parts[Shape.WIGGLE] = (
                [(ranks, 1.0), *sized[:SMOOTH_WAVES]],
                sized[SMOOTH_WAVES:],
            )
            parts[Shape.BEYOND] = [(ranks + WAVES + end, 1.0) for end in (1, 2)]
        elif column in (cycles := basis.cycles.tolist()):
            first = 1 + PER_CURVE * len(waves) + 2 * OVERTONES * cycles.index(column)
            parts[Shape.CURVE] = [(first + at, 1 / (1 + at % OVERTONES)) for at in range(2 * OVERTONES)]
        for shape, weighted in parts.items():
            if weighted:
                yield _Term(shape, (block, -1), [(primitive, 0, size) for primitive, size in weighted])


def _pair_terms(basis: Basis, blocks: list[int], waves: dict[int, int]) -> Iterator[_Term]:
    """The pairs of columns, likeliest first: products of lines, and then products with waves in them."""
    likeliest = blocks[: math.isqrt(2 * _MOST_COEFFICIENTS) + 1]
    straight = {block: _straight(basis, block) for block in likeliest}
    bends: dict[int, Weighted] = {block: [] for block in likeliest}
    for block, own in straight.items():
        if (column := own[0][0] - basis.first_column) in waves:
            first, count = _first_of_curve(basis, column), min(waves[column], _WAVES_IN_PAIRS)
            bends[block] = [(first + wave, _WAVE_SIZE_IN_PAIRS / wave) for wave in range(1, count + 1)]

    def products(first: Weighted, second: Weighted) -> list[tuple[int, int, float]]:
        return [(one, other, size * of_other) for one, size in first for other, of_other in second]

    places = sorted(combinations(range(len(likeliest)), 2), key=lambda pair: (pair[0] + 1) * (pair[1] + 1))
    pairs = [(likeliest[first], likeliest[second]) for first, second in places]
    yield from (_Term(Shape.PAIR, (a, b), products(straight[a], straight[b])) for a, b in pairs)
    for a, b in pairs:
        of_a, of_b = bends[a][:_SMOOTH_IN_PAIRS], bends[b][:_SMOOTH_IN_PAIRS]
        if bent := products(of_a, straight[b] + of_b) + products(straight[a], of_b):
            yield _Term(Shape.BENT_PAIR, (a, b), bent)
    # Each group may have a detailed curve of its own, but a surface over two curved columns stays smooth.
    for a, b in pairs:
        for curved, flat in ((a, b), (b, a)):
            if not bends[flat] and (wiggly := products(bends[curved][_SMOOTH_IN_PAIRS:], straight[flat])):
                yield _Term(Shape.WIGGLY_PAIR, (a, b), wiggly)


def _patterns(basis: Basis, waves: dict[int, int]) -> list[int]:
    varying = [column for column in waves if basis.varies[column]]
    return [
        _first_of_curve(basis, column) + wave
        for column, most in zip(varying, _PATTERN_WAVES, strict=False)
        for wave in range(min(most, waves[column]) + 1)
    ]
