"""Each piece of inference, against a closed form or a planted truth."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import Ridge
from torch.nn import functional

from fewbayes.methods.segmentation.areas import AreaTally
from fewbayes.methods.segmentation.boxes import Box, Enlargement, covering
from fewbayes.methods.segmentation.choosing import PatchSample, informative_images
from fewbayes.methods.segmentation.head import _bootstrap_weights
from fewbayes.methods.segmentation.lighting import ExampleBrightness
from fewbayes.methods.segmentation.patch_scores import (
    LEVEL,
    PRIOR_PRECISION,
    PatchRegression,
    at_colours,
    guided,
)
from fewbayes.methods.segmentation.pixel_networks import trained_networks
from fewbayes.methods.segmentation.scale import ImageScale
from fewbayes.methods.segmentation.tiles import Tile
from fewbayes.methods.segmentation.trust import HeldOutTrust
from fewbayes.methods.segmentation.views import _blocks, _chosen


def test_parts_that_are_enlarged_apart_make_the_bilinear_whole():
    coarse, size, found = torch.randn(2, 7, 9), (50, 61), torch.zeros(2, 50, 61)
    for box in covering(size, 20):
        part = box.on_grid(size, (7, 9)).grown(1, (7, 9))
        found[:, *box.slices] += Enlargement.between(part, (7, 9), box, size)(coarse[:, *part.slices])
    torch.testing.assert_close(found, functional.interpolate(coarse[None], size, mode="bilinear")[0])


def test_the_patches_regression_is_weighted_ridge_regression_without_the_fold():
    features, shares, weights = 3 + torch.randn(12, 10, 5), torch.rand(12, 10, 2), torch.rand(12, 10)
    view = SimpleNamespace(patches=SimpleNamespace(features=features), shares=shares, weights=weights)
    folds = torch.randint(3, (12, 10))
    found = PatchRegression([view]).without_each([folds], 3)(features)[1].permute(1, 2, 0)
    x, kept = features.flatten(0, 1).numpy(), (weights * (folds != 1)).flatten().numpy()
    length = np.cov(x.T, aweights=weights.flatten(), ddof=0).trace()
    ridge = Ridge(PRIOR_PRECISION * length).fit(x, shares.flatten(0, 1), kept)
    np.testing.assert_allclose(found.flatten(0, 1), ridge.predict(x), atol=1e-3)


def test_the_draws_of_a_mean_spread_by_its_blocks_as_the_bayesian_bootstrap_does():
    values = torch.randn(16)
    weights = _bootstrap_weights(4000, torch.Generator().manual_seed(0))
    means = (values @ weights / weights.sum(1)).flatten()
    assert means.mean() == pytest.approx(float(values.mean()), abs=0.005)
    # Rubin (1981). The four means of the exponential distribution's quarters keep 74% of its variance.
    assert means.std() / (values.var(correction=0) / 17).sqrt() == pytest.approx(0.74**0.5, abs=0.05)


def test_guided_scores_put_an_outline_at_the_edge_within_a_patch():
    share = torch.tensor([0.0] * 6 + [0.4] + [1.0] * 6).expand(1, 5, -1)
    maps = guided(share, torch.cat([2 * share, torch.zeros(2, 5, 13)]))[:, :, 2, 6, None].expand(-1, -1, 2)
    plain, sharp = at_colours(maps, torch.tensor([[0.0, 2.0], [0, 0], [0, 0]]))
    assert (plain.tolist(), sharp.tolist()) == (pytest.approx([0.4, 0.4]), pytest.approx([0, 1], abs=0.02))


def test_the_networks_keep_the_frequency_of_a_rare_class():
    labels = (torch.rand(5000) < 0.05).long()
    scores, none = torch.full((5000, 4), 0.5), torch.zeros(5000, 0)
    networks = trained_networks(scores, none, labels, torch.ones(1, 5000), torch.Generator().manual_seed(0))
    rare = networks(scores[:1].T[None], none[:1].T).softmax(1)[0, 1, 0]
    assert rare == pytest.approx(float(labels.float().mean()), abs=0.005)


def held_out(correlation, images, pixels=500):
    """True log odds, and labels from the copula."""
    quantiles = 1.5 * torch.randn(images, pixels)
    latent = correlation**0.5 * torch.randn(images, 1) + (1 - correlation) ** 0.5 * torch.randn(
        images, pixels
    )
    logits = torch.stack([torch.special.log_ndtr(-quantiles), torch.special.log_ndtr(quantiles)], 2).flatten(
        0, 1
    )
    owners = torch.arange(images).repeat_interleave(pixels)
    return logits, (
        (latent < quantiles).long().flatten(),
        torch.full((len(owners),), 1 / pixels),
        owners,
        torch.ones(images),
    )


def test_a_source_that_misleads_on_held_out_images_loses_its_weight():
    logits, rest = held_out(0.0, 4)
    misled = logits[torch.randperm(len(logits))]
    assert HeldOutTrust.learn(torch.stack([logits, misled]), *rest).filters < 0.1
    assert HeldOutTrust.learn(torch.stack([misled, logits]), *rest).filters > 0.9


@pytest.mark.parametrize("correlation", [0.05, 0.3])
def test_a_planted_correlation_and_temperature_are_found(correlation):
    logits, rest = held_out(correlation, 150, 300)
    trust = HeldOutTrust.learn(1.4 * logits.expand(2, -1, -1), *rest)
    assert trust.correlation == pytest.approx(correlation, rel=0.2, abs=0.025)
    assert trust.temperature == pytest.approx(1.4, rel=0.08)


def tally_of(probs, correlation):
    """`probs` of the second class are (components, rows, columns)."""
    weights = torch.full((len(probs),), 1 / len(probs))
    tally = AreaTally(
        SimpleNamespace(weights=weights, classes=2, trust=SimpleNamespace(correlation=correlation))
    )
    tally.add(Tile(Box.whole(probs.shape[1:]), weights, torch.stack([1 - probs, probs], 1), None))
    return tally


def test_an_areas_interval_and_the_quality_are_those_of_masks_drawn_from_the_copula():
    quantiles = (
        torch.randn(2, 40, 50) * 0.3 + 2 * torch.randn(40, 50) - torch.tensor([1.0, 0.7])[:, None, None]
    )
    tally = tally_of(torch.special.ndtr(quantiles), 0.2)
    latent = 0.2**0.5 * torch.randn(2000, 2, 1, 1) + 0.8**0.5 * torch.randn(2000, 2, 40, 50)
    masks = (latent < quantiles).flatten(0, 1).flatten(1)
    areas, label = masks.sum(1).double(), torch.special.ndtr(quantiles).mean(0).flatten() > 0.5
    np.testing.assert_allclose(tally.interval(0.9)[:, 1], np.quantile(areas, [0.05, 0.95]), rtol=0.02)
    assert tally.expected[1] == pytest.approx(float(areas.mean()), rel=0.01)
    ious = [((a & b).sum(1) / (a | b).sum(1)).mean() for a, b in ((masks, label), (~masks, ~label))]
    assert tally.quality == pytest.approx(np.mean(ious), abs=0.01)


def test_an_area_of_like_pixels_has_vasiceks_quantiles():
    ends = stats.norm.cdf((stats.norm.ppf(0.5) + 0.3**0.5 * stats.norm.ppf([0.1, 0.9])) / 0.7**0.5)
    np.testing.assert_allclose(
        tally_of(torch.full((1, 100, 100), 0.5), 0.3).interval(0.8)[:, 1], 1e4 * ends, rtol=0.01
    )


def test_an_image_that_is_surely_empty_has_a_high_quality_and_may_have_no_area():
    tally = tally_of(torch.full((1, 100, 100), 1e-3), 0.5)
    assert (tally.quality > 0.99, tally.interval(0.9)[0, 1]) == (True, 0)


def two_phases(share, gain=1.0, offset=0.0):
    rng = np.random.default_rng(0)
    labels = (rng.random((80, 80)) < share).astype(np.int8)
    return (gain * (80 + 60.0 * labels + rng.normal(0, 8, labels.shape)) + offset).astype(np.uint8)[
        ..., None
    ], labels


@pytest.mark.parametrize(
    ("share", "gain", "offset"), [(0.3, 1, 0), (0.85, 1, 0), (0, 1, 0), (0.3, 0.4, 9), (0.7, 0.5, 90)]
)
def test_lighting_is_told_from_content(share, gain, offset):
    brightness, example = ExampleBrightness.of(*two_phases(0.3)), two_phases(0.3)[0]
    lighting = brightness.lighting(two_phases(share, gain, offset)[0])
    dark = (gain * 80 + offset - lighting.means[0]) / lighting.spread
    assert dark == pytest.approx((80 - example.mean()) / example.std(), abs=0.15)
    assert lighting.spread == pytest.approx(gain * example.std(), rel=0.25)


def test_more_noise_is_not_taken_for_one_class_in_a_brighter_light():
    pixels, labels = two_phases(0.15)
    noisy = (pixels + np.random.default_rng(1).normal(0, 22, pixels.shape)).clip(0).astype(np.uint8)
    assert ExampleBrightness.of(pixels, labels).lighting(noisy).spread == pytest.approx(pixels.std(), rel=0.2)


def test_a_large_image_is_reduced_only_as_far_as_its_thinnest_class_allows():
    labels = np.zeros((2000, 2000), np.int8)
    labels[500:1500, 500:1500] = 1
    assert ImageScale.of_example(labels).patch_side == pytest.approx(2000 / 800**0.5)
    labels[100:103] = 2
    assert ImageScale.of_example(labels).patch_side == 14


def test_a_suggestions_score_is_the_variance_that_it_removes_from_the_other_images():
    known, *images = (
        torch.randn(3, 40, 4) * torch.tensor([[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 2, 1]])[:, None]
    ).half()
    view = SimpleNamespace(patches=SimpleNamespace(features=known[None]), weights=torch.ones(1, 40))
    segmenter = SimpleNamespace(views=[view], head=SimpleNamespace(classes=2))
    pool = [PatchSample(each, torch.zeros(40, dtype=torch.int64), 1.0, 0.2) for each in images]
    ((pick, score),) = informative_images(segmenter, pool, 1)
    both = torch.cat(images).double()
    length = both.var(0, correction=0).sum().sqrt()

    def variance(at, *labelled):
        """In the space of functions."""
        at, x = (
            functional.pad((each - both.mean(0)) / length, (0, 1), value=LEVEL)
            for each in (at, torch.cat(labelled))
        )
        explained = at @ x.T @ torch.linalg.solve(x @ x.T + PRIOR_PRECISION * torch.eye(len(x)), x @ at.T)
        return float((at @ at.T - explained).trace())

    gains = [variance(other, known) - variance(other, known, own) for own, other in (images, images[::-1])]
    assert (pick, score) == (np.argmax(gains), pytest.approx(max(gains) / variance(both, known), rel=1e-3))


def test_a_small_class_is_spread_over_the_blocks():
    shares = torch.zeros(2, 28, 28)
    shares[0], shares[1, :4, :4] = 0.5, 1
    assert len(_blocks(shares)[:4, :4].unique()) == 16


def test_the_windows_of_a_large_example_miss_no_class_and_keep_its_shares():
    marks = [np.full((4, 4), int(place % 10 == 0), np.int8) for place in range(200)]
    marks[77][0, 0] = 2
    choices = [dict(_chosen(marks, 3, torch.Generator().manual_seed(seed))) for seed in range(200)]
    assert all(77 in each and len(each) < 25 for each in choices)
    shares = [
        sum(weight for place, weight in each.items() if place % 10 == 0) / len(each) for each in choices
    ]
    assert np.median(shares) == pytest.approx(0.1, abs=0.03)
