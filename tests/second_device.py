"""A simulated accelerator: tensors that compute on the CPU, say that they are elsewhere, and refuse to mix.

As on CUDA, a CPU tensor may join in only as a scalar, as indices, or as the other side of a copy.
"""

from contextlib import contextmanager
from functools import cache
from types import FunctionType
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode, return_and_correct_aliasing

DEVICE = "meta"  # the only other name that a CPU build lets tensors bear
_DEVICE = torch.device(DEVICE)
aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor)


class Remote(torch.Tensor):
    is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        remote = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=_DEVICE
        )
        remote.held = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatched(func, args, kwargs or {})

    def __repr__(self):
        return f"Remote({self.held})"

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin

    def __format__(self, spec):
        return format(self.held, spec)

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(
                "Cannot convert a tensor on the second device to NumPy; copy it to the CPU first."
            )
        return self.held.numpy().copy()


def _is_remote(device):
    return device is not None and torch.device(device).type == DEVICE


def _wrapped(result):
    if isinstance(result, torch.Tensor):
        return Remote(result)
    return [_wrapped(each) for each in result] if type(result) in (list, tuple) else result


def _unwrapped(values, remote, local):
    """The values with CPU tensors in place of remote ones. Each tensor is also added to one of the lists."""
    plain = list(values)
    for place, each in enumerate(plain):
        if type(each) is Remote:
            remote.append(each)
            plain[place] = each.held
        elif type(each) in (list, tuple):
            plain[place] = _unwrapped(each, remote, local)
        elif isinstance(each, torch.Tensor):
            local.append(each)
    return plain


@cache
def _nature(func):
    """Whether the operation writes to an argument, and whether it changes that argument's shape."""
    return func._schema.is_mutable, torch.Tag.inplace_view in func.tags


def _dispatched(func, args, kwargs):
    remote, local, device = [], [], kwargs.get("device")
    inner = _unwrapped(args, remote, local)
    inner_kwargs = kwargs and dict(zip(kwargs, _unwrapped(kwargs.values(), remote, local), strict=True))
    if not remote and not _is_remote(device):
        return func(*args, **kwargs)
    is_mutable, reshapes = _nature(func)
    written = args[0] if is_mutable and "out" not in kwargs else kwargs.get("out")
    if local and remote and func is not aten.copy_.default:
        indices = args[1] if func.overloadpacket in _INDEXING and isinstance(args[0], Remote) else ()
        for each in local:
            if (each.ndim or each is written) and not any(each is index for index in indices):
                raise RuntimeError(f"{func} was given tensors on two devices.")
    stays = device is None or _is_remote(device)
    if stays and kwargs.get("generator") is not None:
        raise RuntimeError(f"{func} was given a CPU generator for a tensor on the second device.")
    result = func(*inner, **inner_kwargs | ({} if device is None else {"device": torch.device("cpu")}))
    if reshapes:
        return return_and_correct_aliasing(func, args, kwargs, Remote(result))
    if written is not None:
        return None if result is None else written
    return _wrapped(result) if stays else result


class _Operations(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # skipping it would import it

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatched(func, args, kwargs or {})


def _stays_on_the_cpu(func, args, kwargs):
    """Whether this is a built-in operation on a CPU tensor that names no device and no remote tensor."""
    return (
        args
        and type(args[0]) is torch.Tensor
        and type(func) is not FunctionType  # `backward`, for one, may reach any device
        and func is not torch.Tensor.to
        and "device" not in kwargs
        and Remote not in map(type, (*args, *kwargs.values()))
        and torch._C._len_torch_dispatch_stack() == 1
    )


class _Literals(TorchFunctionMode):
    """Numbers and lists become tensors out of a dispatch mode's sight, so they are made on the CPU first."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if _stays_on_the_cpu(func, args, kwargs):
            # Most operations do, and watching one takes several times as long as running it.
            watcher = _pop_mode()
            try:
                return func(*args, **kwargs)
            finally:
                _push_mode(watcher)
        if func in _FROM_DATA and not (func is torch.as_tensor and isinstance(args[0], Remote)):
            like = args[0] if func is torch.Tensor.new_tensor else None
            if _is_remote(kwargs.get("device", getattr(like, "device", None))):
                made = func(*args, **kwargs | {"device": "cpu"})
                return made.detach().to(DEVICE).requires_grad_(made.requires_grad)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], Remote):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(
                torch.tensor(each) if isinstance(each, list | range | np.ndarray) else each for each in index
            )
            values = (
                each if torch.is_tensor(each) else torch.full((), each, dtype=args[0].dtype, device=DEVICE)
                for each in args[2:]
            )
            return func(args[0], index, *values)
        return func(*args, **kwargs)


def _without_gradients(mode=True):
    return torch.no_grad()(mode) if callable(mode) else torch.no_grad() if mode else torch.enable_grad()


@contextmanager
def second_device():
    # A wrapper made in inference mode cannot be a view of one made outside it.
    with _Literals(), _Operations(), mock.patch("torch.inference_mode", _without_gradients):
        yield DEVICE
