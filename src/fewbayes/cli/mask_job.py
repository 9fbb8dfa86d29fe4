"""From a command's flags to its images, masks and model. This imports PyTorch, so import it late."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from fewbayes.api import fitting as api
from fewbayes.api.masks.model import MaskModel, unlabelled_value
from fewbayes.api.masks.posterior import MaskPosterior
from fewbayes.cli.opening import read_data
from fewbayes.cli.options import Columns, Learning, MaskFlags, Reading, flag_of
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.core.wording import counted
from fewbayes.data.columns.image_rows import IMAGE, MASK, ImageRows, file_digest, folder_table, holds_pictures
from fewbayes.data.files.legend import labelled_values
from fewbayes.training.processes import choose_device

_USED = {"image", "encoder", "seed", "device", "level"}  # of the flags that come in groups


class MaskJob:
    def __init__(
        self,
        data: Path,
        model: Path | None,
        masks: MaskFlags,
        columns: Columns,
        learning: Learning,
        reading: Reading,
    ) -> None:
        refuse_unused(columns, learning)
        self._encoder, self._learning = columns.encoder, learning
        self.saved = _opened(model, columns, learning) if model else None
        known = self.saved._model if self.saved else None
        self._unlabelled = unlabelled_value(masks.unlabelled, known)
        self.rows = _rows(data, masks, columns.image, reading, known)
        named = (data, model, masks.folder, *self.rows.images, *self.rows.masks)
        self.inputs = [Path(each) for each in named if each]

    def learn(self) -> MaskPosterior:
        if self.saved:
            return self.saved._with_masks(self.rows, self._unlabelled)
        seed, device = self._learning.seed, choose_device(self._learning.device)
        return MaskPosterior.learn(self.rows, self._unlabelled, self._encoder, seed, device)

    def posterior(self) -> MaskPosterior:
        """A saved one is used as it is."""
        if not self.saved:
            return self.learn()
        known = {each.mask for each in self.saved._model.examples}
        if new := [
            each for each in self.rows.masks if Path(each).is_file() and file_digest(each) not in known
        ]:
            note(f"The model lacks {counted(len(new), 'mask')} here; add them with `fewbayes update`.")
        return self.saved

    def not_outlined(self) -> ImageRows:
        """The images with no mask, and those whose mask leaves pixels unlabelled."""
        rows, blank = self.rows, self._unlabelled

        def is_partial(row: int) -> bool:
            return blank is not None and len(labelled_values(mask := rows.mask(row), blank)) < len(
                mask.values
            )

        if not (left := [row for row, mask in enumerate(rows.masks) if not mask or is_partial(row)]):
            raise InputError(
                f"Every image in {rows.table.name} has a whole mask, so none is left. Add more images; "
                "or, if the masks are scribbles, say which value is blank with --unlabelled."
            )
        return rows.take(left)


def _rows(
    data: Path, masks: MaskFlags, image: str | None, reading: Reading, known: MaskModel | None
) -> ImageRows:
    if masks.folder and masks.column:
        raise InputError("--masks names a folder of masks, and --mask a table's column. Leave one out.")
    if holds_pictures(data):
        if masks.column or not (known or masks.folder):
            raise InputError(f"{data} is not a table; name the folder of its masks with --masks.")
        return ImageRows.open(folder_table(data, masks.folder), IMAGE, MASK if masks.folder else None)
    table = read_data(data, reading)
    if not len(table):
        raise InputError(f"{data} has no rows. Give it one for each image.")
    if masks.folder:
        raise InputError(
            f"{data} is not a folder of images, which --masks goes with. For a table of paths, name its "
            "columns with --image and --mask."
        )
    if not known:
        if not masks.column:
            raise InputError("--unlabelled is a value in masks; name them with --masks or --mask.")
        return ImageRows.open(table, image or IMAGE, masks.column)
    mask = masks.column or (known.mask_column if table.has(known.mask_column) else None)
    return ImageRows.open(table, image or known.image_column, mask)


def _opened(path: Path, columns: Columns, learning: Learning) -> MaskPosterior:
    model = api.load(path, device=learning.device)
    if not isinstance(model, MaskPosterior):
        raise InputError(f"{path} was not made from masks. Leave it out, or make one with `fewbayes adapt`.")
    model._model.content.refuse_other(columns.encoder)
    return model


def refuse_unused(*groups: Any, **flags: object) -> None:
    changed = {
        each.name: getattr(group, each.name) != each.default for group in groups for each in fields(group)
    }
    for name, is_given in (changed | flags).items():
        if is_given and name not in _USED:
            raise InputError(f"{flag_of(name)} is not for images with masks. Leave it out.")
