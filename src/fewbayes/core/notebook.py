"""What an object shows of itself in a notebook."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 10  # as many as pandas shows of a long table


def html_summary(
    title: str, lines: Iterable[str], table: "pd.DataFrame | None" = None, index: bool = False
) -> str:
    """All text is escaped, and the CSS classes keep MathJax from reading a $ as a formula."""
    parts = [f"<b>{escape(title)}</b>", *(f"<p>{escape(line)}</p>" for line in lines)]
    if table is not None:
        parts.append(table.head(_MOST_ROWS).to_html(index=index, border=0, float_format="{:.4g}".format))
        if len(table) > _MOST_ROWS:
            parts.append(f"<p>The first {_MOST_ROWS} of {len(table):,} rows.</p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
