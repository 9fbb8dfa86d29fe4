"""VERSA (Gordon et al. 2019): a network maps a task's examples to a Gaussian q(ψ) in one pass.

Training minimises −log of each query's likelihood, averaged over samples of ψ. There is no KL term.
For classes ψ is a linear layer, made class by class. Otherwise it is a code that a shared decoder reads.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows, aligned
from fewbayes.core.episodes import EpisodeShape, Family, Tasks
from fewbayes.core.randomness import Noise, Stream, torch_generator
from fewbayes.inference.linear_heads import HeadWeights, LowRankGaussians
from fewbayes.inference.losses import ABSENT_LOGIT
from fewbayes.inference.mean_field import MeanField
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.amortised.feature_model import FeatureMethod, FeatureModel, class_sums
from fewbayes.methods.amortised.prototypes import PrototypeModel
from fewbayes.methods.amortised.target_layers import TargetDecoder, TargetEncoder, elu_layers
from fewbayes.methods.base import Context, Model, State, Traits, noise_shape
from fewbayes.methods.episodic import FAMILY_STEPS
from fewbayes.methods.exact_rank import exact_rank
from fewbayes.methods.settings import one_of, within
from fewbayes.networks.built_in import perceptron
from fewbayes.networks.features import embedded
from fewbayes.training.loop import Schedule

# Log variances start low, so that sampling noise does not drown the first gradients.
FIRST_LOG_VARIANCE = -6.0  # of a class's weights
FIRST_CODE_LOG_VARIANCE = -2
_LOG_VARIANCE_LIMITS = (-14, 10)  # standard deviations from 0.001 to 150


@dataclass(frozen=True, kw_only=True)
class VERSA(FeatureMethod):
    """Amortised inference: adapting is one forward pass, for any number of examples and of new classes.

    Attributes:
        width: The width of VERSA's own layers, which follow the features, and of the code ψ.
        samples: The number of functions to predict with.
        training_samples: The same for the loss: by default 10, or 1 for an image or vector as
            target. With 1 nothing rewards spread, and it shrinks away.
        noise_std: The standard deviation of a numeric target about the function, in standardised units.
            By default it is learnt.
        joint: Whether a sample is scored on all of a task's queries together, which rewards it for being
            one whole, plausible function. False scores one query at a time, as published, and then all
            samples may agree. By default the loss is the mean of the two.
        exact_rank: For one number a row, the decoder's last layer is solved exactly for the examples along
            this many learnt directions, by default 8. The paper has no such step, and 0 gives its form.
    """

    name = "versa"
    _traits = Traits(
        new_classes=True,
        any_ways=True,
        no_examples=True,
        shaped_inputs=True,
        shaped_targets=True,
    )

    width: int = within(64, 1, 65_536)
    samples: int = within(32, 1, 10_000)
    training_samples: int | None = within(None, 1, 10_000, whole=True)
    noise_std: float | None = within(None, 1e-6, 1e6)
    joint: bool | None = one_of(None, True, False)
    exact_rank: int | None = within(None, 0, 1024, whole=True)

    def _build(self, problem: Problem) -> FeatureModel:
        if rank := exact_rank(self, self.exact_rank, problem):
            return ExactDecoderModel(self, problem, rank)
        one_class_a_row = problem.classes and not problem.target_shape
        return ClassHeadModel(self, problem) if one_class_a_row else DecoderModel(self, problem)


def _query_loss(
    predictive: Predictive,
    query: Rows,
    joint: bool | None,
    joint_log_prob: Callable[[Rows], Tensor] | None = None,
) -> Tensor:
    """With no `joint_log_prob`, the rows are independent within each sample."""
    losses = []
    if not joint:
        losses.append(-query.average(predictive.log_prob(query.y)))
    if joint is not False:
        values = query.mask.sum(1).clamp(min=1) * math.prod(query.y.shape[2:])
        losses.append(-(joint_log_prob or partial(_joint_log_prob, predictive))(query) / values)
    return torch.stack(losses).mean()


def _joint_log_prob(predictive: Predictive, query: Rows) -> Tensor:
    each = predictive.component_log_probs(query.y)
    totals = torch.where(aligned(query.mask[:, None], each), each, 0).flatten(2).sum(2)
    return (totals + predictive.log_weights).logsumexp(1)


class VERSAModel(FeatureModel):
    def __init__(self, method: VERSA, problem: Problem, exact_rank: int = 0) -> None:
        super().__init__(method, problem, smooth=exact_rank > 0)
        self.method, self.exact_rank = method, exact_rank
        self._training_samples = method.training_samples or (1 if problem.target_shape else 10)

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        schedule = super().schedule(tasks, shape)
        schedule = schedule.steadied() if self.exact_rank else schedule
        return schedule.unwatched(FAMILY_STEPS) if isinstance(tasks, Family) else schedule


class ClassHeadModel(VERSAModel):
    """One network, shared by all classes, turns a class's mean features into its weights and bias."""

    def __init__(self, method: VERSA, problem: Problem) -> None:
        super().__init__(method, problem)
        self.floats_per_row += 4 * max(method.samples, self._training_samples) * problem.classes
        inputs = self.width + (1 if problem.new_classes else 2)
        self.amortiser = elu_layers(inputs, method.width, method.width, 2 * self.width + 2)
        if problem.new_classes:
            self.log_sharpness = nn.Parameter(torch.tensor(-math.log(max(self.width, 1)) / 2))
        else:
            self.usual_weights = nn.Parameter(torch.zeros(problem.classes, self.width + 1))
            self.class_codes = nn.Parameter(torch.zeros(problem.classes, method.width))
        self.to(problem.dtype)

    @torch.no_grad()
    def start_from(self, source: Model) -> None:
        """From a prototypical network, it starts as that network's own classifier."""
        super().start_from(source)
        if isinstance(source, PrototypeModel) and self.problem.new_classes:
            for weight in (self.log_sharpness, *self.amortiser[-1].parameters()):
                weight.zero_()

    def posterior(self, examples: Rows, classes: int) -> MeanField:
        """The Gaussian over each class's weights and then its bias, (tasks, classes, width + 1)."""
        sums, counts = class_sums(examples, classes)
        means, scarcity = sums / counts.clamp(min=1), 1 / (1 + counts)
        if self.problem.new_classes:
            # The amortiser corrects the prototypes' classifier, which spares it learning that.
            nearest = torch.cat([2 * means, -means.square().sum(2, keepdim=True)], dim=2)
            start = self.log_sharpness.exp() * nearest
            start = torch.cat([start[..., :-1], start[..., -1:] + ABSENT_LOGIT * (counts == 0)], dim=2)
            outputs = self.amortiser(torch.cat([means, scarcity], dim=2))
        else:
            start, share = self.usual_weights, counts / (1 + counts.sum(1, keepdim=True))
            hidden = self.amortiser[0](torch.cat([means, scarcity, share], dim=2))
            outputs = self.amortiser[1:](hidden + self.class_codes)
        correction, log_variance = outputs.chunk(2, dim=2)
        return MeanField(start + correction, _bounded(log_variance + FIRST_LOG_VARIANCE))

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = self.features_of(episodes, noise)
        q, features = self.posterior(support, self.problem.classes), _with_ones(query.x)
        predictive = Categoricals.of_samples(self._training_logits(q, features, noise))
        return _query_loss(predictive, query, self.method.joint)

    def _training_logits(self, q: MeanField, features: Tensor, noise: Noise) -> Tensor:
        leading = len(features), self._training_samples
        if self.method.joint is not False:
            standard = noise.normal((*leading, *q.mean.shape[1:]), features)
            return features[:, None] @ MeanField(*(part[:, None] for part in q)).sample(standard).mT
        # Sampling logits gives each query the same distribution as sampling weights, for far less.
        mean, variance = (features @ q.mean.mT)[:, None], (features.square() @ q.variance.mT)[:, None]
        return torch.addcmul(mean, variance.sqrt(), noise.normal((*leading, *mean.shape[2:]), mean))

    def adapt(self, examples: Rows, context: Context) -> State:
        features, statistics = embedded(self.features, examples)
        q = self.posterior(features, context.classes if self.problem.new_classes else self.problem.classes)
        tasks, classes, size = q.mean.shape
        standard = Noise(context.run.seed).normal((tasks, classes, self.method.samples, size), q.mean)
        if self.problem.new_classes:
            # Noise is given to classes by the rank of their weights, so that their numbering does not matter.
            rank = q.mean.sum(2).argsort(1).argsort(1)
            standard = standard.take_along_dim(rank[..., None, None], dim=1)
        weights = MeanField(*(part[:, None] for part in q)).sample(standard.transpose(1, 2))
        return {"weights": weights, "statistics": statistics}

    def predict(self, state: State, x: Tensor) -> Predictive:
        features = _with_ones(self.features(x, statistics=state["statistics"]))
        return Categoricals.of_samples(torch.einsum("trf,tscf->tsrc", features, state["weights"]))


class DecoderModel(VERSAModel):
    """Each example is encoded with its target, and the mean encoding gives q over the code."""

    def __init__(self, method: VERSA, problem: Problem, rank: int = 0) -> None:
        super().__init__(method, problem, rank)
        shape = (problem.classes, *problem.target_shape) if problem.classes else problem.target_shape
        width, self._noise_std = method.width, method.noise_std
        self.reader = TargetEncoder(shape, width)
        self.encoder = elu_layers(self.width + self.reader.width, width, width, width)
        self.amortiser = elu_layers(2 * width + 1, width, 2 * width)
        # One layer of the decoder, in two halves, so that neither input is repeated for the other.
        self.from_features = perceptron(self.width, (), width)
        self.from_code = nn.Linear(width, width, bias=False)
        self.writer = TargetDecoder((1 + rank,) if rank else shape, width)
        if not (problem.classes or method.noise_std):
            self.log_noise = nn.Parameter(torch.zeros(noise_shape(problem)))
        self.floats_per_row += max(method.samples, self._training_samples) * self.writer.floats_per_row
        self._let_targets_through()
        self.to(problem.dtype)

    @torch.no_grad()
    def _let_targets_through(self) -> None:
        """Start with a code that depends on the examples' targets more than on chance.

        PyTorch's initial weights shrink a signal at each layer, and a target is one input among many. Where
        tasks differ in both directions, training would stay at a code that ignores the examples.
        """
        layers = [each for each in (*self.encoder, *self.amortiser) if isinstance(each, nn.Linear)]
        nn.init.kaiming_uniform_(layers[0].weight[:, self.width :], nonlinearity="linear")
        for layer in layers[1:]:
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        layers[-1].weight.chunk(2)[1].zero_()  # every task starts with the same variance

    def posterior(self, examples: Rows) -> MeanField:
        """The Gaussian over the code, (tasks, 1, width)."""
        y = examples.y
        if self.problem.classes:
            index = torch.arange(self.problem.classes, device=y.device)
            y = (y[..., None] == index).to(examples.x.dtype).movedim(-1, 2)
        encodings = self.encoder(torch.cat([examples.x, self.reader(y)], dim=2))
        mask = examples.mask[:, None].to(encodings.dtype)
        count = mask.sum(2, keepdim=True)
        average, scarcity = mask @ encodings / count.clamp(min=1), 1 / (1 + count)
        # A posterior shrinks the average of few examples. The product is given, as it is slow to learn.
        pooled = torch.cat([average, average * scarcity, scarcity], dim=2)
        mean, log_variance = self.amortiser(pooled).chunk(2, dim=2)
        return MeanField(mean, _bounded(log_variance + FIRST_CODE_LOG_VARIANCE))

    def _codes(self, examples: Rows, noise: Noise, count: int) -> Tensor:
        q = self.posterior(examples)
        return q.sample(noise.normal((len(q.mean), count, q.mean.shape[2]), q.mean))

    def _outputs(self, codes: Tensor, features: Tensor) -> Tensor:
        hidden = self.from_features(features)[:, None] + self.from_code(codes)[:, :, None]
        return self.writer(nn.functional.elu(hidden))

    def _noise_variance(self, like: Tensor) -> Tensor:
        return like.new_tensor(self._noise_std**2) if self._noise_std else _bounded(self.log_noise).exp()

    def _decoded(self, codes: Tensor, features: Tensor) -> Predictive:
        outputs = self._outputs(codes, features)
        if self.problem.classes:
            return Categoricals.of_samples(outputs.movedim(3, -1))
        return Gaussians.of_samples(outputs, self._noise_variance(outputs))

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = self.features_of(episodes, noise)
        predictive = self._decoded(self._codes(support, noise, self._training_samples), query.x)
        return _query_loss(predictive, query, self.method.joint)

    def adapt(self, examples: Rows, context: Context) -> State:
        features, statistics = embedded(self.features, examples)
        return {
            "codes": self._codes(features, Noise(context.run.seed), self.method.samples),
            "statistics": statistics,
        }

    def predict(self, state: State, x: Tensor) -> Predictive:
        return self._decoded(state["codes"], self.features(x, statistics=state["statistics"]))


class ExactDecoderModel(DecoderModel):
    """The code picks the features of a Bayesian linear regression, which the examples then solve."""

    def _heads(self, codes: Tensor, features: Tensor) -> LowRankGaussians:
        outputs = self._outputs(codes, features)
        return LowRankGaussians.of_samples(outputs, self._noise_variance(outputs))

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = self.features_of(episodes, noise)
        codes = self._codes(support, noise, self._training_samples)
        seen, asked = self._heads(codes, torch.cat([support.x, query.x], dim=1)).split(support.x.shape[1])
        heads = asked.under(seen.solved(support).evenly())
        return _query_loss(heads.marginals(), query, self.method.joint, heads.joint_log_prob)

    def adapt(self, examples: Rows, context: Context) -> State:
        state = super().adapt(examples, context)
        heads = self._heads(state["codes"], self.features(examples.x, statistics=state["statistics"]))
        return state | heads.solved(examples).evenly()._asdict()

    def _at(self, state: State, x: Tensor) -> LowRankGaussians:
        heads = self._heads(state["codes"], self.features(x, statistics=state["statistics"]))
        return heads.under(HeadWeights.of(state))

    def predict(self, state: State, x: Tensor) -> Predictive:
        return self._at(state, x).marginals()

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        return self._at(state, x[None]).draw(count, torch_generator(seed, Stream.DRAWS))


def _with_ones(features: Tensor) -> Tensor:
    return nn.functional.pad(features, (0, 1), value=1)


def _bounded(log_variance: Tensor) -> Tensor:
    """Examples far outside the training range must not overflow a variance."""
    return log_variance.clamp(*_LOG_VARIANCE_LIMITS)
