import io
import re
import shlex
import sys

import pytest
from compared_data import clinic

from fewbayes.cli import main

pytestmark = pytest.mark.usefixtures("quick_comparisons", "rough_fits")

ROLES = ["--task", "patient", "--target", "score", "--kind", "regression"]  # so that no time goes on the kind


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    clinic(4).to_csv("clinic.csv", sep=";", decimal=",", index=False)

    def run(*flags):
        with pytest.raises(SystemExit) as stopped:
            main(["compare", "clinic.csv", *ROLES, *flags])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_verdict_is_printed_and_the_report_written(run, tmp_path):
    code, out, err = run(
        "--methods", "auto,laplace", "--shots", "2", "--shots", "1", "--steps", "1", "-o", "r.html"
    )
    assert code == 0
    assert "Averaged over 1 and 2 labels per task" in out
    assert all(name in out for name in ("hierarchical-gp", "pooled", "random-intercept", "task-alone"))
    assert "laplace learns one task" in err
    assert f"<h1>{out.partition('.')[0]}.</h1>" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_the_report_is_saved_even_if_the_verdict_cannot_be_printed(run, tmp_path, monkeypatch):
    class Failing(io.StringIO):
        def write(self, text):
            raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Failing())
        code, _, err = run("--methods", "auto", "--shots", "1", "--steps", "1", "-o", "r.html")
    assert (code, err.splitlines()[-1]) == (1, "Error: Cannot write to standard output: Input/output error.")
    assert (tmp_path / "r.html").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shots", "two"], "--shots holds 'two'"),
        (["--split", "past"], "split is 'past'"),
        (["--horizon", "2"], "horizon"),
        (["--budget", "-5"], "budget is -5"),
        (["--method", "mamel"], "Did you mean 'maml'"),
        (["-o", "clinic.csv"], "would replace"),
        (["-o", "scores.csv"], "ends in .html"),
        (["-o", "absent/report.html"], "does not exist"),
    ],
)
def test_bad_flags_exit_2_before_any_work(run, flags, message):
    code, out, err = run(*flags)
    assert (code, out) == (2, "")
    assert message in err
    assert "Scoring" not in err


@pytest.mark.parametrize(("folder", "blank"), [("my data", 5), ("../beside", None)])
def test_the_advised_command_runs_as_printed_and_no_name_is_cut(tmp_path, monkeypatch, capsys, folder, blank):
    (tmp_path / "here" / folder).resolve().mkdir(parents=True)
    (tmp_path / "here").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setenv("FORCE_COLOR", "1")
    table = clinic(4)
    table.assign(score=table["score"].mask(table.index == blank)).to_csv(f"{folder}/clinic.csv", index=False)
    with pytest.raises(SystemExit):
        main(["compare", f"{folder}/clinic.csv", *ROLES, "--methods", "auto", "--shots", "1", "--steps", "1"])
    _, advised, ranking = re.split(r"(?m)^fewbayes (.*)", capsys.readouterr().out)
    assert all(name in ranking for name in ("hierarchical-gp", "random-intercept"))
    assert "…" not in ranking
    with pytest.raises(SystemExit) as stopped:
        main([*shlex.split(advised), "--steps", "1"])
    assert stopped.value.code == 0
