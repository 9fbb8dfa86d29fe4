"""Keeping a spreadsheet from running the text of a CSV or TSV file, by an apostrophe before it.

Text that has apostrophes before a formula gets one more, so `unguarded` always gives the original back.
"""

import re

_FORMULA = re.compile(r"['\s]*[-+=@－＋＝＠]")  # some spreadsheets skip spaces, and take full-width signs too
# A signed number in any locale, perhaps a sum of money or a percentage; or dashes that mark an empty cell.
_HARMLESS = re.compile(r"\s*(?:[-+] ?[$€£¥]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[%$€£¥]?|-+)\s*")


def guarded(text: str) -> str:
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str) -> str:
    return text.replace("'", "", 1) if text.lstrip().startswith("'") and _needs_guard(text) else text


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text.lstrip("' "))
