"""Settings and defaults of the methods that train a network on the rows of one task."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.methods.base import Context, Method, State, Traits
from fewbayes.methods.settings import within
from fewbayes.networks.base import Network
from fewbayes.networks.building import build_network, private_copy
from fewbayes.networks.probing import probe
from fewbayes.training.loop import Schedule
from fewbayes.training.rows import real_rows

TRAITS = Traits(learns_prior=False, stated_prior=True, shaped_inputs=True)

# The default schedule is a judgement. Larger networks take lower rates, in inverse proportion to their size.
_HIGHEST_RATE = 0.01
_LOWEST_RATE = 0.001
_MOST_WEIGHTS_AT_HIGHEST_RATE = 20_000
_PASSES = 30
_MOST_STEPS = 20_000
_HELD_OUT_CHECKS = 40
# Budgets of memory.
_ROWS_AT_ONCE = 1024
_FLOATS_FOR_STATISTICS = 2**26


@dataclass(frozen=True, kw_only=True)
class OneTaskNetwork(Method):
    """Settings that `Laplace`, `Dropout`, `Ensemble`, `VI`, `VCL` and `EWC` share.

    Attributes:
        network: Your own module, which is copied. By default a perceptron, or for images a convolutional net.
        hidden: The widths of the built-in network.
        learning_rate: Adam's rate. By default 0.01 for up to 20,000 weights, and less for larger networks.
        batch_size: Rows in a step. By default 128, or 8 for targets that are images or pixel maps.
    """

    network: nn.Module | None = None
    hidden: tuple[int, ...] | None = within(None, 1, 65_536, whole=True)
    learning_rate: float | None = within(None, 0)
    batch_size: int | None = within(None, 1, whole=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.hidden, int):
            object.__setattr__(self, "hidden", (self.hidden,))
        if self._trained and self.network is None:
            raise InputError(f"{type(self).__name__}(trained=True) needs the trained module, as network=.")

    def _built(self, problem: Problem, dropout: float = 0) -> Network:
        """A user's network may have logits for more classes than the first rows hold."""
        if problem.classes:
            own = self.network
            logits = 0 if own is None else math.prod(_output_shape(own, problem))
            classes = max(2, problem.classes, logits // math.prod(problem.target_shape))
            problem = replace(problem, classes=classes)
        return build_network(problem, self.network, self.hidden, dropout)

    def _batch_size(self, y: Tensor) -> int:
        return self.batch_size or usual_batch_size(y)

    def _schedule(self, network: Network, y: Tensor) -> Schedule:
        """Thirty passes over the rows, but long enough for a small table and bounded for a large one."""
        rate = max(_LOWEST_RATE, _HIGHEST_RATE * min(1, _MOST_WEIGHTS_AT_HIGHEST_RATE / network.size))
        rate = rate if self.learning_rate is None else self.learning_rate
        fewest_steps = min(2000, 500 + 6 * len(y))  # on a small table, a whole pass is a single step
        steps = min(_MOST_STEPS, max(fewest_steps, _PASSES * len(y) // self._batch_size(y)))
        check_every = max(25, steps // _HELD_OUT_CHECKS)
        return Schedule(steps, rate, final_rate=0.0, betas=(0.9, 0.99), check_every=check_every)

    @property
    def _trained(self) -> bool:
        """Whether the method puts uncertainty on a finished network, which only some can."""
        return getattr(self, "trained", False)

    @property
    def _scales_target(self) -> bool:
        return self.standardise is True if self._trained else super()._scales_target

    def _known_classes(self, problem: Problem) -> int | None:
        if not self._trained or self.network is None:
            return None
        # Logits come first, for a row or for each of its pixels. A single one is the log odds of two classes.
        return max((2, *_output_shape(self.network, problem)[:1]))


def _output_shape(module: nn.Module, problem: Problem) -> tuple[int, ...]:
    return probe(private_copy(module, problem), problem.input_shape, problem.dtype).output_shape


def usual_batch_size(y: Tensor) -> int:
    return 8 if y.ndim > 2 else 128


def ordered_rows(examples: Rows) -> tuple[Tensor, Tensor]:
    """One task's real rows, in an order that their values decide. Minibatches then ignore the order given."""
    x, y = real_rows(examples)
    generator, key = torch_generator(0, Stream.SPLIT), torch.zeros(len(x), dtype=torch.float64)
    for values in (x, y):
        flat = values.reshape(len(x), math.prod(values.shape[1:]))
        direction = torch.randn(flat.shape[1], generator=generator, dtype=key.dtype)
        key += torch.cat([rows.cpu().double() @ direction for rows in flat.split(_ROWS_AT_ONCE)])
    order = key.argsort().to(x.device)
    return x[order], y[order]


def first_state(context: Context, x: Tensor) -> State:
    numbers = {"seed": context.run.seed, "classes": context.classes}
    return {name: torch.tensor(value, device=x.device) for name, value in numbers.items()}


def target_variance(y: Tensor) -> Tensor:
    """The variance of a numeric target, or of each output of a vector. A constant target gets 1."""
    variance = y.var(0 if y.ndim == 2 else None, correction=0)
    return variance.where(variance > 0, 1)


def batch_statistics(network: Network, x: Tensor, weights: Tensor) -> Tensor:
    """What batch norm will use in predictions (members, count): its statistics on evenly spaced rows."""
    most_rows = max(16, _FLOATS_FOR_STATISTICS // (network.floats_per_row * len(weights)))
    rows = x[:: math.ceil(len(x) / most_rows)][None]
    return network.statistics(rows, rows.new_ones(rows.shape[:2], dtype=torch.bool), weights)
