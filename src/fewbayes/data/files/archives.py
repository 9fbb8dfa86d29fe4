"""A compressed file, or a ZIP archive of one table."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from fewbayes.core.errors import InputError, listing
from fewbayes.data.cells.limits import BLOCK_BYTES, check_bytes

_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ARCHIVES = frozenset({".zip", *_OPENERS})
# zipfile raises RuntimeError for a password or an unknown method.
_DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file inside, under its own name in a temporary folder, where any format's reader can seek in it."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            copy = _unpack(path, Path(folder))
        except _DAMAGE as error:
            raise InputError(f"{path.name} cannot be unpacked ({error}). Give the table itself.") from None
        yield copy


def _unpack(path: Path, folder: Path) -> Path:
    with ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            member = _only_table(archive, path.name)
            check_bytes(member.filename, member.file_size)
            name, packed = (
                PurePosixPath(member.filename).name,
                stack.enter_context(archive.open(member.filename)),
            )
        else:
            name, packed = path.stem, stack.enter_context(_OPENERS[path.suffix.lower()](path))
        copy = stack.enter_context((folder / name).open("wb"))
        while block := packed.read(BLOCK_BYTES):
            copy.write(block)
            check_bytes(name, copy.tell())
    return folder / name


def _only_table(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir()
        and not PurePosixPath(member.filename).name.lower().startswith((".", "readme", "license", "licence"))
    ]
    if len(members) != 1:
        found = listing((member.filename for member in members), 5) or "no table"
        raise InputError(
            f"{name} holds {found}, and must hold one table. Unpack it, and name the one to read."
        )
    return members[0]
