"""One list of methods serves names, lazy imports and type checkers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fewbayes
from fewbayes.methods.registry import method_class, names

USERS_FILE = """
from fewbayes.methods import MAML

MAML(inner_steps=5)
MAML(inner_steps="five")
MAML(iner_steps=5)
"""


def test_each_method_is_listed_under_its_own_name():
    assert [method_class(name).name for name in names()] == names()
    assert sorted(method_class(name).__name__ for name in names()) == fewbayes.methods.__all__


def test_a_type_checker_sees_the_settings(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USERS_FILE)
    # Without site packages, mypy is spared reading PyTorch.
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--follow-imports=silent", "user.py"]
    env = os.environ | {"MYPYPATH": str(Path(fewbayes.__file__).parents[1]), "MYPY_CACHE_DIR": os.devnull}
    report = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    wrong_type, misspelt = (line for line in report.splitlines() if "error:" in line)
    assert 'incompatible type "str"; expected "int' in wrong_type
    assert 'did you mean "inner_steps"' in misspelt
