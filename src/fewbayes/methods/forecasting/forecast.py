"""Forecasts of some rows: each one's quantiles, and how their errors move together."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from fewbayes.core.episodes import Indices
from fewbayes.core.keyed_normals import WINDOW, Draws, Keys, independent, keys_of, stratified, walking
from fewbayes.methods.forecasting.series import LEAST_AHEAD, Mask, starts
from fewbayes.metrics import Floats

KNOTS = np.linspace(-4, 4, 33)  # Quantiles are kept at these normal scores, which span all but 1 in 15,000.
_ROWS_AT_ONCE = 512  # are drawn, so that their arrays stay in the processor's cache


@dataclass(frozen=True)
class Forecast:
    """`own` and `shared` split each row's variance into six shares.

    Each has three rows: an error that lasts (of today's level and slope), one that builds up, and noise.
    """

    quantiles: Floats  # (rows, KNOTS)
    unchecked: Mask  # further ahead than backtests could check
    misses_year: bool  # whether a yearly season could matter this far ahead, and the history cannot show one
    task: Indices
    time: Floats
    ahead: Floats  # steps after the task's last label
    beyond_path: Floats  # steps after that label, or after the known part of the shared path if it is later
    own: Floats  # (3, rows)
    shared: Floats  # (3, rows)

    @property
    def epistemic_share(self) -> Floats:
        return self.own[0] + self.shared[0]

    def normal_scores(self, keys: Keys, count: int, seed: int) -> Iterator[tuple[slice, slice, Draws]]:
        """Standard normals, correlated along a task's steps, and across tasks on a date.

        They come in blocks: some rows, some draws, and the normals. `keys` name the rows' tasks. A task's
        normals do not depend on the other tasks, so totals of any partitions add up.
        """
        order, turn = np.lexsort((self.time, self.task)), np.empty(len(self.task), np.int64)
        is_first = starts(self.task[order])
        turn[order] = np.arange(len(order)) - np.flatnonzero(is_first)[is_first.cumsum() - 1]
        dates, date = np.unique(self.time.round().astype(np.int64), return_inverse=True)
        reaches, reach = np.unique(np.maximum(self.beyond_path.round(), 1), return_inverse=True)
        sizes = np.sqrt(np.concatenate([self.own, self.shared]), dtype=np.float32)[..., None]
        for first in range(0, count, WINDOW):
            size = min(WINDOW, count - first)
            lasting, walk, noise, *of_all = keys_of(seed % 2**64, first, np.arange(9))
            # A large total's error is nearly all in these few, so they are spread evenly.
            shared = (
                stratified(independent(keys_of(of_all[0]), size), keys_of(of_all[1])),
                stratified(walking(keys_of(of_all[2]), reaches, size), keys_of(of_all[3], reaches)),
                stratified(independent(keys_of(of_all[4], dates), size), keys_of(of_all[5], dates)),
            )
            of_tasks = keys_of(lasting, keys), keys_of(walk, keys), keys_of(noise, keys, turn)
            for start in range(0, len(order), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                errors = (
                    independent(of_tasks[0][rows], size),
                    walking(of_tasks[1][rows], np.maximum(self.ahead[rows], LEAST_AHEAD), size),
                    independent(of_tasks[2][rows], size),
                    shared[0],
                    shared[1][reach[rows]],
                    shared[2][date[rows]],
                )
                yield rows, slice(first, first + size), _weighted_sum(sizes[:, rows], errors)


def _weighted_sum(weights: Draws, parts: tuple[Draws, ...]) -> Draws:
    total = torch.zeros(parts[0].shape, dtype=torch.float32)
    for weight, part in zip(weights, parts, strict=True):
        total.addcmul_(torch.from_numpy(weight), torch.from_numpy(part))
    return total.numpy()
