"""A scorer of classes, between a linear map of the inputs and a calibration of its scores.

With base classes, the scores' weights are learnt from episodes of classes held out from the prior.
Without them, default weights are refined by cross-validation on the examples themselves.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.episodes import Pool, Tasks
from fewbayes.core.feedback import note
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.inference.calibration import Trial
from fewbayes.inference.calibration.class_probabilities import (
    TERMS,
    ClassScores,
    expected_inverse_temperature,
    fit_inverse_temperature,
    shape_terms,
)
from fewbayes.inference.calibration.novelty import (
    cautious_quantiles,
    normal_quantiles,
    pooled_quantiles,
    revised_quantiles,
)
from fewbayes.likelihoods.base import equal_weights
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.methods.base import Context, Earlier, Model, State
from fewbayes.methods.new_classes.base_classes import BaseClasses, ClassCounts
from fewbayes.methods.new_classes.example_folds import example_folds
from fewbayes.methods.new_classes.names import gain_from_names, informative
from fewbayes.methods.new_classes.scorer import UNCALIBRATED, ClassScorer
from fewbayes.methods.new_classes.shares import log_shares
from fewbayes.methods.new_classes.sinkhorn import draws_with_mean
from fewbayes.training.run import Run

MOST_AXES = 1024  # a budget of time: a learnt prior keeps only this many principal axes of wider inputs
_FEWEST_EMBEDDING_FEATURES = 64  # a narrower array is taken for measurements, whose lengths matter
_SHOTS_BEYOND_TESTED = 1.5  # a calibration is trusted up to this multiple of the most shots that it saw
# Budgets of memory.
_EXAMPLES_AT_ONCE = 512
_FLOATS_AT_ONCE = 8_000_000
_DEFAULT_LIMITS = (20.0, 20.0)  # the most ways and shots that the default weights were chosen for


class ClassScoringModel(Model):
    learnt: Tensor
    unit_length: Tensor
    centre: Tensor
    transform: Tensor
    class_weights: Tensor
    novelty_weights: Tensor
    typical: Tensor  # (TERMS, LEVELS); quantiles of novelty's log odds, linear in the shape's terms
    tested: Tensor  # the most ways and shots of the held-out episodes; 0 if there were none
    option = 0.0  # of the prior, once `learn` has chosen it
    remembers = True

    def __init__(
        self,
        problem: Problem,
        scorer: ClassScorer,
        learner: Callable[["ClassScoringModel", Pool, Run, BaseClasses | None], list[Trial]],
        unit_length: bool | None,
        samples: int,
        equal_shares: bool,
    ) -> None:
        super().__init__(problem)
        self.scorer, self._learner, self._samples = scorer, learner, samples
        self._equal_shares = equal_shares or not scorer.calibrate
        width = problem.input_shape[0]
        self.axes = min(width, MOST_AXES)
        embedded = problem.source in ("text", "image")
        wide = problem.source == "array" and width >= _FEWEST_EMBEDDING_FEATURES
        self.lengths_to_try = [embedded or wide] if unit_length is None else [unit_length]
        if wide and unit_length is None:
            self.lengths_to_try.append(False)

        def padded(rows: tuple[tuple[float, ...], ...]) -> Tensor:
            return nn.functional.pad(torch.tensor(rows, dtype=problem.dtype), (0, 0, 0, TERMS - len(rows)))

        defaults = scorer.default_weights if scorer.calibrate else UNCALIBRATED
        typical = padded(defaults.typical)
        buffers = {
            "learnt": torch.tensor(False),
            "unit_length": torch.tensor(self.lengths_to_try[0]),
            "centre": typical.new_zeros(width),
            "transform": typical.new_zeros(width, self.axes),
            "class_weights": padded(defaults.classes),
            "novelty_weights": padded(defaults.novelty),
            "typical": typical[:, :1] + typical[:, 1:] * normal_quantiles(typical),
            "tested": typical.new_zeros(2),
            **{name: typical.new_zeros(self.axes) for name in scorer.prior_names},
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        assert isinstance(tasks, Pool)
        return self._learner(self, tasks, run, None)

    def remember(self, tasks: Tasks, count: int, run: Run, earlier: Earlier | None) -> State:
        assert isinstance(tasks, Pool)
        counts = ClassCounts.of(torch.from_numpy(tasks.sizes))
        if earlier:
            counts = counts.plus(BaseClasses.restored(earlier.memory.tensors).counts)
        return BaseClasses(counts, self.option).stored()

    def learn_more(self, earlier: Earlier, tasks: Tasks, count: int, run: Run) -> list[Trial]:
        assert isinstance(tasks, Pool)
        self.start_from(earlier.model)
        return self._learner(self, tasks, run, BaseClasses.restored(earlier.memory.tensors))

    def scaled(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=-1) if self.unit_length else x

    def features(self, x: Tensor) -> Tensor:
        return (self.scaled(x) - self.centre) @ self.transform if self.learnt else self.scaled(x)

    @staticmethod
    def members(examples: Rows, classes: int) -> Tensor:
        """One-hot (tasks, rows, classes), and 0 for padding."""
        is_member = examples.y[..., None] == torch.arange(classes, device=examples.y.device)
        return (is_member & examples.mask[..., None]).to(examples.x)

    def conditioned(self, features: Tensor, members: Tensor) -> State:
        prior = {name: self.get_buffer(name) for name in self.scorer.prior_names} if self.learnt else None
        return {**self.scorer.condition(prior, features, members), "counts": members.sum(1)}

    def scores(self, state: State, features: Tensor) -> ClassScores:
        return ClassScores(self.scorer.scores(state, features), state["counts"], self._terms(state["counts"]))

    def _terms(self, counts: Tensor) -> Tensor:
        return shape_terms(counts, self.tested if self.tested.all() else counts.new_tensor(_DEFAULT_LIMITS))

    def adapt(self, examples: Rows, context: Context) -> State:
        x, members = examples.x, self.members(examples, context.classes)
        real = members  # without the names
        if context.names is not None:
            names, used = self._supported_names(context.names.to(x), x, members)
            x, members = torch.cat([x, names], 1), torch.cat([members, used.diag_embed()], 1)
            real = nn.functional.pad(real, (0, 0, 0, context.classes))
        features = self.features(x)
        # Sorting the examples by their values makes the folds independent of the order that they came in.
        probe = torch.arange(1, features.shape[2] + 1).to(features).sin()
        order = (features * probe).sum(2).masked_fill(~members.any(2), torch.inf).argsort(dim=1, stable=True)
        features, members, real = (
            each.take_along_dim(order[..., None], 1) for each in (features, members, real)
        )
        state = {**self.conditioned(features, members), "names": (members - real).sum(1)}
        factor, typical = zip(*map(self._refined, features, members, real), strict=True)
        seed = torch.tensor([context.run.seed] * len(features), device=features.device)
        return {**state, "sharpness": torch.stack(factor), "typical": torch.stack(typical), "seed": seed}

    def _supported_names(self, names: Tensor, x: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        """Names as rows (tasks, classes, width), and which of them to use. A row of zeros means no name.

        Inputs may have further columns beside the text. In those, a name takes its class's mean.
        """
        named, counts, width = names.any(1), members.sum(1), names.shape[1]

        def text_alone(rows: Tensor) -> Tensor:
            return self.features(nn.functional.pad(rows[..., :width], (0, x.shape[2] - width)))

        alone = self.conditioned(text_alone(names[None]), named.to(x).diag()[None])
        logits = self.scores(alone, text_alone(x).flatten(0, 1)[None]).logits(self.class_weights)
        used = (informative(logits.view_as(members), members, named) > 0.5) | (named & (counts == 0))
        columns = members.mT @ x[..., width:] / counts.clamp(min=1)[..., None]
        return torch.cat([names.expand(len(x), -1, -1), columns], 2), used.to(x)

    def _refined(self, features: Tensor, members: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """One task's inverse temperature, and the quantiles of its own classes' novelty."""
        counts = real.sum(0)
        factor = counts.new_ones(())
        if not (present := members.any(0)).any():
            return factor, self.typical[0]
        each_class = self._terms(members.sum(0)[None])[0, present] @ self.typical
        typical = pooled_quantiles(each_class)
        if self.scorer.calibrate and self.unit_length and not self.learnt:
            one_of_each = features[(members + real).argmax(0)[present]]
            factor = expected_inverse_temperature(one_of_each) ** members.sum(0)[present].rsqrt().mean()
            factor = factor * gain_from_names(members.sum(0)[present], counts[present])
        is_tested = counts[present].clamp(min=1).log().mean() <= (_SHOTS_BEYOND_TESTED * self.tested[1]).log()
        if is_tested or counts.max() < 2:
            return factor, typical
        rows, held = example_folds(real)
        kept = members.repeat(len(rows), 1, 1)
        kept[held.nonzero()[:, 0], rows[held]] = 0
        scores = self.scores(self.conditioned(features.expand(len(rows), -1, -1), kept), features[rows])
        truth = members.argmax(1)[rows]
        if self.scorer.calibrate:
            logits = factor * scores.logits(self.class_weights)
            factor = factor * fit_inverse_temperature(logits[held], truth[held], counts)
        # A held-out row's class had one example fewer, so only its difference from the usual is kept.
        usual = (scores.terms @ self.typical.mean(1)).gather(1, truth)
        observed = (scores.novelty(self.novelty_weights) - usual)[held] + typical.mean()
        return factor, revised_quantiles(each_class, counts[present], observed)

    def _draws(
        self, state: State, x: Tensor, count: int, generator: torch.Generator
    ) -> tuple[Tensor, ClassScores]:
        features = self.features(x)
        scores = self.scores(state, features)
        deviations = self.scorer.deviations(state, features, count, generator)
        logits = scores.logits(self.class_weights) * state["sharpness"][:, None, None]
        if not self._equal_shares:
            logits = logits + log_shares(_examples_of_each(state))[:, None]
        if self.scorer.averages_draws:
            return (logits[:, None] + deviations).log_softmax(3), scores
        return draws_with_mean(logits.log_softmax(2), deviations), scores

    def predict(self, state: State, x: Tensor) -> Categoricals:
        generator = torch_generator(int(state["seed"][0]), Stream.POSTERIOR)
        log_probs, scores = self._draws(state, x, self._samples, generator)
        novelty = scores.novelty(self.novelty_weights).sigmoid()
        return Categoricals(equal_weights(log_probs), log_probs, novelty)

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        generator = torch_generator(seed, Stream.DRAWS)
        return self._draws(state, x[None], max(count, self._samples), generator)[0][0, :count]

    def typical_novelty(self, state: State) -> Tensor:
        typical, examples = state["typical"][0], _examples_of_each(state)[0, state["counts"][0] > 0]
        if self.tested.all():
            return typical.sigmoid()
        if (examples > 1).to(examples).mean() < 0.5:
            note(
                "Most classes have one example or none, so nothing shows how far their rows scatter. "
                "'None of these' therefore errs towards fewer alarms, and misses more rows of other classes. "
                "Give each class two examples or more, or fit a prior on other classes."
            )
        return cautious_quantiles(typical, examples).sigmoid()

    def tasks_at_once(self, examples: int) -> int:
        return max(1, _EXAMPLES_AT_ONCE // max(examples, 16))

    def rows_at_once(self, state: State) -> int:
        kept = state["examples"].shape[1] if "examples" in state else 0
        per_row = max(2 * self._samples * state["counts"].shape[1], kept, 1)
        return min(4096, max(16, _FLOATS_AT_ONCE // per_row))


def _examples_of_each(state: State) -> Tensor:
    """(tasks, classes); the real examples, without the names that stand in for some."""
    return state["counts"] - state.get("names", 0)
