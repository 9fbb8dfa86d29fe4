"""A folder of pictures as a table: class/image, or task/class/image."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.data.files.frames import text_dtype
from fewbayes.data.files.images import FORMAT_NAMES, read_image

# HEIC cannot be opened, but is listed so that such photos are refused by name and not passed over.
_EXTENSIONS = "jpg jpeg jpe jfif png webp tif tiff bmp gif ppm pgm pbm pnm avif heic heif"
_SUFFIXES = frozenset(f".{extension}" for extension in _EXTENSIONS.split())
_SYSTEM_NAMES = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"})
_LAYOUTS = "Arrange pictures as CLASS/image or as TASK/CLASS/image"


@dataclass(frozen=True)
class _Folder:
    path: Path
    images: list[str]
    others: list[str]
    folders: list["_Folder"]


def read_image_folder(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Columns `image` and `label`, after `task` if folders are nested. Loose pictures have no label."""
    root = _scan(Path(path).expanduser(), depth=0)
    if not (root.images or root.folders):
        contents = f"only {listing(Path(other).name for other in root.others)}" if root.others else "nothing"
        raise InputError(
            f"The folder {path} holds {contents}. It needs a subfolder of pictures ({FORMAT_NAMES}) "
            "for each class; pictures left loose beside them are the ones to predict."
        )
    nested = _is_nested(root)
    rows: list[tuple[str | None, str, str | None]] = []
    passed_over = []
    for task in [*root.folders, root] if nested else [root]:
        name = None if task is root else task.path.name
        for folder in [] if nested and task is root else task.folders:
            _check_class(folder)
            rows += [(name, image, folder.path.name) for image in folder.images]
            passed_over += folder.others
        rows += [(name, image, None) for image in task.images]
        passed_over += task.others
    if passed_over:
        note(f"Left out, as their names are not those of pictures: {listing(passed_over, 3)}.")
    table = pd.DataFrame(rows, columns=["task", "image", "label"], dtype=text_dtype())
    return table if nested else table.drop(columns="task")


def is_picture_name(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in _SUFFIXES


def pictures_in(path: str | os.PathLike[str]) -> list[str]:
    """The pictures that lie in the folder itself, or the one that is named."""
    if is_picture_name(path) and not Path(path).expanduser().is_dir():
        return [os.path.expanduser(path)]
    folder = _scan(Path(path).expanduser(), depth=0, is_flat=True)
    if passed_over := [*folder.others, *(str(each.path) for each in folder.folders)]:
        note(f"Left out, as they are not pictures: {listing(passed_over, 3)}.")
    return folder.images


def _scan(path: Path, depth: int, is_flat: bool = False) -> _Folder:
    if depth > 2:
        raise InputError(f"The folder {path} lies too deep. {_LAYOUTS}.")
    folder = _Folder(path, [], [], [])
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot read the folder {path}: {error.strerror}.") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            continue
        if entry.is_dir():
            inner = path / entry.name
            folder.folders.append(_Folder(inner, [], [], []) if is_flat else _scan(inner, depth + 1))
        else:
            (folder.images if is_picture_name(entry.name) else folder.others).append(str(path / entry.name))
    return folder


def _is_nested(root: _Folder) -> bool:
    deep = [folder for folder in root.folders if folder.folders]
    flat = [folder for folder in root.folders if not folder.folders]
    if deep and flat:
        raise InputError(
            f"{deep[0].folders[0].path} makes {deep[0].path.name!r} look like a task, but {flat[0].path} "
            f"has no subfolders and looks like a class. {_LAYOUTS}, the same way throughout."
        )
    return bool(deep)


def _check_class(folder: _Folder) -> None:
    """Refuse a class with no readable picture. Other broken ones are found later, when they are encoded."""
    reasons = []
    for image in folder.images:
        try:
            read_image(image)
        except InputError as error:
            reasons.append(str(error))
        else:
            return
    advice = reasons[0] if reasons else f"Add a picture ({FORMAT_NAMES}), or remove the folder."
    raise InputError(
        f"The class {folder.path.name!r} has no readable image in {folder.path}, and needs at least one. "
        f"{advice}"
    )
