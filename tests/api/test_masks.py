"""Segmenting images from Python, with a tiny random encoder."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from discs import disc_table, discs, iou, saved
from PIL import Image
from second_device import second_device

import fewbayes
from fewbayes import InputError
from fewbayes.core.tensor_file import read_tensor_file


@pytest.fixture
def adapt(patch_encoder):
    return lambda table, **more: fewbayes.adapt(
        table, **{"image": "image", "mask": "mask", "encoder": patch_encoder} | more
    )


def probs_of(posterior, tmp_path, values, name="new.png"):
    return posterior.predict([saved(tmp_path / name, values)]).probs[0]


def test_one_mask_gives_maps_and_areas_of_other_images(disc_posterior, disc_examples):
    prediction = disc_posterior.predict(disc_examples[1:])
    assert (isinstance(disc_posterior, fewbayes.Posterior), isinstance(prediction, fewbayes.Prediction)) == (
        True,
        True,
    )
    table = prediction.to_frame()
    assert list(table) == ["quality", *(f"area_{c}{end}" for c in (0, 1) for end in ("", "_lower", "_upper"))]
    assert (prediction.classes.tolist(), table.index.tolist(), len(prediction.probs)) == (
        [0, 1],
        [1, 2, 3, 4, 5],
        5,
    )
    for place, (seed, row) in enumerate(table.iterrows()):
        probs, mask = prediction.probs[place], discs(seed)[1]
        assert iou(prediction.label[place], mask) > 0.85
        np.testing.assert_array_equal(prediction.label[place], probs.argmax(2))
        np.testing.assert_allclose(prediction.entropy[place], -(probs * np.log(probs)).sum(2), atol=1e-5)
        np.testing.assert_allclose(
            prediction.epistemic[place] + prediction.aleatoric[place], prediction.entropy[place], atol=1e-5
        )
        assert row["area_1"] == pytest.approx(probs[..., 1].sum(), abs=0.51)
        assert row["area_1_lower"] <= mask.sum() <= row["area_1_upper"] < 2 * mask.sum()
    assert (prediction.to_frame(0.5)["area_1_upper"] < table["area_1_upper"]).all()
    assert len(prediction.plot().axes) == 11


def test_a_noisy_image_is_less_sure(disc_posterior, tmp_path):
    image = discs(9)[0]
    noisy = (image + np.random.default_rng(0).normal(0, 35, image.shape)).clip(0, 255).astype(np.uint8)
    prediction = disc_posterior.predict([saved(tmp_path / "a.png", image), saved(tmp_path / "b.png", noisy)])
    clear, unclear = prediction.to_frame()["quality"]
    assert 1 - unclear > 3 * (1 - clear)
    assert prediction.epistemic[1].mean() > prediction.epistemic[0].mean()


def test_the_depth_and_mode_of_a_file_do_not_matter(disc_posterior, tmp_path):
    image, mask = discs(9)
    plain = probs_of(disc_posterior, tmp_path, image)
    for same in (image.astype(np.uint16) * 257, np.dstack([image] * 3), image.astype(np.float32) / 255):
        np.testing.assert_allclose(probs_of(disc_posterior, tmp_path, same, "new.tif"), plain, atol=2e-3)
    for relit in (image.astype(np.uint16) * 16, image.astype(np.uint16) + 30_000, image // 3):
        assert iou(probs_of(disc_posterior, tmp_path, relit).argmax(2), mask) > 0.85


@pytest.mark.parametrize(
    "image", [discs(9, count=0)[0], np.full((40, 48), 60, np.uint8), np.full((1, 1), 60, np.uint8)]
)
def test_nothing_is_found_in_an_empty_image(disc_posterior, tmp_path, image):
    probs = probs_of(disc_posterior, tmp_path, image)
    assert (probs.shape, probs[..., 1].max() < 0.5) == ((*image.shape, 2), True)


def test_a_large_image_has_no_seams_and_is_predicted_again_if_it_is_not_kept(
    disc_posterior, tmp_path, monkeypatch
):
    image, mask = discs(9, (150, 230), 40)
    whole = disc_posterior.predict([saved(tmp_path / "large.png", image)])
    assert iou(whole.label[0], mask) > 0.85
    monkeypatch.setattr("fewbayes.methods.segmentation.tiles._TILE_SIDE", 70)
    monkeypatch.setattr("fewbayes.api.masks.prediction._BYTES_KEPT", 1_000_000)
    tiled = disc_posterior.predict([tmp_path / "large.png"])
    assert not tiled._kept
    np.testing.assert_allclose(tiled.probs[0], whole.probs[0], atol=1e-3)
    pd.testing.assert_frame_equal(tiled.to_frame(), whole.to_frame(), rtol=1e-3)


def test_a_reduced_image_is_predicted_at_its_own_size(adapt, tmp_path, monkeypatch):
    monkeypatch.setattr("fewbayes.methods.segmentation.scale._PATCHES", 30)
    monkeypatch.setattr("fewbayes.methods.segmentation.tiles._TILE_SIDE", 90)
    table = disc_table(tmp_path, [0, 1], size=(200, 170), count=2, radius=45)
    posterior = adapt(table[:1])
    prediction = posterior.predict(table[1:])
    assert posterior._model.segmenter.standard.scale.patch_side > 28
    assert iou(prediction.label[0], discs(1, (200, 170), 2, 45)[1]) > 0.93
    assert prediction.to_frame().loc[1, "area_1"] == pytest.approx(prediction.probs[0][..., 1].sum(), abs=1)


def test_scribbles_are_enough_and_come_with_a_caveat(adapt, disc_examples, tmp_path, caplog):
    mask, strokes = discs(0)[1], np.full((40, 48), 255, np.uint8)
    rows = [mask.sum(1).argmax(), mask.sum(1).argmax() + 1, 38]
    strokes[rows] = mask[rows]
    posterior = adapt(disc_examples[:1].assign(mask=saved(tmp_path / "strokes.png", strokes)), unlabelled=255)
    prediction = posterior.predict(disc_examples[1:2])
    assert (prediction.classes.tolist(), iou(prediction.label[0], discs(1)[1]) > 0.75) == ([0, 1], True)
    assert "Scribbles do not show" in caplog.text


def test_two_single_pixels_are_learnt_from(adapt, disc_examples, tmp_path):
    mask, dots = discs(0)[1], np.full((40, 48), 9, np.uint8)
    dots.flat[[mask.argmin(), mask.argmax()]] = 0, 1
    posterior = adapt(disc_examples[:1].assign(mask=saved(tmp_path / "dots.png", dots)), unlabelled=9)
    assert np.isfinite(posterior.predict(disc_examples[1:2]).to_frame()).all(axis=None)


def test_a_saved_posterior_is_updated_as_if_it_had_all_the_masks_at_once(
    adapt, disc_posterior, disc_examples, tmp_path
):
    disc_posterior.save(tmp_path / "model")
    loaded, new = fewbayes.load(tmp_path / "model"), disc_examples[5:]
    np.testing.assert_array_equal(loaded.predict(new).probs[0], disc_posterior.predict(new).probs[0])
    assert loaded.update(disc_examples[:1]) is loaded
    updated = loaded.update(disc_examples[:2])
    at_once = adapt(disc_examples.assign(mask=disc_examples["mask"][:2]))
    assert repr(updated) == repr(at_once) == "<Posterior: 2 classes, from 2 masks>"
    np.testing.assert_allclose(updated.predict(new).probs[0], at_once.predict(new).probs[0], atol=1e-5)
    assert Path(disc_examples["image"][0]).parent.parent.name not in str(
        read_tensor_file(tmp_path / "model", "model")[0]
    )


def test_a_corrected_mask_replaces_the_old_one(disc_posterior, disc_examples, tmp_path, caplog):
    swapped = disc_examples[:1].assign(mask=saved(tmp_path / "swapped.png", 1 - discs(0)[1]))
    corrected = disc_posterior.update(swapped)
    assert iou(1 - corrected.predict(disc_examples[1:2]).label[0], discs(1)[1]) > 0.85
    assert (repr(corrected), "take the place" in caplog.text) == (repr(disc_posterior), True)


def test_an_update_may_bring_a_class_that_sorts_between_the_others(adapt, disc_examples, tmp_path):
    def with_a_dark_bar(seed):
        image, mask = discs(seed)
        image[:8], mask = 0, 9 * mask
        mask[:8] = 4
        return {
            "image": [saved(tmp_path / f"{seed}.png", image)],
            "mask": [saved(tmp_path / f"m{seed}.png", mask)],
        }, mask

    first = adapt(disc_examples[:1].assign(mask=saved(tmp_path / "nines.png", 9 * discs(0)[1])))
    rows, truth = with_a_dark_bar(2)
    prediction = first.update(with_a_dark_bar(1)[0]).predict(rows)
    assert (prediction.classes.tolist(), (prediction.label[0] == truth).mean() > 0.93) == ([0, 4, 9], True)


def test_suggest_picks_one_of_the_images_that_are_unlike_the_example(disc_posterior, disc_examples, tmp_path):
    stripes = np.arange(48) % 4 < 2
    odd = [saved(tmp_path / f"{seed}.png", discs(seed)[0] + np.uint8(50) * stripes) for seed in (7, 8, 9)]
    pool = pd.DataFrame({"image": [*disc_examples["image"], *odd, odd[0]]}, index=range(10, 20))
    chosen = disc_posterior.suggest(pool, 20)
    assert (chosen["image"].iloc[0] in odd, sorted(chosen.index)) == (True, list(range(11, 19)))
    assert chosen["score"].is_monotonic_decreasing
    assert disc_posterior.suggest(pool, strategy="entropy")["image"].item() in odd
    assert len(disc_posterior.suggest(pool, 2, "bald")) == len(disc_posterior.suggest(pool, 2, "random")) == 2


def test_a_photo_with_a_rotation_tag_goes_with_its_upright_mask(
    adapt, disc_posterior, disc_examples, tmp_path
):
    (exif := Image.Exif())[0x0112] = 6
    image, mask = discs(0)
    turned = disc_examples[:1].assign(image=saved(tmp_path / "photo.png", np.rot90(image), exif=exif))
    np.testing.assert_array_equal(
        *(disc_posterior.predict(each).probs[0] for each in (turned, disc_examples[:1]))
    )
    with pytest.raises(InputError, match=r"sideways\.png is 40 by 48 pixels.*photo\.png is 48 by 40.*EXIF"):
        adapt(turned.assign(mask=saved(tmp_path / "sideways.png", np.rot90(mask))))


def test_the_encoder_may_be_on_another_device(adapt, disc_posterior, disc_examples):
    with second_device() as device:
        there = adapt(disc_examples[:1], device=device).predict(disc_examples[1:2]).probs[0]
    np.testing.assert_allclose(there, disc_posterior.predict(disc_examples[1:2]).probs[0], atol=0.02)


def test_a_program_in_double_precision_gets_the_same(adapt, disc_posterior, disc_examples):
    torch.set_default_dtype(torch.float64)
    try:
        posterior = adapt(disc_examples[:1])
        probs, chosen = posterior.predict(disc_examples[1:2]).probs[0], posterior.suggest(disc_examples)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(probs, disc_posterior.predict(disc_examples[1:2]).probs[0])
    assert len(chosen) == 1


def test_an_empty_first_example_does_not_set_the_lighting(adapt, disc_posterior, disc_examples, tmp_path):
    both = adapt(pd.concat([disc_table(tmp_path, [9], count=0), disc_examples[:1]]))
    assert (
        both._model.segmenter.standard.brightness.spread
        == disc_posterior._model.segmenter.standard.brightness.spread
    )
    assert iou(both.predict(disc_examples[1:2]).label[0], discs(1)[1]) > 0.85


def test_the_global_generator_is_left_alone(adapt, disc_examples):
    state = torch.get_rng_state()
    adapt(disc_examples[:1]).suggest(disc_examples)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("mask", "keywords", "message"),
    [
        (
            np.eye(5, dtype=np.uint8),
            {},
            r"index 0: The mask .*bad\.png is 5 by 5 pixels, and its image .*0\.png is 48 by 40",
        ),
        (np.zeros((40, 48), np.uint8), {}, r"single class, 0, in .*bad\.png"),
        (discs(0)[1], {"unlabelled": 0}, r"single class, 1, in .*bad\.png"),
        (np.zeros((40, 48), np.uint8), {"unlabelled": 0}, r"All of the mask .*bad\.png is unlabelled"),
        (discs(0)[1], {"target": "mask"}, "target= is not for images with masks"),
        (discs(0)[1], {"method": "maml"}, "method= is not for images with masks"),
        (discs(0)[1], {"encoder": "none"}, "pretrained encoder"),
        (discs(0)[1], {"mask": "masks"}, "Did you mean 'mask'"),
        (discs(0)[1], {"mask": None, "unlabelled": 0}, "name their column with mask="),
    ],
)
def test_bad_examples_are_refused(adapt, disc_examples, tmp_path, mask, keywords, message):
    with pytest.raises(InputError, match=message):
        adapt(disc_examples[:1].assign(mask=saved(tmp_path / "bad.png", mask)), **keywords)


def test_what_only_tables_have_is_refused_clearly(disc_posterior, disc_examples):
    prediction = disc_posterior.predict(disc_examples[:1])
    for ask in (
        lambda: prediction.mean,
        prediction.total,
        prediction.label_set,
        lambda: prediction.sample(1),
    ):
        with pytest.raises(AttributeError, match="prediction of masks"):
            ask()
    for ask in (lambda: disc_posterior.draw([], 1), disc_posterior.coefficients, disc_posterior.modules):
        with pytest.raises(AttributeError, match="posterior of masks"):
            ask()
    assert "area_1_upper" in prediction._repr_html_()
    assert "1 mask" in disc_posterior._repr_html_()
    assert disc_posterior.predict(disc_examples[:0]).to_frame().shape == (0, 7)


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_a_model_is_as_private_as_its_images(disc_posterior, tmp_path):
    table = disc_table(tmp_path, [1])
    os.chmod(table["image"][0], 0o600)
    disc_posterior.update(table).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o077 == 0
