"""Variational continual learning (Nguyen et al. 2018): each batch's posterior is the next one's prior.

The rows of a coreset stay out of that chain. A copy of its end is conditioned on them, and predicts.
So every row counts once.

A posterior over weights cannot say that earlier rows were not of a class that came later. Made-up rows say
so, as in generative replay (Shin et al. 2017). They repeat some of what the real rows said, so with them the
posterior is narrower than it should be.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem
from fewbayes.core.feedback import note
from fewbayes.core.randomness import Stream, numpy_generator, torch_generator
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.core.wording import counted
from fewbayes.inference.mean_field import MeanField
from fewbayes.methods.base import State
from fewbayes.methods.continual.class_summaries import ClassSummaries
from fewbayes.methods.continual.coreset import Coreset
from fewbayes.methods.continual.vi import VI, Evidence, VIModel
from fewbayes.methods.settings import one_of, within
from fewbayes.networks.heads import OutputHead
from fewbayes.training.run import Run

MOST_CORESET_STEPS = 400  # the copy starts near its optimum
# Budgets of memory, for the made-up rows of one update.
_MOST_MADE_UP_ROWS = 8192
_MOST_MADE_UP_FLOATS = 2**25


@dataclass(frozen=True, kw_only=True)
class VCL(VI):
    """A network with an independent Gaussian for each weight, which updates from the new rows alone.

    It has one head, or one for each task. For classes, the default departs from the paper, whose form
    `replay=False` gives.

    Attributes:
        prior_precision: The precision of each weight's first Gaussian prior, whose mean is 0.
        replay: Keep a Gaussian over the inputs of each class. A batch that brings a new class, or lacks an
            old one, is then learnt beside rows drawn from them. Pixel maps and tokens have none.
        coreset_size: Rows kept from each batch. A saved posterior holds them.
        coreset: How they are chosen: "random", or "k-centre" (spread over the inputs).
        coreset_limit: Most rows kept for one head. Beyond it, the same rule chooses which stay, and
            the others are learnt and dropped.
    """

    name = "vcl"
    _traits = replace(VI._traits, sequential=True, heads=True)

    prior_precision: float = within(1.0, 1e-8, 1e8)
    replay: bool = True
    coreset_size: int = within(0, 0)
    coreset: Literal["random", "k-centre"] = one_of("random", "k-centre")
    coreset_limit: int = within(5000, 1)

    def _build(self, problem: Problem) -> "VCLModel":
        return VCLModel(self, problem)


class VCLModel(VIModel):
    def __init__(self, method: VCL, problem: Problem) -> None:
        super().__init__(method, problem)
        self.coreset = Coreset(method.coreset_size, method.coreset, method.coreset_limit)
        layers = self.network.modules()
        takes_tokens = problem.fields or any(
            isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in layers
        )
        labels_rows = problem.kind == "classification" and not problem.target_shape
        self._replays = method.replay and labels_rows and not takes_tokens

    def _learn(self, state: State, head: OutputHead, x: Tensor, y: Tensor, run: Run) -> State:
        made_up: list[Evidence] = []
        afresh = False
        if self._replays and len(x):
            stored = under(field := f"summaries.head{head.number}", state)
            before = ClassSummaries(**stored) if stored else ClassSummaries.empty(x)
            after, earlier = before.plus(x, y, head.classes), before.counts.nonzero()[:, 0].tolist()
            if earlier and earlier != y.unique().tolist():
                made_up = [_made_up(after, x, y, run)]
                afresh = head.classes > len(before.counts)  # new classes need pruned units back
            _note_lone_rows(after, y)
            state = state | prefixed(field, after._asdict())
        if self.coreset.size:
            key_x, key_y = f"coreset.x.head{head.number}", f"coreset.y.head{head.number}"
            old_x, old_y = state.get(key_x, x[:0]), state.get(key_y, y[:0])
            x, y = torch.cat([old_x, x]), torch.cat([old_y, y])
            kept = self.coreset.kept(x, len(old_x), numpy_generator(run.seed, Stream.SPLIT))
            state, x, y = state | {key_x: x[kept], key_y: y[kept]}, x[~kept], y[~kept]
        layout, evidence = self._layout(state, head), [Evidence(x, y, len(x)), *made_up]
        state = state | layout.stored(self._conditioned(layout, state, evidence, run, afresh), "weights")
        return state | self._copies(state, run)

    def _copies(self, state: State, run: Run) -> State:
        """For each head with a coreset, a copy of the posterior that has also seen it."""
        run = replace(run, seed=run.seed + 1, steps=min(run.steps or MOST_CORESET_STEPS, MOST_CORESET_STEPS))
        copies: State = {}
        for name, x in under("coreset.x", state).items():
            head = self._head(self.at_head(state, int(name.removeprefix("head"))))
            layout, evidence = self._layout(state, head), [Evidence(x, state[f"coreset.y.{name}"], len(x))]
            copies |= layout.stored(self._conditioned(layout, state, evidence, run), f"copy{head.number}")
        return copies

    def _predicting_posterior(self, state: State, head: OutputHead) -> MeanField:
        field = f"copy{head.number}" if self.coreset.size else "weights"
        return self._layout(state, head).recalled(state, field)


def _made_up(summaries: ClassSummaries, x: Tensor, y: Tensor, run: Run) -> Evidence:
    """Rows of all classes, in their shares so far, which count as no fewer than the batch has of any.

    The batch's own classes are made up too, or the network would know them by their being real.
    """
    counts, generator = summaries.counts, torch_generator(run.seed, Stream.DRAWS)
    share = (y.bincount(minlength=len(counts)) / counts.clamp(min=1)).max().clamp(max=1)
    count = min(_MOST_MADE_UP_ROWS, max(_MOST_MADE_UP_FLOATS // x[0].numel(), 1))
    labels = torch.multinomial(counts.cpu(), count, replacement=True, generator=generator).to(y)
    rows = summaries.drawn(labels, generator).view(count, *x.shape[1:])
    return Evidence(rows, labels, round(float(share * counts.sum())))


def _note_lone_rows(summaries: ClassSummaries, y: Tensor) -> None:
    if lone := int((summaries.counts[y.unique()] == 0).sum()):
        note(
            f"vcl keeps no summary of {counted(lone, 'class')} with only one distinct row, since "
            "it would be that row. A later batch without such a class may forget it. To keep rows, set "
            "coreset_size."
        )
