"""One cell as text: which spellings are the same word, and which mean an empty cell."""

import datetime
import hashlib
import re
import unicodedata
from typing import Any

import numpy as np

# These mean an empty cell among numbers and dates. Among words they may be names: see `NEVER_NAMES`.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "nil"}
    | {"none", "missing", "(blank)", "\\n", "?", ".", "..", "...", "-", "--", "---", "–", "—"}
)
# Programs write these for an empty cell, so they name no class. Case matters: Nan and null may be names.
NEVER_NAMES = frozenset({"", "#N/A", "<NA>", "NaN", "nan", "NULL", "\\N", "?"})
# The name of a row or a column that sums up others.
SUMMARY = re.compile(
    r"(?:(?:grand|overall|sub|row|column)[ -]?)?(?:totals?|sum|average|avg\.?|mean|median):?", re.IGNORECASE
)
TRUTH = {"true": 1.0, "false": 0.0}
YES_OR_NO = {**TRUTH, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0, "1": 1.0, "0": 0.0}

# Invisible marks are removed, and full-width letters and digits become plain ones.
_PLAIN = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060")) | {c + 0xFEE0: c for c in range(33, 127)}
# A whole number with needless zeros, such as 7.0. This leaves out 1.000, which may be a thousand.
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.(?:00?|0{4,})")


def spelling(value: Any) -> str:
    """A cell as tidy text, the same whether it came typed or from a text file: 7.0 is '7'."""
    if isinstance(value, str):
        if not value.isascii():
            value = unicodedata.normalize("NFC", value.translate(_PLAIN))
        text = " ".join(value.replace("\0", "").split())
        whole = _WHOLE.fullmatch(text) if text.endswith("0") else None
        return whole[1] if whole else text
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return str(value)


def folded(value: Any) -> str:
    """A key that is the same for cells that differ only in case or spaces."""
    return spelling(value).casefold()


def name_hash(name: str) -> int:
    """What a model file holds in place of a task's name. It is the same in any case."""
    return int.from_bytes(hashlib.blake2b(name.casefold().encode(errors="replace"), digest_size=7).digest())
