"""What held-out pixels show: how far to trust the filters, how sure to be, and how errors go together."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Beta, Normal
from torch.special import ndtri

_SHARES, _LOG_TEMPERATURES = torch.linspace(0.025, 0.975, 20).float(), torch.linspace(-0.3, 0.7, 21).float()
# `benchmarks/masks/` chose these. Four times more or less evidence did nearly as well.
_EVIDENCE = 400  # the independent pixels that an image counts as
_SHARE_PRIOR, _LOG_TEMPERATURE_PRIOR = (4.0, 2.0), (0.05, 0.04)  # a beta distribution, and a normal one
_USUAL_CORRELATION, _ITS_EVIDENCE = 0.55, 2.0  # the second is in images
_LARGEST_ERROR = 2.0  # the first order fails beyond this, as for a small class that is missed whole
_MOST_CORRELATION = 0.9  # at 1, an image would be all right or all wrong


class HeldOutTrust(NamedTuple):
    filters: float  # the share of the networks that see them
    temperature: float
    correlation: float  # of the errors of two pixels of one image

    @classmethod
    def learn(
        cls, logits: Tensor, labels: Tensor, weights: Tensor, images: Tensor, labelled: Tensor
    ) -> "HeldOutTrust":
        """Posterior means.

        Args:
            logits: (2, pixels, classes), without and with the filters, from fits that left those pixels out.
            weights: (pixels,); an image's add up to about 1.
            images: (pixels,), the image of each.
            labelled: (images,), the share of each that is labelled.
        """
        fits = []
        for temperature in _LOG_TEMPERATURES.exp():
            without, with_filters = (logits / temperature).softmax(2).take_along_dim(labels[None, :, None], 2)
            fits.append(weights @ torch.lerp(without, with_filters, _SHARES).clamp(min=1e-6).log())
        prior = Normal(*_LOG_TEMPERATURE_PRIOR).log_prob(_LOG_TEMPERATURES)[:, None]
        prior = prior + Beta(*_SHARE_PRIOR).log_prob(_SHARES)
        posterior = (_EVIDENCE * torch.stack(fits) + prior).flatten().softmax(0).view_as(prior)
        share, temperature = posterior.sum(0) @ _SHARES, (posterior.sum(1) @ _LOG_TEMPERATURES).exp()
        without, with_filters = (logits / temperature).softmax(2)
        errors = _area_errors(torch.lerp(without, with_filters, share), labels, weights, images)
        # Scribbles avoid the outlines, where areas go wrong. A single image cannot be held out at all.
        usual = _MOST_CORRELATION + labelled.max() * (_USUAL_CORRELATION - _MOST_CORRELATION)
        evidence = labelled.square() * (len(labelled) > 1)
        correlation = (_ITS_EVIDENCE * usual + evidence @ errors) / (_ITS_EVIDENCE + evidence.sum())
        return cls(float(share), float(temperature), min(float(correlation), _MOST_CORRELATION))


def _area_errors(probs: Tensor, labels: Tensor, weights: Tensor, images: Tensor) -> Tensor:
    """For each image, an estimate of the correlation from the errors of its areas.

    Under the copula of `areas.py`, an area's error has, to first order, the variance of the correlation times
    the square of the sum of the normal density at each pixel's quantile.
    """
    residuals = probs - torch.eye(probs.shape[1])[labels]
    densities = Normal(0.0, 1.0).log_prob(ndtri(probs.clamp(1e-6, 1 - 1e-6))).exp()
    error, scale = (
        probs.new_zeros(int(images.max()) + 1, probs.shape[1]).index_add_(0, images, weights[:, None] * each)
        for each in (residuals, densities)
    )
    return (error / scale).nan_to_num().square().clamp(max=_LARGEST_ERROR).mean(1)
