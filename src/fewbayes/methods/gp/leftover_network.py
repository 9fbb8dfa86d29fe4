"""A network for what the terms leave over. In a prior from format 1 or 2, that is all of the trend."""

import torch
from torch import Tensor

from fewbayes.methods.gp.basis import BasisColumns
from fewbayes.methods.gp.buffers import Buffers


class LeftoverNetwork(Buffers):
    """Its outputs are the latents' means, and additions to the kernel. Every first axis is the members."""

    first: Tensor  # (·, columns, width)
    first_bias: Tensor  # (·, 1, width)
    second: Tensor
    second_bias: Tensor
    last: Tensor  # (·, width, outputs)
    linear: Tensor  # (·, columns, outputs)
    bias: Tensor

    @property
    def is_present(self) -> bool:
        return len(self.first) > 0

    def forward(self, columns: BasisColumns) -> Tensor:
        """The outputs (members, rows, outputs), for rows in one axis."""
        raw, ranked = (part.expand(len(self.first), -1, -1) for part in columns[:2])
        hidden = torch.baddbmm(self.first_bias, ranked, self.first).tanh()
        hidden = torch.baddbmm(self.second_bias, hidden, self.second).tanh()
        return torch.baddbmm(torch.baddbmm(self.bias, raw, self.linear), hidden, self.last)
