import numpy as np
import pandas as pd
import pytest

from fewbayes.evaluation.baselines.catalogue import FOR_GROUPS
from fewbayes.evaluation.results.breakdown import Shots
from fewbayes.evaluation.results.resampling import Bootstrap
from fewbayes.evaluation.results.scoring import MethodResult
from fewbayes.evaluation.results.verdict import judge

TASKS = 20
SWING = np.resize([1, -1], TASKS)


def verdict(baselines, coverage=0.9, **methods):
    """Each loss is a number, or one for each task. The baselines are pooled, random intercept and slopes."""

    def result(name, loss, baseline=None):
        scores = {"crps": loss, "mae": loss, "coverage": coverage}
        return MethodResult(
            name, pd.DataFrame({"count": 5, "unit": range(TASKS), **scores}), 1, {5: 1}, baseline
        )

    results = [result(each.name, loss, each) for each, loss in zip(FOR_GROUPS[:3], baselines, strict=True)]
    results += [result(name, loss) for name, loss in methods.items()]
    return judge(results, Shots([5]), Bootstrap(TASKS, np.random.default_rng(0)), "task")


def test_a_clear_winner_is_measured_against_the_best_baseline():
    found = verdict([3, 2, 4], maml=1.9, versa=1.5 + 0.1 * SWING)
    assert found.headline == "Use versa."
    assert "25% lower than that of the best baseline, a random-intercept model" in str(found)
    assert "beyond noise" in str(found)
    assert "maml" not in str(found)


@pytest.mark.parametrize("loss", [0.97 + 0.2 * SWING, 0.995, 1.02 + 0.2 * SWING])
def test_a_small_difference_goes_to_the_simplest_baseline(loss):
    assert verdict([1, 0.999, 2], maml=loss).headline == "A pooled model does as well here."


def test_a_baseline_that_wins_is_said_to():
    found = verdict([3, 1, 2], maml=1.5)
    assert found.headline == "A random-intercept model does better here."
    assert "50% higher than" in str(found)
    assert "4.00 times that of" in str(verdict([3, 1, 2], maml=4))


def test_a_draw_on_little_evidence_says_so():
    assert "could still be hidden" in str(verdict([1, 1, 2], maml=0.98 + 0.5 * SWING))
    assert "could still be hidden" not in str(verdict([1, 1, 2], maml=0.98 + 0.1 * SWING))


def test_numbers_of_labels_at_which_another_wins_are_named():
    def result(name, losses, baseline=None):
        rows = [{"count": k, "unit": u, "crps": losses[k]} for k in losses for u in range(TASKS)]
        return MethodResult(name, pd.DataFrame(rows).assign(mae=1, coverage=0.9), 1, losses, baseline)

    results = [result("pooled", {0: 3, 1: 3, 5: 3}, FOR_GROUPS[0]), result("maml", {0: 9, 1: 4, 5: 1})]
    found = judge(results, Shots([0, 1, 5]), Bootstrap(TASKS, np.random.default_rng(0)), "task")
    assert found.headline == "Use maml."
    assert "With 0 and 1 labels, though, a pooled model does better." in found.reasons


def test_a_large_but_noisy_gain_is_not_called_a_draw_or_a_win():
    assert verdict([1, 1, 2], maml=0.8 + 0.7 * SWING).headline == "Use maml, though its gain is within noise."


def test_trying_more_methods_raises_the_bar():
    marginal = 0.8 + 0.36 * SWING
    assert verdict([1, 1, 2], maml=marginal).headline == "Use maml."
    assert "within noise" in verdict([1, 1, 2], maml=marginal, **dict.fromkeys("abcdefghi", 2)).headline


def test_a_close_second_and_narrow_intervals_are_mentioned():
    found = str(verdict([3, 2, 4], coverage=0.7, maml=1, versa=1.01 + 0.2 * SWING))
    assert "Within noise of it: versa." in found
    assert "hold 70% of the true values: they are too narrow" in found


def test_baselines_alone_do_not_claim_to_match_anything():
    found = verdict([3, 2, 4])
    assert found.headline.startswith("No method finished")
    assert found.choice.name == "random-intercept"
