"""What is believed about a set of images, after some masks."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import pandas as pd
from torch import Tensor

from fewbayes.api.masks.model import MaskModel, unlabelled_value
from fewbayes.api.masks.prediction import MaskPrediction
from fewbayes.api.masks.suggestion import suggested_images
from fewbayes.api.posterior import Posterior
from fewbayes.api.storage import HeadName, describing
from fewbayes.core.arguments import whole_number
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, is_first_process, note
from fewbayes.core.model_path import OF_MASKS
from fewbayes.core.notebook import html_summary
from fewbayes.core.permissions import UNRESTRICTED, permissions_from
from fewbayes.core.records import restored, stored
from fewbayes.core.tensor_file import write_tensor_file
from fewbayes.core.wording import counted
from fewbayes.data.columns.image_rows import ImageRows
from fewbayes.data.files.mask_files import MaskValue


class MaskPosterior(Posterior):
    def __init__(self, model: MaskModel, permissions: int = UNRESTRICTED) -> None:
        self._model, self._permissions = model, permissions

    @classmethod
    def learn(
        cls, rows: ImageRows, unlabelled: MaskValue | None, encoder: str | None, seed: int, device: str
    ) -> "MaskPosterior":
        model = MaskModel.learn(rows, unlabelled, encoder, whole_number(seed, "seed", 0), device)
        _report(model)
        return cls(model, rows.take(rows.with_masks).permissions)

    @classmethod
    def restored(
        cls,
        path: str | os.PathLike[str],
        header: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
        device: str,
    ) -> "MaskPosterior":
        with describing(path):
            model = restored(MaskModel, header[OF_MASKS], tensors)
            return cls(replace(model, content=replace(model.content, device=device)), permissions_from(path))

    def __getattr__(self, name: str) -> NoReturn:
        """What only a table's posterior has fails for want of its parts, and comes here."""
        raise AttributeError("This is a posterior of masks; use predict, update, suggest or save.")

    def __repr__(self) -> str:
        classes, masks = len(self._model.legend.values), len(self._model.examples)
        return f"<Posterior: {classes} classes, from {counted(masks, 'mask')}>"

    def _repr_html_(self) -> str:
        return html_summary("Posterior", filter(None, [self._model.summary, self._model.caveat]))

    @property
    def kind(self) -> str:
        return "classification"

    def predict(self, rows: Any, *, head: HeadName = None) -> MaskPrediction:
        return MaskPrediction(self._model, self._open(rows, head))

    def update(self, examples: Any, *, head: HeadName = None, unlabelled: Any = None) -> "MaskPosterior":
        """`unlabelled` is for these masks, where it differs from what `adapt` was given."""
        rows = self._open(examples, head, self._model.mask_column)
        return self._with_masks(rows, unlabelled_value(unlabelled, self._model))

    def _with_masks(self, rows: ImageRows, unlabelled: MaskValue | None) -> "MaskPosterior":
        if (model := self._model.with_masks(rows, unlabelled)) is self._model:
            return self
        _report(model)
        return MaskPosterior(model, self._permissions & rows.take(rows.with_masks).permissions)

    def suggest(
        self, pool: Any, n: int = 1, strategy: str = "variance", *, seed: int = 0, head: HeadName = None
    ) -> pd.DataFrame:
        return self._suggested(self._open(pool, head), n, strategy, seed)

    def _suggested(self, images: ImageRows, n: int, strategy: str, seed: int) -> pd.DataFrame:
        places, scores = suggested_images(
            self._model, images, whole_number(n, "n"), strategy, whole_number(seed, "seed", 0)
        )
        return images.table.cells.iloc[places].rename(columns={"score": "score_given"}).assign(score=scores)

    def save(self, path: str | os.PathLike[str]) -> None:
        if is_first_process():
            tensors: dict[str, Tensor] = {}
            header = {OF_MASKS: stored(self._model, OF_MASKS, tensors)}
            write_tensor_file(path, "model", header, tensors, self._permissions)

    def _open(self, rows: Any, head: HeadName, mask: str | None = None) -> ImageRows:
        if head is not None:
            raise InputError("A posterior of masks has no heads; leave out head=.")
        return ImageRows.open(rows, self._model.image_column, mask)


def _report(model: MaskModel) -> None:
    inform(model.summary)
    if model.caveat:
        note(model.caveat)
