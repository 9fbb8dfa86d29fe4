"""Each experiment runs in its quick form, and its scoring gives the known answers.

Scripts run in this process, as importing PyTorch would be most of a quick run.
"""

import importlib
import re
import sys
from argparse import Namespace
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from fewbayes.methods import MAML

ROOT = Path(__file__).parents[1]
SCRIPTS = {path.stem: path for path in ROOT.glob("experiments/*/*.py") if path.parent.name != "helpers"}


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


@cache
def _arrays(path, load=np.load):
    with load(path) as archive:
        return dict(archive)


@pytest.fixture
def quick(tmp_path, request, monkeypatch, capsys):
    """Run a script's quick form, and give what it printed."""
    load, save = np.load, Figure.savefig

    def load_once(path, *others, **keywords):
        is_data_set = isinstance(path, Path) and path.suffix == ".npz" and "scipy" not in path.parts
        return nullcontext(_arrays(path)) if is_data_set else load(path, *others, **keywords)

    def save_without_axes(figure, path, dpi):
        """Laying out ticks and labels takes longer than most of the runs."""
        assert any(axes.has_data() for axes in figure.axes)
        figure.set_layout_engine("none")
        for axes in figure.axes:
            axes.set_axis_off()
        save(figure, path, dpi=20)

    monkeypatch.setattr(np, "load", load_once)
    monkeypatch.setattr(Figure, "savefig", save_without_axes)

    def run(name):
        source, command = SCRIPTS[name].read_text(encoding="utf-8"), [name, "--quick"]
        if "args.data" in source or "omniglot.characters" in source:
            command += ["--data", str(request.getfixturevalue("shared_data"))]
        monkeypatch.setattr(sys, "argv", command)
        monkeypatch.setattr("experiments.helpers.options.ROOT", tmp_path)
        importlib.import_module(f"experiments.{SCRIPTS[name].parent.name}.{name}").main()
        folders = [path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png")]
        drawn = [folder for folder in folders if not folder.startswith("build/images/")]
        assert drawn == ["build/figures"] * source.count("figures.save(")
        return Printed(capsys.readouterr().out)

    return run


class Printed(str):
    def rows(self, label):
        """The numbers that follow `label`, without their ± parts, for each line that has it."""
        lines = re.findall(rf"(?:^|\s)(?:{label})\s(.*)", self, re.MULTILINE)
        assert lines, f"No {label!r} in:\n{self}"
        means = (re.sub(r"± \S+", "", line) for line in lines)
        return [np.array(re.findall(r"[-+]?\d+\.?\d*|NaN|nan", line), float) for line in means]

    def column(self, label, place=0):
        return np.array([row[place] for row in self.rows(label)])


def test_every_script_has_a_test_of_its_quick_form():
    source = Path(__file__).read_text(encoding="utf-8")
    assert [name for name in SCRIPTS if f'"{name}"' not in source] == []


@pytest.mark.parametrize("folder", ["experiments", "benchmarks"])
def test_the_folders_readme_lists_every_script(folder):
    readme = (ROOT / folder / "README.md").read_text(encoding="utf-8")
    scripts = [path for path in ROOT.glob(f"{folder}/[a-z]*/[a-z]*") if path.parent.name != "helpers"]
    assert scripts
    assert [path for path in scripts if f"`{path.stem}`" not in readme] == []


def test_only_a_full_run_draws_into_the_manual(monkeypatch):
    from experiments.helpers.options import parser

    for flags, folder in (([], ROOT / "docs" / "figures"), (["--quick", "--out", "a"], Path("a"))):
        monkeypatch.setattr(sys, "argv", ["script", *flags])
        assert parser(None).parse_args().out == folder


def test_a_few_labels_place_a_curve(quick):
    printed = quick("active_labelling")
    chosen, random = printed.column("4 chosen"), printed.column("^6 random")
    # Heights in cm, and then temperatures in °C: their standard deviations are over 30 and over 10.
    assert (np.maximum(chosen, random) < [6, 4]).all()
    np.testing.assert_allclose(printed.column("4 chosen", 1), chosen - random, atol=0.011)


def test_strategies_start_level_and_then_part(quick):
    printed = quick("active_learning")
    assert not printed.column("difference").any()
    assert printed.column("difference", 1).any()


def test_only_sampled_classifiers_cover_several_rules(quick):
    printed = quick("attributes")
    accuracy, coverage, _ = printed.column(r"^maml(?=  )")
    assert (accuracy > 58, coverage) == (True, 1)
    assert printed.column(r"^maml-noise(?=  )")[1] > 1


def test_a_greedy_agent_with_a_prior_loses_less_than_random_offers_would(quick):
    regrets = quick("bandits").column(r"^\S+ \w+ prior")
    assert len(regrets) == 4
    assert regrets.min() >= 0
    assert regrets[1] < 5  # five random offers lose about 7


def test_cells_are_told_apart_and_not_by_their_background(quick):
    printed = quick("blood_cells")
    assert printed.column("entropy")[0] > 60
    np.testing.assert_allclose(printed.column("labelled:"), 50, atol=6)


def test_the_most_confident_pixels_are_the_most_often_right(quick):
    [accuracies] = quick("camvid").rows(r"^confidence +global")
    assert accuracies[-1] > accuracies[0] + 10 > 30


@pytest.mark.parametrize(
    ("script", "exact_loss", "spread"), [("circles", 0.22, 3), ("sinusoid_or_line", 0.55, 4)]
)
def test_no_method_beats_the_exact_posterior_and_only_maml_has_no_spread(quick, script, exact_loss, spread):
    printed = Printed(quick(script).partition("Joint")[0])
    [exact], sampled = printed.rows("^exact"), "^(?:platipus|bmaml|abml|versa|agile)"
    assert exact[0] == pytest.approx(exact_loss, abs=0.01)
    assert printed.column(sampled).min() > exact[0]
    assert printed.column(sampled, spread).min() > 0 == printed.column("^maml", spread)


def test_an_untrained_alpaca_is_behind_the_exact_posterior_of_each_family(quick):
    printed = quick("exact_posteriors")
    exact, alpaca = printed.column("^exact"), printed.column("^alpaca")
    assert len(exact) == 5
    assert (exact < alpaca).all()


def test_plain_training_forgets_the_first_classes_and_vcl_does_not(quick):
    printed = quick("continual_mnist")
    assert printed.column(r"split \|").min() > 65
    assert printed.column(r"classes \| plain", 1) < -30 < printed.column(r"classes \| vcl", 1)


def test_both_approximations_are_nearer_the_exact_posterior_than_a_point_estimate(quick):
    printed = quick("logistic_regression")
    exact, laplace, vi, point = (
        np.array(printed.rows(f"^{name}"))
        for name in ("Exact", "Laplace", "Factorised VI", "Maximum likelihood")
    )
    np.testing.assert_allclose(laplace[:, 0], exact[:, 0], atol=0.15)
    assert (vi[:, 0] < exact[:, 0]).all()  # a lower bound
    assert (np.maximum(laplace, vi)[:, 1] < point[:, 1] / 2).all()


def test_an_untrained_prior_errs_by_about_the_size_of_the_waves(quick):
    from experiments.meta_learning.meta_overfitting import Waves

    printed, parts = quick("meta_overfitting"), (Waves.drawn(0, 100, 10), Waves.drawn(1, 3, 105))
    for place, waves in enumerate(parts):
        errors = printed.column("maml|emaml|bfa|bmaml", place)
        np.testing.assert_allclose(errors, [np.mean(waves.clean[:3, 5:] ** 2)] * 4, rtol=0.6)


def test_attacks_lower_accuracy_and_a_point_estimate_cannot_detect_them(quick):
    printed = quick("mnist_attacks")
    clean, attacked = printed.rows("^accuracy")[0], np.array(printed.rows("(?:FGSM|PGD) accuracy"))
    assert (attacked.sum(1) < clean.sum()).all()
    assert printed.column("AUROC epistemic").tolist() == [0.5] * 3


def test_a_greedy_agent_stays_at_home_where_a_blind_trip_does_not_pay(quick):
    printed = quick("navigation")
    greedy, sampling = (printed.column(f"^{rule}, exact prior") for rule in ("greedy", "Thompson"))
    assert greedy[0] < greedy[2] == 5  # the most episodes
    assert sampling[2] < 5


def test_the_half_circle_is_a_gymnasium_environment_that_keeps_its_goal():
    from gymnasium.utils.env_checker import check_env

    from experiments.helpers.half_circle import HalfCircle

    check_env(world := HalfCircle(cost=2), skip_render_check=True)
    world.reset(seed=0)
    goal = world.goal
    world.reset()
    steps = [world.step(goal * (step < 10)) for step in range(20)]
    _, rewards, _, ends, infos = zip(*steps, strict=True)
    assert [info["is_success"] for info in infos[:6] + infos[7:]] == [False] * 6 + [True] * 13
    assert ends == (False,) * 19 + (True,)
    assert sum(rewards) == pytest.approx(5 / 9 + 8 / 9 + 11 - 2, abs=0.6)


def test_the_exact_posterior_of_a_bump_nears_the_noise_and_beats_an_untrained_prior(quick):
    printed = quick("bumps")
    [exact], [auto] = printed.rows("^exact"), printed.rows("^auto")
    assert exact[3] == pytest.approx(np.log(3 * np.sqrt(2 * np.pi * np.e)), abs=0.4)
    assert (exact[:4] < auto[:4]).all()


def test_adapters_have_no_epistemic_uncertainty_until_laplace_gives_them_some(quick, tmp_path, monkeypatch):
    from tiny_encoders import save_text_encoder

    from experiments.one_task.lora_laplace import MODEL

    monkeypatch.chdir(tmp_path)
    save_text_encoder(Path(MODEL))  # a folder of that name comes before the hub
    printed = quick("lora_laplace")
    np.testing.assert_allclose(printed.column("^(?:plain|last-layer, 1)", 1), np.log(4), atol=0.5)
    assert printed.column("^plain", 3) == 0 < printed.column("^last-layer, 1", 3)


def test_untrained_policies_score_about_as_standing_still_does(quick):
    returns = quick("meta_reinforcement").column("^(?:maml|particles|pretrained)")
    np.testing.assert_allclose(returns, [-5 * 0.383] * 3, atol=0.4)


@pytest.mark.parametrize("particles", [1, 3])
def test_policy_gradient_updates_raise_the_return(particles):
    import torch

    from experiments.helpers.policies import Policies
    from fewbayes.extend import Noise

    torch.manual_seed(0)
    goals = torch.tensor([[0.4, 0.4], [-0.4, 0.1]])
    before, *_, after = Policies(particles, 50, 10).adapted(goals, Noise(0), [0.3] * 3)
    assert (after.returns > before.returns + 0.5).all()


def test_new_classes_are_learnt_better_from_five_examples_and_alarms_keep_their_rate(quick):
    printed = quick("new_classes")
    [one], [five] = printed.rows("4 x 1 +codes, no base"), printed.rows("4 x 5 +codes, no base")
    assert 0.6 < one[0] < five[0]
    assert five[-3] <= five[-2] < five[-1] < 0.35
    assert printed.column("4 x 5 +(?:logistic|prototypes)").min() > 0.6
    assert printed.column(r"1, 3, 5 +(?:names|logistic|prototypes)", 3).min() > 0.5  # AUROC


def test_names_help_and_codes_or_wrong_names_do_no_harm(quick):
    printed = quick("class_names")
    (_, own, _), (codes, _), [swapped] = map(printed.rows, ("own", "codes", "swapped"))
    assert own[2] < codes[2]
    assert swapped[1] == pytest.approx(codes[1], abs=0.03)


def test_a_text_and_a_column_do_better_together(quick):
    [both], [text], [columns] = map(quick("text_and_columns").rows, ("both", "text", "columns"))
    assert both[0] > max(text[0], columns[0])
    assert both[3] < min(text[3], columns[3])


def test_characters_are_recognised_above_chance_and_better_from_five_drawings(quick):
    ways, shots, accuracy = np.array(
        Printed(quick("omniglot").partition("Ambiguous")[0]).rows("prototypes|versa")
    )[:, :3].T
    assert (accuracy > 150 / ways).all()
    assert accuracy[shots == 5].mean() > accuracy[shots == 1].mean()


def test_some_units_are_kept_and_some_pruned(quick):
    kept = quick("pruning").column("rows keep")
    assert len(kept) == 2
    assert 0 < kept.min() <= kept.max() < 50


def test_a_barely_trained_start_errs_about_as_a_flat_line_does(quick):
    from experiments.meta_learning.sinusoid import wave

    rng = np.random.default_rng(1)
    flat = np.mean([wave(rng, 105)[1][5:] ** 2 for _ in range(5)])
    fixed, learnt = quick("sinusoid").column(r"\w+-steps:")
    assert fixed != learnt
    np.testing.assert_allclose([fixed, learnt], flat, rtol=0.3)


def test_auto_is_sure_of_nearly_separable_classes(quick):
    [(auto, rival, ratio, *_)] = quick("small_tables").rows("2 classes")
    assert max(auto, rival) < 0.15
    assert ratio == pytest.approx(auto / rival, abs=0.03)


def test_yachts_are_predicted_as_well_as_was_published(quick):
    [(log_likelihood, _, rmse, coverage, *_, published)] = quick("uci").rows("yacht")
    assert log_likelihood > published
    assert rmse < 1.5
    assert coverage > 0.8


def test_views_are_scored_on_the_scale_of_the_pixels(quick):
    printed = quick("views")
    error, similarity = printed.column("^versa, 1 shot")
    assert 0.01 < error < 0.08
    assert 0.05 < similarity < 0.5
    assert printed.column("^VAE, 1 shot", 1)[0] == pytest.approx(
        printed.column("^VAE, 1 shot")[0] - error, abs=2e-4
    )


def test_one_image_of_each_class_is_enough_to_beat_chance(quick):
    accuracies = quick("weight_prior").column("1 +(?:unregularised|cross-validated|weight-prior,)")
    assert len(accuracies) == 4
    assert accuracies.min() >= 40


def test_a_task_of_classes_holds_no_example_twice_and_labels_by_class():
    from experiments.helpers.class_tasks import class_tasks

    for parts in class_tasks(np.arange(60).reshape(6, 10), 3, (1, 4, 5), 20):
        x, y = map(np.concatenate, zip(*parts, strict=True))
        assert [len(part[0]) for part in parts] == [3, 12, 15]
        assert len(set(x)) == 30
        assert len(set(zip(x // 10, y, strict=True))) == 3


def test_coverage_counts_the_rules_that_get_a_sample():
    from experiments.meta_learning.attributes import scores

    knows_rule = np.full((3, 3, 4), 0.4) + 0.5 * np.eye(3)[..., None]
    assert scores(knows_rule[[0, 0]]) == pytest.approx(
        {"accuracy": 100, "coverage": 1, "NLL": -np.log([0.9, 0.4, 0.4]).mean()}
    )
    assert scores(knows_rule) == pytest.approx({"accuracy": 100, "coverage": 3, "NLL": -np.log(1.7 / 3)})


def test_the_exact_posterior_of_a_circle_is_calibrated_on_the_tasks():
    from experiments.meta_learning.circles import Exact, task

    rng = np.random.default_rng(0)
    tasks = [task(rng) for _ in range(300)]
    expected = [Exact((x[:1], y[:1])).draw(x[1:], 50).mean() for x, y in tasks]
    assert all(y[0] == 1 for _, y in tasks)
    # Without the weight of 1/ρ², small circles would be too rare, and the share would be 0.28, not 0.17.
    assert np.mean(expected) == pytest.approx(np.mean([y[1:] for _, y in tasks]), abs=0.025)


def test_segmentation_scores_come_from_one_confusion_matrix():
    from experiments.one_task.camvid import scores

    found, recall = scores(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), 3)
    assert found == pytest.approx({"global": 75, "class mean": 250 / 3, "mean IoU": 175 / 3})
    np.testing.assert_allclose(recall, [200 / 3, 100, np.nan])


def test_the_shelf_trains_again_only_for_other_settings(tmp_path):
    from experiments.helpers.shelf import Shelf
    from experiments.meta_learning.sinusoid import wave

    shelf = Shelf(Namespace(work=tmp_path, quick=False, seed=0))
    first = shelf.fit("waves", wave, method=MAML(), steps=1)
    assert shelf.fit("waves", None, method=MAML(), steps=1).cpu_seconds == first.cpu_seconds
    shelf.fit("waves", wave, method=MAML(), steps=2)
    assert len(list(tmp_path.glob("*.fewbayes"))) == 2


def test_the_rivals_for_tables_come_near_the_best_possible_loss():
    from benchmarks.tables.accuracy.__main__ import score
    from benchmarks.tables.accuracy.rivals import rivals
    from benchmarks.tables.accuracy.situations import trials
    from benchmarks.tables.accuracy.tables import Table

    rng, (task, week) = np.random.default_rng(0), np.indices((45, 8)).reshape(2, -1)
    y = rng.normal(0, 3, 45)[task] + week / 2 + rng.normal(size=len(task))
    table = Table("made up", pd.DataFrame({"task": task, "week": week, "y": y}), "number", "week", False, "")
    first_fold = list(trials(table, ["fill"]))[:1]
    # Three labels leave a variance of about 4/3, and a normal's CRPS is its deviation over √π.
    best = np.sqrt(4 / 3 / np.pi)
    for name in ("linear mixed model", "splines, Gaussian process", "quantile forest"):
        learner, entered = rivals(table, cheap=False)[name]
        found = score(learner, table, first_fold, entered).loc["fill"]
        assert found["crps"] == pytest.approx(best, rel=0.25), name
        assert found["coverage"] > 0.75, name
