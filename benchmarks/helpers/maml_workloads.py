"""The MAML problems that training_step.py times."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

Task = tuple[np.ndarray, np.ndarray]  # its first half is the support, and the second the query
LARGEST_GRADIENT = 10.0  # the norm that fewbayes clips at, so the rivals do too


@dataclass(frozen=True)
class Workload:
    draw: Callable[[np.random.Generator], Task]
    input_shape: tuple[int, ...]
    hidden: tuple[int, ...]
    classes: int  # 0 for regression
    tasks: int
    examples: int
    inner_steps: int
    inner_lr: float
    groups: int = 0  # of group norm, in a module of the user's own; 0 for the built-in network

    @property
    def convolutional(self) -> bool:
        return len(self.input_shape) > 1

    @property
    def batch_norm(self) -> bool:
        return self.convolutional and not self.groups

    def own_network(self) -> nn.Sequential:
        torch.manual_seed(0)
        layers: list[nn.Module] = []
        for inputs, outputs in zip((self.input_shape[0], *self.hidden), self.hidden, strict=False):
            layers += nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(self.groups, outputs), nn.ReLU()
        body = nn.Sequential(*layers, nn.Flatten())
        return body.append(nn.Linear(body(torch.zeros(1, *self.input_shape)).shape[1], self.classes))

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return stacked([self.draw(rng) for _ in range(self.tasks)])


def stacked(tasks: list[Task]) -> tuple[np.ndarray, np.ndarray]:
    return np.stack([x for x, _ in tasks]), np.stack([y for _, y in tasks])


def sinusoid(rng: np.random.Generator) -> Task:
    x = rng.uniform(-5, 5, (20, 1)).astype(np.float32)
    return x, rng.uniform(0.1, 5) * np.sin(x[:, 0] - rng.uniform(0, np.pi))


def five_classes(shape: tuple[int, ...]) -> Callable[[np.random.Generator], Task]:
    """One example and one query of each class, from made-up rows: speed does not depend on their values."""
    rows = np.random.default_rng(0).standard_normal((1000, *shape), dtype=np.float32)
    labels = np.tile(np.arange(5), 2)
    return lambda rng: (rows[rng.integers(len(rows), size=10)], labels)


SMALL = Workload(sinusoid, (1,), (40, 40), 0, tasks=25, examples=10, inner_steps=5, inner_lr=0.001)
WIDE = Workload(
    five_classes((384,)), (384,), (256, 256), 5, tasks=16, examples=5, inner_steps=5, inner_lr=0.01
)
CONVOLUTIONAL = Workload(
    five_classes((1, 28, 28)), (1, 28, 28), (64,) * 4, 5, tasks=32, examples=5, inner_steps=1, inner_lr=0.1
)
OWN = replace(CONVOLUTIONAL, groups=4)
