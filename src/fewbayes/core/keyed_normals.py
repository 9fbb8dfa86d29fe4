"""Draws of standard normals that follow from a key alone, such as a task's name and a row's place in it.

A row then gets the same draws whichever rows it is asked for with, and on any machine. A key's draws are a
window of one fixed ring of normals, at a place that its hash gives. Copying a window is many times quicker
than generating it.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
Draws = NDArray[np.float32]  # (keys, draws)

WINDOW = 512  # The most draws that a key has. Further ones need another key.
_RING = 2**20  # Two keys get the same window once in so many times.
# A walk's draws lie this far apart along it. As the golden share of the ring, it spreads them most evenly.
_STRIDE = int(_RING * (np.sqrt(5) - 1) / 2) | 1
_TICKS = 32  # for each factor of e in a walk's time, so that a correlation is off by 1 / 64 at most


def keys_of(*numbers: Any) -> Keys:
    """A key for each combination of whole numbers, by the SplitMix64 mixer (Steele, Lea and Flood 2014)."""
    key = np.zeros(1, np.uint64)
    for each in numbers:
        key = key + np.asarray(each).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            key = (key ^ (key >> np.uint64(shift))) * np.uint64(factor)
    return key


def independent(keys: Keys, count: int) -> Draws:
    return _rings()[0][keys % np.uint64(_RING), :count]


def walking(keys: Keys, time: NDArray[np.float64], count: int) -> Draws:
    """Each key's random walk at that time, over its standard deviation there.

    So scaled, a walk is a stationary Ornstein-Uhlenbeck process in the logarithm of the time.
    """
    ticks = np.round(_TICKS * np.log(time)).astype(np.int64)
    places = (keys % np.uint64(_RING)).astype(np.int64) + ticks * pow(_STRIDE, -1, _RING)
    return _rings()[1][places % _RING, :count]


def stratified(draws: Draws, keys: Keys) -> Draws:
    """The draws moved so that one lies in each equally likely interval (McKay, Beckman and Conover 1979)."""
    within = torch.special.ndtr(torch.from_numpy(independent(keys, draws.shape[1])).double())
    ranks = torch.from_numpy(draws.argsort(1).argsort(1))
    return torch.special.ndtri((ranks + within) / draws.shape[1]).float().numpy()


@cache
def _rings() -> tuple[Draws, Draws]:
    """The windows of independent normals, and those of the process. Each ring holds exact quantiles."""
    rng, places = np.random.default_rng(0), np.arange(_RING + WINDOW - 1)
    quantiles = torch.special.ndtri((torch.arange(_RING, dtype=torch.float64) + 0.5) / _RING).float().numpy()
    fading = np.exp(-np.arange(_RING) / (2 * _TICKS))
    process = np.empty_like(quantiles)
    process[np.fft.irfft(np.fft.rfft(rng.permutation(quantiles)) * np.fft.rfft(fading)).argsort()] = quantiles
    rings = rng.permutation(quantiles)[places % _RING], process[places * _STRIDE % _RING]
    return sliding_window_view(rings[0], WINDOW), sliding_window_view(rings[1], WINDOW)
