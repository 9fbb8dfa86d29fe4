"""Variational inference for a network's hidden weights θ, with its last layer w integrated out.

q(θ, w) = q(θ) p(w | θ, rows), so the bound is E_q log p(y | θ) − KL(q(θ)‖p(θ)), with a mean-field q(θ).
A unit that the rows do not need can then stay at its prior, as one more random feature. With an independent
w it would only add noise, so it would be pruned, and gaps between the rows would be as sure as the rows.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Noise, Stream, shuffled_cycle, torch_generator
from fewbayes.inference.antithetic import antithetic_normals
from fewbayes.inference.mean_field import MeanField
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.base import Context, Model, State
from fewbayes.methods.continual.last_layer import LOG_RATIO_LIMITS, IntegratedLayer
from fewbayes.methods.one_task import batch_statistics, ordered_rows, target_variance
from fewbayes.networks.base import Network
from fewbayes.networks.building import split_last_layer
from fewbayes.networks.export import module_with
from fewbayes.networks.heads import layer_calls
from fewbayes.training.loop import Schedule
from fewbayes.training.rows import minibatches, minimise
from fewbayes.training.run import Run

# Judgements. Training starts with narrow weights and little noise, so that units find a use first.
LEARNING_RATE = 0.05  # in standard deviations of the prior
_FIRST_LOG_STD = -7.0
_FIRST_LOG_GAIN = 3.0  # of the signal over the noise
# Budgets of time and memory.
_FEWEST_STEPS, _MOST_STEPS = 500, 3000
_BATCH_ROWS = 512  # on more rows, θ is trained on the evidence of random batches
_MOST_TRAINING_SAMPLES = 4
_PAIRS = 2  # of mirrored last layers, for each sample of θ
_MOST_WEIGHTS = 2**17  # the state holds every sample of θ
_MOST_FEATURES, _MOST_OUTPUTS = 1024, 64
_FLOATS_AT_ONCE = 2**23


class CollapsedSettings(NamedTuple):
    """Those of `VI` that apply."""

    noise: float | None
    kl_weight: float
    samples: int
    learning_rate: float | None
    batch_size: int | None


class _Parts(NamedTuple):
    body: Network
    last: tuple[str, str]  # the names of the last layer's weight and bias

    @classmethod
    def of(cls, network: Network) -> "_Parts":
        body, _, last = split_last_layer(network)
        return cls(body, (f"{last}.weight", f"{last}.bias"))


def is_collapsible(problem: Problem, network: Network) -> bool:
    """Whether numbers are a linear function of the features that the network's other weights give."""
    is_flat = len(problem.input_shape) == 1 >= len(problem.target_shape)
    if problem.kind != "regression" or not is_flat or network.size > _MOST_WEIGHTS:
        return False
    try:
        body, last = _Parts.of(network)
    except InputError:
        return False
    calls = sum(f"{name}.weight" == last[0] for name, _ in layer_calls(network))
    is_apart = calls == 1 and sorted([*body.names, *last]) == sorted(network.names)
    is_small = body.output_shape[0] <= _MOST_FEATURES and math.prod(problem.target_shape) <= _MOST_OUTPUTS
    return is_apart and is_small and body.size > 0


class CollapsedModel(Model):
    """The state holds q(θ), samples of θ, and for each of those some exact draws of the last layer."""

    def __init__(self, method: CollapsedSettings, problem: Problem, network: Network) -> None:
        super().__init__(problem)
        self.method, self.network = method, network

    @cached_property
    def _parts(self) -> _Parts:
        return _Parts.of(self.network)

    def adapt(self, examples: Rows, context: Context) -> State:
        (x, y), body = ordered_rows(examples), self._parts.body
        y = y.reshape(len(y), -1)
        layer = IntegratedLayer(target_variance(y), self.method.noise)
        statistics = batch_statistics(body, x, body.weights().detach())
        posterior = self._hidden_posterior(layer, x, y, statistics, context.run)
        generator = torch_generator(context.run.seed, Stream.POSTERIOR)
        count, drawn = math.ceil(self.method.samples / (2 * _PAIRS)), []
        bodies = posterior.sample(antithetic_normals(count, posterior.mean, generator))
        size = max(1, _FLOATS_AT_ONCE // body.floats_per_row)
        for weights in bodies.split(1):
            features = (body(rows[None], weights, statistics=statistics)[0] for rows in x.split(size))
            drawn.append(layer.drawn(zip(features, y.split(size), strict=True), _PAIRS, generator))
        weight, bias, noise = (torch.stack(part).to(x) for part in zip(*drawn, strict=True))
        last = {
            "last.weight": weight,
            "last.bias": bias,
            "noise": noise,
        }  # (samples of θ, draws, outputs, ...)
        return {"statistics": statistics, "bodies": bodies, **posterior._asdict(), **last}

    def _hidden_posterior(
        self, layer: IntegratedLayer, x: Tensor, y: Tensor, statistics: Tensor, run: Run
    ) -> MeanField:
        """q(θ). ρ and the prior's scales take their most probable values here, and only ρ is then freed."""
        method, body = self.method, self._parts.body
        start, size = body.weights()[0].detach(), max(method.batch_size or 0, _BATCH_ROWS)
        columns, usual_std = _prior_layout(body.shapes, start)
        samples = max(1, min(_MOST_TRAINING_SAMPLES, size // (2 * len(x))))

        def posterior(moving: dict[str, Tensor]) -> MeanField:
            std = usual_std * torch.cat([start.new_zeros(1), moving["log_scale"]]).exp()[columns]
            return MeanField(moving["mean"] * std, 2 * (moving["log_std"] + std.log()))

        def loss(moving: dict[str, Tensor], batch: Rows, noise: Noise) -> Tensor:
            weights = posterior(moving).sample(noise.normal((1, samples, body.size), start)[0])
            log_ratio = (2 * moving["log_gain"]).double().clamp(*LOG_RATIO_LIMITS)
            log_joint = layer.log_joint(body(batch.x, weights, statistics=statistics), batch.y[0], log_ratio)
            kl = MeanField(moving["mean"], 2 * moving["log_std"]).kl(standard).sum()
            cost = method.kl_weight * kl + moving["log_scale"].square().sum() / 2
            return cost / len(x) - log_joint.mean().to(x) / batch.mask.shape[1]

        standard = MeanField.centred(start)
        moving = {
            "mean": start / usual_std,
            "log_std": torch.full_like(start, _FIRST_LOG_STD),
            "log_scale": start.new_zeros(int(columns.max())),
            "log_gain": start.new_tensor(_FIRST_LOG_GAIN),
        }
        rate = LEARNING_RATE if method.learning_rate is None else method.learning_rate
        steps = min(_FEWEST_STEPS + len(x) // 2, _MOST_STEPS)
        schedule = Schedule(steps, rate, final_rate=0, betas=(0.9, 0.95))
        return posterior(minimise(moving, minibatches(x, y, size), loss, schedule, run))

    def predict(self, state: State, x: Tensor) -> Predictive:
        features = self._parts.body(x, state["bodies"], statistics=state["statistics"])
        outputs = torch.einsum("srh,sdoh->sdro", features, state["last.weight"])
        outputs, noise = torch.broadcast_tensors(
            outputs + state["last.bias"][:, :, None], state["noise"][:, :, None]
        )
        shape = (1, self.method.samples, x.shape[1], *self.problem.target_shape)
        return Gaussians.of_samples(
            *(part.flatten(0, 1)[: self.method.samples].reshape(shape) for part in (outputs, noise))
        )

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        return self.predict(state, x[None]).functions[0, shuffled_cycle(self.method.samples, count, seed)]

    def sample_modules(self, state: State, count: int, seed: int) -> list[nn.Module]:
        modules = []
        for sample in shuffled_cycle(self.method.samples, count, seed):
            at = divmod(sample, state["noise"].shape[1])
            named = self._named(state["bodies"][at[0]], state["last.weight"][at], state["last.bias"][at])
            weights = torch.cat([each.flatten() for each in named.values()])
            modules.append(module_with(self.network, weights, state["statistics"][0]))
        return modules

    def weight_beliefs(self, state: State) -> dict[str, tuple[Tensor, Tensor]]:
        """The last layer's are the moments of its draws."""
        hidden, last = MeanField(state["mean"], state["log_variance"]), ("last.weight", "last.bias")
        means = self._named(hidden.mean, *(state[name].mean((0, 1)) for name in last))
        stds = self._named(hidden.std, *(state[name].std((0, 1)) for name in last))
        return {name: (means[name].clone(), stds[name]) for name in means}

    def _named(self, hidden: Tensor, *last: Tensor) -> dict[str, Tensor]:
        body, names = self._parts
        parts = [*(part[0] for part in body.parts(hidden[None])), *last]
        found = dict(zip([*body.names, *names], parts, strict=True))
        return {name: found[name] for name in self.network.names}

    def rows_at_once(self, state: State) -> int:
        return max(1, _FLOATS_AT_ONCE // (len(state["bodies"]) * self.network.floats_per_row))


def _prior_layout(shapes: list[torch.Size], like: Tensor) -> tuple[Tensor, Tensor]:
    """Each weight's column, counted from 1 over all matrices, and its usual standard deviation.

    A matrix's is that of He et al. (2015), and the prior scales each of its columns by a log-normal factor,
    so that inputs can matter more or less. A vector, such as a bias, is in column 0 and has N(0, 1).
    """
    columns, stds, first = [], [], 1
    for shape in shapes:
        inputs = math.prod(shape[1:]) if len(shape) > 1 else 0
        own = torch.arange(first, first + inputs).repeat(shape[0]) if inputs else torch.zeros(shape.numel())
        columns.append(own.to(like.device, torch.int64))
        stds.append(like.new_full((shape.numel(),), math.sqrt(2 / inputs) if inputs else 1))
        first += inputs
    return torch.cat(columns), torch.cat(stds)
