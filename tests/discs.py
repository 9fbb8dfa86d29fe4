"""Images of bright discs with their masks, which even a tiny random encoder can segment."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tiny_encoders import save_image_encoder

import fewbayes


def discs(seed, size=(40, 48), count=3, radius=6):
    """A grey image, and a mask of 0 and 1."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices(size)
    mask = np.zeros(size, np.uint8)
    for row, column in rng.uniform(0.1, 0.9, (count, 2)) * size:
        mask[np.hypot(rows - row, columns - column) < radius] = 1
    return (60 + 100 * mask + rng.normal(0, 12, size)).clip(0, 255).astype(np.uint8), mask


def saved(path, values, **options):
    path.parent.mkdir(exist_ok=True)
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(path, **options)
    return str(path)


def disc_table(folder, seeds, **shape):
    rows = [
        [
            saved(folder / part / f"{seed}.png", values)
            for part, values in zip(("images", "masks"), discs(seed, **shape), strict=True)
        ]
        for seed in seeds
    ]
    return pd.DataFrame(rows, columns=["image", "mask"])


def iou(label, mask):
    return (label.astype(bool) & mask.astype(bool)).sum() / (label.astype(bool) | mask.astype(bool)).sum()


@pytest.fixture(scope="session")
def patch_encoder(tmp_path_factory):
    return save_image_encoder(tmp_path_factory.mktemp("patch-encoder"))


@pytest.fixture(scope="session")
def disc_examples(tmp_path_factory):
    return disc_table(tmp_path_factory.mktemp("discs"), range(6))


@pytest.fixture(scope="session")
def disc_posterior(disc_examples, patch_encoder):
    return fewbayes.adapt(disc_examples[:1], image="image", mask="mask", encoder=patch_encoder)
