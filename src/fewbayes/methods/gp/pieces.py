"""Training tasks in padded batches of like size, with long tasks dealt into pieces.

A task that is dealt into c pieces has c times its kernel in each. Together they then say as much of its level
and slopes as the whole task does (Scott et al. 2016), and the cost grows only in proportion to its rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.episodes import Groups, Indices

# A piece's cost grows with the cube of its rows. With many latents, pieces are shorter, down to a limit.
_LONGEST, _LEAST_LONGEST = 192, 32
_MOST_NUMBERS = 2**18  # With more, a batch's matrices outgrow the processor's cache, and a fit is slower.
_OVERHEAD = 2**15  # So many numbers of padding cost as much as a further batch.
_LIKE_SIZE = 0.7  # A piece with this share of the longest's rows always joins it: half its matrix is real.


class Pieces(NamedTuple):
    rows: Tensor  # (pieces, rows); row numbers
    mask: Tensor
    task: Indices  # (pieces,)
    among: Tensor  # (pieces,); how many its task was dealt into


def pieces_of(groups: Groups, latents: int, coefficients: int) -> Iterator[Pieces]:
    counts = -(-groups.sizes // max(_LEAST_LONGEST, int(_LONGEST / np.sqrt(latents))))
    task = np.repeat(np.arange(len(groups)), counts)
    first = np.arange(len(task)) - np.repeat(counts.cumsum() - counts, counts)
    sizes = -(-(groups.sizes[task] - first) // counts[task])
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        longest = sizes[order[0]]
        room = order[: max(1, _MOST_NUMBERS // (latents * longest * (longest + coefficients)))]
        padding = ((longest**2 - sizes[room] ** 2) * latents).cumsum()
        taken = room[(padding <= _OVERHEAD) | (sizes[room] >= _LIKE_SIZE * longest)]
        mask, own = np.arange(longest) < sizes[taken, None], task[taken]
        places = (first[taken, None] + np.arange(longest) * counts[own, None]) * mask
        rows = groups.order[groups.starts[own, None] + places]
        yield Pieces(torch.from_numpy(rows), torch.from_numpy(mask), own, torch.from_numpy(counts[own]))
        order = order[len(taken) :]
