"""How a column of texts or of image paths becomes numbers."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.encoders.files import EncoderFiles, locate
from fewbayes.data.encoders.recipe import LATEST_VERSION, Recipe
from fewbayes.data.files.images import read_image_at

if TYPE_CHECKING:
    from fewbayes.data.encoders.embedding import Embedder

DEFAULT_ENCODERS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
PIXELS = "none"
PIXEL_SIDE = 32  # raw pictures are resized to this, which a small network can learn from quickly

# The key is the source, fingerprint and recipe, so that models share one copy of an encoder and its vectors.
_embedders: dict[tuple[str, str, Recipe], "Embedder"] = {}


@dataclass(frozen=True)
class Content:
    """An encoder, as a saved model records it."""

    source: Literal["text", "image"]
    encoder: str  # a hub name, an absolute path, or "none" for raw pixels
    revision: str | None = None  # the hub's commit, which is fetched again wherever the model is used
    fingerprint: str = ""  # of the encoder's files
    prompt: str | None = None  # put before each text
    version: int = 1  # of the recipe
    device: str = field(default="cpu", compare=False)  # not saved

    @classmethod
    def create(
        cls,
        source: Literal["text", "image"],
        encoder: str | os.PathLike[str] | None,
        prompt: str | None = None,
        device: str = "cpu",
    ) -> "Content":
        """Find the encoder, downloading it if need be; None is the default for `source`."""
        name = DEFAULT_ENCODERS[source] if encoder is None else _spelled(encoder)
        if prompt is not None and not (isinstance(prompt, str) and source == "text"):
            raise InputError(
                f"prompt={prompt!r} will not work; it is words to put before each text of a column."
            )
        if name == PIXELS:
            if source == "text":
                raise InputError(
                    "The encoder 'none' means raw pixels, and so is for images only. For text, leave it "
                    "out, or give a hub name or a model's folder."
                )
            return cls(source, PIXELS, version=LATEST_VERSION)
        files = locate(name)
        content = cls(source, files.name, files.revision, files.fingerprint, prompt, LATEST_VERSION, device)
        content._embedder(files)
        return content

    def encode(self, items: Sequence[str], where: Callable[[int], str]) -> NDArray[np.float32]:
        """Embeddings (items, width), or pixels (items, 3, 32, 32) in [0, 1]. `where(i)` names item i."""
        for position, item in enumerate(items):
            if not (isinstance(item, str) and item.strip()):
                noun, wanted = ("text", "some words") if self.source == "text" else ("image", "its path")
                raise InputError(f"{where(position)}: the {noun} is empty. Give {wanted}, or remove the row.")
        if self.encoder != PIXELS:
            return self._embedder().embed(items, where)
        pixels = np.empty((len(items), 3, PIXEL_SIDE, PIXEL_SIDE), np.float32)
        for position in range(len(items)):
            small = read_image_at(items, position, where, self._recipe.grey_depths).resize(
                (PIXEL_SIDE, PIXEL_SIDE)
            )
            pixels[position] = np.asarray(small).transpose(2, 0, 1) / 255
        return pixels

    def patches(self, pixels: Tensor, grid: tuple[int, int]) -> Tensor:
        """Features (*grid, width) of pixels (1 or 3, rows, columns) that lie from about 0 to 1."""
        return self._embedder().patches(pixels, grid)

    def describe(self) -> str:
        if self.encoder == PIXELS:
            return f"images, as {PIXEL_SIDE} by {PIXEL_SIDE} colour pixels"
        prompted = f" after {self.prompt!r}" if self.prompt else ""
        return f"{'text' if self.source == 'text' else 'images'}, embedded by {self.encoder}{prompted}"

    def refuse_other(self, encoder: str | os.PathLike[str] | None) -> None:
        """Refuse any encoder but this one. A copy of it under another name is accepted, and then used."""
        if encoder is None or (name := _spelled(encoder)) == self.encoder:
            return
        if PIXELS not in (name, self.encoder) and os.path.isdir(os.path.expanduser(name)):
            files = locate(name)
            if files.fingerprint == self.fingerprint:
                self._embedder(files)
                return
        raise InputError(
            f"This model was made with the encoder {self.encoder!r}, and its numbers mean nothing with "
            f"{name!r}. Leave the encoder out, or fit a new model with that one."
        )

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "device"}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Content":
        """Check a stored record, without opening, fetching or importing anything."""
        content = cls(**saved, device="cpu")
        texts = (content.encoder, content.revision or "", content.fingerprint, content.prompt or "")
        is_known = content.source in DEFAULT_ENCODERS and content.version in range(1, LATEST_VERSION + 1)
        if not is_known or not all(isinstance(each, str) for each in texts):
            raise InputError(f"{dict(saved)} does not describe an encoder.")
        return content

    @property
    def _recipe(self) -> Recipe:
        return Recipe(self.version, self.prompt, self.device)

    def _embedder(self, files: EncoderFiles | None = None) -> "Embedder":
        if (key := (self.source, self.fingerprint, self._recipe)) not in _embedders:
            from fewbayes.data.encoders.embedding import Embedder

            files = files or locate(self.encoder, self.revision)
            if files.fingerprint != self.fingerprint:
                raise InputError(
                    f"The files of the encoder {self.encoder!r} have changed since this model was made, so "
                    "its numbers no longer apply. Restore them, or fit the model again."
                )
            if self.prompt is None and re.search(r"\be5-(small|base|large)\b", Path(files.name).name):
                note("E5 encoders were trained with a prompt: pass prompt='query: ', or --prompt 'query: '.")
            _embedders[key] = Embedder(self.source, files, self._recipe)
        return _embedders[key]


def _spelled(encoder: object) -> str:
    if not isinstance(encoder, str | os.PathLike) or not (name := os.fspath(encoder).strip()):
        raise InputError(
            f"encoder={encoder!r} will not work; pass a hub name, a model's folder or 'none'. "
            "Embeddings of your own go in as arrays."
        )
    return PIXELS if name.lower() == PIXELS else name
