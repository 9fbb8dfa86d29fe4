"""One table's answers while they are being given: each change is on disk before it counts."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewbayes.core.atomic import locked
from fewbayes.core.errors import InputError, nearest
from fewbayes.core.feedback import note
from fewbayes.data.cells.spelling import MISSING_WORDS, NEVER_NAMES, folded, spelling
from fewbayes.data.labels import Classes, Label, classes_in
from fewbayes.labelling.answers import (
    Answer,
    Renaming,
    RowTexts,
    answers_path,
    place,
    read_answers,
    tell_of_use,
    write_answers,
)
from fewbayes.labelling.learners import Answers
from fewbayes.labelling.typed_numbers import TypedNumbers, check_magnitude
from fewbayes.labelling.worklist import Worklist

_LONGEST_CLASS = 200  # characters; a longer name is probably text that was pasted by mistake

_PlacedAnswer = tuple[int | None, Answer]  # the row that an answer now belongs to, if any, and the answer


def sole_writer(data: Path) -> AbstractContextManager[None]:
    """A lock on the answers, since two pages on one file would overwrite each other's."""
    return locked(
        answers_path(data), f"{data} is being labelled already. Use that page, or stop its command."
    )


class AnswerLog:
    """The answers about one target. Those about other targets, or about lost rows, stay in the file."""

    def __init__(self, data: Path, worklist: Worklist) -> None:
        path, table, learner = answers_path(data), worklist.table, worklist.learner
        self.path, self._learner, self._cells = path, learner, RowTexts(table)
        self._permissions = table.permissions
        self._numeric = learner.schema.kind == "regression"
        classes = () if self._numeric else classes_in(worklist.values[worklist.labelled])
        self._target = table.headers[table.position(learner.schema.target)]
        self.numbers = TypedNumbers(table, self._target)
        self._own_numbers = worklist.values[worklist.labelled].tolist() if self._numeric else []
        self._first_classes = tuple(dict.fromkeys((*learner.classes, *classes)))
        answers = read_answers(path)
        rows = place(answers, self._cells, self._target)
        tell_of_use(answers, rows, self._cells, self._target, path)
        self._entries = [(rows.get(index), answer) for index, answer in enumerate(answers)]
        self.given: dict[int, Label | None] = {}  # by row, oldest first; None is a skipped row
        for index, row in rows.items():
            answer = answers[index].answer
            try:
                self.given[row] = None if answer is None else self._parsed(answer)
            except InputError as error:
                if not (self._numeric and isinstance(answer, int | float)):
                    raise InputError(f"{path}, answer number {index + 1}: {error}") from None
                note(f"{path}, answer number {index + 1}, is not used, and its row is asked again: {error}")

    @property
    def classes(self) -> Classes:
        """The classes in order of first appearance, so that each keeps its key on the page."""
        return self.classes_with(self.given)

    def classes_with(self, answers: Answers) -> Classes:
        if self._numeric:
            return ()
        answered = (label for label in answers.values() if label is not None)
        return tuple(dict.fromkeys((*self._first_classes, *answered)))

    @property
    def made_classes(self) -> list[str]:
        """The classes that were made on the page, and are not in the data, the model or the user's list."""
        return [spelling(each) for each in self.classes if each not in self._first_classes]

    @property
    def last_renaming(self) -> Renaming | None:
        """The latest renaming, unless an answer has been given since."""
        return next(reversed(self._renamings), None)

    @property
    def _renamings(self) -> tuple[Renaming, ...]:
        """The renamings since the latest answer."""
        return dict(self._entries)[next(reversed(self.given))].renamings if self.given else ()

    def add(self, row: int, typed: str | None) -> None:
        label = None if typed is None else self._parsed(typed)
        is_class = label is not None and not self._numeric
        answer = Answer(self._target, spelling(label) if is_class else label, row, self._cells.row(row))
        self._write([*(entry for entry in self._entries if entry[0] != row), (row, answer)])
        self.given[row] = label

    def remove(self, rows: set[int]) -> None:
        kept: list[_PlacedAnswer] = []
        for row, answer in self._entries:
            if row not in rows:
                kept.append((row, answer))
            elif answer.renamings and (earlier := [each for each, _ in kept if each in self.given]):
                kept = _with_renamings(
                    kept, earlier[-1], dict(kept)[earlier[-1]].renamings + answer.renamings
                )
        self._write(kept)
        self.given = {row: label for row, label in self.given.items() if row not in rows}

    def rename(self, name: str, typed: str) -> None:
        """Give all of a class's answers another name. If that is a class already, the two are merged."""
        if name not in self.made_classes:
            raise InputError(
                f"{name!r} is not a class that was made on this page, so it cannot be renamed here."
            )
        others = tuple(each for each in self.classes if spelling(each) != name)
        if (to := spelling(self._class(spelling(typed), others))) == name:
            raise InputError(f"The class is called {name!r} already. Type another name.")
        positions = [answer.position for _, answer in self._entries if self._is_of(answer, name)]
        self._relabel(name, to, positions, (*self._renamings, Renaming(name, to, positions)))

    def undo_rename(self) -> None:
        *earlier, latest = self._renamings
        self._relabel(latest.to, latest.name, latest.positions, tuple(earlier))

    def _relabel(self, name: str, to: str, positions: list[int], renamings: tuple[Renaming, ...]) -> None:
        """Rename the class in the answers at `positions`, and store `renamings` with the latest answer."""
        chosen, entries, changed = set(positions), list(self._entries), set()
        for index, (row, answer) in enumerate(entries):
            if answer.position in chosen and self._is_of(answer, name):
                entries[index] = row, replace(answer, answer=to)
                changed.add(row)
        self._write(_with_renamings(entries, next(reversed(self.given)), renamings))
        label = next((each for each in self.classes if spelling(each) == to), to)
        self.given = {row: label if row in changed else each for row, each in self.given.items()}

    def _is_of(self, answer: Answer, name: str) -> bool:
        return (
            answer.is_about(self._target)
            and answer.answer is not None
            and folded(answer.answer) == folded(name)
        )

    def _write(self, entries: list[_PlacedAnswer]) -> None:
        write_answers(self.path, (answer for _, answer in entries), self._permissions)
        self._entries = entries

    def _parsed(self, typed: str | float) -> Label:
        return self._number(typed) if self._numeric else self._class(spelling(typed), self.classes)

    def _number(self, typed: str | float) -> float:
        number = self.numbers.parse(typed)
        answered = [label for label in self.given.values() if isinstance(label, float)]
        check_magnitude(number, self._own_numbers + answered)
        target = self._learner.target_for(np.array([*self._own_numbers, *answered, number]))
        if target.refuses(np.array([number]))[0]:
            raise InputError(
                f"{self.numbers.spelt(spelling(number))} cannot be saved, as {self._target!r} holds "
                f"{target.possible}. Check it, or skip the row."
            )
        return number

    def _class(self, name: str, classes: Classes) -> Label:
        same = [each for each in classes if spelling(each) == name]
        if alike := same or [each for each in classes if folded(each) == name.casefold()]:
            return alike[0]
        if not self._learner.takes_new_classes:
            raise InputError(
                f"The model has no class {name!r}, and takes no new ones. {nearest(name, classes)}"
            )
        # Beside classes that are numbers, a word such as "none" would be read back as an empty cell.
        among_numbers = (
            any(not isinstance(each, str) for each in classes) and name.casefold() in MISSING_WORDS
        )
        if name in NEVER_NAMES or among_numbers:
            raise InputError(f"{name!r} means an empty cell. Give the class another name, or skip the row.")
        if len(name) > _LONGEST_CLASS:
            raise InputError(f"That name has {len(name):,} characters; a class may have {_LONGEST_CLASS}.")
        return name


def _with_renamings(
    entries: list[_PlacedAnswer], at: int, renamings: tuple[Renaming, ...]
) -> list[_PlacedAnswer]:
    """`entries`, with `renamings` stored on the answer for the row `at`."""
    return [(row, replace(answer, renamings=renamings) if row == at else answer) for row, answer in entries]
