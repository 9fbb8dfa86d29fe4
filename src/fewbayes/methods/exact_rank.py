"""The setting of methods that can solve their last layer exactly: along how many directions they do."""

from fewbayes.core.batches import Problem
from fewbayes.core.errors import InputError
from fewbayes.methods.base import Method

EXACT_RANK = 8  # chosen on the validation tasks of experiments/meta_learning/exact_posteriors.py


def exact_rank(method: Method, asked: int | None, problem: Problem, usual: int = EXACT_RANK) -> int:
    """Only Gaussian noise on one number a row has the closed form."""
    is_possible = not (problem.classes or problem.target_shape or method._likelihood)
    if asked and not is_possible:
        raise InputError(
            f"{type(method).__name__}(exact_rank={asked}) needs one number for each row as the target, "
            "with Gaussian noise; leave exact_rank unset."
        )
    return usual * is_possible if asked is None else asked
