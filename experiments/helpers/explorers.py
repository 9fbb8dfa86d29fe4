"""The agents of the exploration experiments. Each picks one of some options, then sees a reward."""

import sys
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fewbayes
from fewbayes.methods import StreamingGP

EPSILON = 0.1
REFERENCE = "Thompson, learnt prior"


class Agent:
    """An agent with a learnt prior. It picks its best guess, or with chance `epsilon` a random option."""

    def __init__(self, prior: fewbayes.Prior, epsilon: float = 0) -> None:
        self.posterior, self.epsilon = prior.adapt(), epsilon

    def pick(self, options: np.ndarray, rng: np.random.Generator) -> int:
        if rng.random() < self.epsilon:
            return int(rng.integers(len(options)))
        return int(self.posterior.predict(options).mean.argmax())

    def see(self, row: np.ndarray, reward: float) -> None:
        self.posterior = self.posterior.update((row[None], np.array([reward])))


class Thompson(Agent):
    def pick(self, options: np.ndarray, rng: np.random.Generator) -> int:
        return int(
            self.posterior.suggest(options, strategy="thompson", seed=int(rng.integers(2**31))).index[0]
        )


class StatedThompson(Thompson):
    """An agent whose Gaussian process has stated settings, and is centred on the `usual` reward."""

    def __init__(self, usual: float, length_scale: float, signal: float, noise: float) -> None:
        self.method = StreamingGP(length_scale=length_scale, signal=signal, noise=noise, standardise=False)
        self.posterior, self.usual = None, usual

    def pick(self, options: np.ndarray, rng: np.random.Generator) -> int:
        return int(rng.integers(len(options))) if self.posterior is None else super().pick(options, rng)

    def see(self, row: np.ndarray, reward: float) -> None:
        if self.posterior is None:
            self.posterior = fewbayes.adapt((row[None], np.array([reward - self.usual])), method=self.method)
        else:
            super().see(row, reward - self.usual)


Play = Callable[[Agent, int], float]  # the regret of an agent on the task with that seed


def _one_task(play: Play, model: Path, stated: dict[str, float], seed: int) -> dict[str, float]:
    prior = fewbayes.load(model)
    agents = {
        REFERENCE: Thompson(prior),
        "greedy, learnt prior": Agent(prior),
        "ε-greedy, learnt prior": Agent(prior, EPSILON),
        "Thompson, stated prior": StatedThompson(**stated),
    }
    found = {name: float(play(agent, seed)) for name, agent in agents.items()}
    print(f"task {seed}:", *(f"{regret:.2f}" for regret in found.values()), file=sys.stderr, flush=True)
    return found


def regrets(
    play: Play, prior: fewbayes.Prior, stated: dict[str, float], seeds: range, workers: Executor
) -> pd.DataFrame:
    """A row for each seed's task, which every agent plays from the start. Tasks run side by side."""
    with TemporaryDirectory() as folder, workers:
        prior.save(model := Path(folder, "prior.fewbayes"))
        return pd.DataFrame(workers.map(partial(_one_task, play, model, stated), seeds))
