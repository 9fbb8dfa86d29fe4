"""The posterior over both stages.

Neighbouring pixels are not independent evidence. So each draw from the posterior is a fit to the examples
with a random weight for each block of them: the weighted likelihood bootstrap of Newton and Raftery (1994).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.methods.segmentation.filters import COLOURS
from fewbayes.methods.segmentation.patch_scores import PatchRegression, PatchScorer, at_colours, guided
from fewbayes.methods.segmentation.pixel_networks import PixelNetworks, trained_networks
from fewbayes.methods.segmentation.trust import HeldOutTrust
from fewbayes.methods.segmentation.views import BLOCKS_ON_A_SIDE, MaskedView, labelled_shares

DRAWS, _FOLDS = 4, 4  # budgets of time
_PIXELS_AT_ONCE = 2048  # the hidden layers of these stay in the processor's cache
_LEAST_RESPONSE = (
    1e-4  # of a filter that the examples excite; a grey image leaves the hues at rounding errors
)


@dataclass(frozen=True)
class SegmentationHead:
    """Each draw has a scorer of patches, and two networks: one from its scores, and one from filters too."""

    scorer: PatchScorer
    response_gains: Tensor  # (filters,)
    from_patches: PixelNetworks
    from_both: PixelNetworks
    trust: HeldOutTrust

    @property
    def classes(self) -> int:
        return self.scorer.levels.shape[1]

    @property
    def weights(self) -> Tensor:
        """Of the components that `probs` gives."""
        sources = self.response_gains.new_tensor([1 - self.trust.filters, self.trust.filters])
        return sources.repeat_interleave(DRAWS) / DRAWS

    def probs(self, maps: Tensor, responses: Tensor) -> Tensor:
        """(components, classes, pixels), from the maps of `guided` and the responses (filters, pixels)."""
        found = []
        for own, raw in zip(
            maps.split(_PIXELS_AT_ONCE, -1), responses.split(_PIXELS_AT_ONCE, -1), strict=True
        ):
            inputs = at_colours(own, raw[:COLOURS]), _squashed(raw * self.response_gains[:, None])
            logits = torch.cat([self.from_patches(*inputs), self.from_both(*inputs)])
            found.append((logits / self.trust.temperature).softmax(1))
        return torch.cat(found, 2)


def _squashed(values: Tensor) -> Tensor:
    """A few strong edges must not outweigh all else."""
    return values / (1 + values.abs() / 2).sqrt()


@torch.no_grad()
def fitted_head(views: Sequence[MaskedView], generator: torch.Generator) -> SegmentationHead:
    images, regression = views[-1].image + 1, PatchRegression(views)
    block_weights = _bootstrap_weights(images, generator)
    factors = [block_weights[view.image, view.blocks] for view in views]

    # The networks learn from the scores of held-out blocks, which err as those of a new image do.
    folds, count = [_fold_of(view.blocks, view.image) for view in views], _FOLDS
    held_out = scores = _held_out_scores(regression, views, folds, count)
    if images > 1:  # whole images are the better test, as they differ in more than their blocks do
        count = min(images, _FOLDS)
        folds = [torch.full_like(view.blocks, view.image % count) for view in views]
        held_out = _held_out_scores(regression, views, folds, count)

    labels, weights = (
        torch.cat([view.labels for view in views]),
        torch.cat([view.pixel_weights for view in views]),
    )
    responses = torch.cat([view.responses for view in views]).float()
    sizes = (weights @ responses.square() / weights.sum()).sqrt()
    gains = torch.where(sizes > _LEAST_RESPONSE, 1 / sizes, 0)
    responses = _squashed(responses * gains)
    is_left_out = _of_pixels(views, folds) == torch.arange(count)[:, None]
    # A trace of the fold stays in, since one dot of a scribble may leave nothing outside it.
    each_weights = torch.cat([_of_pixels(views, factors).T, ~is_left_out + 1e-12]) * weights
    sources = [
        trained_networks(scores, x, labels, each_weights, generator) for x in (responses[:, :0], responses)
    ]

    logits, evidence = torch.zeros(len(sources), len(labels), scores.shape[1] // 2), weights / weights.sum()
    for network, rows in enumerate(is_left_out, DRAWS):
        evidence[rows] *= torch.isin(
            labels[rows], labels[~rows].unique()
        )  # no source can know an unseen class
        for found, networks in zip(logits, sources, strict=True):
            found[rows] = networks.take(network, 1)(held_out[rows].T[None], responses[rows].T)[0].T
    owners = torch.cat([torch.full_like(view.labels, view.image) for view in views])
    return SegmentationHead(
        regression.weighted(factors),
        gains,
        sources[0].take(0, DRAWS),
        sources[1].take(0, DRAWS),
        HeldOutTrust.learn(logits, labels, images * evidence, owners, labelled_shares(views)),
    )


def _bootstrap_weights(images: int, generator: torch.Generator) -> Tensor:
    """(images, blocks, draws). A block gets the mean of each quarter of the exponential distribution once."""
    above = 1 - torch.arange(DRAWS + 1) / DRAWS
    means = -DRAWS * (above - torch.xlogy(above, above)).diff()
    return means[torch.rand(images, BLOCKS_ON_A_SIDE**2, DRAWS, generator=generator).argsort(2)]


def _fold_of(blocks: Tensor, image: int) -> Tensor:
    """No two blocks that touch share a fold."""
    return (blocks % BLOCKS_ON_A_SIDE + 2 * (blocks // BLOCKS_ON_A_SIDE) + image) % _FOLDS


def _of_pixels(views: Sequence[MaskedView], values: Sequence[Tensor]) -> Tensor:
    """What the sampled pixels' patches have, from (rows, columns, ...) for each view."""
    pairs = zip(views, values, strict=True)
    return torch.cat([view.at_pixels(each.movedim((0, 1), (-2, -1)), "nearest") for view, each in pairs])


def _held_out_scores(
    regression: PatchRegression, views: Sequence[MaskedView], folds: Sequence[Tensor], count: int
) -> Tensor:
    """(pixels, 2 × classes), at the sampled pixels of all views."""
    scorer, found = regression.without_each(folds, count), []
    for view, fold in zip(views, folds, strict=True):
        scores = scorer(view.patches.features).take_along_dim(fold[None, None], 0)[0]
        maps = view.at_pixels(guided(scores, view.patches.colours)).permute(1, 2, 0)
        found.append(at_colours(maps, view.responses[:, :COLOURS].T.float()).T)
    return torch.cat(found)
