"""Predicting by an equal mixture of networks: an ensemble's members, or one network's dropout masks.

Each member holds some rows out. They choose the step that it stops at, and the size of its noise.
Where there are `waves`, every member or mask has its own posterior over their weights.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.folds import hold_out
from fewbayes.core.randomness import Noise, Stream, shuffled_cycle, torch_generator
from fewbayes.inference.losses import class_log_prob, gaussian_log_prob
from fewbayes.likelihoods.base import Predictive, equal_weights
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.base import Context, Model, State
from fewbayes.methods.one_task import (
    TRAITS,
    OneTaskNetwork,
    batch_statistics,
    first_state,
    ordered_rows,
    target_variance,
)
from fewbayes.methods.settings import one_of, within
from fewbayes.methods.single_task.waves import Waves, has_waves
from fewbayes.networks.base import Network
from fewbayes.networks.export import module_with
from fewbayes.networks.heads import OutputHead
from fewbayes.networks.masks import Masks
from fewbayes.training.rows import minibatches, minimise
from fewbayes.training.run import Run

MOST_HELD_OUT = 1000  # a budget of time, since they are scored at every check
FEWEST_TO_STOP_BY = 5  # fewer held-out rows would choose the step by chance
FEWEST_FOR_NOISE = 25  # these measure a standard deviation to 1/√(2 × 25), or 14%
FLOATS_AT_ONCE = 2**24  # a budget of memory


@dataclass(frozen=True, kw_only=True)
class NetworkMixture(OneTaskNetwork):
    """Settings that `Dropout` and `Ensemble` share.

    Attributes:
        prior_precision: The precision of the Gaussian prior on each weight.
        held_out: The share of the rows that each network holds out, up to 1,000 rows. They decide when
            to stop, unless `steps` is given, and set the size of the noise. For numbers, it is at
            least 25 rows or a quarter of them all, unless it is 0.
        waves: For one number from a row of columns: whether a layer of sinusoidal units is added to the
            network's output, so that it is unsure between the rows. By default a built-in network with a
            hidden layer has one, and your own does not. False gives the paper's form.
    """

    _traits = replace(TRAITS, shaped_targets=True)

    prior_precision: float = within(1.0, 0)
    held_out: float = within(0.1, 0, 0.5)
    waves: bool | None = one_of(None, True, False)


class MixtureModel(Model):
    """A network with `varying_noise` gives a mean and a raw variance, on its last axis."""

    def __init__(self, method: NetworkMixture, problem: Problem, network: Network) -> None:
        super().__init__(problem)
        self.method, self.network = method, network
        self.numeric = problem.kind == "regression"
        self.varying_noise = self.numeric and network.output_shape != problem.target_shape

    @abstractmethod
    def start(self, network: Network, seed: int) -> Tensor:
        """Each member's first weights, (members, size)."""

    @abstractmethod
    def sampled(self, network: Network, state: State, x: Tensor) -> Tensor:
        """Outputs (members, samples, rows, ...) for rows `x` (members or 1, rows, ...)."""

    def network_for(self, state: State) -> Network:
        """An update may bring more classes than the network was built for."""
        classes = int(state["classes"])
        outgrown = classes and classes > self.network.output_shape[-1]
        return OutputHead.of(self.network, 0, classes).network if outgrown else self.network

    def _outputs(self, state: State, x: Tensor) -> Tensor:
        return self.sampled(self.network_for(state), state, x)[..., : int(state["classes"]) or None]

    def resampled(self, pools: Tensor, seed: int) -> Tensor:
        """The rows (members, rows) that members learn from, given those that they may."""
        return pools

    def adapt(self, examples: Rows, context: Context) -> State:
        (x, y), run = ordered_rows(examples), context.run
        state = first_state(context, x)
        start = self.start(self.network_for(state), run.seed)
        fewest = max(min(3, len(x) // 3), min(FEWEST_FOR_NOISE, len(x) // 4) if self.numeric else 0)
        count = min(max(int(len(x) * self.method.held_out), fewest), MOST_HELD_OUT)
        stops = run.steps is None and count >= FEWEST_TO_STOP_BY
        count = count if self.method.held_out and (stops or self.numeric) else 0
        order = torch.randperm(len(x), generator=torch_generator(run.seed, Stream.SPLIT)).numpy()
        splits = [hold_out(order, count, member) for member in range(len(start))]
        pools, held_out = (
            torch.from_numpy(np.stack(rows)).to(x.device) for rows in zip(*splits, strict=True)
        )
        learnt = self.resampled(pools, run.seed)
        state = self._trained(state, start, x, y, learnt, held_out if stops and count else None, run)
        return self.completed(
            state, x, y, pools, held_out if held_out.numel() else pools[:, :MOST_HELD_OUT], context
        )

    def completed(
        self, state: State, x: Tensor, y: Tensor, pools: Tensor, scored: Tensor, context: Context
    ) -> State:
        """`state`, with any waves, and with the noise that the rows `scored` (members, rows) show.

        While the noise is measured, each member's waves know only the rows in its pool.
        """
        if not self.numeric:
            return state
        if not has_waves(self.method, self.method.waves, self.problem):
            return state | self._noise(state, x[scored], y[scored], y)
        prior, parts = (
            Waves.prior(self.problem, x, y, context, None),
            x[None].split(self.rows_at_once(state), 1),
        )
        errors = y - torch.cat([self._moments(self._outputs(state, rows))[0] for rows in parts], 2)
        partial = prior.conditioned(x[pools], errors.take_along_dim(pools[:, None], 2))
        noise = self._noise(state | partial.stored(), x[scored], y[scored], y)
        return state | noise | prior.conditioned(x[None], errors).stored()

    def _noise(self, state: State, x: Tensor, y: Tensor, all_y: Tensor) -> State:
        """The noise's posterior mean given the rows (members, rows, ...), under a flat prior.

        The maximum-likelihood noise is too small, and is zero if a few rows lie within the networks' spread.
        """
        factors, losses = self._losses_by_noise(state, x, y, all_y)
        sizes, values = factors.sqrt(), y[0].numel() / factors[0].numel()
        noise = (sizes * (sizes.log() - values * losses.sum(1)).softmax(0)).sum(0).square()
        return {"noise": noise, "least_noise": _noise_floor(all_y)}

    def _trained(
        self,
        state: State,
        start: Tensor,
        x: Tensor,
        y: Tensor,
        pools: Tensor,
        held_out: Tensor | None,
        run: Run,
    ) -> State:
        method, network, classes = self.method, self.network_for(state), int(state["classes"])
        floor = _noise_floor(y) if self.numeric else x.new_zeros(())
        observations = max(1, y.numel() if self.numeric else int((y >= 0).sum())) * pools.shape[1] / len(y)

        def loss(moving: dict[str, Tensor], batch: Rows, noise: Noise) -> Tensor:
            weights, masks = moving["weights"], Masks(noise, len(start), per_row=True)
            outputs = network(batch.x, weights, mask=batch.mask, masks=masks)
            if self.numeric:
                nll = self._gaussian_nll(outputs, batch.y, floor)
            else:
                labelled = (batch.y >= 0).flatten(1).sum(1).clamp(min=1)
                nll = -class_log_prob(outputs[..., :classes], batch.y).flatten(1).sum(1) / labelled
            return (nll + method.prior_precision / 2 / observations * weights.square().sum(1)).mean()

        def finished(moving: dict[str, Tensor]) -> State:
            statistics = batch_statistics(network, x, moving["weights"])
            return state | {"weights": moving["weights"], "statistics": statistics}

        def held_out_loss(moving: dict[str, Tensor]) -> Tensor:
            if self.numeric:
                losses = self._losses_by_noise(finished(moving), x[held_out], y[held_out], y)[1]
                return losses.amin(0).view(len(start), -1).mean(1)
            return self._class_losses(finished(moving), x[held_out], y[held_out])

        draw, schedule = minibatches(x, y, method._batch_size(y), pools), method._schedule(network, y)
        validation = None if held_out is None else held_out_loss
        return finished(minimise({"weights": start}, draw, loss, schedule, run, validation))

    def _gaussian_nll(self, outputs: Tensor, y: Tensor, floor: Tensor) -> Tensor:
        """Each member's mean negative log-likelihood. A constant noise is at its best for the batch."""
        means, variances = self._moments(outputs)
        if not self.varying_noise:
            errors = (means - y).square().reshape(len(means), -1, floor.numel())
            return (errors.mean(1) + floor).log().mean(1) / 2
        variances = variances + floor
        # Weighing rows by their standard deviation keeps a network from explaining hard rows away as noise.
        share = variances.detach().sqrt().flatten(1)
        return -(gaussian_log_prob(means, y, variances.log()).flatten(1) * share).sum(1) / share.sum(1)

    def _moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        if not self.varying_noise:
            return outputs, torch.ones_like(outputs)
        return outputs[..., 0], torch.nn.functional.softplus(outputs[..., 1]) + 1e-6

    def _components(self, state: State, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means (members, samples, rows, ...), the variances about them, and the shape of the noise."""
        means, variances = self._moments(self._outputs(state, x))
        if waves := Waves.of(state):
            return means + waves.means(x), waves.variances(x).expand_as(means), variances
        return means, torch.zeros_like(means), variances

    def _in_parts(self, state: State, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        size = self.rows_at_once(state)
        return zip(x.split(size, 1), y.split(size, 1), strict=True)

    def _class_losses(self, state: State, x: Tensor, y: Tensor) -> Tensor:
        parts = ((self._outputs(state, rows), labels) for rows, labels in self._in_parts(state, x, y))
        each = [Categoricals.of_samples(logits).log_prob(labels).flatten(1) for logits, labels in parts]
        return -torch.cat(each, 1).mean(1)

    def _losses_by_noise(self, state: State, x: Tensor, y: Tensor, all_y: Tensor) -> tuple[Tensor, Tensor]:
        """Factors (factors, *levels) on the noise variances, and the losses (factors, members, *levels)."""
        scale, floor = target_variance(all_y), _noise_floor(all_y)
        # The grid has five points a decade, over seven decades below a factor that is surely too large.
        largest = torch.full_like(scale, 1e3) if self.varying_noise else 10 * scale
        factors = torch.stack([largest * each for each in torch.logspace(-7, 0, 36)])
        losses = y.new_zeros(len(factors), len(y), *scale.shape)
        for rows, targets in self._in_parts(state, x, y):
            means, latent, variances = self._components(state, rows)
            for total, factor in zip(losses, factors, strict=True):
                each = gaussian_log_prob(means, targets[:, None], (latent + factor * variances + floor).log())
                total -= each.logsumexp(1).reshape(len(y), -1, *scale.shape).sum(1)
        return factors, losses * scale.numel() / y[0].numel()

    def predict(self, state: State, x: Tensor) -> Predictive:
        if not self.numeric:
            return Categoricals.of_samples(self._outputs(state, x).flatten(0, 1)[None])
        means, latent, variances = (part.flatten(0, 1)[None] for part in self._components(state, x))
        return Gaussians(
            equal_weights(means), means, latent, state["noise"] * variances + state["least_noise"]
        )

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        drawn, waves = super().draw(state, x, count, seed), Waves.of(state)
        return drawn + waves.deviations(x, count, seed) if waves else drawn

    def sample_modules(self, state: State, count: int, seed: int) -> list[nn.Module]:
        """The members in a random order, without waves. Dropout has one, as its masks are not weights."""
        network, weights, statistics = self.network_for(state), state["weights"], state.get("statistics")

        return [
            module_with(network, weights[index], None if statistics is None else statistics[index])
            for index in shuffled_cycle(len(weights), count, seed)
        ]

    def rows_for(self, components: int, together: int) -> int:
        """How many rows fit in modest memory, if `together` of the components are computed at once."""
        each = together * self.network.floats_per_row + components * math.prod(self.network.output_shape)
        return max(1, min(2048, FLOATS_AT_ONCE // each))


def _noise_floor(y: Tensor) -> Tensor:
    """A few rows can always be fitted exactly, so they cannot show that the noise variance is below this."""
    return target_variance(y) / len(y) ** 2
