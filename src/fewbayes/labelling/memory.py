"""What one table's page keeps from run to run, where only its user can read it."""

import hashlib
import json
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from fewbayes.core.atomic import replacing
from fewbayes.core.cache_folder import cache_folder
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.core.permissions import OWNER_ONLY


class PageMemory:
    """The page's secret, which lets an open page outlive a restart, and the files that the page wrote."""

    def __init__(self, data: Path) -> None:
        name = hashlib.sha256(os.fsencode(data.expanduser().resolve())).hexdigest()[:32]
        self._file = cache_folder() / f"page-{name}.json"
        self.secret, self._digests = secrets.token_hex(24), dict[str, str]()
        with suppress(OSError, ValueError, KeyError, TypeError):
            if _is_private(self._file):  # otherwise another user could know the secret, or have chosen it
                kept = json.loads(self._file.read_bytes())
                self.secret, self._digests = str(kept["secret"]), dict(kept["digests"])
        self._keep()

    def remember(self, written: Path) -> None:
        self._digests[str(written.resolve())] = _digest(written)
        self._keep()

    def is_as_written(self, path: Path) -> bool:
        """Whether the page wrote this file, and nothing has changed it since."""
        known = self._digests.get(str(path.resolve()))
        with suppress(OSError):
            return known is not None and known == _digest(path)
        return False

    def _keep(self) -> None:
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._file, OWNER_ONLY) as temporary:
                temporary.write_text(json.dumps({"secret": self.secret, "digests": self._digests}))
        except (OSError, InputError):
            note(
                f"The page will have another address next time, as {self._file} cannot be written. "
                "Set FEWBAYES_CACHE to a folder that you can write to."
            )


def _is_private(file: Path) -> bool:
    status = file.stat()
    is_shut = not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return os.name != "posix" or (is_shut and status.st_uid == os.geteuid())


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
