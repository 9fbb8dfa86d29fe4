"""Time a whole training step of `fewbayes.fit` beside higher, plain vmap and jitted JAX.

First it checks that all give the same meta-gradient. Then they take turns, in one process.
The rivals are in benchmarks/requirements.txt.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

import fewbayes
from benchmarks.helpers.maml_rivals import Higher, Jax, Vmap
from benchmarks.helpers.maml_workloads import (
    CONVOLUTIONAL,
    LARGEST_GRADIENT,
    OWN,
    SMALL,
    WIDE,
    Task,
    Workload,
    stacked,
)
from benchmarks.helpers.options import parser
from fewbayes.methods import ABML, BMAML, MAML, PLATIPUS

RIVALS = {"higher": Higher, "vmap": Vmap, "JAX": Jax}
TOLERANCE = 2e-3  # float32 rounding can tip a ReLU; leaving out second derivatives gives 0.05 or more


@dataclass(frozen=True)
class Row:
    work: Workload
    steps: int  # that fewbayes takes in a turn; a rival takes as many as fit in about a second
    method: Callable[..., object] = MAML
    compile: bool = False


ROWS = {
    "small": Row(SMALL, 150),
    "compiled": Row(SMALL, 300, compile=True),
    "wide": Row(WIDE, 60),
    "convolutional": Row(CONVOLUTIONAL, 7),
    "own": Row(OWN, 7),
    "bmaml": Row(SMALL, 25, partial(BMAML, particles=10)),
    "platipus": Row(CONVOLUTIONAL, 4, PLATIPUS),
    "abml": Row(CONVOLUTIONAL, 4, ABML),
}


def fit(
    row: Row, steps: int, draw: Callable[[np.random.Generator], Task], network: nn.Module | None = None
) -> None:
    work = row.work
    settings = {"network": network or work.own_network()} if work.groups else {"hidden": work.hidden}
    settings |= {"inner_steps": work.inner_steps, "inner_lr": work.inner_lr}
    fewbayes.fit(
        draw,
        method=row.method(**settings, standardise=False, calibrate=False),
        steps=steps,
        tasks_per_step=work.tasks,
        shots=work.examples,
        queries=work.examples,
        device="cpu",
        compile=row.compile,
    )


def first_step(row: Row) -> tuple[list[Task], list[Tensor], list[Tensor]]:
    """The tasks of the first step of `fit`, and the network's weights and gradients, seen through hooks."""
    drawn: list[Task] = []
    seen: dict[Tensor, tuple[Tensor, Tensor] | None] = {}

    def draw(rng: np.random.Generator) -> Task:
        drawn.append(row.work.draw(rng))
        return drawn[-1]

    def look(weight: Tensor) -> None:
        seen[weight] = weight.detach().clone(), weight.grad.clone()

    def watch(layer: nn.Module, _name: str, weight: Tensor | None) -> None:
        if weight is not None and isinstance(layer, nn.Linear | nn.Conv2d | nn.BatchNorm2d | nn.GroupNorm):
            seen[weight] = None  # keeps the order of the layers
            weight.register_post_accumulate_grad_hook(look)

    with register_module_parameter_registration_hook(watch):
        network = row.work.own_network() if row.work.groups else None
        if network is not None:
            network.__deepcopy__ = lambda _: network  # a copy would not have the hooks
        fit(row, 1, draw, network)
    return drawn[-row.work.tasks :], *map(list, zip(*seen.values(), strict=True))


def fewbayes_turn(row: Row) -> list[float]:
    """Seconds from when each step draws its first task until the next does."""
    times: list[float] = []

    def draw(rng: np.random.Generator) -> Task:
        times.append(time.perf_counter())
        return row.work.draw(rng)

    fit(row, row.steps, draw)
    return list(np.diff(times[-row.steps * row.work.tasks :: row.work.tasks]))


def turn(step: Callable[[], object]) -> list[float]:
    ends = [time.perf_counter()]
    while ends[-1] - ends[0] < 1:
        step()
        ends.append(time.perf_counter())
    return list(np.diff(ends))


def convolution_flops(work: Workload) -> float:
    """The operations of a step. A gradient takes two products for each one that it passes back through."""
    channels, side, layers = work.input_shape[0], work.input_shape[1], []
    for filters in work.hidden:
        side = math.ceil(side / 2)
        layers.append(2 * side**2 * 9 * channels * filters)
        channels = filters
    # An inner step: 3 products, and 6 to differentiate them. Then 3 for the query, and under batch norm
    # for the support too. The first layer passes no gradient to its input, which leaves 4, 2 and 2.
    last = 1 + work.batch_norm
    per_example = (9 * work.inner_steps + 3 * last) * sum(layers[1:]) + (
        4 * work.inner_steps + 2 * last
    ) * layers[0]
    return work.tasks * work.examples * per_example


class StopAtNote(logging.Handler):
    """A fit that stopped early or fell back from compiling would be timed as something it is not."""

    def emit(self, record: logging.LogRecord) -> None:
        raise SystemExit(record.getMessage())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("row", choices=ROWS)
    options.add_argument("--rounds", type=int, default=3)
    arguments = options.parse_args()
    row = ROWS[arguments.row]
    logging.getLogger("fewbayes").addHandler(StopAtNote(logging.WARNING))

    began = time.perf_counter()
    tasks, weights, gradients = first_step(replace(row, method=MAML))
    print(
        f"{torch.get_num_threads()} threads; a first fit of one step took {time.perf_counter() - began:.1f} s"
    )
    able = {name: rival for name, rival in RIVALS.items() if not (row.work.groups and rival is Jax)}
    rivals = {name: rival(row.work, weights) for name, rival in able.items()}
    ours = torch.cat([gradient.flatten() for gradient in gradients])
    ours *= min(1, LARGEST_GRADIENT / ours.norm())
    for name, rival in rivals.items():
        theirs = torch.cat([gradient.flatten() for gradient in rival.gradient(*stacked(tasks))])
        error = float((theirs - ours).norm() / theirs.norm())
        print(f"MAML's meta-gradient differs from {name}'s by {error:.0e} of its length")
        if not error < TOLERANCE:
            raise SystemExit("The meta-gradients disagree, so the times would mean nothing.")

    rng, square = np.random.default_rng(0), torch.randn(2048, 2048)
    turns = {"fewbayes": partial(fewbayes_turn, row)}
    if row.method is not MAML:
        turns["our MAML"] = partial(fewbayes_turn, replace(row, method=MAML))
    turns |= {name: partial(turn, partial(rival.step, rng)) for name, rival in rivals.items()}
    counts_flops = row.work.convolutional and row.method is MAML
    if counts_flops:
        turns["matmul"] = partial(turn, lambda: square @ square)
    rounds = [{name: take() for name, take in turns.items()} for _ in range(arguments.rounds)]
    medians = {name: np.median(np.concatenate([each[name] for each in rounds])) for name in turns}
    for name in (name for name in turns if name != "matmul"):
        print(f"{name:10}{1e3 * medians[name]:9.2f} ms a step{medians[name] / medians['fewbayes']:8.2f}x")
    if counts_flops:
        rate, peak = convolution_flops(row.work) / medians["fewbayes"], 2 * 2048**3 / medians["matmul"]
        print(f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a large matrix product's {peak / 1e9:.0f}")


if __name__ == "__main__":
    main()
