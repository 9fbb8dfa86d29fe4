"""Trying a module on a few made-up rows, to learn its shapes and to refuse it early if it cannot serve."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from fewbayes.core.errors import InputError
from fewbayes.networks.calling import arguments, main_output
from fewbayes.networks.interception import Interception
from fewbayes.networks.normalisation import Normaliser


@dataclass(frozen=True)
class Probe:
    """What a trial pass showed about a module. Shapes are those of one row."""

    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    normalises: bool
    dropout_row_axes: list[int | None]  # for each dropout of a pass, the axis along which rows lie
    floats_per_row: int
    unread: list[str]  # parameters that the pass did not compute with


class _Observation(Interception):
    """One pass, with a note of what it did."""

    def __init__(self, module: nn.Module, x: Tensor) -> None:
        super().__init__(Normaliser(), self._note_mask, ())
        self.mask_shapes: list[Sequence[int]] = []
        self.floats, self.normalises = 0, False
        self.read: set[int] = set()
        with torch.no_grad(), self:
            positional, named = arguments(module, x)
            self.output = main_output(module(*positional, **named))

    def _note_mask(self, shape: Sequence[int], _rate: float, like: Tensor) -> Tensor:
        self.mask_shapes.append(shape)
        return like.new_ones(())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        self.floats += sum(tensor.numel() for tensor in tensors_in(result))
        if tensors_in(result):
            self.read.update(map(id, tensors_in((args, kwargs))))
        self.normalises |= func is nn.functional.batch_norm
        return result


def tensors_in(nested: Any) -> list[Tensor]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def made_up_rows(module: nn.Module, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Three rows of zeros and ones, which serve as tokens too."""
    device = next(module.parameters(), torch.zeros(0)).device
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(2, (3, *shape), generator=generator, device="cpu")
    rows[2] = 1 - rows[0]
    return rows.to(device, dtype)


@contextmanager
def blamed_on_module(message: str) -> Iterator[None]:
    """Turn any error into an `InputError` with this message, since a user's code can fail in any way."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{message} It raised {type(error).__name__}: {error}") from error


def probe(module: nn.Module, input_shape: Sequence[int], dtype: torch.dtype) -> Probe:
    x = made_up_rows(module, input_shape, dtype)
    batch = ", ".join(["rows", *map(str, input_shape)])
    random_state = torch.get_rng_state()
    unfit = (
        f"The network must take a {dtype} tensor of shape ({batch}), as the data gives, and it failed on one."
    )
    with torch.device(x.device), blamed_on_module(unfit):
        two, three = _Observation(module.eval(), x[:2]), _Observation(module, x)
    if not isinstance(three.output, Tensor):
        raise InputError(f"The network returns a {type(three.output).__name__}; make it return one tensor.")
    if (two.output.shape[:1], three.output.shape[:1]) != ((2,), (3,)):
        raise InputError(
            f"For 3 rows, the network returns shape {tuple(three.output.shape)}; rows must be its first axis."
        )
    if not torch.equal(random_state, torch.get_rng_state()):
        raise InputError(
            "The network draws random numbers in evaluation mode, so its results could not be repeated. "
            "Only dropout may be random."
        )
    if not _agree(two.output, three.output[:2]):
        raise InputError(
            "The network's output for a row depends on the other rows, so one query would see another. "
            "Give recurrent and attention layers batch_first=True, and mix rows only by batch norm."
        )
    axes = [
        next((axis for axis, length in enumerate(fewer) if length != more[axis]), None)
        for fewer, more in zip(two.mask_shapes, three.mask_shapes, strict=True)
    ]
    floats = three.floats - two.floats
    unread = [name for name, weight in module.named_parameters() if id(weight) not in three.read]
    return Probe(tuple(input_shape), tuple(three.output.shape[1:]), three.normalises, axes, floats, unread)


def _agree(first: Tensor, second: Tensor) -> bool:
    """Whether the two are equal but for float32's rounding."""
    if first.shape != second.shape:
        return False
    return not first.numel() or not (first - second).abs().max() > 1e-3 * first.abs().max() + 1e-6
