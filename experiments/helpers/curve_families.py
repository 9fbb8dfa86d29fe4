"""Families of curves with a few parameters, whose exact posterior is a sum over a fine sample of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import norm, qmc

from experiments.helpers.class_tasks import Rows

SHOTS, QUERIES = 5, 20
_LOG2_CANDIDATES = 16


@dataclass(frozen=True)
class CurveFamily:
    """`shape` takes x (rows,), then parameters (curves, 1) that are uniform on [0, 1]. x is uniform on ±5."""

    shape: Callable[..., np.ndarray]
    parameters: int
    noise: float

    def curves(self, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.shape(x[:, 0], *parameters.T[..., None])

    def task(self, rng: np.random.Generator, rows: int = SHOTS + QUERIES) -> Rows:
        x = rng.uniform(-5, 5, (rows, 1))
        return x, self.curves(rng.random((1, self.parameters)), x)[0] + rng.normal(0, self.noise, rows)

    def tasks(self, seed: int, count: int) -> list[tuple[Rows, Rows]]:
        """Each is its examples and its queries."""
        rng = np.random.default_rng(seed)
        drawn = (self.task(rng) for _ in range(count))
        return [((x[:SHOTS], y[:SHOTS]), (x[SHOTS:], y[SHOTS:])) for x, y in drawn]

    @cached_property
    def candidates(self) -> np.ndarray:
        return qmc.Sobol(self.parameters, seed=0).random_base2(_LOG2_CANDIDATES)


class Exact:
    def __init__(self, family: CurveFamily, examples: Rows) -> None:
        errors = (family.curves(family.candidates, examples[0]) - examples[1]) / family.noise
        weights = softmax(-0.5 * (errors**2).sum(1))
        likely = weights > 1e-9
        self._family, self._parameters = family, family.candidates[likely]
        self._weights = weights[likely] / weights[likely].sum()

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        each = norm.logpdf(y, self._family.curves(self._parameters, x), self._family.noise)
        return logsumexp(each, axis=0, b=self._weights[:, None])

    def noise(self, x: np.ndarray) -> float:
        return self._family.noise

    def draw(self, x: np.ndarray, n: int) -> np.ndarray:
        picked = np.random.default_rng(0).choice(self._parameters, n, p=self._weights)
        return self._family.curves(picked, x)


def _sinusoid_or_line(x, which, first, second):
    line = (6 * first - 3) * x + 6 * second - 3
    return np.where(which < 0.5, line, (0.1 + 4.9 * first) * np.sin(x - np.pi * second))


def _bump(x, place, width, height):
    return (1 + 3 * height) * np.exp(-0.5 * ((x - 8 * place + 4) / (0.7 + 1.3 * width)) ** 2)


def _wave(x, height, frequency, phase):
    return (1 + 2 * height) * np.sin((0.5 + 0.7 * frequency) * x + 2 * np.pi * phase)


def _dose_response(x, middle, steepness, top):
    return (2 + 4 * top) / (1 + np.exp(-(0.5 + 2.5 * steepness) * (x - 6 * middle + 3)))


def _decay_or_kink(x, which, first, second):
    decay = (2 + 4 * first) * np.exp(-(0.1 + 0.6 * second) * (x + 5))
    return np.where(which < 0.5, decay, (0.3 + 0.7 * first) * np.abs(x - 6 * second + 3))


SINUSOID_OR_LINE = CurveFamily(_sinusoid_or_line, 3, 0.3)  # Finn, Xu and Levine 2018
FAMILIES = {
    "sinusoid or line": SINUSOID_OR_LINE,
    "bump": CurveFamily(_bump, 3, 0.2),
    "wave": CurveFamily(_wave, 3, 0.3),
    "dose response": CurveFamily(_dose_response, 3, 0.25),
    "decay or kink": CurveFamily(_decay_or_kink, 3, 0.2),
}
