"""MkDocs hooks: they add the pages from the repository's root, and the tables of methods' settings."""

import inspect
import logging
import re
from dataclasses import fields
from pathlib import Path

from mkdocs.structure.files import File

import fewbayes

ROOT = Path(__file__).parents[1]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changes.md", "CONTRIBUTING.md": "contributing.md"}


def on_files(files, config):
    for source, page in PAGES.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        for other, its_page in PAGES.items():
            text = text.replace(f"]({other}", f"]({its_page}")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    if "<!-- settings -->" not in markdown:
        return markdown
    methods = (getattr(fewbayes.methods, name) for name in fewbayes.methods.__all__)
    return markdown.replace("<!-- settings -->", "\n\n".join(map(settings_section, methods)))


def settings_section(method):
    """Settings are described where they are declared, which is often in a base class."""
    meanings = {}
    for owner in reversed(method.__mro__):
        about, _, attributes = inspect.cleandoc(owner.__doc__ or "").partition("Attributes:")
        for names, meaning in re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", attributes, re.MULTILINE):
            meanings |= dict.fromkeys(names.split(", "), " ".join(meaning.split()))
    if missing := [field.name for field in fields(method) if field.name not in meanings]:
        logging.getLogger("mkdocs").warning("No docstring describes %s of %s.", missing, method.__name__)
    rows = [
        f"| `{field.name}` | `{field.default!r}` | {meanings.get(field.name)} |" for field in fields(method)
    ]
    table = "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])
    return "\n\n".join([f"### {method.__name__}", f"Its name is `{method.name}`.", about, table])
