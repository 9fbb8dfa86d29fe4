"""Pages in one style, each an HTML file that needs no other."""

import base64
import os
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from fewbayes.core.atomic import check_writable, replacing
from fewbayes.core.errors import InputError
from fewbayes.plots.style import as_svg


class Picture(NamedTuple):
    title: str
    note: str
    image: str
    alt: str


def embedded(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(as_svg(figure)).decode()


def check_page_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a name that does not end in .html, so that a typo cannot overwrite the data with a page."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the page to {path}: give a name that ends in .html.")
    return check_writable(path)


def write_page(
    path: str | os.PathLike[str], permissions: int, package: str, template: str, **values: object
) -> None:
    """Render and write `template`, which lies in `package` and extends page.html. That needs a `title`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader("fewbayes.plots", "page")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(values, version=version("fewbayes"))
    with replacing(check_page_path(path), permissions) as file:
        file.write_text(page, encoding="utf-8", errors="replace")
