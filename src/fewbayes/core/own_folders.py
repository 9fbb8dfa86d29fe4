"""A folder of results: whole or absent, and never in the place of files that someone else wrote."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fewbayes.core.atomic import (
    check_writable,
    reported,
    status_of_new_file,
    take_permissions,
    unused_beside,
    write_through,
)
from fewbayes.core.errors import InputError
from fewbayes.core.permissions import OWNER_ONLY, permissions_from

# It holds each file's name and size. Readers of Parquet pass over names that begin so.
_CONTENTS = "_fewbayes.json"


def check_folder(path: Path) -> Path:
    """Refuse, before any work, a place that cannot be written or that holds anything but our own results."""
    target = Path(os.path.realpath(path.expanduser()))
    with reported(path):
        if not target.exists():
            return check_writable(path)
        if not target.is_dir():
            raise InputError(f"Cannot write the folder {path}: a file has that name. Choose another.")
        written = {}
        with suppress(OSError, ValueError, TypeError):
            written = dict(json.loads((target / _CONTENTS).read_bytes()))
        if foreign := sorted(name for name, size in _sizes(target).items() if written.get(name) != size):
            raise InputError(
                f"Cannot write {path}: that folder holds {foreign[0]!r}, which fewbayes did not write. "
                "Choose another name, or remove the folder."
            )
        status_of_new_file(target)
    return target


@contextmanager
def replacing_folder(path: Path, permissions: int) -> Iterator[Path]:
    """Yield a private temporary folder. On success it becomes `path`, as private as any that was there."""
    target = check_folder(path)
    work = unused_beside(target)
    new, old = work / "new", work / "old"
    try:
        with reported(path):
            work.mkdir(OWNER_ONLY)
            new.mkdir()
        yield new
        with reported(path):
            (new / _CONTENTS).write_text(json.dumps(_sizes(new), indent=0), encoding="utf-8")
            permissions &= permissions_from(target)
            for file in new.iterdir():
                write_through(file)
                take_permissions(file, file.stat(), permissions)
            take_permissions(new, new.stat(), permissions)
            if check_folder(path).exists():  # it may have changed during the work
                target.rename(old)
            new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(work, ignore_errors=True)


def _sizes(folder: Path) -> dict[str, int]:
    return {each.name: each.lstat().st_size for each in sorted(folder.iterdir()) if each.name != _CONTENTS}
