"""What the page shows, and what its keys do."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fewbayes.api.prediction import Prediction
from fewbayes.core.errors import InputError
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.labels import Label
from fewbayes.labelling.export import LabelledFile, labelled_table
from fewbayes.labelling.learners import Answers
from fewbayes.labelling.record import AnswerLog
from fewbayes.labelling.worklist import Worklist
from fewbayes.likelihoods.support import Support

# Rows chosen together each time. The later ones are shown after a skip, or while a slow method updates.
_PLANNED = 3
_PLANS_KEPT = 6  # earlier choices that the page can fall back on
# These two waits are judgements of how long a pause can be before it annoys.
_SECONDS_FOR_A_CHOICE = 0.15
_SECONDS_FOR_A_GUESS = 2.0
_NOVELTY_FOR_A_HINT = 0.9  # above this, the page says that the item may be of a new class
_MOST_CELLS = 200  # of a row that the page shows
_MOST_NAMED = 10  # unreadable items that the page lists


class _Item(NamedTuple):
    row: int
    seen: Answers  # the answers that its guess is based on
    guess: dict[str, Any] | None = None
    chances: dict[str, float] | None = None  # by class
    hint: str | None = None


class Session:
    """The state of one page. Calls must not overlap, and all work on the posterior runs in one worker thread.

    Args:
        patience: Seconds to wait for a fresh choice of item, before showing the runner-up of the last
            with its guess brought up to date. None means no limit.
        output: Where the table is written with its answers.
        advice: What to do afterwards, as pairs of a purpose and a command.
        as_numbers: Reopens the table with a numeric target. If it is given, the page first asks whether
            the target holds classes or numbers.
    """

    def __init__(
        self,
        worklist: Worklist,
        record: AnswerLog,
        patience: float | None = _SECONDS_FOR_A_CHOICE,
        output: LabelledFile | None = None,
        advice: Sequence[tuple[str, str]] = (),
        as_numbers: Callable[[], tuple[Worklist, AnswerLog]] | None = None,
    ) -> None:
        self._patience, self._output, self.advice, self._as_numbers = patience, output, advice, as_numbers
        self._written: Answers | None = None  # the answers that the output holds
        self._worker = ThreadPoolExecutor(1)
        self._open(worklist, record)

    def _open(self, worklist: Worklist, record: AnswerLog) -> None:
        self._worklist, self.record = worklist, record
        self._table, self._schema = worklist.table, worklist.learner.schema
        self._numeric = self._schema.kind == "regression"
        self._plans: list[Future[list[_Item]]] = []  # oldest first
        self._item: _Item | None = None
        self._replan(None)

    def choose_kind(self, numeric: bool) -> None:
        if self._as_numbers is None:
            raise InputError("What the column holds has been settled in another window.")
        if numeric:
            self._open(*self._as_numbers())
        self._as_numbers = None

    def write_table(self) -> None:
        if self._output is None:
            raise InputError("There is no file to write the table to.")
        given = dict(self.record.given)
        labelled = labelled_table(self._table, self._schema.target, self._worklist.labelled, given)
        self._output.write(labelled, self._table.permissions)
        self._written = given

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def answer(self, row: int, typed: str | None) -> None:
        """Label the row on show, or with None skip it."""
        if self._item is None or row != self._item.row:
            raise InputError(
                "That item was dealt with in another window, or before a restart. This is the current one."
            )
        self.record.add(row, typed)
        if typed is not None:
            self._as_numbers = None
        # After a skip, choosing afresh would find a row just like the skipped one. The batch's next differs.
        self._item = self._planned() if typed is None else None
        if self._item is None:
            self._replan(self._patience)

    def pick(self, row: int, name: str) -> None:
        """As `answer`, but it never makes a class."""
        if name not in map(spelling, self.record.classes):
            raise InputError(f"There is no class {name!r} any more. Choose again.")
        self.answer(row, name)

    def rename(self, name: str, to: str) -> None:
        self.record.rename(name, to)
        self._replan(None, first=self._item.row if self._item else None)

    def undo_rename(self, name: str) -> None:
        """Take back the latest step, which renamed the class `name`."""
        if self.record.last_renaming is None or self.record.last_renaming.name != name:
            raise InputError("Another window has answered since. This is the current item.")
        self.record.undo_rename()
        self._replan(None, first=self._item.row if self._item else None)

    def undo(self, row: int) -> None:
        """Take back the latest answer, which was for `row`, and show that row again."""
        if row != next(reversed(self.record.given), None) or self.record.last_renaming:
            raise InputError("Another window has answered since. This is the current item.")
        self.record.remove({row})
        self._replan(None, first=row)

    def revisit(self) -> None:
        self.record.remove({row for row, label in self.record.given.items() if label is None})
        self._replan(None)

    def image_path(self, row: int) -> str | None:
        column = self._schema.content_column
        if column is None or column.source != "image" or not 0 <= row < len(self._table):
            return None
        return column.items(self._table.take([row]))[0]

    def view(self) -> dict[str, Any]:
        given, own = self.record.given, int(self._worklist.labelled.sum())
        skipped = sum(label is None for label in given.values())
        unreadable = np.flatnonzero(~self._worklist.readable).tolist()
        last, renaming = None, self.record.last_renaming
        for row, label in list(given.items())[-1:]:
            last = {
                "row": row,
                "place": self._place(row),
                "answer": None if label is None else self._spelt(label),
            }
        return {
            "file": self._table.name,
            "answers": str(self.record.path),
            "target": self._schema.target,
            "numeric": self._numeric,
            "takes_new_classes": self._worklist.learner.takes_new_classes,
            "behind": self._item is not None and _labels(self._item.seen) != _labels(given),
            "labelled": own + len(given) - skipped,
            "skipped": skipped,
            "left": int(self._worklist.is_open.sum() - self._worklist.is_open[list(given)].sum()),
            "unreadable": len(unreadable),
            "unreadable_places": [self._place(row) for row in unreadable[:_MOST_NAMED]],
            "asks_kind": self._as_numbers is not None,
            "output": self._output and str(self._output.path),
            "is_written": self._written == given,
            "advice": self.advice,
            "last": last,
            "last_renaming": renaming
            and {"name": renaming.name, "to": renaming.to, "count": len(renaming.positions)},
            "classes": list(map(spelling, self.record.classes)),
            "made_classes": self.record.made_classes,
            "item": self._item and self._shown(self._item),
        }

    def _replan(self, patience: float | None, first: int | None = None) -> None:
        """Choose the next item. That can be slow, so the runner-up's guess is updated first as a fallback."""
        for plan in self._plans:
            plan.cancel()
        self._plans = [plan for plan in self._plans if not plan.cancelled()][-_PLANS_KEPT:]
        answers, runner_up = dict(self.record.given), None if patience is None else self._planned()
        guess = [self._worker.submit(self._plan, answers, runner_up.row, 0)] if runner_up else []
        choice = self._worker.submit(self._plan, answers, first, _PLANNED)
        self._plans += [*guess, choice]
        wait([choice], patience if runner_up else None)
        wait(guess, _SECONDS_FOR_A_GUESS)
        self._item = self._planned()

    def _planned(self) -> _Item | None:
        """The first open row of the newest plans that are ready."""
        items = (item for plan in reversed(self._plans) if plan.done() for item in plan.result())
        return next((item for item in items if item.row not in self.record.given), None)

    def _plan(self, answers: Answers, first: int | None, count: int) -> list[_Item]:
        rows = [] if first is None else [first]
        try:
            chosen = [pick.row for pick in self._worklist.best(count, answers)] if count else []
            return [self._guessed(row, answers) for row in dict.fromkeys([*rows, *chosen])]
        except (InputError, RuntimeError, ArithmeticError) as error:
            # The answers are right even if the model refuses them or fails on them, so labelling goes on.
            rows += [row for row in np.flatnonzero(self._worklist.is_open).tolist() if row not in answers]
            return [_Item(row, answers, hint=str(error)) for row in rows[:1]]

    def _guessed(self, row: int, answers: Answers) -> _Item:
        posterior = self._worklist.posterior_at(row, answers)
        if posterior is None:
            return _Item(row, answers, hint="Guesses begin after the first few answers.")
        prediction = posterior.predict(self._table.take([row]), head=self._worklist.learner.head)
        if self._numeric:
            guess = _numeric_guess(prediction, posterior._fitted.pipeline.target.possible)
            return _Item(
                row, answers, {name: self.record.numbers.spelt(each) for name, each in guess.items()}
            )
        # Until it has been learnt again, a prior may still have a class that was renamed or undone.
        current = set(map(spelling, self.record.classes_with(answers)))
        pairs = zip(map(spelling, prediction.classes.tolist()), prediction.probs[0].tolist(), strict=True)
        if not (chances := {name: chance for name, chance in pairs if name in current}):
            return _Item(row, answers, hint="Guesses go on once the model has learnt the new names.")
        likeliest = max(chances, key=chances.__getitem__)
        hint = None
        if posterior.method._traits.new_classes and (
            len(chances) == 1 or prediction.novelty[0] > _NOVELTY_FOR_A_HINT
        ):
            hint = "This may be a new class."
        return _Item(row, answers, {"answer": likeliest, "chance": chances[likeliest]}, chances, hint)

    def _spelt(self, label: Label) -> str:
        return self.record.numbers.spelt(spelling(label)) if self._numeric else spelling(label)

    def _place(self, row: int) -> str:
        if self._table.is_image_folder:
            return Path(self.image_path(row) or "").name
        return self._table.where(row).removeprefix(f"{self._table.name}, ")

    def _shown(self, item: _Item) -> dict[str, Any]:
        table, content = self._table, self._schema.content_column
        cells = {
            name: "" if pd.isna(cell) is True else str(cell)
            for name, cell in zip(
                table.headers, table.cells.iloc[[item.row]].to_numpy(object)[0], strict=True
            )
        }
        del cells[table.headers[table.position(self._schema.target)]]
        text = image = None
        if content is not None:
            cell = cells.pop(table.headers[table.position(content.name)])
            text, image = (cell, None) if content.source == "text" else (None, f"image/{item.row}")
        names = map(spelling, self.record.classes)
        return {
            "row": item.row,
            "place": self._place(item.row),
            "text": text,
            "image": image,
            "cells": list(cells.items())[:_MOST_CELLS],
            "guess": item.guess,
            "hint": item.hint,
            "classes": [{"name": name, "chance": (item.chances or {}).get(name)} for name in names],
        }


def _labels(answers: Answers) -> Answers:
    return {row: label for row, label in answers.items() if label is not None}


def _numeric_guess(prediction: Prediction, possible: Support) -> dict[str, str]:
    """The median and the 90% interval, to two digits of its width, as values that can be saved as shown."""
    lower, median, upper = (float(prediction.quantile(level)[0]) for level in (0.05, 0.5, 0.95))
    decimals = min(12, max(0, 1 - math.floor(math.log10(max(upper - lower, 1e-12)))))

    def spelt(value: float) -> str:
        is_exact = possible.step or possible.excludes(np.array(round(value, decimals)))
        return spelling(value) if is_exact else f"{value:z.{decimals}f}"

    return {"answer": spelt(median), "lower": spelt(lower), "upper": spelt(upper)}
