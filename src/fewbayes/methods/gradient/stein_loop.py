"""An inner loop of SVGD on networks, with their noise and weight precisions (Yoon et al. 2018).

A particle is (W, log λ, log γ), and has γ only under Gaussian noise. With P weights and N numbers observed,

log p = (N/2) log γ − ½γ Σ(y − f(x))² + (P/2) log λ − ½λ‖W‖² + Σ (a log τ − bτ) over τ = λ, γ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Rows, aligned
from fewbayes.methods.gradient.inner_loop import InnerLoop
from fewbayes.methods.gradient.support_loss import SupportLoss
from fewbayes.methods.gradient.svgd import SteinKernel, inner_products

NEWTON_SHARE = 0.1  # the log precisions take only this share of a Newton step, which keeps them stable


class Particles(NamedTuple):
    weights: Tensor  # (tasks, particles, size)
    log_precisions: Tensor  # (tasks, particles, 2): log λ and log γ; or only log λ


@dataclass(frozen=True)
class SteinLoop:
    """Rows are given once for each particle, task by task.

    Attributes:
        rate: α. If `scaled`, instead the size of a step on the mean loss, as MAML's is.
        scaled: Divide each particle's step by the curvature of its target, which grows with γ and
            with the number of rows. Where the particles would settle does not change.
        gamma_priors: Shape a and rate b, (2, precisions).
        log_variances: Gives the noise from the number of rows, where particles have no γ of their own.
    """

    descent: InnerLoop  # gives the network, the loss, the order and the usual number of steps
    rate: Tensor | float
    scaled: bool
    gamma_priors: Tensor
    log_variances: Callable[[Tensor], Tensor | None] = lambda _: None

    def run(self, start: Particles, rows: Rows, steps: int | None = None) -> Particles:
        if self.descent.first_order and start.weights.requires_grad:
            with torch.no_grad():
                end = self.run(Particles(*(part.detach() for part in start)), rows, steps)
            return Particles(*(old + (new - old.detach()) for old, new in zip(start, end, strict=True)))
        loss = self.descent.loss(rows, summed=True)
        observed = aligned(rows.mask, rows.y).expand_as(rows.y).flatten(1).sum(1).to(rows.x.dtype)
        observed = observed.view(*start.weights.shape[:2], 1)
        for _ in range(self.descent.steps if steps is None else steps):
            start = self._step(start, rows, loss, observed)
        return start

    def _step(self, particles: Particles, rows: Rows, loss: SupportLoss, observed: Tensor) -> Particles:
        weights, log_precisions = particles
        precisions, products = log_precisions.exp(), inner_products(weights)
        kernel = SteinKernel.of(products + inner_products(log_precisions))
        outputs, pull_back = self.descent.network.vjp(rows.x, weights.flatten(0, 1), rows.mask)

        # Each precision's score is counts/2 + a − precision × (squares/2 + b).
        counts, squares = (
            torch.full_like(observed, self.descent.network.used_size),
            products.diagonal(dim1=1, dim2=2)[..., None],
        )
        loss_weight = torch.ones_like(observed)  # the log-likelihood is −loss_weight × loss
        if log_precisions.shape[2] == 2:
            counts = torch.cat([counts, observed], dim=2)
            squares = torch.cat([squares, loss(outputs).view_as(observed)], dim=2)
            loss_weight = precisions[..., 1:] / 2
        elif (log_variances := self.log_variances(observed.flatten())) is not None:
            loss_weight = torch.exp(-log_variances).view_as(observed) / 2
        up, down = counts / 2 + self.gamma_priors[0], precisions * (squares / 2 + self.gamma_priors[1])
        slope = loss.slope(outputs)
        scores = pull_back(slope * aligned(-loss_weight.flatten(), slope)).view_as(weights)

        decay = precisions[..., :1]
        weight_rates = precision_rates = self.rate
        if self.scaled:
            curvature = loss_weight * observed.clamp(min=1) / self.rate + decay + kernel.repulsion
            weight_rates = 1 / (kernel.shares @ curvature)
            # One rate for both precisions would suit neither, so it is applied to the finished step.
            precision_rates = 1
        moved = kernel.stepped(log_precisions, up - down, precision_rates)
        if self.scaled:
            newton = kernel.shares @ (up + down + kernel.repulsion + 1)
            moved = torch.lerp(log_precisions, moved, NEWTON_SHARE / newton)
        return Particles(kernel.stepped(weights, scores, weight_rates, decay.mT), moved)
