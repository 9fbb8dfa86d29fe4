"""A table's column of texts or images."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.content import Content
from fewbayes.data.columns.design_matrix import DesignMatrix
from fewbayes.data.columns.features import Feature
from fewbayes.data.files.images import read_image
from fewbayes.data.labels import Label


@dataclass(frozen=True)
class ContentColumn:
    """The one column of texts, or of paths to images. Its embedding comes first among a row's inputs."""

    name: str
    source: Literal["text", "image"]
    content: Content
    reads_names: bool = False  # whether the names of classes are evidence
    classes: Mapping[Label, str] = field(default_factory=dict)  # as stated, each with any description
    scales: tuple[float, ...] = ()  # these put the other columns' features on the embedding's scale

    def on(self, device: str) -> "ContentColumn":
        return replace(self, content=replace(self.content, device=device))

    def inputs(self, table: Table, features: Sequence[Feature], note: Callable[[str], None]) -> NDArray[Any]:
        """The embedding, followed by the `features` of the columns beside it."""
        embedded = self.content.encode(self.items(table), table.where)
        if not features:
            return embedded
        if absent := [each.name for each in features if not table.has(each.name)]:
            note(
                f"The model learnt from {listing(absent)} as well as {self.name!r}, and {table.name} has no "
                "such column. Typical values stand in, so predictions may be too sure."
            )
        blocks = [
            np.zeros((len(table), len(each.coded())))
            if each.name in absent
            else DesignMatrix([each]).of(table, note)[0]
            for each in features
        ]
        return np.hstack([embedded, np.hstack(blocks) * self.scales], dtype=np.float32)

    def items(self, table: Table) -> list[str]:
        """Each row's text, or the path at which its image is found."""
        return (paths_in if self.source == "image" else _texts_in)(table, self.name)

    def unreadable(self, table: Table) -> dict[int, str]:
        """What is wrong with each row whose text is empty or whose image cannot be read."""
        items = self.items(table)
        problems = {row: f"the {self.source} is empty" for row, item in enumerate(items) if not item}
        if self.source == "image":
            try:
                # Pictures that were embedded before need not be decoded again to know that they are sound.
                self.content.encode([item for item in items if item], str)
            except InputError:
                problems |= {row: why for row, item in enumerate(items) if item and (why := _fault(item))}
        return dict(sorted(problems.items()))

    def name_vectors(self, classes: Sequence[Label]) -> NDArray[np.float32] | None:
        """Each class's name and description, embedded. A mere code gets zeros; if all are codes, None."""
        texts = [self._wording(label) for label in classes] if self.reads_names else []
        if not any(texts):
            return None
        embedded = self.content.encode([text for text in texts if text], lambda _: "a class's description")
        vectors = np.zeros((len(texts), embedded.shape[1]), np.float32)
        vectors[[bool(text) for text in texts]] = embedded
        return vectors

    def _wording(self, label: Label) -> str:
        wording = ": ".join(filter(None, (words_in(label), self.classes.get(label))))
        # A stated class may have no examples, and then needs something to stand for it.
        return wording or (str(label) if label in self.classes else "")

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "source": self.source,
            "coding": self.content.to_json(),
            "reads_names": self.reads_names,
            "classes": [list(each) for each in self.classes.items()],
            "scales": list(self.scales),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ContentColumn":
        content, classes = Content.from_json(stored["coding"]), dict(stored.get("classes", ()))
        if stored["source"] != content.source or not isinstance(stored["name"], str):
            raise ValueError("the text or image column is not named")
        if not all(isinstance(label, Label) and isinstance(text, str) for label, text in classes.items()):
            raise InputError("The model's classes are damaged. Fit the model again.")
        scales = tuple(map(float, stored.get("scales", ())))
        return cls(stored["name"], content.source, content, bool(stored.get("reads_names")), classes, scales)


def _texts_in(table: Table, name: str) -> list[str]:
    return ["" if pd.isna(cell) else str(cell).strip() for cell in table.values(name)]


def paths_in(table: Table, name: str) -> list[str]:
    """A file's paths start from its own folder. An empty cell gives ''."""
    folder = None if table.path is None or table.is_image_folder else table.path.parent
    return [
        str(folder / Path(each).expanduser()) if folder and each else each for each in _texts_in(table, name)
    ]


def _fault(path: str) -> str | None:
    try:
        read_image(path)
    except InputError as error:
        return str(error)
    return None


def words_in(label: Label) -> str:
    """A name as it is said: 'lostCard' and 'lost_card' are 'lost card'. A code, such as 'Q07', is ''."""
    if not isinstance(label, str):
        return ""
    spaced = re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda capital: f" {capital[0].lower()}", label)
    spaced = " ".join(re.split(r"[\s_]+", spaced)).strip()
    return spaced if re.search(r"\b[^\W\d]{2,}\b(?![-.]?\d)|[^\x00-\x7f]", spaced) else ""
