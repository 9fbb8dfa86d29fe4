"""The commands, for images with masks. This imports PyTorch, so import it late."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from fewbayes.api import fitting as api
from fewbayes.api.masks.posterior import MaskPosterior
from fewbayes.cli.mask_outputs import check_output_folder, write_outputs
from fewbayes.cli.opening import read_data
from fewbayes.cli.options import Columns, Learning, MaskFlags, Reading, check_output, flag_of
from fewbayes.cli.results import write_results
from fewbayes.core.atomic import locked
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, is_first_process, note
from fewbayes.core.wording import counted
from fewbayes.data.columns.image_rows import (
    IMAGE,
    MASK,
    ImageRows,
    file_digest,
    folder_table,
    is_folder_of_pictures,
)
from fewbayes.data.files.legend import labelled_values
from fewbayes.data.files.mask_files import MaskValue
from fewbayes.data.files.writing import check_table_path
from fewbayes.training.processes import choose_device

_USED = {"image", "encoder", "seed", "device", "level"}


class MaskJob:
    """The images and the saved model that a command's flags name."""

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
        self._masks, self._columns, self._learning = masks, columns, learning
        self.saved = _opened(model, columns, learning) if model else None
        known = self.saved._model if self.saved else None
        if masks.folder and masks.column:
            raise InputError("--masks names a folder of masks, and --mask a table's column. Leave one out.")
        if is_folder_of_pictures(data):
            if masks.column or not (known or masks.folder):
                raise InputError(
                    f"{data} is a folder of images; name the folder of their masks with --masks."
                )
            self.rows = ImageRows.open(
                folder_table(data, masks.folder), IMAGE, MASK if masks.folder else None
            )
        elif masks.folder:
            raise InputError(
                f"{data} is not a folder of images, which --masks goes with. For a table of paths, name its "
                "columns with --image and --mask."
            )
        else:
            table = read_data(data, reading)
            mask = masks.column or (known.mask_column if known and table.has(known.mask_column) else None)
            if not (mask or known):
                raise InputError("--unlabelled is a value in masks; name them with --masks or --mask.")
            self.rows = ImageRows.open(table, columns.image or (known.image_column if known else IMAGE), mask)
        self.inputs = [
            data,
            *filter(None, (model, masks.folder)),
            *map(Path, filter(None, [*self.rows.images, *self.rows.masks])),
        ]

    def learn(self) -> MaskPosterior:
        if self.saved:
            return self.saved._with_masks(self.rows, self._masks.unlabelled)
        assert self.rows.mask_column is not None
        roles = self.rows.image_column, self.rows.mask_column, self._masks.unlabelled
        seed, device = self._learning.seed, choose_device(self._learning.device)
        return MaskPosterior.learn(self.rows.table, *roles, self._columns.encoder, seed, device)

    def posterior(self) -> MaskPosterior:
        """A saved one is used as it is."""
        if not self.saved:
            return self.learn()
        known = {each.mask for each in self.saved._model.examples}
        if new := sum(
            file_digest(mask) not in known for mask in self.rows.masks if mask and Path(mask).is_file()
        ):
            note(f"The model lacks {counted(new, 'mask')} here; add them with `fewbayes update`.")
        return self.saved

    def not_outlined(self) -> ImageRows:
        """The images with no mask, and those whose mask leaves pixels unlabelled."""
        given, rows = self._masks.unlabelled, self.rows
        unlabelled = (
            MaskValue.parse(given)
            if given is not None
            else self.saved._model.unlabelled
            if self.saved
            else None
        )

        def is_partial(row: int) -> bool:
            return len(labelled_values(mask := rows.mask(row), unlabelled)) < len(mask.values)

        left = [
            row
            for row, mask in enumerate(rows.masks)
            if not mask or (unlabelled is not None and is_partial(row))
        ]
        if not left:
            raise InputError(
                f"Every image in {rows.table.name} has a whole mask, so none is left. Add more images; "
                "or, if the masks are scribbles, say which value is blank with --unlabelled."
            )
        return rows.take(left)


def _opened(path: Path, columns: Columns, learning: Learning) -> MaskPosterior:
    model = api.load(path, device=learning.device)
    if not isinstance(model, MaskPosterior):
        raise InputError(
            f"{path} was not made from masks. Leave it out, or make one with `fewbayes adapt --masks`."
        )
    model._model.content.refuse_other(columns.encoder)
    return model


def refuse_unused(*groups: Any, **flags: object) -> None:
    changed = {
        each.name: getattr(group, each.name) != each.default for group in groups for each in fields(group)
    }
    for name, is_given in (changed | flags).items():
        if is_given and name not in _USED:
            raise InputError(f"{flag_of(name)} is not for images with masks. Leave it out.")


def predict_masks(job: MaskJob, output: Path | None, level: float) -> None:
    images = job.not_outlined()
    check_output_folder(output, images, job.inputs)
    posterior = job.posterior()
    if is_first_process():
        write_outputs(posterior, images, output, level)


def adapt_to_masks(job: MaskJob, output: Path) -> None:
    if job.saved:
        raise InputError("The model has already been adapted; add masks to it with `fewbayes update`.")
    job.learn().save(output)
    inform(f"Wrote {output}.")


def update_with_masks(
    file: Path, data: Path, output: Path, masks: MaskFlags, reading: Reading, device: str
) -> None:
    with locked(output):
        job = MaskJob(data, file, masks, Columns(), Learning(device=device), reading)
        if not job.rows.mask_column:
            raise InputError(f"Name the masks of the images in {data}, with --masks or --mask.")
        if (after := job.learn()) is job.saved:
            raise InputError(f"{file} has already learnt from each of these masks, so there are none to add.")
        after.save(output)
    inform(f"Wrote {output}.")


def suggest_masks(job: MaskJob, output: Path | None, n: int, strategy: str, seed: int) -> None:
    check_output(output, *job.inputs)
    check_table_path(output)
    pool = job.rows.take([row for row, mask in enumerate(job.rows.masks) if not mask])
    if not len(pool):
        raise InputError(f"Every image in {pool.table.name} has a mask, so there is none to suggest.")
    posterior = job.posterior()
    chosen = posterior._suggested(pool, n, strategy, seed)
    write_results(
        chosen.drop(columns=pool.mask_column or []), output, pool.permissions & posterior._permissions
    )
    if output:
        inform(f"Wrote {output}.")
