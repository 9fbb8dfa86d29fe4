import shutil
from functools import cache

import pytest
import typer.main
from brief_fits import rough_fits  # noqa: F401
from clinic import blanked, clinic, clinic_prior
from compared_data import shrink_comparisons

from fewbayes.cli import main

_built_once = cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def _one_parser(monkeypatch):
    """Typer builds the parser of every command at each call, which takes longer than most commands here."""
    monkeypatch.setattr(typer.main, "get_command", _built_once)


@pytest.fixture
def quick_comparisons(monkeypatch):
    """Small comparisons, whose reports have blank pictures. The report's own tests look at those."""
    shrink_comparisons(monkeypatch)
    monkeypatch.setattr("fewbayes.evaluation.report.figures.embedded", lambda figure: "data:,")


@pytest.fixture
def blank_pictures(monkeypatch):
    """Figures are built and their files are written, but the slow drawing between the two is left out."""
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda *_: None)


@pytest.fixture(scope="session")
def clinic_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    blanked(clinic(12), 5).to_csv(folder / "clinic.csv", index=False)
    clinic_prior().save(folder / "prior.fewbayes")
    return folder


@pytest.fixture
def shell(clinic_folder, capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder that holds clinic.csv and prior.fewbayes, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    for path in clinic_folder.iterdir():
        shutil.copyfile(path, path.name)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return run
