"""Embedding each item once: from memory, else from disk, else by the model."""

import hashlib
import os
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from time import monotonic

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, progress
from fewbayes.core.precision import full_precision
from fewbayes.data.encoders.cache import Embedding, EmbeddingCache
from fewbayes.data.encoders.files import EncoderFiles
from fewbayes.data.encoders.image import ImageEncoder
from fewbayes.data.encoders.loading import naming_the_encoder
from fewbayes.data.encoders.recipe import Recipe
from fewbayes.data.encoders.sentence_settings import SentenceSettings
from fewbayes.data.encoders.text import TextEncoder
from fewbayes.data.files.images import has_deep_greys

_MOST_IN_MEMORY = 100_000  # a budget of memory: about 150 MB of vectors with 384 numbers
_SECONDS_BETWEEN_WRITES = 2  # the most work that a killed process loses
_MANY_ITEMS = 100  # enough to make the user wait, and so to deserve a message


class Embedder:
    """The model is loaded only when an item is in neither cache."""

    def __init__(self, source: str, files: EncoderFiles, recipe: Recipe) -> None:
        self._source, self._files, self._recipe = source, files, recipe
        self._disk = EmbeddingCache(f"{source}-{self._variant()}-{files.fingerprint[:32]}")
        self._memory: dict[Hashable, Embedding] = {}

    def _variant(self) -> str:
        """Part of the cache's name. Recipes that give the same vectors share a cache."""
        if self._source != "text":
            return "1"  # pictures that a recipe changes have keys of their own
        with naming_the_encoder(self._files, "text"):
            settings = SentenceSettings.read(self._files, self._recipe)
        version = 1 if settings == settings.as_first_version() else self._recipe.version
        if self._recipe.prompt is None:
            return str(version)
        return f"{version}-{hashlib.sha256(settings.prompt.encode()).hexdigest()[:16]}"

    @cached_property
    def _encoder(self) -> TextEncoder | ImageEncoder:
        return (TextEncoder if self._source == "text" else ImageEncoder)(self._files, self._recipe)

    @cached_property
    def _width(self) -> int:
        return len(next(iter(self._memory.values()))) if self._memory else self._encoder.width

    def patches(self, pixels: Tensor, grid: tuple[int, int]) -> Tensor:
        """An image's patches are too large to cache."""
        assert isinstance(self._encoder, ImageEncoder)
        with naming_the_encoder(self._files, "patches"), full_precision():
            return self._encoder.patches(pixels, grid)

    def embed(self, items: Sequence[str], where: Callable[[int], str]) -> NDArray[np.float32]:
        if not len(items):
            return np.zeros((0, self._width), np.float32)
        names = [self._name(item, position, where) for position, item in enumerate(items)]
        vectors = [self._memory.get(name) for name in names]
        if absent := [position for position, vector in enumerate(vectors) if vector is None]:
            if len(self._memory) > _MOST_IN_MEMORY:
                self._memory.clear()
            keys = {position: self._key(items[position], position, where) for position in absent}
            stored = self._disk.get(list(set(keys.values())))
            new: dict[bytes, int] = {}
            for position, key in keys.items():
                if key not in stored:
                    new.setdefault(key, position)
            if positions := list(new.values()):
                stored |= self._compute(
                    list(new), [items[i] for i in positions], lambda i: where(positions[i])
                )
            for position, key in keys.items():
                vectors[position] = self._memory[names[position]] = stored[key]
        return np.array(vectors, dtype=np.float32)

    def _name(self, item: str, position: int, where: Callable[[int], str]) -> Hashable:
        """An item's key in memory. It is quicker to get than a hash of the content, and changes with it."""
        if self._source == "text":
            return item
        try:
            status = os.stat(item)
        except (OSError, ValueError) as error:
            raise _unreadable(item, where(position), error) from None
        return item, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _key(self, item: str, position: int, where: Callable[[int], str]) -> bytes:
        if self._source == "text":
            return hashlib.sha256(item.encode()).digest()
        try:
            with open(item, "rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").digest()
        except OSError as error:
            raise _unreadable(item, where(position), error) from None
        return (
            digest + bytes(self._recipe.grey_depths)
            if self._recipe.version > 1 and has_deep_greys(item)
            else digest
        )

    def _compute(
        self, keys: list[bytes], items: list[str], where: Callable[[int], str]
    ) -> dict[bytes, Embedding]:
        """Embed the items. They are written to the cache on the way, so that an interrupted run resumes."""
        noun = "texts" if self._source == "text" else "images"
        encoder = self._encoder
        if len(items) >= _MANY_ITEMS:
            inform(f"Embedding {len(items):,} {noun} with {self._files.name}; they are kept for next time.")
        done: dict[bytes, Embedding] = {}
        unwritten: dict[bytes, Embedding] = {}
        written_at = monotonic()
        try:
            with full_precision(), progress(f"Embedding {noun}", len(items)) as advance:
                for positions, vectors in encoder.batches(items, where):
                    if not vectors.isfinite().all():
                        raise InputError(
                            f"The encoder {self._files.name!r} gives numbers that are not finite. "
                            "Its weights may be damaged; get them again or choose another."
                        )
                    batch = {
                        keys[i]: row for i, row in zip(positions, vectors.cpu().numpy().copy(), strict=True)
                    }
                    done |= batch
                    unwritten |= batch
                    if monotonic() - written_at > _SECONDS_BETWEEN_WRITES:
                        self._disk.put(unwritten)
                        unwritten, written_at = {}, monotonic()
                    advance(len(positions))
        finally:
            self._disk.put(unwritten)
        return done


def _unreadable(path: str, place: str, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"{place}: cannot open the image {path!r} ({reason}). Give the path of a picture.")
