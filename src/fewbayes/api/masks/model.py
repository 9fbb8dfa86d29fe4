"""A segmenter, with what is needed to read its files: the columns, the encoder and the masks' values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note, progress
from fewbayes.core.wording import counted, joined
from fewbayes.data.columns.content import PIXELS, Content
from fewbayes.data.columns.image_rows import ImageRows, file_digest
from fewbayes.data.files.legend import Legend, labelled_values
from fewbayes.data.files.mask_files import MaskValue
from fewbayes.methods.segmentation.lighting import Labels, Pixels
from fewbayes.methods.segmentation.segmenter import Segmenter
from fewbayes.methods.segmentation.tiles import Tile, predicted_tiles
from fewbayes.methods.segmentation.views import MaskedView, labelled_shares

_NEARLY_WHOLE = 0.8  # a judgement: the share of its patches that a mask must touch to show outlines


class Outlined(NamedTuple):
    """Digests of an example's two files."""

    image: str
    mask: str


@dataclass(frozen=True)
class MaskModel:
    image_column: str
    mask_column: str
    unlabelled: MaskValue | None
    content: Content
    seed: int
    legend: Legend
    examples: tuple[Outlined, ...]  # in the order of the segmenter's images
    segmenter: Segmenter

    @classmethod
    def learn(
        cls, rows: ImageRows, unlabelled: MaskValue | None, encoder: str | None, seed: int, device: str
    ) -> "MaskModel":
        assert rows.mask_column is not None
        legend, given = _legend(Legend(), rows, unlabelled), _outlined(rows)
        if (content := Content.create("image", encoder, device=device)).encoder == PIXELS:
            raise InputError("Masks need a pretrained encoder; leave the encoder out, or name a model.")
        # The first example sets the scale and the lighting, which an empty image would not show.
        order = sorted(given, key=lambda each: len(labelled_values(rows.mask(given[each]), unlabelled)) < 2)
        examples = _read(rows, [given[each] for each in order], legend, unlabelled)
        segmenter = Segmenter.learn(examples, len(legend.values), content.patches, seed)
        return cls(
            rows.image_column, rows.mask_column, unlabelled, content, seed, legend, tuple(order), segmenter
        )

    def with_masks(self, rows: ImageRows, unlabelled: MaskValue | None) -> "MaskModel":
        """A mask that is known changes nothing, and an image's new mask takes the place of its old one."""
        legend, given = _legend(self.legend, rows, unlabelled), _outlined(rows)
        if not (new := {each: row for each, row in given.items() if each not in self.examples}):
            return self
        redrawn = {each.image: rows.images[row] for each, row in new.items()}
        kept = [each for each in self.examples if each in given or each.image not in redrawn]
        if replaced := [redrawn[each.image] for each in self.examples if each not in kept]:
            note(f"The new masks of {listing(replaced, 3)} take the place of the old ones.")
        examples, standard = _read(rows, list(new.values()), legend, unlabelled), self.segmenter.standard
        segmenter = Segmenter.learn(
            examples, len(legend.values), self.content.patches, self.seed, standard, self._views(kept, legend)
        )
        return replace(self, legend=legend, examples=(*kept, *new), segmenter=segmenter)

    def _views(self, kept: list[Outlined], legend: Legend) -> Iterator[MaskedView]:
        """Those of the `kept` examples, numbered afresh, for the classes of `legend`."""
        positions = torch.tensor([legend.values.index(each) for each in self.legend.values])
        for view in self.segmenter.views:
            if (example := self.examples[view.image]) in kept:
                yield replace(view.relabelled(positions, len(legend.values)), image=kept.index(example))

    @property
    def summary(self) -> str:
        masks = counted(len(self.examples), "mask")
        return f"Learnt from {masks}, with the classes {joined(self.legend.classes)}."

    @property
    def caveat(self) -> str:
        """Empty where the masks are whole enough."""
        if labelled_shares(self.segmenter.views).max() > _NEARLY_WHOLE:
            return ""
        return (
            "Scribbles do not show where outlines run, so areas fall outside their intervals more often than "
            "is stated, and quality is too high. To measure areas, outline one image whole."
        )

    def tiles(self, pixels: Pixels) -> Iterator[Tile]:
        """The one way to a prediction, for Python, the commands and `suggest`."""
        canvas = self.segmenter.canvas(pixels, self.content.patches)
        return predicted_tiles(self.segmenter.head, canvas, self.content.patches)


def unlabelled_value(given: object, model: MaskModel | None = None) -> MaskValue | None:
    """What the user gives, or else what the model was made with."""
    if given is not None:
        return MaskValue.parse(given)
    return model.unlabelled if model else None


def _outlined(rows: ImageRows) -> dict[Outlined, int]:
    """The row of each distinct example."""
    return {
        Outlined(file_digest(rows.images[row]), file_digest(rows.masks[row])): row for row in rows.with_masks
    }


def _read(
    rows: ImageRows, chosen: list[int], legend: Legend, unlabelled: MaskValue | None
) -> Iterator[tuple[Pixels, Labels]]:
    with progress("Learning from masks", len(chosen)) as advance:
        for row in chosen:
            yield rows.pixels(row), legend.labels(rows.mask(row), unlabelled)
            advance(1)


def _legend(legend: Legend, rows: ImageRows, unlabelled: MaskValue | None) -> Legend:
    """With the classes of these rows' masks. Every mask is checked here, before the slow work."""
    if not rows.with_masks:
        raise InputError(
            f"No row of {rows.table.name} has a mask in {rows.mask_column!r}. Give at least one."
        )
    known, is_found = legend, False
    for row in rows.with_masks:
        rows.check_size(row, mask := rows.mask(row))
        if not (labelled := labelled_values(mask, unlabelled)):
            raise InputError(
                f"All of the mask {mask.path} is unlabelled. Mark some pixels in it, or remove it."
            )
        legend, is_found = legend.with_mask(mask, unlabelled), is_found or len(labelled) < len(mask.values)
    if len(legend.values) < 2:
        raise InputError(
            f"There is a single class, {legend.classes[0]}, in {listing(filter(None, rows.masks))}. "
            "Mark at least two, such as the objects and their background."
        )
    if unlabelled is not None and not is_found and not known.values:
        note(f"No mask holds the unlabelled value, so each of {joined(legend.classes)} is a class.")
    added = legend.classes[[each not in known.values for each in legend.values]]
    if known.values and len(added):
        note(f"The masks add to the classes: {joined(added)}. Earlier masks count as having none of them.")
    return legend
