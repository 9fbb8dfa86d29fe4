"""The manual's Python examples run, its commands and flags exist, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import fewbayes
from fewbayes.cli import app
from fewbayes.methods.registry import names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def flags_of(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run_in_order(page, tmp_path):
    (tmp_path / "examples.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_shell_examples_use_real_commands_and_flags():
    text = "\n".join(block for page in PAGES for block in blocks(page, "(?:sh|console|bash)"))
    lines = re.findall(r"^(?:\$ )?fewbayes (\w+)([^#\n]*)", text.replace("\\\n", " "), re.MULTILINE)
    assert lines
    for command, rest in lines:
        assert set(re.findall(r"(?<= )--?[a-z][\w-]*", rest)) <= flags_of(COMMANDS[command]), rest


def test_links_lead_to_files():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_reference_names_everything_public():
    reference, choosing = (
        (ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("reference.md", "methods.md")
    )
    objects = fewbayes.Prior, fewbayes.Posterior, fewbayes.Prediction
    public = {
        *fewbayes.__all__,
        *(name for each in objects for name in vars(each) if not name.startswith("_")),
    }
    flags = {flag for command in COMMANDS.values() for flag in flags_of(command)}
    assert [name for name in public | flags if not re.search(rf"[`. ]{name}\b", reference)] == []
    assert [name for name in names() if f"`{name}`" not in choosing] == []
