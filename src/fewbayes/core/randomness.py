"""Random numbers that derive from a seed and a place, never from a global generator."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


class Stream(IntEnum):
    """Independent uses of one seed."""

    BATCHES = 0
    NOISE = 1
    SPLIT = 2
    HELD_OUT = 3
    POSTERIOR = 4
    DRAWS = 5
    CODING = 6
    MEMORY = 7


def numpy_generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *place])


def torch_generator(seed: int, stream: Stream, *place: int) -> torch.Generator:
    """A CPU generator, so that a seed means the same on every device."""
    state = np.random.SeedSequence([seed, stream, *place]).generate_state(1)
    return torch.Generator().manual_seed(int(state[0]))


def shuffled_cycle(size: int, count: int, seed: int) -> list[int]:
    """`count` numbers below `size` in a random order. None comes twice until all have come."""
    order = torch.randperm(size, generator=torch_generator(seed, Stream.DRAWS))
    return order[torch.arange(count) % size].tolist()


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """For code that insists on the global generator, such as `nn` initialisers. It is restored after."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class SharedNormals:
    """`count` draws of what all tasks share, as standard normals. The same question gets the same answer."""

    def __init__(self, count: int, generator: torch.Generator, mirrored: bool = False) -> None:
        """If `mirrored`, the second half is minus the first, so that a linear function's mean is exact."""
        self.count, self._mirrored = count, mirrored
        self._seed = int(torch.randint(2**62, (), generator=generator))
        self._all, self._kept = count, torch.arange(count)
        self._drawn: dict[tuple[int, ...], Tensor] = {}

    def of_draws(self, chosen: Tensor) -> "SharedNormals":
        """The draws where `chosen` (count,) is true."""
        part = copy.copy(self)
        part.count, part._kept = int(chosen.sum()), self._kept[chosen]
        return part

    def dense(self, *shape: int) -> Tensor:
        """Normals of shape (*shape, count)."""
        return self._normals((0, *shape), shape, -1)

    def keyed(self, keys: Tensor, each: int) -> Tensor:
        """Normals (each, keys, count). A key's normals do not depend on which other keys are asked for."""
        distinct, place = keys.cpu().unique(return_inverse=True)
        found = [self._normals((1, key), (each,), -1) for key in distinct.tolist()]
        return torch.stack(found, 1)[:, place] if found else torch.zeros(each, 0, self.count)

    @property
    def width(self) -> Tensor:
        """Normals (count,) for the spread among tasks. Both draws of a mirrored pair get the same one."""
        return self._normals((2,), (), 1)

    def _normals(self, place: tuple[int, ...], shape: tuple[int, ...], mirror: int) -> Tensor:
        if place not in self._drawn:
            rng, size = np.random.default_rng([self._seed, *place]), -(-self._all // (1 + self._mirrored))
            drawn = torch.from_numpy(rng.standard_normal((*shape, size), np.float32))
            self._drawn[place] = torch.cat([drawn, mirror * drawn], -1) if self._mirrored else drawn
        return self._drawn[place][..., self._kept]


class Noise:
    """Successive random tensors for a batch of tasks.

    In training, each task slot has its own stream, so a task gets the same numbers whichever
    process or chunk it falls in. Without `slots`, all tasks share one stream, so a task's
    posterior does not depend on its neighbours.
    """

    def __init__(self, seed: int, step: int = 0, slots: Sequence[int] | None = None) -> None:
        self._seed, self._step, self._slots = seed, step, slots

    @cached_property
    def _generators(self) -> list[torch.Generator]:
        if self._slots is None:
            return [torch_generator(self._seed, Stream.POSTERIOR, self._step)]
        return [torch_generator(self._seed, Stream.NOISE, self._step, slot) for slot in self._slots]

    def normal(self, shape: Sequence[int], like: Tensor) -> Tensor:
        """Standard normal, of `shape` (tasks, ...), with the dtype and device of `like`."""
        return self._filled(shape, like, Tensor.normal_)

    def uniform(self, shape: Sequence[int], like: Tensor) -> Tensor:
        """Uniform on [0, 1), of `shape` (tasks, ...), with the dtype and device of `like`."""
        return self._filled(shape, like, Tensor.uniform_)

    def _filled(self, shape: Sequence[int], like: Tensor, fill: Callable[..., Tensor]) -> Tensor:
        values = torch.empty(len(self._generators), *shape[1:], dtype=like.dtype)
        for part, generator in zip(values, self._generators, strict=True):
            fill(part, generator=generator)
        return values.to(like.device).expand(*shape)
