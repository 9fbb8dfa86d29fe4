"""Antithetic sampling."""

import torch
from torch import Tensor


def antithetic_normals(count: int, like: Tensor, generator: torch.Generator) -> Tensor:
    """Standard normals (count, *like.shape). Each is followed by its negative, so odd errors cancel."""
    half = torch.randn((count + 1) // 2, *like.shape, generator=generator, dtype=like.dtype).to(like.device)
    return torch.stack([half, -half], 1).flatten(0, 1)[:count]
