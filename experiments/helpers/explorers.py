"""The agents of the exploration experiments. Each picks one of some options, then sees rewards."""

import numpy as np

import fewbayes
from fewbayes.methods import StreamingGP

EPSILON = 0.1


class Greedy:
    """It acts on its posterior's mean, or with chance `epsilon` at random."""

    def __init__(self, posterior: fewbayes.Posterior | None, epsilon: float = 0) -> None:
        self.posterior, self.epsilon = posterior, epsilon

    def pick(self, options: np.ndarray, rng: np.random.Generator, worth=lambda rewards: rewards) -> int:
        """The best of the rows `options`, by the `worth` of their rewards."""
        if self.posterior is None or self._dithers(rng):
            return int(rng.integers(len(options)))
        return int(worth(self._rewards(options, rng)).argmax())

    def see(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        self.posterior = self.posterior.update((rows, rewards))

    def _dithers(self, rng: np.random.Generator) -> bool:
        return rng.random() < self.epsilon

    def _rewards(self, options: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.posterior.predict(options).mean


class Thompson(Greedy):
    """It acts on one function drawn from its posterior."""

    def _dithers(self, rng: np.random.Generator) -> bool:
        return False

    def _rewards(self, options: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.posterior.draw(options, 1, seed=int(rng.integers(2**31)))[0]


class StatedThompson(Thompson):
    """Its prior is a Gaussian process with stated settings. Its first pick is at random."""

    def __init__(self, **settings: float | str) -> None:
        super().__init__(None)
        self.method = StreamingGP(standardise=False, **settings)

    def see(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        if self.posterior is None:
            self.posterior = fewbayes.adapt((rows, rewards), kind="regression", method=self.method)
        else:
            super().see(rows, rewards)
