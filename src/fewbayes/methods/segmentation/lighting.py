"""Telling an image's lighting from its content.

An image may be darker than the example because its lamp was dimmer, or because it holds more of a dark class.
So its brightness is taken to be a mixture of the example's classes, in unknown shares, with unknown noise,
gain and offset. The posterior means of the last two are then taken out.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

Pixels = NDArray[Any]  # (rows, columns, 1 or 3), as the file holds them
Labels = NDArray[np.int8]  # (rows, columns): the position of each pixel's class, or -1

_SAMPLED_PIXELS = 100_000  # enough for a histogram
_BIN, _BINS = 0.1, 201  # of standardised brightness, which reach ten standard deviations each way
_OFFSETS, _LOG_GAINS = (each.ravel() for each in np.meshgrid(np.linspace(-4, 4, 81), np.linspace(-3, 2, 41)))
_BEYOND_ENDS = 0.001  # the share of pixels that may be dead or hot
_ROUNDS = 6  # of EM for the shares, which start at the example's
# The rest are judgements, checked by `benchmarks/masks/`.
_EVIDENCE, _SHARES_EVIDENCE = (
    20,
    2,
)  # the independent pixels that an image, and the example's shares, count as
# The lighting is as likely to be the example's, to within the first standard deviations of the offset and the
# log of the gain, as it is to be unrelated. Then the content is the example's, to within the second.
_SAME_LIGHTING, _SAME_CONTENT = (0.15, 0.1), (1.5, 0.3)

_NOISES = {0.1: 0.94, 0.3: 0.02, 0.6: 0.02, 1.0: 0.02}  # the chances of so much more than the example's
_STRAY, _STRAY_SPREAD = 0.02, 2.0  # the share of pixels that lie far from their class, and how far


class Lighting(NamedTuple):
    means: NDArray[np.float64]  # what each channel holds where the example has its mean brightness
    spread: float
    ends: NDArray[np.float64]  # the darkest and brightest values, less the mean and over the spread


@dataclass(frozen=True)
class ExampleBrightness:
    mean: float  # as a share of the most that the file's numbers can hold
    spread: float
    ends: NDArray[np.float64]
    shares: NDArray[np.float64]  # (classes,); what is unlabelled counts as one
    histograms: NDArray[np.float64]  # (classes, bins)

    @classmethod
    def of(cls, pixels: Pixels, labels: Labels) -> "ExampleBrightness":
        brightness, own = _standardised(pixels)
        labels = _sample(labels)
        counts = np.array(
            [np.bincount(_bins(brightness[labels == each]), minlength=_BINS) for each in np.unique(labels)]
        )
        white, histograms = _white(pixels), counts / counts.sum(1, keepdims=True)
        return cls(
            float(own.means.mean()) / white,
            own.spread / white,
            own.ends,
            counts.sum(1) / counts.sum(),
            histograms,
        )

    def lighting(self, pixels: Pixels) -> Lighting:
        brightness, own = _standardised(pixels)
        typical = np.quantile(brightness, (np.arange(_EVIDENCE) + 0.5) / _EVIDENCE)
        bins = _bins(_OFFSETS[:, None] + np.exp(_LOG_GAINS)[:, None] * typical)
        white = _white(pixels)
        unchanged = (
            (own.means.mean() / white - self.mean) / self.spread,
            math.log(own.spread / white / self.spread),
        )
        prior = np.logaddexp(_log_normal(unchanged, _SAME_LIGHTING), _log_normal((0, 0), _SAME_CONTENT))
        fits = np.array([self._fit(bins, noise) + math.log(chance) for noise, chance in _NOISES.items()])
        posterior = special.softmax(fits + _EVIDENCE * _LOG_GAINS + prior).sum(0)
        offset, gain = posterior @ _OFFSETS, math.exp(posterior @ _LOG_GAINS)
        # The example's ends count too, so that the noise of an empty image is not stretched into structure.
        ends = np.sort([*self.ends, *(offset + gain * own.ends)])[[0, -1]]
        return Lighting(own.means - own.spread / gain * offset, own.spread / gain, ends)

    def _fit(self, bins: NDArray[np.intp], noise: float) -> NDArray[np.float64]:
        """The log probability of each row of `bins`, at its most probable shares."""
        near, far = (
            ndimage.gaussian_filter1d(self.histograms, each / _BIN) for each in (noise, _STRAY_SPREAD)
        )
        densities = ((1 - _STRAY) * near + _STRAY * far + 1e-7).astype(np.float32)[:, bins]
        shares = usual = self.shares[:, None].astype(np.float32)
        shares = shares.repeat(len(bins), 1)
        for _ in range(_ROUNDS):
            mixed = np.einsum("cg,cgp->gp", shares, densities)
            counts = shares * np.einsum("cgp,gp->cg", densities, 1 / mixed)
            shares = (counts + _SHARES_EVIDENCE * usual) / (_EVIDENCE + _SHARES_EVIDENCE)
        return np.log(mixed).sum(1) + _SHARES_EVIDENCE * self.shares @ np.log(shares)


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS))
    return values[::step, ::step].reshape(-1, *values.shape[2:])


def _standardised(pixels: Pixels) -> tuple[NDArray[np.float64], Lighting]:
    """A sample's brightness, by the image's own mean and spread; and those."""
    sample = _sample(pixels).astype(np.float64)
    means = sample.mean(0)
    # An image of one colour gets the spread that rounding would give it.
    spread = max(math.sqrt(sample.var(0).mean()), 1e-5 * float(np.abs(means).max()), 1e-12)
    ends = (np.quantile(sample, [_BEYOND_ENDS, 1 - _BEYOND_ENDS]) - means.mean()) / spread + (-_BIN, _BIN)
    return (sample - means).mean(1) / spread, Lighting(means, spread, ends)


def _white(pixels: Pixels) -> float:
    return 1.0 if pixels.dtype.kind == "f" else float(np.iinfo(pixels.dtype).max)


def _bins(brightness: NDArray[np.float64]) -> NDArray[np.intp]:
    return (brightness / _BIN + _BINS // 2).round().clip(0, _BINS - 1).astype(np.intp)


def _log_normal(centres: tuple[float, float], spreads: tuple[float, float]) -> NDArray[np.float64]:
    distances = ((_OFFSETS - centres[0]) / spreads[0]) ** 2 + ((_LOG_GAINS - centres[1]) / spreads[1]) ** 2
    return -distances / 2 - math.log(math.prod(spreads))
