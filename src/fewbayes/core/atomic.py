"""Writing that loses nothing: a file is whole or untouched, and one process changes it at a time."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform
from fewbayes.core.permissions import OWNER_ONLY, UNRESTRICTED, is_of_own_group


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a destination that cannot work, before any long work is done for it."""
    with reported(path):
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
    try:
        status_of_new_file(target)  # permission bits do not reveal every read-only folder
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: the folder {target.parent} takes no new files ({error.strerror})."
        ) from None
    return target


@contextmanager
def replacing(path: str | os.PathLike[str], permissions: int = UNRESTRICTED) -> Iterator[Path]:
    """Yield a private temporary file with the same suffix; on success it becomes `path`.

    It then has the mode of the file that it replaces, or the usual one, with no bits beyond `permissions`.
    """
    target = check_writable(path)
    temporary = unused_beside(target, Path(path).suffix)
    try:
        with reported(path):
            temporary.touch(0o600, exist_ok=False)
            yield temporary
            write_through(temporary)
            take_permissions(
                temporary, target.stat() if target.exists() else status_of_new_file(target), permissions
            )
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_through(file: Path) -> None:
    """Wait until the file's contents are on the disk."""
    with file.open("rb+") as written:
        os.fsync(written.fileno())


def make_folder(path: Path, permissions: int) -> None:
    """One that is there keeps its mode."""
    with reported(path):
        path.mkdir(permissions, exist_ok=True)


def unused_beside(target: Path, suffix: str = "") -> Path:
    return target.with_name(f".{uuid.uuid4().hex}{suffix}")


def status_of_new_file(target: Path) -> os.stat_result:
    """The status that a new file gets there. `tempfile` is avoided, as on Windows it retries a refusal."""
    (trial := unused_beside(target)).touch(exist_ok=False)
    try:
        return trial.stat()
    finally:
        trial.unlink()


def take_permissions(file: Path, like: os.stat_result, most: int) -> None:
    """Give `file` the group and mode of `like`. Bits meant for one group are never given to another."""
    if most != UNRESTRICTED and not is_of_own_group(like):
        most = OWNER_ONLY
    if file.stat().st_gid != like.st_gid:
        try:
            os.chown(file, -1, like.st_gid)
        except PermissionError:
            most &= UNRESTRICTED if like.st_mode & stat.S_IROTH else OWNER_ONLY
    with suppress(PermissionError):  # FAT and some network drives keep no modes
        file.chmod(like.st_mode & most)


@contextmanager
def locked(path: str | os.PathLike[str], refusal: str | None = None) -> Iterator[None]:
    """Hold `path` against other processes that lock it. The lock ends with the process, at the latest.

    If another holds it, wait; or, given a `refusal`, raise that message.
    """
    from filelock import FileLock, Timeout

    target = check_writable(path)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    with reported(path):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if refusal:
                raise InputError(refusal) from None
            inform(f"Waiting for another command that is writing {path}.")
            lock.acquire()
    try:
        yield
    finally:
        # The file is removed before the release. A process that then locks the removed file tries again.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def reported(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
