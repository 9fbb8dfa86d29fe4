"""Each experiment runs in its quick form, and its scoring gives the known answers.

Scripts run in this process, as importing PyTorch would be most of a quick run.
"""

import importlib
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from fewbayes.methods import MAML

FOLDER = Path(__file__).parents[1] / "experiments"
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if "__main__" in path.read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_quick_form_runs_and_reports(script, tmp_path, request, monkeypatch, capsys):
    source, command = script.read_text(encoding="utf-8"), [script.name, "--quick", "--out", str(tmp_path)]
    if "args.data" in source or "omniglot.characters" in source:
        command += ["--data", str(request.getfixturevalue("shared_data"))]
    monkeypatch.setattr(sys, "argv", command)
    importlib.import_module(script.stem).main()
    assert any(character.isdigit() for character in capsys.readouterr().out)
    assert len(list(tmp_path.glob("*.png"))) == source.count("figures.save(")


def test_a_task_of_classes_holds_no_example_twice_and_labels_by_class():
    from class_tasks import class_tasks

    for parts in class_tasks(np.arange(60).reshape(6, 10), 3, (1, 4, 5), 20):
        x, y = map(np.concatenate, zip(*parts, strict=True))
        assert [len(part[0]) for part in parts] == [3, 12, 15]
        assert len(set(x)) == 30
        assert len(set(zip(x // 10, y, strict=True))) == 3


def test_coverage_counts_the_rules_that_get_a_sample():
    from attributes import scores

    knows_rule = np.full((3, 3, 4), 0.4) + 0.5 * np.eye(3)[..., None]
    assert scores(knows_rule[[0, 0]]) == pytest.approx(
        {"accuracy": 100, "coverage": 1, "NLL": -np.log([0.9, 0.4, 0.4]).mean()}
    )
    assert scores(knows_rule) == pytest.approx({"accuracy": 100, "coverage": 3, "NLL": -np.log(1.7 / 3)})


def test_the_exact_posterior_of_a_circle_is_calibrated_on_the_tasks():
    from circles import Exact, task

    rng = np.random.default_rng(0)
    tasks = [task(rng) for _ in range(300)]
    expected = [Exact((x[:1], y[:1])).draw(x[1:], 50).mean() for x, y in tasks]
    assert all(y[0] == 1 for _, y in tasks)
    # Without the weight of 1/ρ², small circles would be too rare, and the share would be 0.28, not 0.17.
    assert np.mean(expected) == pytest.approx(np.mean([y[1:] for _, y in tasks]), abs=0.025)


def test_segmentation_scores_come_from_one_confusion_matrix():
    from camvid import scores

    found, recall = scores(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), 3)
    assert found == pytest.approx({"global": 75, "class mean": 250 / 3, "mean IoU": 175 / 3})
    np.testing.assert_allclose(recall, [200 / 3, 100, np.nan])


def test_the_shelf_trains_again_only_for_other_settings(tmp_path):
    from shelf import Shelf
    from sinusoid import wave

    shelf = Shelf(Namespace(work=tmp_path, quick=False, seed=0))
    first = shelf.fit("waves", wave, method=MAML(), steps=1)
    assert shelf.fit("waves", None, method=MAML(), steps=1).cpu_seconds == first.cpu_seconds
    shelf.fit("waves", wave, method=MAML(), steps=2)
    assert len(list(tmp_path.glob("*.fewbayes"))) == 2
