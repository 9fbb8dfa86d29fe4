"""The manual's examples run, its commands and flags exist, and its links lead somewhere."""

import io
import re
import runpy
import shlex
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
import typer
from tiny_encoders import save_image_encoder, save_text_encoder

import fewbayes
from fewbayes.cli import app, main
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


@pytest.fixture
def after_demo(tmp_path, monkeypatch):
    """Works in a folder that holds the table which `make demo` leaves, as the README describes it."""
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv(files("fewbayes.cli") / "elnino.csv")
    table.loc[(table["year"] >= 2005) & ~table["month"].isin([2, 8]), "temperature_c"] = None
    Path("fewbayes-demo").mkdir()
    table.to_csv("fewbayes-demo/elnino.csv", index=False)


@pytest.mark.usefixtures("after_demo")
def test_the_readme_shows_what_its_command_prints(capsys):
    (block,) = blocks(ROOT / "README.md", "console")
    command, *lines = (line for line in block.splitlines() if line != "...")
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(command.removeprefix("$ fewbayes")))
    shown, printed = (pd.read_csv(io.StringIO(text)) for text in ("\n".join(lines), capsys.readouterr().out))
    assert len(shown)
    # A tenth of the predictions' standard deviation allows for other processors and library versions.
    pd.testing.assert_frame_equal(printed.head(len(shown)), shown, rtol=0, atol=0.05)


@pytest.mark.usefixtures("after_demo")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run_in_order(page, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    for name in re.findall(r'^NAME = "(.+/.+)"', page.read_text(encoding="utf-8"), re.MULTILINE):
        save_text_encoder(Path(name))  # a local folder of that name prevents the download
    if 'mask="mask"' in page.read_text(encoding="utf-8"):
        save_image_encoder(Path("facebook/dinov2-small"))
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


def test_the_files_that_contributors_are_sent_to_exist():
    paths = re.findall(
        r"`((?!build/)\w+/[\w/]*(?:\.pyi?)?)`", (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    )
    homes = ROOT, Path(fewbayes.__file__).parent
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []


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
