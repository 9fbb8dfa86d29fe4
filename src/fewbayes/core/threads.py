"""Running small work on one thread.

Threads gain little on small operations. On a busy machine they lose much, since every operation waits for the
last of its threads to be given a core.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import torch
from threadpoolctl import LibController, ThreadpoolController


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
    """As `one_thread`, and for the libraries that NumPy and SciPy compute with too."""
    with one_thread(), ExitStack() as restore:
        for library in _blas_libraries(len(sys.modules)):
            if (usual := library.num_threads) > 1:
                library.set_num_threads(1)
                restore.callback(library.set_num_threads, usual)
        yield


@lru_cache(maxsize=1)
def _blas_libraries(modules: int) -> list[LibController]:
    """Finding them takes milliseconds, so that is done again only when more `modules` have been imported."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
