"""The Laplace approximation of a network's posterior (MacKay 1992), predicting by the linearised network.

Under `update`, it is online Laplace (Ritter, Botev and Barber 2018): the old posterior anchors the
weights, curvatures add up, and no row is kept.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Literal

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.core.randomness import Noise, Stream, torch_generator
from fewbayes.inference.curvature.gauss_newton import WIDEST, Structure
from fewbayes.inference.curvature.jacobians import Jacobian, each_output
from fewbayes.inference.losses import class_log_prob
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
from fewbayes.methods.single_task.laplace_layers import (
    LAST,
    AllLayers,
    LastLayer,
    Layers,
    function_of,
    parts_of,
)
from fewbayes.methods.single_task.laplace_posterior import LaplacePosterior
from fewbayes.methods.single_task.linear_classifier import probit_logits
from fewbayes.methods.single_task.tempering import (
    Tempering,
    cross_validated_tempering,
    shuffled,
    sketched_gradients,
)
from fewbayes.methods.single_task.waves import Waves, has_waves
from fewbayes.networks.base import Weights, flattened
from fewbayes.networks.export import module_with
from fewbayes.networks.heads import OutputHead
from fewbayes.networks.probing import made_up_rows
from fewbayes.training.rows import minibatches, minimise
from fewbayes.training.run import Run

_Outputs = Callable[[Weights, Rows], Tensor]
_STRUCTURES: dict[str, Structure] = {"kronecker": "kronecker", "diagonal": "diagonal", "last-layer": "full"}
# Training and tuning take turns, except on so many rows that the prior hardly moves the weights.
ROUNDS = 3
MOST_ROWS_FOR_ROUNDS = 5000
_FIRST_SIGNAL_TO_NOISE = 100  # the first round assumes little noise, so that the network fits the rows
_SAMPLES_FOR_TEMPERING = 16  # a budget of time; their errors average out over the rows
# Budgets of memory.
MOST_FLOATS_FOR_KERNEL = 2**26
_FLOATS_AT_ONCE = 2**25


@dataclass(frozen=True, kw_only=True)
class Laplace(OneTaskNetwork):
    """A Gaussian over a network's weights, about their trained values.

    Attributes:
        trained: `network` is trained already. `adapt` then keeps its weights, and takes inputs, targets
            and class numbers as the network knows them.
        structure: The curvature's form: "kronecker" (two factors a layer), "diagonal", or "last-layer"
            (that layer in full; an update then changes no other).
        prior_precision: The precision of each weight's prior. By default the evidence chooses it.
        noise: The standard deviation of a numeric target about the network's output, after any
            standardising. By default the evidence chooses it.
        temperature: Multiplies the posterior covariance in predictions. At 0, the mean predicts alone, and 1
            gives the paper's form. That is the default, except for a `trained` classifier with no
            `prior_precision`. There, cross-validating the linearised network on its training rows chooses the
            temperature, and also a factor on the logits.
        probit: Predict classes by the probit formula, which is faster than sampling. All uncertainty
            then counts as aleatoric.
        samples: Linearised functions in a prediction of classes.
        waves: For one number from a row of columns: whether a layer of sinusoidal units is added to the
            network's output, so that it is unsure between the rows. By default a built-in network with a
            hidden layer has one, and your own does not. False gives the paper's form.
    """

    name = "laplace"
    _traits = replace(TRAITS, sequential=True)

    trained: bool = False
    structure: Literal["kronecker", "diagonal", "last-layer"] = one_of("kronecker", "diagonal", "last-layer")
    prior_precision: float | None = within(None, 1e-8, 1e12)
    noise: float | None = within(None, 1e-12, 1e12)
    temperature: float | None = within(None, 0, 100)
    probit: bool = False
    samples: int = within(100, 1, 100_000)
    waves: bool | None = one_of(None, True, False)

    def _build(self, problem: Problem) -> "LaplaceModel":
        return LaplaceModel(self, problem)


class LaplaceModel(Model):
    def __init__(self, method: Laplace, problem: Problem) -> None:
        super().__init__(problem)
        self.method, self.network = method, method._built(problem)

    def adapt(self, examples: Rows, context: Context) -> State:
        (x, y), method, run = ordered_rows(examples), self.method, context.run
        head = OutputHead.of(self.network, 0, context.classes)
        state = first_state(context, x) | head.stored("weights", head.initial())
        variance = 0.0 if context.classes else float(target_variance(y))
        noise = variance / _FIRST_SIGNAL_TO_NOISE if method.noise is None else method.noise**2
        noise = 1.0 if context.classes else noise
        prior = LaplacePosterior({}, {}, method.prior_precision or 1.0, noise, variance)
        linear = (
            method.structure == "last-layer" and self._layers(head, state, x).is_solvable and not head.shared
        )
        # One class teaches nothing, and training on it would only shrink the weights.
        rounds = 0 if method.trained or linear or context.classes == 1 else 1
        if rounds and any(self._tunes(head)) and len(x) <= MOST_ROWS_FOR_ROUNDS:
            rounds = ROUNDS
        steps = method._schedule(head.network, y).steps if run.steps is None else run.steps
        for number in range(rounds):
            prior = self._tuned(head, state, prior, x, y) if number else prior
            part = replace(run, steps=(steps + number) // rounds, seed=run.seed + number)
            state |= self._trained(head, state, prior, x, y, part)
        prior = replace(prior, ridge=0.0 if method.trained else prior.prior_precision * prior.noise)
        layers, tunes_noise = self._layers(head, state, x), self._tunes(head)[1]
        if tunes_noise and not linear:
            prior = self._tuned(head, state, prior, x, y)
            if method.trained and prior.effective_parameters > len(x) / 2:
                note(
                    f"The network fits these {len(x):,} rows too freely for them to show the noise. If it "
                    "was trained on them, its intervals may be too narrow: measure noise= on other rows."
                )
        solves = layers.is_solvable and not method.trained
        mean = {LAST: torch.zeros_like(layers.uncertain()[LAST]).double()} if solves else layers.uncertain()
        state = self._conditioned(head, state, layers, replace(prior, mean=mean), layers.inputs(x), y, solves)
        if method.trained and head.classes and method.temperature is None and method.prior_precision is None:
            return state | {"tempering": x.new_tensor(self._cross_validated(head, state, x, y))}
        if not has_waves(method, method.waves, self.problem):
            return state
        return self._with_waves(head, state, Waves.prior(self.problem, x, y, context, method.noise), x, y)

    def update(self, state: State, examples: Rows, context: Context) -> State:
        (x, y), head = ordered_rows(examples), OutputHead.of(self.network, 0, context.classes)
        if not len(x):
            return state
        state = state | {"classes": state["classes"].new_tensor(context.classes)}
        layers, waves = self._layers(head, state, x), Waves.of(state)
        y = y - waves.means(x[None])[0, 0] if waves else y
        inputs, mean = layers.inputs(x), layers.uncertain()
        posterior = LaplacePosterior.of({LAST: mean[LAST].double()} if layers.is_solvable else mean, state)
        if not layers.is_solvable and head.classes != 1:
            mode = self._mode(
                head, mean, posterior, lambda w, b: layers.outputs(w, b.x[0]), inputs, y, context.run
            )
            posterior = posterior.moved(mode)
        state = self._conditioned(head, state, layers, posterior, inputs, y, layers.is_solvable)
        return self._with_waves(head, state, waves, x, y) if waves else state

    def _with_waves(self, head: OutputHead, state: State, waves: Waves, x: Tensor, y: Tensor) -> State:
        """`state`, with `waves` that have seen what the network leaves of `y`."""
        function, weights = function_of(head, state.get("statistics")), _weights(head, state)
        outputs = torch.cat([function.forward(weights, rows) for rows in x.split(self.rows_at_once(state))])
        return state | waves.conditioned(x[None], (y - outputs[:, 0])[None, None]).stored()

    def _cross_validated(self, head: OutputHead, state: State, x: Tensor, y: Tensor) -> Tempering:
        """It takes all layers' gradients whatever the structure, since all of them learnt from the rows."""
        function, weights, seed = function_of(head, None), _weights(head, state), int(state["seed"])
        hooked = function.hookable(weights, x)
        at_once = max(1, _FLOATS_AT_ONCE // (head.network.size + head.network.floats_per_row))

        def gradients(rows: Tensor, contrast: Tensor) -> Iterator[Tensor]:
            for each in (weights, shuffled(weights, seed)):
                yield sketched_gradients(
                    partial(function.linearised, each, hooked), x[rows], contrast, at_once, seed
                )

        def sampled(rows: Tensor) -> tuple[Tensor, Tensor]:
            parts = x[rows].split(self.rows_at_once(state))
            each = [
                self._sampled(state, part, _SAMPLES_FOR_TEMPERING, seed, Stream.HELD_OUT) for part in parts
            ]
            return torch.cat([logits for logits, _ in each]), torch.cat([moves for _, moves in each], 1)

        return cross_validated_tempering(gradients, sampled, y)

    def _tempering(self, state: State) -> Tempering:
        if self.method.temperature is not None:
            return Tempering(self.method.temperature)
        return Tempering(*state["tempering"].tolist()) if "tempering" in state else Tempering()

    def _tunes(self, head: OutputHead) -> tuple[bool, bool]:
        """Whether the evidence is to choose the prior precision, and the noise."""
        tunes_prior = self.method.prior_precision is None and head.classes != 1
        return tunes_prior, not (self.method.noise or head.classes)

    def _tuned(
        self, head: OutputHead, state: State, prior: LaplacePosterior, x: Tensor, y: Tensor
    ) -> LaplacePosterior:
        """`prior`, with the precision and noise that an exact evidence asks for.

        Numbers use the tangent kernel. Diagonal and Kronecker curvature would count far too many weights as
        fitted, and take a small table for pure noise. The last layer counts too few, and finds no noise in
        memorised rows, so it is used only for classes and where the kernel would cost too much.
        """
        function, weights = function_of(head, state.get("statistics")), _weights(head, state)
        floats = len(x) * (head.network.size + head.network.floats_per_row)
        if not head.classes and len(x) <= WIDEST and floats <= MOST_FLOATS_FOR_KERNEL:
            linearised = partial(function.linearised, weights, function.hookable(weights, x))
            tuned = replace(prior, mean=weights).as_linear_model(linearised, x, y)
            tuned = tuned.tuned(*self._tunes(head), linear=True)
        elif last := LastLayer.of(function, weights, x, head.classes):
            mean = last.uncertain()
            linearised = partial(last.linearised, mean)
            tuned = replace(prior, mean=mean).measured(linearised, last.inputs(x), y, "full")
            tuned = tuned.tuned(*self._tunes(head))
        else:
            return prior
        return replace(tuned, mean=prior.mean, blocks={}, deviance=0.0, ridge=prior.ridge, rows=0)

    def _trained(
        self, head: OutputHead, state: State, prior: LaplacePosterior, x: Tensor, y: Tensor, run: Run
    ) -> State:
        """The mode under the stated prior, with batch norm measuring each minibatch."""

        def outputs(weights: Weights, batch: Rows) -> Tensor:
            return head.network(batch.x, parts_of(head, weights), mask=batch.mask)[0]

        start = _weights(head, state)
        prior = replace(prior, mean={name: torch.zeros_like(each) for name, each in start.items()})
        weights = self._mode(head, start, prior, outputs, x, y, run)
        statistics = batch_statistics(head.network, x, flattened(parts_of(head, weights)))
        return head.stored("weights", weights) | {"statistics": statistics}

    def _mode(
        self,
        head: OutputHead,
        start: Weights,
        prior: LaplacePosterior,
        outputs: _Outputs,
        x: Tensor,
        y: Tensor,
        run: Run,
    ) -> Weights:
        penalty = prior.penalty()

        def loss(weights: Weights, batch: Rows, _: Noise) -> Tensor:
            predicted = outputs(weights, batch)
            if head.classes:
                losses = -class_log_prob(head.in_use(predicted), batch.y[0])
            else:
                losses = (predicted.flatten() - batch.y[0]).square() / (2 * prior.noise)
            return losses.mean() + penalty(weights) / len(y)

        draw = minibatches(x, y, self.method._batch_size(y))
        return minimise(start, draw, loss, self.method._schedule(head.network, y), run)

    def _conditioned(
        self,
        head: OutputHead,
        state: State,
        layers: Layers,
        old: LaplacePosterior,
        inputs: Tensor,
        y: Tensor,
        solves: bool,
    ) -> State:
        """`state`, with these rows taken into `old`. Unless it `solves`, the mean is in place already."""
        if solves:
            inputs, y = inputs.double(), y.double()
        linearised, (tunes_prior, tunes_noise) = partial(layers.linearised, old.mean), self._tunes(head)
        posterior = old.measured(linearised, inputs, y, _STRUCTURES[self.method.structure])
        posterior = posterior.solved(LAST, inputs, y) if solves else posterior
        if old.effective_parameters and not old.rows:  # the first rows, which may have trained the network
            posterior = posterior.with_expected_deviance()
            posterior = posterior.with_optimism() if isinstance(layers, LastLayer) else posterior
        if isinstance(layers, LastLayer):
            posterior = posterior.tuned(tunes_prior, tunes_noise, solves)
        else:
            posterior = (posterior.with_noise() if tunes_noise else posterior).tuned(tunes_prior, False)
            state = state | {"tapped": state["seed"].new_tensor([name in layers.hooked for name in old.mean])}
        weights = head.stored("weights", layers.whole(posterior.mean))
        return state | weights | posterior.tensors(self.problem.dtype)

    def _layers(self, head: OutputHead, state: State, x: Tensor) -> Layers:
        function, weights = function_of(head, state.get("statistics")), _weights(head, state)
        if self.method.structure == "last-layer":
            if last := LastLayer.of(function, weights, x, head.classes):
                return last
            raise InputError(
                "For structure='last-layer', the network must end in an nn.Linear that is not frozen. "
                "Take off whatever follows that layer, or choose another structure."
            )
        if "tapped" not in state:
            return AllLayers(function, weights, function.hookable(weights, x))
        return AllLayers(function, weights, list(compress(weights, state["tapped"].tolist())))

    def _linearised(self, state: State, x: Tensor) -> tuple[LaplacePosterior, Tensor, dict[str, Jacobian]]:
        rows = x if len(x) else x.new_zeros(1, *x.shape[1:])  # many modules cannot take no rows
        layers = self._layers(OutputHead.of(self.network, 0, int(state["classes"])), state, rows)
        posterior = LaplacePosterior.of(layers.uncertain(), state)
        return posterior, *layers.linearised(posterior.mean, layers.inputs(rows), each_output)

    def predict(self, state: State, x: Tensor) -> Predictive:
        method, rows, (temperature, sharpness) = self.method, x.shape[1], self._tempering(state)
        if self.problem.kind == "classification" and not method.probit:
            count = method.samples if temperature else 1
            logits = self._functions(state, x[0], count, int(state["seed"]), Stream.POSTERIOR)
            return Categoricals.of_samples(logits[None])
        posterior, outputs, jacobians = self._linearised(state, x[0])
        outputs, variances = outputs[:rows], temperature * posterior.variance(jacobians)[:rows]
        if self.problem.kind == "classification":
            logits = probit_logits(sharpness * outputs, sharpness**2 * variances)
            return Categoricals.of_samples(logits[None, None])
        means, latent = outputs[None, None, :, 0], variances[None, None, :, 0]
        if waves := Waves.of(state):
            means, latent = means + waves.means(x), latent + temperature * waves.variances(x)
        return Gaussians(equal_weights(means), means, latent, state["noise"].expand_as(means))

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        functions = self._functions(state, x, count, seed, Stream.DRAWS)
        if waves := Waves.of(state):
            deviations = self._tempering(state).temperature ** 0.5 * waves.deviations(x, count, seed)
            return functions[..., 0] + waves.means(x[None])[0] + deviations
        return functions[..., 0] if self.problem.kind == "regression" else functions

    def _functions(self, state: State, x: Tensor, count: int, seed: int, stream: Stream) -> Tensor:
        temperature, sharpness = self._tempering(state)
        outputs, deviations = self._sampled(state, x, count, seed, stream)
        return sharpness * (outputs + temperature**0.5 * deviations)

    def _sampled(
        self, state: State, x: Tensor, count: int, seed: int, stream: Stream
    ) -> tuple[Tensor, Tensor]:
        """The network's outputs, and the untempered posterior's deviations from them."""
        posterior, outputs, jacobians = self._linearised(state, x)
        return outputs[: len(x)], posterior.deviations(jacobians, count, seed, stream)[:, : len(x)]

    def sample_modules(self, state: State, count: int, seed: int) -> list[nn.Module]:
        """These networks are not linearised, so they may vary far more than predictions do.

        They have no waves, and no factor on their logits.
        """
        head = OutputHead.of(self.network, 0, int(state["classes"]))
        network, statistics = head.network, state.get("statistics")
        layers = self._layers(
            head, state, made_up_rows(network.module, network.input_shape, self.problem.dtype)
        )
        posterior, generator = (
            LaplacePosterior.of(layers.uncertain(), state),
            torch_generator(seed, Stream.DRAWS),
        )
        temperature = self._tempering(state).temperature
        drawn = (layers.whole(posterior.sampled(generator, temperature)) for _ in range(count))
        return [
            module_with(
                network, flattened(parts_of(head, each))[0], None if statistics is None else statistics[0]
            )
            for each in drawn
        ]

    def log_evidence(self, state: State) -> Tensor:
        return state["log_evidence"]

    def rows_at_once(self, state: State) -> int:
        each = self.network.floats_per_row * max(1, int(state["classes"]))
        # Only a hooked perceptron never holds a whole gradient for each row.
        if "tapped" in state and not (len(self.problem.input_shape) == 1 and state["tapped"].all()):
            each += self.network.size * (1 if state["tapped"].all() else max(1, int(state["classes"])))
        return max(1, min(4096, _FLOATS_AT_ONCE // each))


def _weights(head: OutputHead, state: State) -> Weights:
    """A new class starts at the prior's mean."""
    return head.recalled(state, "weights", {name: torch.zeros_like(w) for name, w in head.initial().items()})
