"""Where a model or a checkpoint may be written."""

import json
import os
from pathlib import Path
from typing import Any

from fewbayes.core.atomic import check_writable
from fewbayes.core.errors import InputError

OF_MASKS = "masks"  # the entry that only the header of a model of masks has
_TABLE_SUFFIXES = frozenset(
    {".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".gz", ".zip"}
    | {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".sav", ".zsav", ".dta"}
)


def check_model_path(path: str | os.PathLike[str], holds: str = "model") -> Path:
    """Refuse a name that looks like a table's, and any file that is neither empty nor of the same kind."""
    target, name = check_writable(path), Path(path)
    if name.suffix.lower() in _TABLE_SUFFIXES:
        advice = "; for a table of predictions, use `fewbayes predict`" if holds == "model" else ""
        raise InputError(
            f"{path} is named like a table, and this writes a {holds}. Name it {name.stem}.fewbayes{advice}."
        )
    if target.exists() and target.stat().st_size and _header(target).get("holds") != holds:
        raise InputError(
            f"{path} is not a fewbayes {holds}, so it will not be replaced by one. "
            "Choose another name, or remove it first."
        )
    return target


def is_model_of_masks(path: Path | None) -> bool:
    return path is not None and OF_MASKS in _header(path.expanduser())


def _header(file: Path) -> dict[str, Any]:
    """Empty for a file that is not ours."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, framework="numpy") as opened:
            return dict(json.loads(opened.metadata()["fewbayes"]))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        return {}
