"""What the trend's posterior says of all tasks together: average targets, and pairs of columns."""

from collections.abc import Callable

import torch
from torch import Tensor

from fewbayes.core.randomness import SharedNormals
from fewbayes.likelihoods.gaussian import normal_nodes
from fewbayes.methods.gp import latent_classes
from fewbayes.methods.gp.adaptation import scale_factors
from fewbayes.methods.gp.basis import Shape
from fewbayes.methods.gp.process_prior import ProcessPrior, shaped

_NODES = 7  # of the Gauss-Hermite rule that averages over tasks and noise
_NUMBERS_AT_ONCE = 2**21  # a memory budget: 16 MB for each float64 tensor
_SPREAD_FACTORS = 0.5, 2  # The tasks' spread stays within these factors, so that decoded means stay finite.


def population_means(
    prior: ProcessPrior,
    tasks: int,
    x: Tensor,
    weights: Tensor,
    shared: SharedNormals,
    decode: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Draws (draws, outputs) of the mean target of all tasks, summed over rows `x` by their `weights`.

    The prior was learnt from `tasks` tasks. `decode` takes coded values (..., rows) and their rows.
    """
    latents, coefficients = len(prior.trend.mean), prior.trend.normals
    # Few tasks leave the variance between tasks uncertain, and with it the trend's standard errors.
    freedom = weights.new_tensor(max(tasks - 1, 2), dtype=torch.float64)
    factors = scale_factors(freedom, shared.width.to(freedom)).sqrt()
    normals, total = shared.dense(latents, coefficients).to(freedom) * factors, freedom.new_zeros(())
    size = max(1, _NUMBERS_AT_ONCE // (shared.count * max(latents, _NODES)))
    for part, own_weights in zip(x.split(size), weights.to(freedom).split(size), strict=True):
        rows = prior.read(part[None])
        trend = prior.trend_at(rows)
        mean, columns, learnt = prior.mean_and_columns(rows, trend)
        own = shaped(prior.kernel.parts(columns, prior.basis.varies, learnt), rows.size.shape)
        variance = (own.features.square().sum(-1) + own.amplitude.square().sum(-1))[0, 0]
        drawn = mean[0, 0, ..., None] + trend.loadings[0] @ normals
        for keys, deviation in zip(rows.keys[0].T, trend.level_deviation[0].unbind(-1), strict=True):
            drawn = drawn + deviation[..., None] * shared.keyed(keys, latents).to(drawn)
        drawn = drawn.movedim(-1, 0)
        if prior.problem.kind == "classification":
            logits, log_weights = latent_classes.node_logits(drawn, variance.expand_as(drawn))
            expected = (logits.softmax(-1) * log_weights.exp()[:, None, None]).sum(1)
        else:
            noise = prior.noise
            variance = variance + own.noise[0, 0] * (1 + noise.wide_share * (noise.wide_factor - 1))
            variance = variance * noise.degrees_of_freedom / (noise.degrees_of_freedom - 2)
            nodes, of_nodes = normal_nodes(_NODES, drawn)
            spread = factors.clamp(*_SPREAD_FACTORS)[:, None, None] * variance.sqrt()
            values = drawn + spread * nodes[:, None]
            counting = noise.counting(prior.problem, rows.size)
            expected = (of_nodes @ decode(counting.expected(values) if counting else values, part))[..., None]
        total = total + own_weights @ expected
    return total


def pair_evidence(prior: ProcessPrior) -> dict[tuple[int, int], float]:
    """The log Bayes factor for each pair of columns acting together, by the first feature of each.

    It is the ratio of the prior's density at zero to the posterior's (Dickey 1971).
    """
    basis, trend, found = prior.basis, prior.trend, {}
    deviations = trend.log_scales.exp()[basis.term] * basis.sizes
    for pair in basis.term_blocks[basis.shapes == Shape.PAIR]:
        own = (basis.term_blocks == pair).all(1)[basis.term]
        root, mean = trend.root[:, own] / deviations[own, None], trend.mean[:, own] / deviations[own]
        lower = torch.linalg.cholesky_ex(root @ root.mT).L
        white = torch.linalg.solve_triangular(lower, mean[..., None], upper=False)
        features = (int(basis.chosen[basis.block == block][0]) for block in pair)
        found[next(features), next(features)] = float(
            white.square().sum() / 2 + lower.diagonal(0, 1, 2).log().sum()
        )
    return found
