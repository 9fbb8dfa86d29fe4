"""Embeddings on disk, keyed by content: one SQLite file for each encoder, which processes can share."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.cache_folder import cache_folder
from fewbayes.core.feedback import note
from fewbayes.core.permissions import OWNER_ONLY, UNRESTRICTED

Embedding = NDArray[np.float32]
_KEYS_PER_QUERY = 500  # older versions of SQLite allow only 999 parameters in a query
_SECONDS_TO_WAIT = 60  # for another process to finish writing


class EmbeddingCache:
    """If the cache cannot be used, a note says so once, and the embeddings are computed without it."""

    def __init__(self, name: str) -> None:
        self.path = cache_folder() / f"{name}.sqlite"
        self._usable = True

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Embedding]:
        """Those of `keys` that are stored."""
        stored = {}
        if self._usable:
            with self._forgiving(), closing(self._connect()) as database:
                for first in range(0, len(keys), _KEYS_PER_QUERY):
                    part = keys[first : first + _KEYS_PER_QUERY]
                    query = f"SELECT key, vector FROM embeddings WHERE key IN ({','.join('?' * len(part))})"
                    for key, vector in database.execute(query, part):
                        stored[key] = np.frombuffer(vector, "<f4")
        return stored

    def put(self, vectors: Mapping[bytes, Embedding]) -> None:
        if self._usable:
            rows = [(key, vector.astype("<f4").tobytes()) for key, vector in vectors.items()]
            with self._forgiving(), closing(self._connect()) as database, database:
                database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Embeddings can give their texts away. SQLite's journal takes the mode of this file.
        if not self.path.exists():
            self.path.touch(0o600)
        elif self.path.stat().st_mode & ~OWNER_ONLY & UNRESTRICTED:
            self.path.chmod(0o600)
        database = sqlite3.connect(self.path, timeout=_SECONDS_TO_WAIT)
        database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
        return database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._usable = False
            note(
                f"Embeddings will not be kept, as {self.path} cannot be used ({error}). Delete that file "
                "if it is damaged, or set FEWBAYES_CACHE to a folder that you can write to."
            )
