"""Where files are kept from one run to the next. They are all safe to delete."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("FEWBAYES_CACHE") or user_cache_path("fewbayes", appauthor=False)).expanduser()
