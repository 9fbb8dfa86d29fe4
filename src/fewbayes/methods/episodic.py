"""Methods that learn by adapting to episodes and being scored on them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fewbayes.core.batches import Episodes, Problem
from fewbayes.core.episodes import Continued, EpisodeShape, Pool, Tasks
from fewbayes.core.randomness import Noise, Stream, numpy_generator
from fewbayes.inference.calibration import Trial, shots_to_try
from fewbayes.methods.base import Context, Earlier, Method, Model, State
from fewbayes.methods.further_tasks.curvature import anchor, mean_curvature
from fewbayes.methods.further_tasks.rehearsal import (
    TaskSummary,
    can_rehearse,
    rehearsal_of,
    stored_summaries,
    summaries_in,
)
from fewbayes.methods.settings import within
from fewbayes.training.deadline import out_of_time
from fewbayes.training.loop import Schedule, in_parts, parameter_groups, tasks_of, train
from fewbayes.training.run import Run

# Defaults for training on episodes. They are judgements that trade time against steadiness.
TASKS_PER_STEP = 16
FAMILY_STEPS = 3000  # for generated tasks; on curves it is one to three CPU minutes
FINAL_RATE = 0.05  # as a share of the first learning rate
GRADIENT_CLIP = 10.0
_LOG_PARAMETER_SPEED = 10  # a multiple of the learning rate
_STARTING_EPISODES = 32  # for measuring a step size or a scale before training
_STOPPING_EPISODES = 32  # for each number of shots, at every check of the held-out loss
_CALIBRATION_EPISODES = 128  # for each number of shots, once training is over
_CURVATURE_EPISODES = 64  # whose gradients cost as much as four training steps
MOST_TASKS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True)
class EpisodicMethod(Method):
    """Settings that all episodic methods have.

    Attributes:
        learning_rate: Adam's rate in the outer loop.
        calibrate: Whether held-out tasks set the width of predictions. With False and a given
            number of `steps`, no task is held out, and predictions are the method's own.
    """

    learning_rate: float = within(1e-3, 0)
    calibrate: bool = True


class EpisodicModel(Model):
    learns_despite_rounding = True  # stochastic gradients are noisier than it is
    remembers = True

    def __init__(self, method: EpisodicMethod, problem: Problem) -> None:
        super().__init__(problem)
        self._calibrate = method.calibrate
        self._is_gaussian = not problem.classes and method._likelihood is None
        self.takes_recoding = can_rehearse(problem)
        # While it learns from further tasks: the most steps, and any penalty in place of the earlier ones.
        self._most_steps: int | None = None
        self._penalty: Callable[[], Tensor] | None = None

    @abstractmethod
    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        """The mean over tasks of the outer loss."""

    @abstractmethod
    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        """How to train on these tasks. It is called once, before training."""

    def training_loss(self, run: Run) -> Callable[[Episodes, Noise], Tensor]:
        """`loss`, or a compiled version of it."""
        return self.loss

    def episode_shape(self, run: Run) -> EpisodeShape:
        if self.problem.new_classes:
            return EpisodeShape(run.shots or (1, 5), run.queries or 5, self.problem.classes)
        return EpisodeShape(run.shots or (0, 10), run.queries or 10)

    def first_episodes(self, tasks: Tasks, run: Run) -> Episodes:
        """A few episodes on which to measure what training starts from."""
        rng = numpy_generator(run.seed, Stream.SPLIT, 1)
        return tasks.draw(rng, _STARTING_EPISODES, self.episode_shape(run))

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        shape, count = self.episode_shape(run), run.tasks_per_step or TASKS_PER_STEP
        holds_out = run.steps is None or self._calibrate
        split = tasks.split(numpy_generator(run.seed, Stream.SPLIT), shape) if holds_out else (tasks, tasks)
        training, held_out = split

        def held_out_loss() -> Tensor:
            trials = list(self._trials(held_out, shape, _STOPPING_EPISODES, run))
            return self._penalised(torch.cat([trial.loss for trial in trials]).mean())

        def loss(episodes: Episodes, noise: Noise) -> Tensor:
            return self._penalised(own_loss(episodes, noise))

        schedule, own_loss = self.schedule(training, shape), self.training_loss(run)
        schedule = schedule if self._most_steps is None else replace(schedule, steps=self._most_steps)
        groups = parameter_groups(self, _LOG_PARAMETER_SPEED * schedule.learning_rate)
        train(self, lambda rng: training.draw(rng, count, shape), loss, schedule, run, held_out_loss, groups)
        if isinstance(held_out, Continued):  # made-up episodes calibrate nothing
            if not held_out.are_held_out:
                return []
            held_out = held_out.further
        return list(self._trials(held_out, shape, _CALIBRATION_EPISODES, run)) if self._calibrate else []

    def _penalised(self, loss: Tensor) -> Tensor:
        return loss if self._penalty is None else loss + self._penalty()

    def remember(self, tasks: Tasks, count: int, run: Run, earlier: Earlier | None) -> State:
        """A summary of the tasks to rehearse on, or where none would do, the curvature of their loss."""
        assert not isinstance(tasks, Continued)
        before = earlier.memory.tensors if earlier else {}
        if can_rehearse(self.problem):
            kept = [each.recoded(earlier.recoding) for each in summaries_in(before)] if earlier else []
            return stored_summaries([*kept, TaskSummary.of(tasks, count, self.problem, run.seed)])
        rng, shape = numpy_generator(run.seed, Stream.MEMORY), self.episode_shape(run)
        wanted = range(min(_CURVATURE_EPISODES, _episodes_in(run) or _CURVATURE_EPISODES))
        episodes = (tasks_of(tasks.draw(rng, 1, shape), range(1), run.device) for _ in wanted)
        curvature = mean_curvature(self, self.loss, episodes, run.seed)
        return {name: count * each + before.get(name, 0) for name, each in curvature.items()}

    def learn_more(self, earlier: Earlier, tasks: Tasks, count: int, run: Run) -> list[Trial]:
        assert not isinstance(tasks, Continued)
        self.start_from(earlier.model)
        memory, rehearsal = earlier.memory, None
        if can_rehearse(self.problem):
            shape = self.episode_shape(run)
            rehearsal = rehearsal_of(earlier, shape, _episodes_in(run), run, self._is_gaussian)
        else:
            self._penalty = anchor(self, memory.tensors, count)
        # Steps that suited the first tasks may overfit a few further ones, so held-out tasks may cut them.
        self._most_steps, run = run.steps, replace(run, steps=None if self._calibrate else run.steps)
        trials = self.learn(Continued(tasks, rehearsal, (memory.tasks, count)), run)
        self._most_steps = self._penalty = None
        return trials

    @torch.no_grad()
    def _trials(self, tasks: Tasks, shape: EpisodeShape, count: int, run: Run) -> Iterator[Trial]:
        """`count` episodes at each of several numbers of shots; the same ones on every call."""
        context = Context(run, self.problem.classes)
        draw = tasks.draw_lazily if isinstance(tasks, Pool) else tasks.draw
        for shots in shots_to_try(*shape.shots):
            rng = numpy_generator(run.seed, Stream.HELD_OUT, shots)
            drawn = draw(rng, count, replace(shape, shots=(shots, shots)))
            size = self.tasks_at_once(drawn.support.x.shape[1] + drawn.query.x.shape[1])
            for part in in_parts(drawn, size, run.device):
                predictive = self.predict(self.adapt(part.support, context), part.query.x)
                yield Trial.of(part, predictive, max(shape.ways, 1))
                if out_of_time():
                    break


def _episodes_in(run: Run) -> int | None:
    """How many training will draw, if the steps are given."""
    return None if run.steps is None else max(run.steps, 1) * (run.tasks_per_step or TASKS_PER_STEP)
