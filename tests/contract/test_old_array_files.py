"""Models that released formats made from arrays still standardise their rows. Never rewrite the files."""

import json
from pathlib import Path

import numpy as np
import pytest

import fewbayes


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_arrays_predicts_as_it_did(version):
    stem = Path(__file__).parents[1] / "saved" / f"format-{version}" / "arrays" / "scaled"
    then = json.loads(stem.with_suffix(".json").read_text())
    now = fewbayes.load(stem.with_suffix(".posterior")).predict(then["rows"])
    np.testing.assert_allclose([now.mean, now.std], [then["mean"], then["std"]], rtol=1e-4)
