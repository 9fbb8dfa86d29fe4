"""Mean-field variational inference for a network's weights (Blundell et al. 2015; Kingma et al. 2015).

q(θ) = Πᵢ N(μᵢ, vᵢ) minimises the mean of E_q[−log p(y|x, θ)] over N rows, plus KL(q‖prior)/N.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, repeat
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.randomness import Noise, Stream, torch_generator
from fewbayes.inference.antithetic import antithetic_normals
from fewbayes.inference.losses import class_log_prob, gaussian_log_prob
from fewbayes.inference.mean_field import MeanField
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.base import Context, Model, State, noise_shape
from fewbayes.methods.continual.collapsed import CollapsedModel, CollapsedSettings, is_collapsible
from fewbayes.methods.continual.flat_layout import FlatLayout
from fewbayes.methods.continual.headed import HeadedModel
from fewbayes.methods.continual.local_noise import LocallyNoisy
from fewbayes.methods.one_task import TRAITS, OneTaskNetwork, usual_batch_size
from fewbayes.methods.settings import within
from fewbayes.networks.export import module_with
from fewbayes.networks.heads import OutputHead
from fewbayes.training.loop import Schedule
from fewbayes.training.rows import Draw, minibatches, minimise
from fewbayes.training.run import Run

LEARNING_RATE = 0.01  # a judgement, which the setting `learning_rate` overrides
VARIANCE_RATE = 5.0  # log variances have far to go, so they move this much faster than means
# Budgets of time. Training is long, because variances settle well after accuracy does.
_PASSES = 100
_FEWEST_STEPS = 1000
_MOST_STEPS = 10_000
_FLOATS_AT_ONCE = 2**21  # a budget of memory
FEWEST_ROWS = 64  # smaller batches are repeated: each copy is a further sample, at almost no cost


@dataclass(frozen=True, kw_only=True)
class VI(OneTaskNetwork):
    """A network with a Gaussian for each weight. Its dropout layers stay off.

    For numbers, the default departs from the papers, whose form `prior_precision=1` gives. Only the hidden
    weights are independent. The last layer, its scale and the noise are integrated out exactly, so that
    spare units do no harm and gaps are unsure. That takes flat rows, and a network of up to 131,072 weights
    that ends in an `nn.Linear` with a bias, up to 1,024 inputs and up to 64 outputs. Other networks have
    the papers' form.

    Attributes:
        hidden: By default (64,), or (32, 32) filters for images.
        noise: Standard deviation of a numeric target about the network's output, in standard
            deviations of the target (its own units with `standardise=False`). By default it is learnt.
        prior_precision: The precision of each weight's Gaussian prior, whose mean is 0. If it is given,
            all weights are independent. By default it is 1 wherever the scales are not learnt.
        kl_weight: Below 1, the independent weights are tempered: narrower, with fewer units pruned.
        learning_rate: Adam's rate, by default 0.01, or 0.05 with the last layer integrated out. It falls
            to 0 along a cosine.
        batch_size: Noisy gradients would widen the posterior, so a size below the default is raised
            towards it as far as modest memory allows. The number of steps does not depend on it. With the
            last layer integrated out, a batch has at least 512 rows.
        samples: The number of weight samples in a prediction.
    """

    name = "vi"
    _traits = replace(TRAITS, shaped_targets=True)

    noise: float | None = within(None, 1e-6, 1e6)
    prior_precision: float | None = within(None, 1e-8, 1e8)
    kl_weight: float = within(1.0, 0)
    samples: int = within(256, 1, 100_000)

    def _build(self, problem: Problem) -> Model:
        model = VIModel(self, problem)
        if self.prior_precision is None and is_collapsible(problem, model.network):
            settings = CollapsedSettings(*(getattr(self, name) for name in CollapsedSettings._fields))
            return CollapsedModel(settings, problem, model.network)
        return model


class Evidence(NamedTuple):
    x: Tensor
    y: Tensor
    rows: int  # how many rows they count as


class VIModel(HeadedModel):
    def __init__(self, method: VI, problem: Problem) -> None:
        super().__init__(method, problem, method.noise)
        self.method = method

    def adapt(self, examples: Rows, context: Context) -> State:
        levels = torch.tensor(math.prod(noise_shape(self.problem)), device=examples.x.device)
        return self.update(self._first_state(examples, context) | {"noise_levels": levels}, examples, context)

    def _layout(self, state: State, head: OutputHead) -> FlatLayout:
        levels = int(state.get("noise_levels", 1)) if self._learns_noise else 0
        return FlatLayout(head, levels, self.method.prior_precision or 1.0)

    def _learn(self, state: State, head: OutputHead, x: Tensor, y: Tensor, run: Run) -> State:
        layout = self._layout(state, head)
        return layout.stored(self._conditioned(layout, state, [Evidence(x, y, len(x))], run), "weights")

    def _conditioned(
        self, layout: FlatLayout, state: State, evidence: list[Evidence], run: Run, afresh: bool = False
    ) -> MeanField:
        """The stored posterior, after `evidence`. For `afresh`, see `FlatLayout.start`."""
        head, prior = layout.head, layout.recalled(state, "weights")
        if not (evidence := [each for each in evidence if each.rows]):
            return prior
        network, noisy, (draw, shares) = head.network, LocallyNoisy(head.network), self._batches(evidence)
        precision, kl_share = 1 / prior.variance, self.method.kl_weight / sum(each.rows for each in evidence)

        # Weights that earlier rows have pinned take smaller steps, or Adam's jitter would undo them.
        step_scale = prior.std.sqrt().clamp(max=1)

        def loss(moving: dict[str, Tensor], batch: Rows, noise: Noise) -> Tensor:
            step, log_variance = step_scale * moving["step"], VARIANCE_RATE * moving["spread"]
            mean, variance = prior.mean + step, log_variance.exp()
            # The KL up to a constant, in few passes over the weights: they are much of a step's cost.
            kl = (torch.addcmul(variance, step, step).dot(precision) - log_variance.sum()) / 2
            (means, noise_mean), (variances, noise_variance) = map(layout.split, (mean, variance))
            parts = network.parts(means[None]), network.parts(variances[None])
            outputs = head.in_use(noisy(batch.x, *parts, noise, state["statistics"]), fewest=2)
            log_probs = self._expected_log_probs(outputs, batch.y, noise_mean, noise_variance)
            return kl_share * kl - log_probs.reshape(len(shares), -1).sum(1).dot(shares)

        start = layout.start(prior, afresh)
        moving = {
            "step": (start.mean - prior.mean) / step_scale,
            "spread": start.log_variance / VARIANCE_RATE,
        }
        optimum = minimise(moving, draw, loss, self._schedule(evidence[0].y), run)
        return MeanField(prior.mean + step_scale * optimum["step"], VARIANCE_RATE * optimum["spread"])

    def _batches(self, evidence: list[Evidence]) -> tuple[Draw, Tensor]:
        """Batches with rows from each part of `evidence`, and the share of the loss that each place has."""
        draws, shares, total = [], [], sum(each.rows for each in evidence)
        for x, y, rows in evidence:
            size = max(self.method._batch_size(y), min(usual_batch_size(y), self.rows_at_once({})))
            copies = min(FEWEST_ROWS, size) // len(x)
            if copies > 1 and x.ndim == 2:
                x, y = x.repeat_interleave(copies, 0), y.repeat_interleave(copies, 0)
            draws.append(minibatches(x, y, size := min(size, len(x))))
            shares.append(x.new_full((size,), rows / total / size))
        return lambda rng: reduce(Rows.joined, (draw(rng) for draw in draws)), torch.cat(shares)

    def _schedule(self, y: Tensor) -> Schedule:
        steps = min(max(_PASSES * len(y) // usual_batch_size(y), _FEWEST_STEPS), _MOST_STEPS)
        rate = LEARNING_RATE if self.method.learning_rate is None else self.method.learning_rate
        # A numeric target's first gradients are huge, and Adam must soon forget them.
        memory = 0.95 if self.problem.kind == "regression" else 0.999
        return Schedule(steps, rate, final_rate=0, betas=(0.9, memory))

    def _expected_log_probs(self, outputs: Tensor, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """The log likelihood, averaged in closed form over a log noise of this `mean` and `variance`."""
        if self.problem.kind == "classification":
            return class_log_prob(outputs, y)
        if self.method.noise is not None:
            return gaussian_log_prob(outputs, y, outputs.new_tensor(2 * math.log(self.method.noise)))
        return gaussian_log_prob(outputs, y, mean - variance / 2) - variance / 4

    def predict(self, state: State, x: Tensor) -> Predictive:
        head = self._head(state)
        posterior, seed = self._predicting_posterior(state, head), int(state["seed"])
        generator = torch_generator(seed, Stream.POSTERIOR)
        pairs = (normal for _ in repeat(None) for normal in antithetic_normals(2, posterior.mean, generator))
        outputs = self._sampled(posterior, state, head, x[0], islice(pairs, self.method.samples))
        if not self._learns_noise:
            return self._mixture(outputs, outputs.new_tensor(self.method.noise or 1.0).square())
        log_noise = MeanField(*(self._layout(state, head).split(moment)[1] for moment in posterior))
        levels = (torch.arange(len(outputs)).to(outputs) + 0.5) / len(outputs)
        noise = log_noise.sample(torch.special.ndtri(levels)[:, None]).exp()
        return self._mixture(outputs, noise.view(len(outputs), *[1] * (outputs.ndim - 2), -1))

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        head = self._head(state)
        posterior = self._predicting_posterior(state, head)
        return self._sampled(posterior, state, head, x, _normals(posterior.mean, count, seed))

    def sample_modules(self, state: State, count: int, seed: int) -> list[nn.Module]:
        head = self._head(state)
        posterior, network = self._predicting_posterior(state, head), head.network
        return [
            module_with(network, posterior.sample(normal)[: network.size], state["statistics"][0])
            for normal in _normals(posterior.mean, count, seed)
        ]

    def weight_beliefs(self, state: State) -> dict[str, tuple[Tensor, Tensor]]:
        head = self._head(state)
        posterior = self._predicting_posterior(state, head)
        means, stds = map(self._layout(state, head).named, (posterior.mean, posterior.std))
        return {name: (means[name], stds[name]) for name in head.network.names}

    def _predicting_posterior(self, state: State, head: OutputHead) -> MeanField:
        return self._layout(state, head).recalled(state, "weights")

    def _sampled(
        self, posterior: MeanField, state: State, head: OutputHead, x: Tensor, normals: Iterator[Tensor]
    ) -> Tensor:
        """A whole function (rows, ...) for each of `normals`, as many at a time as fit in modest memory."""
        network, outputs = head.network, []
        together = max(1, _FLOATS_AT_ONCE // (network.size + len(x) * network.floats_per_row))
        while group := list(islice(normals, together)):
            weights = posterior.sample(torch.stack(group))[:, : network.size]
            outputs.append(head.in_use(network(x[None], weights, statistics=state["statistics"])))
        return torch.cat(outputs)


def _normals(like: Tensor, count: int, seed: int) -> Iterator[Tensor]:
    generator = torch_generator(seed, Stream.DRAWS)
    return (
        torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device) for _ in range(count)
    )
