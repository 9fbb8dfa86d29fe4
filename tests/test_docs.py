"""The manual's Python examples run, its commands and flags exist, and its links lead somewhere."""

import re
import runpy
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
import typer
from tiny_encoders import save_text_encoder

import fewbayes
from fewbayes.cli import app
from fewbayes.methods import registry

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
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
def test_python_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_REGISTERED", {})
    Path("fewbayes-demo").mkdir()  # as `make demo` leaves it, for the README
    shutil.copy(files("fewbayes.cli") / "elnino.csv", "fewbayes-demo")
    for name in re.findall(r'^NAME = "(.+/.+)"', page.read_text(encoding="utf-8"), re.MULTILINE):
        save_text_encoder(Path(name))  # a folder of that name comes before the hub
    Path("examples.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path("examples.py", run_name="__main__")


def test_shell_examples_use_real_commands_and_flags():
    text = "\n".join(block for page in PAGES for block in blocks(page, "(?:sh|console|bash)"))
    lines = re.findall(r"^(?:\$ )?fewbayes (\w+)([^#\n]*)", text.replace("\\\n", " "), re.MULTILINE)
    assert lines
    for command, rest in lines:
        assert set(re.findall(r"(?<= )--?[a-z][\w-]*", rest)) <= flags_of(COMMANDS[command]), rest


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {link}"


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
    assert [name for name in registry.names() if f"`{name}`" not in choosing] == []
