"""A linear last layer, with its weights, their scale and the noise integrated out (Bishop 2006, 3.5).

For H features, y = b + wᵀφ + ε, with ε ~ N(0, σ²), w ~ N(0, s²/H) and a flat prior on b. The scales σ and s
have half-Cauchy priors, and are summed over a grid of σ² and of the ratio ρ = s²/σ².
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fewbayes.inference.antithetic import antithetic_normals
from fewbayes.methods.continual.scales import half_cauchy_log_prior, log_noise_grid

# The median of s, in the target's standard deviations. ReLU units need large weights of opposite signs to
# make a bend. Chosen with the benchmark gaps.py, from --seed 1000.
SIGNAL = 20.0
# The ends of log ρ are where there is no signal, and where float32 features stop resolving it.
LOG_RATIO_LIMITS = (-10.0, 24.0)
_RATIOS = 137  # a quarter apart; log ρ is known to √(2/H) at best
_JITTER = 1e-13  # of a matrix's largest entry: above float64's rounding, summed over 512 entries of a row


@dataclass(frozen=True)
class IntegratedLayer:
    """It computes in float64, and each output has its own scales."""

    target_variance: Tensor  # (outputs,)
    noise: float | None  # σ, if it is known

    def log_joint(self, features: Tensor, y: Tensor, log_ratio: Tensor) -> Tensor:
        """log p(y, log ρ | φ) up to a constant, for `y` (rows, outputs) and `features` (samples, rows, H)."""
        rows, width = features.shape[1:]
        y, ratio = (y - y.mean(0)).double(), log_ratio.exp() / width
        centred = (features - features.mean(1, keepdim=True)).double()
        gram = centred @ centred.mT if rows < width else centred.mT @ centred
        diagonal = 1 + _JITTER * (ratio * gram).amax().detach()
        factor = torch.linalg.cholesky_ex(ratio * gram + diagonal * torch.eye(gram.shape[-1]).to(gram)).L
        solved = torch.linalg.solve_triangular(factor, y if rows < width else centred.mT @ y, upper=False)
        squares = solved.square().sum(1)
        if rows >= width:  # by Woodbury's identity
            squares = y.square().sum(0) - ratio * squares
        log_determinant = 2 * factor.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
        return self._by_noise(rows, squares, log_determinant, log_ratio).logsumexp(-1).sum(1)

    def drawn(
        self, chunks: Iterable[tuple[Tensor, Tensor]], pairs: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Exact draws, given all rows as chunks of features (rows, H) and targets (rows, outputs).

        They are weights (draws, outputs, H), biases and noise variances (draws, outputs), in mirrored pairs.
        """
        outputs, triangle = len(self.target_variance), _triangle(chunks)
        rows, width = round(float(triangle[0, 0]) ** 2), triangle.shape[1] - 1 - outputs
        mean_features, mean_y = (triangle[0, 1:] / triangle[0, 0]).split([width, outputs])
        features, y = triangle[1:, 1:].split([width, outputs], 1)
        left, singular, right = torch.linalg.svd(features, full_matrices=False)
        along = y.T @ left
        outside = (y - left @ along.T).square().sum(0)

        log_ratios = torch.linspace(*LOG_RATIO_LIMITS, _RATIOS, dtype=torch.float64)[:, None]
        gains = 1 + log_ratios.exp() / width * singular.square()
        squares = outside + (1 / gains) @ along.square().T
        log_joint = self._by_noise(rows, squares, gains.log().sum(1, keepdim=True), log_ratios).transpose(
            0, 1
        )
        picked = torch.multinomial(log_joint.flatten(1).softmax(1), pairs, True, generator=generator)
        at_ratio, at_noise = torch.unravel_index(picked.T.repeat_interleave(2, 0), log_joint.shape[1:])
        noise = self._log_noises.T.gather(0, at_noise).exp()

        # A draw from the prior is shrunk along the directions that the rows have seen.
        ratio, gain = log_ratios[at_ratio].exp() / width, gains[at_ratio]
        normals = antithetic_normals(2 * pairs, triangle.new_empty(outputs, width + 1), generator)
        prior = normals[..., 1:] * (ratio * noise[..., None]).sqrt()
        weights = prior + (ratio * singular * along / gain + (gain.rsqrt() - 1) * (prior @ right.T)) @ right
        biases = mean_y - weights @ mean_features + normals[..., 0] * (noise / rows).sqrt()
        return weights, biases, noise

    def _by_noise(self, rows: int, squares: Tensor, log_determinant: Tensor, log_ratio: Tensor) -> Tensor:
        """The log joint (..., outputs, noises), from yᵀK⁻¹y and log |K| for centred y and K = I + ρΦΦᵀ/H."""
        log_noise, log_unit = self._log_noises.to(squares), self.target_variance.to(squares).log()[:, None]
        log_prior = half_cauchy_log_prior(log_noise - log_unit) + half_cauchy_log_prior(
            log_noise - log_unit + log_ratio[..., None], SIGNAL
        )
        fit = squares[..., None] * torch.exp(-log_noise) + (rows - 1) * log_noise
        return log_prior - (log_determinant[..., None] + fit) / 2

    @cached_property
    def _log_noises(self) -> Tensor:
        """The grid of log σ² (outputs, noises)."""
        log_unit = self.target_variance.cpu().double().log()[:, None]
        if self.noise is None:
            return log_unit + log_noise_grid()
        return torch.full_like(log_unit, self.noise**2).log()


def _triangle(chunks: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """R of the QR factors of [1, Φ, y], on the CPU. Its later rows have the centred rows' sums of squares."""
    kept: list[Tensor] = []
    for features, y in chunks:
        rows = torch.cat([y.new_ones(len(y), 1), features, y], 1).cpu().double()
        kept = [torch.linalg.qr(torch.cat([*kept, rows]), mode="r").R]
    return kept[0]
