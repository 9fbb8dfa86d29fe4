"""Running small work on one thread.

Threads gain little on small operations. On a busy machine they lose much, since every operation waits for the
last of its threads to be given a core.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    """Run PyTorch on one thread. Of overlapping calls, only the one that changed the count restores it."""
    usual = torch.get_num_threads()
    if usual == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


@contextmanager
def one_thread_in_numpy_too() -> Iterator[None]:
    """Finding NumPy's threads takes milliseconds, so this is for fitting, and not for a single prediction."""
    with one_thread(), ExitStack() as restore:
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            if (usual := library.num_threads) > 1:
                library.set_num_threads(1)
                restore.callback(library.set_num_threads, usual)
        yield
