"""Permissions for outputs: a file is readable only by those who can read the files that it was made from."""

import os
import stat
from contextlib import suppress

UNRESTRICTED, OWNER_AND_GROUP, OWNER_ONLY = 0o777, 0o770, 0o700


def permissions_from(*sources: str | os.PathLike[str] | None) -> int:
    """The most permission bits that a file made from these files and folders may have."""
    most = UNRESTRICTED
    for source in filter(None, sources):
        with suppress(FileNotFoundError):
            most &= _allowed_by(os.stat(os.path.expanduser(source)))
    return most


def _allowed_by(source: os.stat_result) -> int:
    # The bits of a pipe say nothing about the data that flows through it.
    if source.st_mode & stat.S_IROTH or not (stat.S_ISREG(source.st_mode) or stat.S_ISDIR(source.st_mode)):
        return UNRESTRICTED
    return OWNER_AND_GROUP if source.st_mode & stat.S_IRGRP and is_of_own_group(source) else OWNER_ONLY


def is_of_own_group(status: os.stat_result) -> bool:
    return os.name != "posix" or status.st_gid == os.getegid()
