"""The posterior over a network's weights in function space: episodes that the earlier prior answers itself.

Their log loss is least at the earlier weights, and its curvature there is the whole Fisher information. So
near those weights it is the Laplace approximation, and further off it still rises only where predictions
change. A summary of the earlier tasks gives inputs, and rough labels to start from. Every label that is
rehearsed on is then drawn by the earlier model, apart from the examples' classes in a pool.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.episodes import EpisodeShape, Family, Groups, Pool, Rehearsal
from fewbayes.core.feedback import progress
from fewbayes.core.randomness import Stream, numpy_generator, torch_generator
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.methods.base import Context, Earlier, Model, Recoding, State
from fewbayes.methods.further_tasks.input_summary import InputSummary
from fewbayes.methods.further_tasks.label_summary import LabelSummary
from fewbayes.training.run import Run

# Budgets of time and memory.
_SUMMARISED_GROUPS, _SUMMARISED_ROWS, _SUMMARISED_VALUES = 128, 32, 2**20
_MOST_EPISODES, _FEWEST_EPISODES, _MOST_VALUES = 1280, 20, 2**25
_ANSWERS = 8  # sets of labels for each episode's queries, which cost hardly more than one
_USES = 4  # of an episode in a short training, each with other queries or answers
_SPARE_QUERIES = 2  # an episode holds this many times the queries that a training step takes


def can_rehearse(problem: Problem) -> bool:
    """A summary can stand in for vectors, but not for images, texts' tokens or pixel maps."""
    is_flat = len(problem.input_shape) == 1 and not problem.fields
    return is_flat and len(problem.target_shape) <= (0 if problem.classes else 1)


class TaskSummary(NamedTuple):
    """Of the tasks, or the classes, of one fit or update."""

    tasks: Tensor  # how many
    sizes: Tensor  # some quantiles of their numbers of rows
    inputs: InputSummary
    labels: LabelSummary | None  # a pool has none

    @classmethod
    def of(cls, tasks: Groups | Pool | Family, count: int, problem: Problem, seed: int) -> "TaskSummary":
        rng = numpy_generator(seed, Stream.MEMORY)
        groups = tasks.as_groups(rng, _SUMMARISED_GROUPS) if isinstance(tasks, Family) else tasks
        rows = min(_SUMMARISED_ROWS, int(groups.sizes.max()))
        affordable = max(_SUMMARISED_VALUES // (rows * max(problem.input_shape[0], 1)), 2)
        chosen = rng.permutation(len(groups))[: min(_SUMMARISED_GROUPS, affordable)]
        sample = groups.gather(*groups.sample(rng, chosen, rows))
        inputs, labels = InputSummary.of(sample), None
        if not problem.new_classes:
            standardised = sample._replace(x=inputs.standardised(sample.x))
            labels = LabelSummary.of(standardised, problem, torch_generator(seed, Stream.MEMORY))
        sizes = np.quantile(groups.sizes, np.arange(0.1, 1, 0.2), method="nearest")
        return cls(torch.tensor(count), torch.from_numpy(sizes), inputs, labels)

    def recoded(self, recoding: Recoding) -> "TaskSummary":
        inputs, labels = self.inputs._replace(quantiles=recoding.x(self.inputs.quantiles)), self.labels
        if labels:
            centre, scale, *ends = labels.units
            units = [recoding.y(centre), scale * recoding.y_scale, *map(recoding.y, ends)]
            is_whole = labels.is_whole & (recoding.y_scale == 1)
            labels = labels._replace(units=torch.stack(units), is_whole=is_whole)
        return self._replace(inputs=inputs, labels=labels)

    def draw(
        self, count: int, shape: EpisodeShape, spare: int, problem: Problem, generator: torch.Generator
    ) -> tuple[Rows, Tensor]:
        """The most examples that `count` tasks would give, and the inputs of `spare` more rows of each."""
        ways, most = max(shape.ways, 1), shape.shots[1]
        x = self.inputs.draw(count * ways, most + spare, problem, generator)
        # A pool's classes take turns, so that the first rows hold as many examples of each.
        x, more = x.unflatten(0, (count, ways)).transpose(1, 2).flatten(1, 2).tensor_split([most * ways], 1)
        y = (
            self.labels.draw(self.inputs.standardised(x), problem, generator)
            if self.labels
            else torch.arange(ways).repeat(count, most)
        )
        sizes = self.sizes[torch.randint(len(self.sizes), (count, 1), generator=generator)]
        return Rows(x, y, torch.arange(most * ways) < ways * (sizes - 1).clamp(min=1)), more


def stored_summaries(summaries: list[TaskSummary]) -> State:
    state: State = {}
    for number, (count, sizes, inputs, labels) in enumerate(summaries):
        parts = prefixed("inputs", inputs._asdict()) | prefixed("labels", labels._asdict() if labels else {})
        state |= prefixed(str(number), parts | {"tasks": count, "sizes": sizes})
    return state


def summaries_in(state: State) -> list[TaskSummary]:
    found: list[TaskSummary] = []
    while own := under(str(len(found)), state):
        labels = LabelSummary(**parts) if (parts := under("labels", own)) else None
        found.append(TaskSummary(own["tasks"], own["sizes"], InputSummary(**under("inputs", own)), labels))
    return found


@torch.no_grad()
def rehearsal_of(
    earlier: Earlier, shape: EpisodeShape, needed: int | None, run: Run, is_gaussian: bool
) -> Rehearsal:
    """Episodes in the new coding. Fewer are made if training is known to draw only `needed`."""
    model, memory, recoding = earlier.model, earlier.memory, earlier.recoding
    summaries, problem = summaries_in(memory.tensors), model.problem
    generator = torch_generator(run.seed, Stream.MEMORY, memory.tasks)
    ways, redrawn = max(shape.ways, 1), 0 if problem.new_classes else shape.shots[1]
    spare = redrawn + _SPARE_QUERIES * shape.queries
    count = min(
        _MOST_EPISODES, _MOST_VALUES // (ways * (shape.shots[1] + spare) * max(problem.input_shape[0], 1))
    )
    count = max(count if needed is None else min(count, needed // _USES), _FEWEST_EPISODES)
    weights = torch.stack([each.tasks for each in summaries]).double()
    counts = weights.multinomial(count, True, generator=generator).bincount(minlength=len(summaries)).tolist()
    shares = zip(summaries, counts, strict=True)
    drawn = [summary.draw(own, shape, spare, problem, generator) for summary, own in shares if own]
    examples, x = Rows.stacked([each for each, _ in drawn]), torch.cat([each for _, each in drawn])

    def answered(examples: Rows, x: Tensor) -> Tensor:
        found = []
        with progress("Recalling", count) as advance:
            for at in range(count):
                own = Rows(*(part[at : at + 1] for part in examples))
                found.append(_answers(model, own, x[at], run, generator, is_gaussian))
                advance(1)
        return torch.stack(found)

    if redrawn:
        # The summary's labels blur the earlier tasks, and could pass for further ones. The model's do not.
        inputs, x = x.tensor_split([redrawn], 1)
        examples = Rows(inputs, answered(examples, inputs)[:, 0], examples.mask)
    shots = torch.randint(shape.shots[0], shape.shots[1] + 1, (count,), generator=generator)
    examples = examples._replace(
        mask=examples.mask & (torch.arange(ways * shape.shots[1]) < ways * shots[:, None])
    )
    y, order = answered(examples, x), torch.randperm(count, generator=generator)
    is_finite = torch.cat([y.flatten(1), examples.y.flatten(1)], 1).isfinite().all(1)
    examples = examples._replace(x=recoding.x(examples.x), y=recoding.y(examples.y))
    return Rehearsal(examples, shots, recoding.x(x), recoding.y(y)).take(order[is_finite[order]].numpy())


def _answers(
    model: Model, examples: Rows, x: Tensor, run: Run, generator: torch.Generator, is_gaussian: bool
) -> Tensor:
    """Joint draws (answers, rows, ...) of one task's labels at `x`."""
    seed = int(torch.randint(2**31, (), generator=generator))
    # Each episode has its own seed, so that a method's few fixed samples do not come back in all of them.
    context = Context(Run(seed, device=run.device), model.problem.classes)
    state, x = model.adapt(examples.to(run.device), context), x.to(run.device)
    predictive = model.predict(state, x[None])
    if not is_gaussian:
        drawn = predictive.exported().sample(_ANSWERS, generator)
        return drawn.to(examples.y)
    functions = model.draw(state, x, _ANSWERS, seed).cpu()
    return functions + predictive.aleatoric.sqrt().cpu() * torch.randn(functions.shape, generator=generator)
