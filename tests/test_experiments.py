"""Each experiment still runs, in its quick form."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "experiments"
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if "__main__" in path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_quick_form_runs_and_reports(script, tmp_path, request):
    command = [sys.executable, script, "--quick", "--out", tmp_path]
    if ".data" in script.read_text(encoding="utf-8"):
        command += ["--data", request.getfixturevalue("shared_data")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert any(character.isdigit() for character in done.stdout)
