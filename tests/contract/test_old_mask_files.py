"""A saved model of masks predicts as it did, and still learns. Never rewrite a released format's files.

To add those of a new format:
    PYTHONPATH=tests python tests/contract/test_old_mask_files.py
"""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from discs import disc_table, discs, iou
from tiny_encoders import save_image_encoder

import fewbayes
from fewbayes.api.masks.posterior import MaskPosterior
from fewbayes.core.tensor_file import FORMAT

SAVED = Path(__file__).parents[1] / "saved"
SHAPE = {"size": (20, 24), "count": 1}


@pytest.mark.parametrize("version", range(3, FORMAT + 1))
def test_a_model_of_masks_predicts_as_it_did(version, tmp_path, monkeypatch):
    monkeypatch.chdir(SAVED / f"format-{version}" / "masks")  # where its encoder is
    posterior, table = fewbayes.load("discs.posterior"), disc_table(tmp_path, [1, 2], **SHAPE)
    np.testing.assert_allclose(posterior.predict(table[:1]).probs[0], np.load("probs.npy"), atol=5e-3)
    assert iou(posterior.update(table[1:]).predict(table[:1]).label[0], discs(1, **SHAPE)[1]) > 0.85


if __name__ == "__main__":
    (folder := SAVED / f"format-{FORMAT}" / "masks").mkdir()
    with contextlib.chdir(folder), tempfile.TemporaryDirectory() as images:
        table, encoder = disc_table(Path(images), [0, 1], **SHAPE), save_image_encoder(Path("encoder"))
        made = fewbayes.adapt(table[:1], image="image", mask="mask", encoder=encoder)
        np.save("probs.npy", made.predict(table[1:]).probs[0])
        relative = replace(made._model.content, encoder=encoder)
        MaskPosterior(replace(made._model, content=relative)).save("discs.posterior")
