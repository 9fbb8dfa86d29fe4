"""Every method trains, adapts and predicts on a second device, with the numbers that the CPU gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from method_cases import CASES, numbers_of
from panels import fading_counts, quick_fit
from second_device import second_device

import fewbayes
from fewbayes.likelihoods.kinds import KINDS


def test_the_simulated_device_fails_where_a_gpu_would():
    with second_device() as device:
        remote = torch.tensor([1.0, 2.0], device=device)
        assert (remote * torch.tensor(2.0))[torch.tensor([1])].cpu().tolist() == [4]
        with pytest.raises(RuntimeError, match="two devices"):
            remote + torch.ones(2)
        with pytest.raises(RuntimeError, match="two devices"):
            torch.ones(2) + remote
        with pytest.raises(RuntimeError, match="two devices"):
            torch.ones(2)[remote.long() - 1]
        with pytest.raises(RuntimeError, match="CPU generator"):
            remote.normal_(generator=torch.Generator())
        with pytest.raises(TypeError, match="NumPy"):
            remote.numpy()


def answers(case, device):
    case, rows = case.quicker, case.task(0, 9)
    if case.related:
        # Six classes are the fewest from which some are held out.
        tasks = case.tasks(2).groupby("y").head(3) if case.problem == "new-classes" else case.tasks(3)
        prior = case.fit(tasks, steps=1, tasks_per_step=2, shots=2, queries=1, device=device)
        posterior = case.adapt(rows[:3], prior)
    else:
        method = case.small()
        method = replace(method, samples=6) if hasattr(method, "samples") else method
        posterior = case.adapt(rows[:3], method=method, steps=1, device=device)
    posterior, new = posterior.update(case.given(rows[3:6])), case.given(rows[6:].drop(columns="y"))
    posterior.draw(new, 2)
    posterior.suggest(new)
    return numbers_of(posterior.predict(new))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_method_runs_on_a_second_device(case):
    with second_device() as device:
        there = answers(case, device)
    np.testing.assert_allclose(there, answers(case, "cpu"), rtol=1e-3, atol=1e-4)


def of_kind(kind):
    """Tables with common values, whose frequencies are matched, and with an empty cell and crossed items."""
    table = fading_counts(8, 0).assign(
        shelf=[f"s{each % 17}" for each in range(96)], price=np.arange(96.0) % 5
    )
    sold = table.pop("sold")
    targets = {"bounded": sold.clip(0, 6) / 6, "rating": sold.clip(1, 5), "classification": sold.clip(0, 2)}
    return table.assign(sold=targets.get(kind, sold))


def answers_for_a_table(kind, method, device):
    table = of_kind(kind)
    prior = quick_fit(table, kind=kind, method=method, steps=1, device=device)
    rows = table[:12].assign(
        sold=table["sold"].mask(table["week"].isin([3, 4])), price=[1.0] * 4 + [None] * 8
    )
    prediction, checked = prior.predict(rows), prior.check(table[:12])
    posterior = prior.adapt(table[:3])
    posterior.suggest(table[3:9])
    found = [numbers_of(prediction), prediction.log_prob(table["sold"][3:5]), checked["p_value"].sort_index()]
    if kind != "classification":
        found += [prediction.total().mean, prediction.cdf(2), prior.predict(table[:12], horizon=1).mean]
    prediction.sample(2)
    prediction.to_frame(0.5, conformal=True)
    return np.concatenate([np.ravel(each) for each in (*found, posterior.draw(table[3:6], 2))])


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_target_runs_on_a_second_device(kind):
    with second_device() as device:
        there = answers_for_a_table(kind, "auto", device)
    np.testing.assert_allclose(there, answers_for_a_table(kind, "auto", "cpu"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["count", "rating"])
def test_one_task_of_whole_numbers_runs_on_a_second_device(kind):
    def predicted(device):
        posterior = fewbayes.adapt(
            of_kind(kind)[["price", "sold"]][:24], target="sold", kind=kind, steps=1, device=device
        )
        return numbers_of(posterior.predict({"price": [1, 2]}))

    with second_device() as device:
        there = predicted(device)
    np.testing.assert_allclose(there, predicted("cpu"), rtol=1e-3, atol=1e-4)
