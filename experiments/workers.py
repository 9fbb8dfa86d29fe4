"""Independent fits side by side, each on one core."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch


def one_thread_each(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,))
