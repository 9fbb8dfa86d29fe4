"""The file that --classes names. This imports pandas, so import it late."""

import json
import re
from collections import Counter
from pathlib import Path

from fewbayes.core.errors import InputError
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.spelling import folded
from fewbayes.data.files.reading import open_table

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
_NAME_HEADINGS = ("name", "names", "class", "classes", "class name", "label", "labels", "category")

ClassList = list[str] | dict[str, str] | None
_DescribedClass = tuple[str, str]  # a name, and its description or ""


def read_classes(path: Path | None) -> ClassList:
    """A list of the names, or if any class is described, a dict from each name to its description."""
    if path is None:
        return None
    suffix = path.suffix.lower()
    read = _from_table if suffix in _TABLES else _from_json if suffix == ".json" else _from_lines
    entries = [(name.strip(), description.strip()) for name, description in read(path) if name.strip()]
    if not entries:
        raise InputError(f"{path} names no class. Write one on each line, as `name` or `name: description`.")
    [(commonest, count)] = Counter(folded(name) for name, _ in entries).most_common(1)
    if count > 1:
        raise InputError(f"{path} names the class {commonest!r} {count} times; name each once.")
    described = dict(entries)
    return described if any(described.values()) else list(described)


def _from_lines(path: Path) -> list[_DescribedClass]:
    parts = (re.split(r"\t|:\s|:$", line, maxsplit=1) for line in _text(path).splitlines())
    return [(name, "".join(description)) for name, *description in parts]


def _from_json(path: Path) -> list[_DescribedClass]:
    try:
        held = json.loads(_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, is not JSON: {error.msg}.") from None
    entries = list(held.items()) if isinstance(held, dict) else []
    entries += [(name, "") for name in held] if isinstance(held, list) else []
    if not all(isinstance(name, str) and isinstance(text, str | None) for name, text in entries):
        raise InputError(f"{path} must hold a list of names, or an object from each name to its description.")
    return [(name, text or "") for name, text in entries]


def _from_table(path: Path) -> list[_DescribedClass]:
    """Names, and perhaps descriptions beside them. The first row is a class unless it reads as headings."""
    table = open_table(path, ReadOptions(header_row=1))
    if len(table.headers) > 2:
        raise InputError(f"{path} has {len(table.headers)} columns; give it names, and then descriptions.")
    first = [re.sub(r"^Unnamed: \d+$", "", header) for header in table.headers]
    has_headings = folded(first[0]) in _NAME_HEADINGS or folded(first[-1]) == "description"
    rows = ([] if has_headings else [first]) + table.cells.fillna("").astype(str).to_numpy().tolist()
    return [(name, "".join(description)) for name, *description in rows]


def _text(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the file of classes {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
