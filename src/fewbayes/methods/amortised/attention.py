"""A transformer over a set of examples, in which a query attends to the examples and never to a query."""

import torch
from torch import Tensor, nn


class SetTransformer(nn.Module):
    """Pre-norm blocks (Xiong et al. 2020) with no positions, so the order of examples does not matter.

    A learnt task token joins the examples. It gives a query something to attend to when there are none. The
    share of attention left to it shows how many examples there are, and its output summarises the task.
    """

    def __init__(self, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.task_token = nn.Parameter(torch.randn(width) / 2)
        self.blocks = nn.ModuleList(_AttentionBlock(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors for the task (tasks, width) and for each of the `tokens`.

        Args:
            tokens: (tasks, examples + queries, width).
            mask: (tasks, examples); False for padding.
        """
        tokens = torch.cat([self.task_token.expand(len(tokens), 1, -1), tokens], dim=1)
        visible = nn.functional.pad(mask, (1, 0), value=True)
        bias = torch.zeros_like(visible, dtype=tokens.dtype).masked_fill(~visible, -torch.inf)
        for block in self.blocks:
            tokens = block(tokens, bias[:, None, None])
        tokens = self.norm(tokens)
        return tokens[:, 0], tokens[:, 1:]


class _AttentionBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.norm = nn.LayerNorm(width)
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        """`bias` (tasks, 1, 1, keys) is added to the scores of the first tokens, which alone are keys."""
        normed = self.norm(tokens)
        parts = self.query(normed), *self.key_value(normed[:, : bias.shape[-1]]).chunk(2, dim=2)
        query, key, value = (part.unflatten(2, (self._heads, -1)).transpose(1, 2) for part in parts)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, bias)
        tokens = tokens + self.output(attended.transpose(1, 2).flatten(2))
        return tokens + self.feed_forward(tokens)
