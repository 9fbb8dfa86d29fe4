"""A sparse Gaussian process that learns batch by batch (Bui, Nguyen and Turner 2017).

Each batch moves the inducing inputs, the kernel and the noise by L-BFGS on the streaming bound, plus a
weak prior that settles tiny batches. Predictions then integrate over the scales, which `scale_posterior`
does about those values. The mathematics is in `sparse_gp`, always in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from torch import Tensor

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.randomness import Stream, shuffled_cycle, torch_generator
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.base import Context, Method, Model, State, Traits
from fewbayes.methods.gp.kernels import StationaryKernel
from fewbayes.methods.gp.scale_posterior import scale_points
from fewbayes.methods.gp.sparse_gp import (
    JITTER,
    Gathered,
    Summary,
    absorbed,
    exact_evidence,
    gathered,
    spread_out,
)
from fewbayes.methods.one_task import ordered_rows
from fewbayes.methods.settings import one_of, within

# These budgets bound the time and memory of a batch.
_FIRST_STEPS, _LATER_STEPS = 60, 20  # of L-BFGS; later batches start near their optimum
_ROWS_AT_ONCE = 8192  # Of a larger batch, a random part sets the kernel, and then all rows are absorbed.

# These priors are judgements, and are weak enough to matter only for tiny batches.
_LOG_NOISE_SHARE = -1  # The noise's variance is centred on e⁻¹ of the target's.
# At the typical length scale, rows are correlated by about ½, and so show half of the signal's variance.
_LOG_SIGNAL_SHARE = math.log(2)
_KERNEL_LOG_WIDTH, _NOISE_LOG_WIDTH = 1.5, 2.5
_LOG_RANGE = 13.0  # A log setting stays this near its prior's centre, so that the factorisations hold.
_NOISE_MEMORY = 2000  # The noise's last value counts as at most so many rows, so that it can still change.


@dataclass(frozen=True, kw_only=True)
class StreamingGP(Method):
    """Gaussian process regression that keeps a summary of fixed size in place of the rows.

    Values that you give are held fixed, in standard deviations of the first batch's columns and target,
    or in their own units with `standardise=False`.

    Attributes:
        inducing: The most inducing points. Up to that many distinct rows, the process is exact.
        kernel: "matern52", "matern32" (rougher functions) or "rbf" (smoother).
        length_scale: One for all columns. By default each column learns its own.
        signal: Prior standard deviation of the function. By default it is learnt.
        noise: Standard deviation of the target about the function. By default it is learnt.
        integrate: Predictions average over the posterior of the noise, the signal and a common factor on the
            length scales. False gives the paper's form, which takes their best values as known.
    """

    name = "streaming-gp"
    _traits = Traits(
        kinds=("regression",),
        learns_prior=False,
        stated_prior=True,
        sequential=True,
    )

    inducing: int = within(200, 1, 8192)
    kernel: Literal["matern52", "matern32", "rbf"] = one_of("matern52", "matern32", "rbf")
    length_scale: float | None = within(None, 1e-8, 1e8)
    signal: float | None = within(None, 1e-8, 1e8)
    noise: float | None = within(None, 1e-8, 1e8)
    integrate: bool = True

    def _build(self, problem: Problem) -> "StreamingGPModel":
        return StreamingGPModel(self, problem)


class StreamingGPModel(Model):
    """`log_settings` holds each column's length scale, then the signal's variance, then the noise's.

    `factors` (points, 3) are equally likely steps from there, of all length scales and of the two variances.
    """

    def __init__(self, method: StreamingGP, problem: Problem) -> None:
        super().__init__(problem)
        self.method = method

    def adapt(self, examples: Rows, context: Context) -> State:
        x, y = (part.double() for part in ordered_rows(examples))
        stds = torch.cat([x.std(0, correction=0), y.square().mean()[None]])
        logs = torch.where(stds > 1e-12, stds, 1).log()
        log_scales = logs[:-1] + math.log(max(x.shape[1], 1)) / 2
        typical = torch.cat([log_scales, logs[-1:] + _LOG_SIGNAL_SHARE, logs[-1:] + _LOG_NOISE_SHARE])
        centre = torch.where(self._given(x).isnan(), typical, self._given(x))
        zero = x.new_zeros(())
        state = {"centre": centre, "log_settings": centre, "rows": zero.long(), "log_evidence": zero}
        return self.update(state, examples, context)

    def update(self, state: State, examples: Rows, context: Context) -> State:
        x, y = (part.double() for part in ordered_rows(examples))
        if not len(x):
            return state
        if len(x) > _ROWS_AT_ONCE:
            order = torch.randperm(len(x), generator=torch_generator(context.run.seed, Stream.SPLIT))
            x, y = x[order], y[order]
        batches = list(zip(x.split(_ROWS_AT_ONCE), y.split(_ROWS_AT_ONCE), strict=True))
        summary, evidence = _summary(state), state["log_evidence"]
        steps = context.run.steps
        if steps is None:
            # A batch that outnumbers the rows so far may call for quite other settings.
            steps = _FIRST_STEPS if len(x) > state["rows"] else _LATER_STEPS
        log_settings, inducing = self._optimised(state, *batches[0], steps)
        for batch in batches:
            old = summary
            summary, bound = absorbed(old, *self._settings(log_settings), inducing, *batch)
            evidence = evidence + bound
        assert summary is not None
        learnt = {"log_settings": log_settings, "rows": state["rows"] + len(x), "log_evidence": evidence}
        state = state | learnt | prefixed("summary", summary._asdict())
        factors = self._factors(state, old, *batches[-1]) if self.method.integrate else x.new_zeros(1, 3)
        return state | {"factors": factors}

    def _factors(self, state: State, old: Summary | None, x: Tensor, y: Tensor) -> Tensor:
        """Points of the scales' posterior, for a `state` that has just taken in these rows after `old`."""
        (kernel, noise), count = self._settings(state["log_settings"]), int(state["rows"])
        # The earlier rows are gone, and are taken to fit as well as their noise says.
        squares = y @ y / noise + (0 if old is None else count - len(y) + old.explained)
        is_free, offsets = self._given(x).isnan(), state["log_settings"] - state["centre"]

        def rows_under(log_length: Tensor) -> Gathered:
            return gathered(old, _stretched(kernel, log_length), noise, state["summary.inducing"], x, y)

        def log_prior(logs: Tensor) -> tuple[Tensor, Tensor]:
            moved = offsets[:, None] + logs
            each = -_prior_precision(offsets)[:, None] * moved.square() / 2
            each = each.where(is_free[:, None] | (logs == 0), -torch.inf)
            of_variances = each[-2, :, None] + each[-1]
            if self.method._scales_target:
                # Centring put the rows' mean at 0, which is no sign of a small variance. So its density there
                # is divided out, much as in restricted likelihood.
                of_variances += (logs.exp()[:, None] * kernel.variance + logs.exp() * noise / count).log() / 2
            return each[:-2].sum(0), of_variances

        return scale_points(rows_under, count, squares, log_prior)

    def _optimised(self, state: State, x: Tensor, y: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        old, first, most = _summary(state), state["log_settings"], self.method.inducing
        kernel, noise = self._settings(first)
        start = torch.cat([x] if old is None else [old.inducing, x])
        start = start.unique(dim=0) if x.shape[1] else start[:1]
        moves = len(start) > most
        if moves:
            starts = [spread_out(kernel, start, most)]
            starts += [old.inducing] if old is not None and len(old.inducing) == most else []
            start = max(starts, key=lambda each: float(absorbed(old, kernel, noise, each, x, y)[1]))
        centre, precision = self._prior(state)

        def unpacked(vector: Tensor) -> tuple[Tensor, Tensor]:
            shifts = vector[len(first) :]
            return vector[: len(first)], start + shifts.view_as(start) * kernel.scales if moves else start

        def cost(vector: Tensor) -> Tensor:
            logs, inducing = unpacked(vector)
            if old is None and len(x) <= most:
                bound = exact_evidence(*self._settings(logs), x, y)
            else:
                bound = absorbed(old, *self._settings(logs), inducing, x, y)[1]
            return precision @ (logs - centre).square() / 2 - bound

        shifts = start.new_zeros(start.numel() if moves else 0)
        reach = torch.cat([self._given(x).isnan() * _LOG_RANGE, shifts + torch.inf])
        middle = torch.cat([state["centre"], shifts])
        return unpacked(_lowest(cost, torch.cat([first, shifts]), middle - reach, middle + reach, steps))

    def _prior(self, state: State) -> tuple[Tensor, Tensor]:
        """The centre and the precision of the log settings.

        The summary holds evidence about the kernel, but none about the noise. So the noise is centred on its
        last value. A row's Fisher information is ½, of which half counts, as it also fitted the function.
        """
        centre = torch.cat([state["centre"][:-1], state["log_settings"][-1:]])
        precision = _prior_precision(centre)
        precision[-1] += state["rows"].clamp(max=_NOISE_MEMORY) / 4
        return centre, precision

    def _given(self, x: Tensor) -> Tensor:
        """The log settings that are held fixed; NaN for the others."""
        method = self.method
        variances = [(std or math.nan) ** 2 for std in (method.signal, method.noise)]
        return x.new_tensor([method.length_scale or math.nan] * x.shape[1] + variances).log()

    def _settings(self, logs: Tensor) -> tuple[StationaryKernel, Tensor]:
        """The kernel, and the variance of the noise: at least enough to keep the factorisations sound."""
        values = logs.exp()
        return StationaryKernel(self.method.kernel, values[:-2], values[-2]), values[-1].maximum(
            JITTER * values[-2]
        )

    def scales(self, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """Equally likely length scales (points, columns), and variances (points,) of the signal and noise."""
        (kernel, noise), factors = self._settings(state["log_settings"]), state["factors"].exp()
        return kernel.scales * factors[:, :1], kernel.variance * factors[:, 1], noise * factors[:, 2]

    def _stretched_rows(self, state: State, log_length: Tensor) -> tuple[StationaryKernel, Gathered]:
        """The kernel with this log factor on its length scales, and all rows so far under it."""
        (kernel, noise), summary = self._settings(state["log_settings"]), Summary(**under("summary", state))
        if not log_length:  # carrying rows over to another kernel loses a little to the jitter
            return kernel, Gathered.of(summary)
        kernel, none = _stretched(kernel, log_length), (summary.inducing[:0], summary.shift[:0])
        return kernel, gathered(summary, kernel, noise, summary.inducing, *none)

    def predict(self, state: State, x: Tensor) -> Gaussians:
        points, counts = state["factors"].unique(dim=0, return_counts=True)  # sorted by length scale
        moments = []
        for log_length in points[:, 0].unique():
            kernel, rows = self._stretched_rows(state, log_length)
            moments.append(
                rows.moments(kernel, x[0].double(), *points[points[:, 0] == log_length, 1:].exp().T)
            )
        means, latent = (torch.cat(parts).to(x.dtype)[None] for parts in zip(*moments, strict=True))
        noise = self._settings(state["log_settings"])[1] * points[:, 2:].exp()
        log_weights = counts.to(x.dtype).log().log_softmax(0)[None]
        return Gaussians(log_weights, means, latent, noise.to(x.dtype).expand_as(means))

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        factors, generator = state["factors"], torch_generator(seed, Stream.DRAWS)
        points, picks = factors[shuffled_cycle(len(factors), count, seed)].unique(dim=0, return_inverse=True)
        drawn = x.new_empty(count, len(x))
        for place, (log_length, log_signal, log_noise) in enumerate(points):
            kernel, rows = self._stretched_rows(state, log_length)
            kernel, own = kernel._replace(variance=kernel.variance * log_signal.exp()), picks == place
            summary = rows.scaled(log_signal.exp(), log_noise.exp()).summary()
            drawn[own] = summary.functions(kernel, x.double(), int(own.sum()), generator).to(x.dtype)
        return drawn

    def log_evidence(self, state: State) -> Tensor:
        return state["log_evidence"]


def _summary(state: State) -> Summary | None:
    return Summary(**under("summary", state)) if state["rows"] else None


def _stretched(kernel: StationaryKernel, log_length: Tensor) -> StationaryKernel:
    return kernel._replace(scales=kernel.scales * log_length.exp())


def _prior_precision(log_settings: Tensor) -> Tensor:
    precision = torch.full_like(log_settings, 1 / _KERNEL_LOG_WIDTH**2)
    precision[-1] = 1 / _NOISE_LOG_WIDTH**2
    return precision


def _lowest(cost: Callable[[Tensor], Tensor], start: Tensor, low: Tensor, high: Tensor, steps: int) -> Tensor:
    """The lowest point that `steps` steps of L-BFGS find within the limits."""
    if not steps or torch.equal(low, high):
        return start
    with torch.no_grad():
        first = float(cost(start))

    def value_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        vector = start.new_tensor(point).requires_grad_()
        try:
            with torch.enable_grad():
                value = cost(vector) - first
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            return 1e6, np.zeros_like(point)  # A huge cost makes the line search step back.
        return float(value.detach()), torch.autograd.grad(value, vector)[0].cpu().numpy()

    optimum = minimize(
        value_and_gradient,
        start.cpu().numpy(),
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(low.cpu().numpy(), high.cpu().numpy()),
        options={"maxiter": steps, "ftol": 1e-5},
    )
    return start.new_tensor(optimum.x)
