"""A layer of sinusoidal units beside a network, which makes its prior over functions vary between the rows.

A trained ReLU network crosses a gap in the rows in nearly a straight line, whatever its start or its mask. So
the model is y = network(x) + w·φ(x) + noise, with w ~ N(0, I) and φ the random Fourier features of a Matérn
kernel (Rahimi and Recht 2007). That is a Gaussian process with the network as its mean. The network is
trained first, and given any one network, w has an exact Gaussian posterior. No row is kept.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from scipy.special import gammaincinv
from torch import Tensor
from torch.linalg import solve_triangular

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.methods.base import Context, State
from fewbayes.methods.gp.streaming import StreamingGP
from fewbayes.methods.one_task import OneTaskNetwork

_SMOOTHNESS = 2.5  # the kernel's ν, as in `StreamingGP`
# Between the rows, the network and the function are two independent guesses, and their difference has twice
# the variance of either. The benchmark gaps.py bears this out.
_DIFFERENCE = 2
# Budgets: of a file's size, which has the square of twice this number, of time, and of memory.
_FREQUENCIES = 128
_MOST_ROWS_FOR_SCALES = 512
_ROWS_AT_ONCE = 4096


def has_waves(method: OneTaskNetwork, wanted: bool | None, problem: Problem) -> bool:
    """Unless asked, a user's own network and a linear model are left as they are."""
    suits = problem.kind == "regression" and len(problem.input_shape) == 1 and not problem.target_shape
    return suits and (method.network is None and method.hidden != () if wanted is None else wanted)


class Waves(NamedTuple):
    """The Gaussian over w for each sample of each member. Members that saw the same rows share `root`."""

    frequencies: Tensor  # (columns, frequencies)
    amplitudes: Tensor  # (frequencies,)
    noise: Tensor  # (), a variance
    root: Tensor  # (members or 1, units, units), the Cholesky factor of the precision
    weights: Tensor  # (members, samples, units), the means

    @classmethod
    def prior(cls, problem: Problem, x: Tensor, y: Tensor, context: Context, noise: float | None) -> "Waves":
        """Each frequency takes its scales from the posterior of a Gaussian process on these rows.

        The targets show those scales. What a network leaves of them does not, as it can fit any rows.
        """
        every = torch.linspace(0, len(x) - 1, min(len(x), _MOST_ROWS_FOR_SCALES), dtype=torch.float64).long()
        model = StreamingGP(inducing=_MOST_ROWS_FOR_SCALES, noise=noise, standardise=False)._build(problem)
        state = model.adapt(Rows.of_one_task(x[every], y[every]), Context(replace(context.run, steps=None)))
        lengths, signals, noises = (part.cpu() for part in model.scales(state))
        generator = torch_generator(context.run.seed, Stream.POSTERIOR)
        point = torch.randperm(_FREQUENCIES, generator=generator) % len(signals)
        frequencies, shares = _spectrum(x.shape[1], generator)
        root = torch.eye(2 * _FREQUENCIES).to(x)[None]
        frequencies, amplitudes = (
            frequencies / lengths[point].T,
            (_DIFFERENCE * shares * signals[point]).sqrt(),
        )
        variance = noises.log().mean().exp()
        return cls(frequencies.to(x), amplitudes.to(x), variance.to(x), root, torch.zeros_like(root[:, :1]))

    @classmethod
    def of(cls, state: State) -> "Waves | None":
        return cls(**parts) if (parts := under("waves", state)) else None

    def stored(self) -> State:
        return prefixed("waves", self._asdict())

    def conditioned(self, x: Tensor, errors: Tensor) -> "Waves":
        """After further rows (members or 1, rows, columns), with the `errors` (members, samples, rows) left.

        Those are the targets less the network's outputs, and less these waves' `means`.
        """
        root, noise = self.root.double(), self.noise.double()
        precision, pull = root @ root.mT, torch.zeros(())
        for rows, part in zip(x.split(_ROWS_AT_ONCE, 1), errors.split(_ROWS_AT_ONCE, 2), strict=True):
            features = self._features(rows).double()
            precision, pull = (
                precision + features.mT @ features / noise,
                pull + part.double() @ features / noise,
            )
        root = torch.linalg.cholesky(precision)
        weights = self.weights + torch.cholesky_solve(pull.mT, root).mT
        return self._replace(root=root.to(x).contiguous(), weights=weights.to(x).contiguous())

    def means(self, x: Tensor) -> Tensor:
        """(members, samples, rows), at rows (members or 1, rows, columns)."""
        return torch.cat([self.weights @ self._features(rows).mT for rows in x.split(_ROWS_AT_ONCE, 1)], 2)

    def variances(self, x: Tensor) -> Tensor:
        """(members or 1, 1, rows)."""
        return self._whitened(x).square().sum(1, keepdim=True)

    def deviations(self, x: Tensor, count: int, seed: int) -> Tensor:
        """Whole functions (count, rows) less their mean, at rows (rows, columns)."""
        # Places from 0 up belong to the network's own weights, and it cannot have as many as this.
        generator = torch_generator(seed, Stream.DRAWS, 2**31)
        normals = torch.randn(count, self.root.shape[1], generator=generator, dtype=x.dtype)
        return normals.to(x) @ self._whitened(x[None])[0]

    def _whitened(self, x: Tensor) -> Tensor:
        return solve_triangular(self.root, self._features(x).mT, upper=False)

    def _features(self, x: Tensor) -> Tensor:
        angles = x @ self.frequencies
        return torch.cat([self.amplitudes * angles.cos(), self.amplitudes * angles.sin()], -1)


def _spectrum(columns: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Frequencies (columns, frequencies) of the Matérn kernel, and each one's share of its variance.

    They are Student-t: normals over the root of a Gamma(ν, ν). Precise rows leave only high frequencies
    in doubt, and plain draws would have none. So the Gamma's quantiles are taken at cubes, and weighed back.
    """
    even = (torch.arange(_FREQUENCIES, dtype=torch.float64) + 0.5) / _FREQUENCIES
    gammas = torch.from_numpy(gammaincinv(_SMOOTHNESS, even.numpy() ** 3) / _SMOOTHNESS)
    normals = torch.randn(columns, _FREQUENCIES, generator=generator, dtype=torch.float64)
    return normals / gammas.sqrt(), even.square() / even.square().sum()
