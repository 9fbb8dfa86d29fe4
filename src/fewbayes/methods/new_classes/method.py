"""The settings that the methods for new classes of vectors share."""

from abc import abstractmethod
from dataclasses import dataclass

from fewbayes.core.batches import Problem
from fewbayes.methods.base import Method, Traits
from fewbayes.methods.new_classes.learning import learn_from_pool
from fewbayes.methods.new_classes.model import ClassScoringModel
from fewbayes.methods.new_classes.scorer import ClassScorer
from fewbayes.methods.settings import one_of, within


@dataclass(frozen=True, kw_only=True)
class ClassScoringMethod(Method):
    """A method that scores each class, and calibrates the scores.

    Attributes:
        unit_length: Whether vectors are scaled to length 1. By default text and image embeddings are, and
            table columns are not; for arrays of 64 features or more, held-out classes decide.
        samples: Draws from the posterior, which carry the epistemic uncertainty.
        equal_shares: Whether all classes are equally common in the rows to come, however many examples each
            has. By default the examples' counts inform the shares, as soon as there are dozens. The
            published forms, with `calibrate=False`, always have equal shares.
    """

    _traits = Traits(
        kinds=("classification",),
        stated_prior=True,
        fixed_classes=False,
        new_classes=True,
        any_ways=True,
        ignores_class_order=True,
        self_calibrating=True,
        class_names=True,
    )

    unit_length: bool | None = one_of(None, True, False)
    samples: int = within(32, 2, 1024)
    equal_shares: bool = False

    @property
    def _scales_inputs(self) -> bool:
        return bool(self.standardise)

    @abstractmethod
    def _scorer(self) -> ClassScorer: ...

    def _build(self, problem: Problem) -> ClassScoringModel:
        return ClassScoringModel(
            problem, self._scorer(), learn_from_pool, self.unit_length, self.samples, self.equal_shares
        )
