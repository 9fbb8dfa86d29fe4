"""A process prior conditioned on each task's examples, and what it then predicts."""

import math

import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.count_mixture import Counts
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.base import State
from fewbayes.methods.gp import latent_classes
from fewbayes.methods.gp.label_noise import Labels, log_evidence
from fewbayes.methods.gp.outliers import Departure, far_level, find_far_labels, places_of
from fewbayes.methods.gp.process_prior import Process, ProcessPrior, latents_of
from fewbayes.methods.gp.sites import Sites, rough_sites, settled
from fewbayes.methods.gp.task_process import KernelInputs, moments, solver_for

SMALL_TASK = 16  # examples
# Classes take so many Newton steps. A small task's labels move its logits less, so it needs fewer.
_STEPS_IF_SMALL, _STEPS_IF_LARGE = 3, 8
_NUMBERS_AT_ONCE = 2**21  # a memory budget: 16 MB for each float64 tensor of a batch
_OTHER_FEATURES = 32  # a rough count of the kernel's features that do not grow with the columns
# A task's scale is integrated out by the three-point Gauss-Hermite rule.
SCALE_NODES, SCALE_WEIGHTS = (-math.sqrt(3), 0.0, math.sqrt(3)), (1 / 6, 2 / 3, 1 / 6)


def labels_of(prior: ProcessPrior, rows: Rows) -> Labels:
    return Labels(
        *(part[:, None] for part in (rows.y.double(), rows.mask, *prior.problem.size_and_side(rows.x)))
    )


def adapt(prior: ProcessPrior, examples: Rows, log_shares: Tensor) -> State:
    """The state of each task, in tensors of shape (members, tasks, ...). `log_shares` weighs the members."""
    rows = prior.read(examples.x)
    process = prior.process(rows)
    places = places_of(prior.basis, rows.columns.ranked, len(examples.x))
    solver = solver_for(process.points, places, examples.mask)
    log_weights = log_shares.double()[:, None].expand(len(process.mean), len(examples.x))
    if prior.problem.kind == "classification":
        steps = _STEPS_IF_SMALL if examples.x.shape[1] < SMALL_TASK else _STEPS_IF_LARGE
        precision, values = latent_classes.gaussian_observations(
            solver, process.mean, process.points.variance, examples.y, examples.mask, steps
        )
        alpha, whitener, *_ = solver.condition(precision, values - process.mean)
        return solver.inducing._asdict() | {"alpha": alpha, "whitener": whitener, "log_weights": log_weights}

    labels, noise = labels_of(prior, examples), prior.noise
    counting = noise.counting(prior.problem, labels.size)
    freedom = noise.degrees_of_freedom[:, None, None, None]
    sites = rough_sites(process, labels, counting)
    suspects, departing, departure = find_far_labels(solver, process, labels, noise, sites, places)
    sites = sites._replace(is_inlier=sites.is_inlier & ~suspects[:, None])
    ordinary = sites._replace(is_inlier=sites.is_inlier & ~departing[:, None])
    state = {"level": far_level(process, ordinary, noise.far_level_odds), **departure._asdict()}
    process = _widened(process, state, places)
    solver = solver.widened(process.points)
    sites = settled(solver, process, labels, noise, counting, sites)
    precision = sites.precision(process.noise, freedom)
    found = solver.condition(precision, sites.value - process.mean)
    log_det = found.log_det_ratio - precision.where(sites.is_inlier, 1).log().sum(-1)
    evidence = log_evidence(found.mahalanobis, log_det, sites.is_inlier.sum(-1), freedom[..., 0])[..., 0]
    return (
        state
        | solver.inducing._asdict()
        | _left_out(sites, process)
        | {
            "alpha": found.alpha,
            "whitener": found.whitener,
            "log_weights": log_weights + evidence,
            "degrees_of_freedom": (freedom + sites.rows_counted)[..., 0],
            "scale": sites.scale(freedom)[..., 0],
            "outliers": examples.mask & (sites.is_inlier.double().mean(0)[:, 0] < 0.5),
        }
    )


def _left_out(sites: Sites, process: Process) -> State:
    parts = sites.left_out_mean, sites.left_out_variance, process.noise, sites.left_out_scale
    return {"left_out": torch.stack(parts)}


def _widened(process: Process, state: State, places: Tensor) -> Process:
    departure = Departure(*(state[name] for name in Departure._fields))
    return departure.added_to(process, places).with_features(state["level"][..., None, None])


def process_at(prior: ProcessPrior, state: State, x: Tensor) -> Process:
    """The prior process at `x`, widened by any far level or departure that the examples showed."""
    rows = prior.read(x)
    process = prior.process(rows)
    if prior.problem.kind == "classification":
        return process
    return _widened(process, state, places_of(prior.basis, rows.columns.ranked, len(x)))


def inducing_points(state: State) -> KernelInputs:
    return KernelInputs(*(state[name] for name in KernelInputs._fields))


def posterior_moments(state: State, process: Process) -> tuple[Tensor, Tensor]:
    """The function's mean, and its variance at a scale of 1."""
    cross = inducing_points(state).covariance(process.points)
    shift, variance = moments(state["alpha"], state["whitener"], cross, process.points.variance)
    return process.mean + shift, variance


def predict(prior: ProcessPrior, state: State, x: Tensor) -> Predictive:
    process = process_at(prior, state, x)
    mean, variance = posterior_moments(state, process)
    if prior.problem.kind == "regression":
        moments = mean, variance, process.noise, state["scale"][..., None]
        return _numbers(prior, x, state["log_weights"], state["degrees_of_freedom"], *moments)
    logits, of_nodes = latent_classes.node_logits(mean.transpose(0, 1), variance.transpose(0, 1))
    log_weights = state["log_weights"].T.log_softmax(1)[..., None] + of_nodes
    return Categoricals(log_weights.flatten(1), logits.log_softmax(-1).flatten(1, 2))


def leave_one_out(prior: ProcessPrior, state: State, x: Tensor) -> Predictive:
    return _numbers(prior, x, state["log_weights"], state["degrees_of_freedom"] - 1, *state["left_out"])


def _numbers(
    prior: ProcessPrior,
    x: Tensor,
    log_weights: Tensor,
    freedom: Tensor,
    mean: Tensor,
    variance: Tensor,
    noise: Tensor,
    scale: Tensor,
) -> Predictive:
    """A mixture over the members, the task's scale, and usual or wide noise. It leaves outliers out."""
    share, factor = prior.noise.wide_share, prior.noise.wide_factor
    kinds = slice(2 if share else 1)
    of_kinds, factors = (
        torch.stack([1 - share, share])[kinds].log(),
        torch.stack([factor / factor, factor])[kinds],
    )
    scales = scale[..., None, :] * scale_factors(freedom, mean.new_tensor(SCALE_NODES)).mT[..., None]
    of_scales = log_weights.log_softmax(0)[..., None] + mean.new_tensor(SCALE_WEIGHTS).log()
    log_weights = (of_scales[..., None] + of_kinds).transpose(0, 1).flatten(1)
    parts = (
        mean[..., None, :],
        scales * variance[..., None, :],
        scales * noise[..., None, :] * factors[:, None],
    )
    means, latent, noise = (part.transpose(0, 1).flatten(1, 3) for part in torch.broadcast_tensors(*parts))
    if counting := prior.noise.counting(prior.problem, prior.problem.size_and_side(x)[0][:, None]):
        return Counts(log_weights, means, latent, noise, counting.size, counting.has_trials)
    return Gaussians(log_weights, means, latent, noise)


def scale_factors(freedom: Tensor, scores: Tensor) -> Tensor:
    """Factors (..., scores) on an inverse-gamma variance at normal `scores`, taking it to be log-normal."""
    half = freedom[..., None] / 2
    return half * (half.polygamma(1).sqrt() * scores - half.digamma()).exp()


def tasks_at_once(prior: ProcessPrior, rows: int) -> int:
    """How many tasks of `rows` rows fit in a batch. Each member and latent has a kernel of its own."""
    copies = len(prior.kernel.log_sizes) * latents_of(prior.problem)
    width = len(prior.basis.term) + 2 * len(prior.basis.varies) + _OTHER_FEATURES
    return max(1, _NUMBERS_AT_ONCE // (copies * max(rows, 1) * (rows + width)))
