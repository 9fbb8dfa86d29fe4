"""Keeping up with the answers: a quick update at once, and a whole refit in the background."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.examples import Examples
from fewbayes.api.fitted import Fitted
from fewbayes.api.posterior import Posterior, condition
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.stages.pipeline import Inputs
from fewbayes.methods.gp.streaming import StreamingGP
from fewbayes.methods.single_task.logistic import WIDE_INTERCEPT, Logistic

Result = TypeVar("Result")


class Background(Generic[Result]):
    """One job at a time, whose result is collected later."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._job: Future[Result] | None = None

    @property
    def is_idle(self) -> bool:
        return self._job is None

    def start(self, job: Callable[[], Result]) -> None:
        """Start the job, unless one is under way or waits to be collected."""
        self._job = self._job or self._worker.submit(job)

    def collect(self) -> Result | None:
        if self._job is None or not self._job.done():
            return None
        job, self._job = self._job, None
        try:
            return job.result()
        except (InputError, RuntimeError) as error:
            note(f"The model could not be refitted, and goes on as it was: {error}")
            return None


def quickly_updated(posterior: Posterior, x: Tensor, labels: NDArray[Any]) -> Posterior | None:
    """The posterior after these rows too, with its hyperparameters fixed; None if it cannot do that."""
    fitted, belief, method = posterior._fitted, posterior._belief, posterior.method
    if fitted.pipeline.target.refuses(labels).any():
        return None  # the ends of a scale were guessed from fewer labels
    if isinstance(method, StreamingGP):
        fitted = replace(fitted, run=replace(fitted.run, steps=0))
    elif (
        isinstance(method, Logistic) and method.prior_precision is None and "prior_precision" in belief.state
    ):
        settled = replace(
            method,
            prior_precision=float(belief.state["prior_precision"]),
            intercept_precision=method.intercept_precision or WIDE_INTERCEPT,
        )
        fitted = Fitted.untrained(settled, fitted.pipeline, fitted.run)
    else:
        return None
    return condition(fitted, belief, Examples(Inputs(x), labels))
