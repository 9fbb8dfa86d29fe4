import math

import numpy as np
import pytest
import torch
from clinic import clinic
from torch import nn

import fewbayes
from fewbayes import InputError
from fewbayes.methods import MAMLNoise
from fewbayes.training import checkpoint, loop
from fewbayes.training.deadline import time_limit
from fewbayes.training.history import History
from fewbayes.training.loop import Schedule, train
from fewbayes.training.run import Run


def draw(rng):
    return torch.from_numpy(rng.normal(3, 1, (10, 2)))


def point():
    return nn.ParameterDict({"at": nn.Parameter(torch.zeros(2, dtype=torch.float64))})


def noisy_loss(model):
    return lambda batch, noise: (model["at"] - batch - noise.normal(batch.shape, batch)).square().mean()


def test_steps_equal_those_of_pytorchs_adam():
    ours, theirs = point(), point()
    train(ours, draw, lambda *_: (ours["at"] - 1).cosh().sum(), Schedule(20, 0.1), Run())
    optimiser = torch.optim.Adam(theirs.parameters(), 0.1)
    for _ in range(20):
        optimiser.zero_grad()
        (theirs["at"] - 1).cosh().sum().backward()
        optimiser.step()
    torch.testing.assert_close(ours["at"], theirs["at"])


def test_chunks_give_the_same_result_noise_included():
    whole, chunked = point(), point()
    train(whole, draw, noisy_loss(whole), Schedule(5, 0.1), Run())
    train(chunked, draw, noisy_loss(chunked), Schedule(5, 0.1, chunk=3), Run())
    torch.testing.assert_close(whole["at"], chunked["at"])


def test_each_member_keeps_its_best_state_unless_the_steps_are_given():
    stopped, exact, best = point(), point(), torch.tensor([0.5, 1.5])
    schedule = Schedule(1000, 0.02, check_every=1, patience=5)
    train(stopped, draw, noisy_loss(stopped), schedule, Run(), lambda: (stopped["at"] - best).abs())
    train(exact, draw, noisy_loss(exact), schedule, Run(steps=400), lambda: (exact["at"] - best).abs())
    assert stopped["at"].tolist() == pytest.approx([0.5, 1.5], abs=0.02)
    assert exact["at"].tolist() == pytest.approx([3, 3], abs=0.3)


def test_a_parameter_with_no_axes_is_kept_too():
    model = nn.ParameterDict({"at": nn.Parameter(torch.zeros(()))})
    train(
        model,
        draw,
        noisy_loss(model),
        Schedule(99, 0.02, check_every=1),
        Run(),
        lambda: (model["at"] - 0.5).abs(),
    )
    assert model["at"].item() == pytest.approx(0.5, abs=0.02)


def test_a_rare_batch_that_is_not_finite_can_be_passed_over(caplog):
    model, scales = point(), iter([1, math.inf, *[1] * 98])
    loss = lambda *_: next(scales) * (model["at"] - 1).square().sum()  # noqa: E731
    train(model, draw, loss, Schedule(100, 0.1).steadied(), Run())
    assert model["at"].detach().mean().item() == pytest.approx(1, abs=0.05)
    assert not caplog.text


def test_a_loss_that_is_not_finite_stops_training_at_the_last_good_state(caplog):
    model = point()
    train(
        model,
        draw,
        lambda *_: (0.25 - model["at"]).sqrt().sum(),
        Schedule(50, 0.1, suspect="inner_lr"),
        Run(),
    )
    assert model["at"].tolist() == pytest.approx([0.2, 0.2], abs=0.01)
    assert "step 4" in caplog.text
    assert "inner_lr" in caplog.text


def test_a_time_limit_stops_training():
    model = point()
    with time_limit(0) as limit:
        train(model, draw, noisy_loss(model), Schedule(50), Run())
    assert limit.reached
    assert not model["at"].any()


def test_the_default_method_resumes_from_its_last_round(tmp_path):
    table, seen = clinic(6, 4), []
    options = {"task": "patient", "target": "score", "checkpoint": tmp_path / "run"}
    unbroken = fewbayes.fit(table, task="patient", target="score")
    fewbayes.fit(table, **options, callback=lambda record: record["step"] == 2)
    resumed = fewbayes.fit(table, **options, callback=lambda record: seen.append(record["step"]))
    assert seen == unbroken.history["step"].tolist()[2:]
    np.testing.assert_allclose(*(each.adapt(table[:2]).predict(table).mean for each in (unbroken, resumed)))


def test_an_interrupted_fit_resumes_to_the_same_result(tmp_path, monkeypatch):
    tasks = [(np.arange(6.0), np.arange(6.0) + shift) for shift in range(6)]
    options = {"method": MAMLNoise(hidden=(4,)), "steps": 7, "shots": (1, 2)}
    unbroken = fewbayes.fit(tasks, **options)
    backpropagate, taken = loop._backpropagate, []

    def interrupted_once(batch, loss, step, *rest):
        taken.append(step)
        if len(taken) == 5:
            raise KeyboardInterrupt
        return backpropagate(batch, loss, step, *rest)

    monkeypatch.setattr(loop, "_backpropagate", interrupted_once)
    with monkeypatch.context() as eager, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        eager.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
        fewbayes.fit(tasks, **options, checkpoint=tmp_path / "run")
    resumed = fewbayes.fit(tasks, **options, checkpoint=tmp_path / "run")
    assert taken[3:7] == [3, 4, 4, 5]
    np.testing.assert_array_equal(*(each.adapt(tasks[0]).predict([1.5]).mean for each in (unbroken, resumed)))


@pytest.fixture(scope="module")
def checkpointed(tmp_path_factory):
    """The options of a fit whose checkpoint has been written."""
    path = tmp_path_factory.mktemp("checkpoint") / "run"
    options = {"data": clinic(6), "task": "patient", "target": "score", "steps": 2, "checkpoint": path}
    fewbayes.fit(**options)
    return options


@pytest.mark.xdist_group("checkpointed")
@pytest.mark.parametrize(
    "other", [{"seed": 1}, {"steps": 3}, {"method": "maml"}, {"data": clinic(6, seed=1)}]
)
def test_a_checkpoint_from_other_data_or_settings_is_refused(other, checkpointed):
    with pytest.raises(InputError, match="other data or settings"):
        fewbayes.fit(**checkpointed | other)


def test_the_history_has_every_steps_loss_and_the_held_out_ones_that_were_taken():
    model, records = point(), []
    history, schedule = History(records.append), Schedule(5, 0.1, check_every=2)
    train(model, draw, lambda *_: model["at"].sum(), schedule, Run(history=history), lambda: model["at"][0])
    columns = history.columns()
    assert columns["step"].tolist() == [record["step"] for record in records] == [1, 2, 3, 4, 5]
    assert columns["loss"].tolist() == pytest.approx([0, -0.2, -0.4, -0.6, -0.8])
    np.testing.assert_allclose(columns["held_out_loss"], [np.nan, -0.2, np.nan, -0.4, -0.5], rtol=1e-6)
    assert ["held_out_loss" in record for record in records] == [False, True, False, True, True]


@pytest.mark.parametrize(("answer", "steps"), [(True, 3), (np.True_, 3), (17, 9), (None, 9)])
def test_a_callback_stops_training_only_by_true_and_the_last_steps_count(answer, steps):
    model, history = point(), History(lambda record: answer if record["step"] == 3 else False)
    schedule = Schedule(9, 0.1, check_every=2)
    train(model, draw, lambda *_: model["at"].sum(), schedule, Run(history=history), lambda: model["at"][0])
    assert model["at"][0].item() == pytest.approx(-0.1 * steps)


def test_a_resumed_run_has_the_whole_history(tmp_path):
    def history_of(checkpoint, callback=None):
        model, history = point(), History(callback)
        train(model, draw, noisy_loss(model), Schedule(6, 0.1), Run(checkpoint=checkpoint, history=history))
        return history.columns()["loss"].tolist()

    assert len(history_of(tmp_path / "run", lambda record: record["step"] == 2)) == 2
    assert history_of(tmp_path / "run") == history_of(None)
