"""The processes of test_processes.py. Each function changes its process, so it runs in one of its own."""

import os
import signal

import numpy as np
import torch

import fewbayes
from fewbayes.methods import PLATIPUS, HierarchicalGP
from fewbayes.methods.gp import learning
from fewbayes.training import checkpoint, loop


def wave(rng):
    x = rng.uniform(-3, 3, 12)
    return x, rng.uniform(0.5, 2) * np.sin(x + rng.uniform(0, 3))


def torchrun(arguments, environment, errors):
    """Run the launcher, with its standard error and that of its workers sent to the file `errors`."""
    from torch.distributed.run import main

    os.environ.update(environment)
    with errors.open("w") as stream:
        os.dup2(stream.fileno(), 2)
        main(arguments)


def train(folder, environment, killed_at=None):
    """Rank 1 is killed at step `killed_at`."""
    os.environ.update(environment)
    rank = environment.get("RANK", "0")
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    checkpoint.SECONDS_BETWEEN_SAVES = 0
    learning._TASKS_OF_A_FAMILY = 50
    backpropagate = loop._backpropagate

    def watched(batch, loss, step, *rest):
        if rank == "1" and step == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)

        def recorded(episodes, noise):
            with (folder / f"seen-by-{rank}").open("a") as seen:
                seen.writelines(f"{step} {task.sum().item()}\n" for task in episodes.query.x)
            return loss(episodes, noise)

        return backpropagate(batch, recorded, step, *rest)

    loop._backpropagate = watched
    for method in (PLATIPUS(hidden=(4,), inner_steps=1, samples=2), HierarchicalGP()):
        options = {"steps": 5, "tasks_per_step": 5, "checkpoint": folder / f"{method.name}.checkpoint"}
        fewbayes.fit(wave, method=method, shots=(1, 2), **options).save(folder / f"{method.name}.from-{rank}")
