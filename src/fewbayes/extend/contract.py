"""What every method promises, according to its traits, as checks that any test runner can call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

from fewbayes.api.fitting import load
from fewbayes.api.posterior import Posterior
from fewbayes.api.prior import Prior
from fewbayes.core.errors import InputError
from fewbayes.extend.cases import KINDS, Case, cases_of, numbers_of
from fewbayes.methods.base import Method

_Promise = Callable[[Case], None]
_PROMISES: dict[_Promise, Callable[[Case], bool]] = {}  # each with a test of the cases that it applies to
assert_close: Callable[..., None] = partial(np.testing.assert_allclose, rtol=2e-3, atol=2e-4)
_MOST_NATS_BEHIND = 0.4  # for each row; a judgement of how much an update may lose against one fit


@dataclass(frozen=True)
class Check:
    promise: _Promise
    case: Case

    def __call__(self) -> None:
        self.promise(self.case)

    def __str__(self) -> str:
        return f"{self.case}-{self.promise.__name__}"


def contract_checks(method: type[Method]) -> list[Check]:
    """Functions of no arguments, each of which fails if this registered class breaks one promise.

    Example:
        @pytest.mark.parametrize("check", contract_checks(Shrinkage), ids=str)
        def test_contract(check):
            check()
    """
    if not isinstance(method, type):
        raise InputError(f"Pass the method's class, not {method!r}.")
    return [Check(each, case) for case in cases_of(method) for each, made in _PROMISES.items() if made(case)]


def _promise(made: Callable[[Case], bool] = lambda _: True) -> Callable[[_Promise], _Promise]:
    def listed(promise: _Promise) -> _Promise:
        _PROMISES[promise] = made
        return promise

    return listed


@_promise()
def a_row_is_predicted_the_same_alone_in_a_batch_and_shuffled(case: Case) -> None:
    rows = case.rows
    posterior = case.posterior
    together = numbers_of(posterior.predict(rows))
    assert np.isfinite(together).all()
    assert_close(numbers_of(posterior.predict(rows[2:3])), together[2:3])
    assert_close(numbers_of(posterior.predict(rows[::-1])), together[::-1])


@_promise(lambda case: case.traits.ignores_example_order)
def the_order_of_examples_does_not_matter(case: Case) -> None:
    examples, rows = case.examples, case.rows
    shuffled = examples.sample(frac=1, random_state=0)
    assert_close(numbers_of(case.adapt(shuffled).predict(rows)), numbers_of(case.posterior.predict(rows)))


@_promise(lambda case: case.problem != "numbers")
def the_names_of_classes_do_not_matter(case: Case) -> None:
    flipped = case.traits.ignores_class_order
    initials = dict(zip("abc", "zyx" if flipped else "xyz", strict=True))

    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(y=[initials[name[0]] + name for name in table["y"]])

    examples, rows = case.examples, case.rows
    prior = case.fit(renamed(case.tasks())) if case.related and case.problem == "classes" else None
    first, second = case.posterior.predict(rows), case.adapt(renamed(examples), prior).predict(rows)
    order = slice(None, None, -1 if flipped else 1)
    assert [name[1:] for name in second.classes[order]] == list(first.classes)
    assert_close(second.probs[:, order], first.probs)


@_promise()
def adapting_predicting_and_updating_change_nothing(case: Case) -> None:
    examples, rows = case.examples, case.rows
    untouched = examples.copy()
    posterior = case.adapt(examples)
    before = numbers_of(posterior.predict(rows))
    generator = torch.get_rng_state()
    updated = posterior.update(case.task(0, 24)[22:])
    case.adapt(case.task(1, 6)).predict(rows)
    posterior.draw(rows, 2)
    assert not np.array_equal(numbers_of(updated.predict(rows)), before)
    np.testing.assert_array_equal(numbers_of(posterior.predict(rows)), before)
    np.testing.assert_array_equal(numbers_of(case.adapt(examples).predict(rows)), before)
    pd.testing.assert_frame_equal(examples, untouched)
    assert torch.equal(torch.get_rng_state(), generator)


@_promise()
def the_same_seed_repeats_whatever_the_global_generators_do(case: Case) -> None:
    case = case.quicker
    examples, rows = case.examples, case.rows
    first = numbers_of(case.posterior.predict(rows))
    torch.rand(1), np.random.random()  # moves both generators on
    prior = case.fit(case.tasks()) if case.related else None
    np.testing.assert_array_equal(numbers_of(case.adapt(examples, prior).predict(rows)), first)


@_promise(lambda case: case.related and not case.traits.sequential)
def an_update_equals_adapting_to_all_the_rows(case: Case) -> None:
    examples, rows = case.examples, case.rows
    in_two = case.adapt(examples[1:3]).update(examples.drop(index=[1, 2]))
    at_once = case.adapt(pd.concat([examples[1:3], examples.drop(index=[1, 2])]))
    assert_close(numbers_of(in_two.predict(rows)), numbers_of(at_once.predict(rows)))


@_promise(lambda case: case.related)
def filling_many_tasks_equals_adapting_to_each(case: Case) -> None:
    if case.problem == "new-classes":
        tasks = [case.task(0, 12).assign(y=lambda t: t["y"].where(t.index < 6))]
    else:
        counts = [2, 5, 3, 1] + [0] * case.traits.no_examples
        tasks = [case.task(n, 12).assign(task=n, y=case.task(n, 12)["y"][:k]) for n, k in enumerate(counts)]
    filled = case.prior.fill(pd.concat(tasks, ignore_index=True))
    each = pd.concat([case.prior.adapt(task).predict(task[task["y"].isna()]).to_frame() for task in tasks])
    numeric = each.select_dtypes("number").columns
    assert_close(filled[numeric], each[numeric])


@_promise(lambda case: case.related and case.problem != "new-classes")
def a_task_with_no_examples_is_predicted_or_refused(case: Case) -> None:
    rows = case.rows
    if case.traits.no_examples:
        assert np.isfinite(numbers_of(case.prior.adapt().predict(rows))).all()
    else:
        np.testing.assert_raises_regex(InputError, "at least one example", case.prior.adapt)


@_promise(lambda case: case.problem == "numbers")
def a_target_a_million_times_larger_is_predicted_a_million_times_larger(case: Case) -> None:
    def larger(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(y=table["y"] * 1e6)

    case = case.quicker
    examples, rows = case.examples, case.rows
    plain = case.posterior.predict(rows)
    large = case.adapt(larger(examples), case.fit(larger(case.tasks())) if case.related else None).predict(
        rows
    )
    assert_close(large.mean / 1e6, plain.mean, atol=2e-3)
    assert_close(large.std / 1e6, plain.std, rtol=1e-2)


@_promise(lambda case: case.problem == "numbers")
def a_constant_target_is_predicted(case: Case) -> None:
    case = case.quicker
    examples, rows = case.examples, case.rows
    prior = case.fit(case.tasks().assign(y=7.5), steps=20) if case.related else None
    prediction = case.adapt(examples.assign(y=7.5), prior).predict(rows)
    np.testing.assert_allclose(prediction.mean, 7.5, rtol=1e-3)
    assert np.isfinite(prediction.log_prob(np.full(len(rows), 7.5))).all()


@_promise()
def draws_are_whole_functions_that_agree_with_the_prediction(case: Case) -> None:
    rows = case.rows
    posterior = case.posterior
    prediction, drawn = posterior.predict(rows), posterior.draw(rows, 400, seed=3)
    assert_close(posterior.draw(rows[2:5], 400, seed=3), drawn[:, 2:5], atol=2e-3)
    if case.problem == "numbers":
        assert (abs(drawn.mean(0) - prediction.mean) <= 0.25 * prediction.std).all()
        np.testing.assert_allclose(drawn.var(0), prediction.epistemic, rtol=0.5, atol=1e-6)
    else:
        np.testing.assert_allclose(drawn.mean(0), prediction.probs, atol=0.12)
    assert (prediction.epistemic.max() < 1e-9) == case.traits.point_estimate


@_promise()
def samples_are_joint_and_agree_with_the_prediction(case: Case) -> None:
    prediction = case.posterior.predict(case.rows.iloc[[0, 0, 1]])
    drawn = prediction.sample(4000)
    if case.problem != "numbers":
        np.testing.assert_allclose(
            (drawn[..., None] == prediction.classes).mean(0), prediction.probs, atol=0.05
        )
        return
    np.testing.assert_allclose(prediction.cdf(np.quantile(drawn, 0.8, axis=0)), 0.8, atol=0.04)
    # Two observations at one place share the function, and not the noise.
    shared = prediction.epistemic[0] / prediction.std[0] ** 2
    np.testing.assert_allclose(np.corrcoef(drawn.T)[0, 1], shared, atol=0.1)


def _keeps_to_its_kind(case: Case, kind: str) -> None:
    convert, (low, high), is_whole = KINDS[kind]
    table, examples = (each.assign(y=convert(each["y"])) for each in (case.tasks(), case.examples))
    stated: dict[str, Any] = {"kind": kind, "bounds": (low, high) if high < np.inf else None, "steps": 1}
    prior = case.fit(table, shots=3, queries=2, **stated) if case.related else None
    posterior = case.adapt(examples, prior, **stated)
    prediction = posterior.predict(case.given(examples.drop(columns="y")))
    values = np.vstack([*prediction.interval(0.99), prediction.sample(50)])
    assert posterior.kind == kind
    assert low <= min(values.min(), prediction.mean.min()) <= max(values.max(), prediction.mean.max()) <= high
    assert (values == values.round()).all() == is_whole
    assert np.isfinite([prediction.std, prediction.log_prob(examples["y"])]).all()


@_promise(lambda case: case.problem == "numbers")
def amounts_counts_bounded_targets_and_ratings_keep_to_their_values(case: Case) -> None:
    for kind in KINDS:
        _keeps_to_its_kind(case.quicker, kind)


@_promise()
def suggestions_are_distinct_rows_of_the_pool(case: Case) -> None:
    rows = case.rows
    chosen = case.posterior.suggest(rows, n=3)
    assert chosen.index.nunique() == 3
    pd.testing.assert_frame_equal(chosen.drop(columns="score"), rows.loc[chosen.index])


@_promise()
def held_out_loss_falls_with_more_examples(case: Case) -> None:
    # Numbers are the slowest to learn, so they get more tasks, more steps and the usual network.
    case, is_numeric = case.quicker, case.problem == "numbers"
    count, steps = {"numbers": (150, 60), "classes": (40, 25), "new-classes": (6, 25)}[case.problem]
    training: dict[str, Any] = {"steps": steps, "tasks_per_step": 8, "shots": None, "queries": None}
    prior = case.fit(case.tasks(count), case.small(is_numeric), **training) if case.related else None
    few = 1 if case.related and case.problem != "new-classes" else 3 if case.related else 6
    many, tasks = (12, 12 if is_numeric else 8) if case.related else (90, 2)

    def loss(examples: int) -> float:
        losses = []
        for number in range(tasks):
            task = case.task(number, many + 60)
            posterior = case.adapt(task[:examples], prior, method=case.method(), steps=30)
            rows = case.given(task[many:].drop(columns="y"))
            losses.append(-posterior.predict(rows).log_prob(task["y"][many:]).mean())
        return float(np.mean(losses))

    assert loss(many) < loss(few)


@_promise()
def a_loaded_model_adapts_and_updates_as_the_original_does(case: Case) -> None:
    posterior, more, rows = case.posterior, case.task(0, 17)[9:11], case.rows[5:]
    loaded = _reopened(posterior)
    assert loaded.method == posterior.method
    expected = numbers_of(posterior.update(more).predict(rows))
    assert_close(numbers_of(loaded.update(more).predict(rows)), expected, rtol=1e-4, atol=1e-5)
    if case.related:
        again = _reopened(case.prior).adapt(case.examples)
        expected = numbers_of(posterior.predict(rows))
        assert_close(numbers_of(again.predict(rows)), expected, rtol=1e-4, atol=1e-5)


def _can_update(prior: Prior) -> bool:
    """A model that learns in its own way, and not from episodes, need not."""
    return prior._fitted.model.remembers or prior._fitted.model.has_shared_posterior


@_promise(lambda case: case.related)
def a_loaded_prior_takes_in_further_tasks_as_the_original_does(case: Case) -> None:
    def predicted(prior: Prior) -> Any:
        return numbers_of(case.adapt(case.examples, prior).predict(case.rows))

    case = case.quicker
    further, last = (case.as_tasks(each) for each in (case.further_tasks(5), case.further_tasks(1, 11)))
    if not _can_update(case.prior):
        np.testing.assert_raises_regex(InputError, "further tasks", case.prior.update, further)
        return
    before, updated = predicted(case.prior), case.prior.update(further)
    assert not np.array_equal(predicted(updated), before)
    np.testing.assert_array_equal(predicted(case.prior), before)
    assert_close(predicted(_reopened(case.prior).update(further)), predicted(updated))
    assert np.isfinite(predicted(_reopened(updated).update(last))).all()


@_promise(lambda case: case.related and case.problem == "numbers")
def an_updated_prior_is_near_one_fit_on_both_families_of_tasks(case: Case) -> None:
    def other_family(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(y=15 - table["y"])

    def loss(prior: Prior, tasks: list[pd.DataFrame]) -> float:
        """From one example, so that it rests on the prior."""
        found = []
        for task in tasks:
            prediction = case.adapt(task[:1], prior).predict(case.given(task[1:].drop(columns="y")))
            found.append(prediction.log_prob(task["y"][1:]))
        return -float(np.mean(found))

    case = case.quicker
    first, further = case.tasks(60), other_family(case.further_tasks(20, 60))
    training: dict[str, Any] = {"steps": 40, "tasks_per_step": 8, "shots": 1, "queries": None}
    if not _can_update(early := case.fit(first, **training)):
        return
    updated, whole = early.update(case.as_tasks(further)), case.fit(pd.concat([first, further]), **training)
    tasks = [case.task(number, 30) for number in range(10)]
    others = list(map(other_family, tasks))
    # So brief a first fit may leave something unlearnt, which no update can make up for.
    assert loss(updated, tasks) < max(loss(whole, tasks), loss(early, tasks)) + _MOST_NATS_BEHIND
    assert loss(updated, others) < loss(whole, others) + _MOST_NATS_BEHIND


@_promise(lambda _: torch.cuda.is_available())
def a_model_from_a_gpu_opens_on_the_cpu(case: Case) -> None:
    assert case.posterior._fitted.run.device.startswith("cuda")
    on_cpu = _reopened(case.posterior, "cpu").predict(case.rows)
    assert_close(numbers_of(on_cpu), numbers_of(case.posterior.predict(case.rows)), atol=2e-3)


def _reopened(model: Prior | Posterior, device: str = "auto") -> Any:
    with TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        return load(Path(folder) / "model", device=device)
