"""Independent fits side by side, each on one core."""

import argparse
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import torch

from experiments.helpers.options import parser


def parallel_parser(description: str | None) -> argparse.ArgumentParser:
    options = parser(description)
    options.add_argument("--workers", type=int, default=2, help="fits to run side by side")
    return options


def one_thread_each(args: argparse.Namespace) -> Executor:
    """A lone worker stays in this process, as starting another takes seconds."""
    if args.quick or args.workers == 1:
        return ThreadPoolExecutor(1, "", torch.set_num_threads, (1,))
    return ProcessPoolExecutor(args.workers, get_context("spawn"), torch.set_num_threads, (1,))
