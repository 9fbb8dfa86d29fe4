"""The baseline for view reconstruction: a conditional variational autoencoder, in plain PyTorch.

It learns to rebuild a view from a code and the view's angle. To predict, it encodes the one given view, and
decodes that code at other angles. Its convolutions have the widths of VERSA's.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

CHANNELS, COARSEST = (1, 16, 32, 64), (64, 4, 4)
FLAT, WIDTH, CODE, BATCH = 64 * 4 * 4, 128, 32, 128


class ViewVAE(nn.Module):
    def __init__(self, angle_size: int) -> None:
        super().__init__()
        self.reader = nn.Sequential(nn.Unflatten(1, (1, -1)))
        for finer, coarser in pairwise(CHANNELS):
            self.reader.extend([nn.Conv2d(finer, coarser, 3, 2, 1), nn.ELU()])
        self.reader.extend([nn.Flatten(), nn.Linear(FLAT, WIDTH)])
        self.encoder = nn.Sequential(
            nn.Linear(WIDTH + angle_size, WIDTH), nn.ELU(), nn.Linear(WIDTH, 2 * CODE)
        )
        self.decoder = nn.Sequential(nn.Linear(CODE + angle_size, WIDTH), nn.ELU(), nn.Linear(WIDTH, WIDTH))
        self.decoder.extend([nn.ELU(), nn.Linear(WIDTH, FLAT), nn.Unflatten(1, COARSEST)])
        for coarser, finer in pairwise(CHANNELS[::-1]):
            self.decoder.extend([nn.ELU(), nn.ConvTranspose2d(coarser, finer, 4, 2, 1)])

    def encode(self, angles: Tensor, views: Tensor) -> tuple[Tensor, ...]:
        """The code's mean and log variance."""
        return self.encoder(torch.cat([self.reader(views), angles], 1)).chunk(2, 1)

    def decode(self, codes: Tensor, angles: Tensor) -> Tensor:
        return self.decoder(torch.cat([codes, angles], 1))[:, 0]

    def loss(self, angles: Tensor, views: Tensor, noise: float) -> Tensor:
        mean, log_variance = self.encode(angles, views)
        rebuilt = self.decode(mean + (log_variance / 2).exp() * torch.randn_like(mean), angles)
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return ((rebuilt - views).square().sum() / (2 * noise**2) + kl) / len(views)

    @torch.no_grad()
    def predict(self, examples: tuple[np.ndarray, np.ndarray], angles: np.ndarray) -> np.ndarray:
        code = self.encode(*map(torch.tensor, examples))[0]
        return self.decode(code.expand(len(angles), -1), torch.tensor(angles)).numpy()


def trained_vae(angles: np.ndarray, objects: np.ndarray, noise: float, steps: int, seed: int) -> ViewVAE:
    """`objects` is (objects, views, 32, 32), and `noise` the likelihood's standard deviation."""
    torch.manual_seed(seed)
    model, all_angles, views = ViewVAE(angles.shape[1]), torch.tensor(angles), torch.tensor(objects)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        which, view = (torch.randint(size, (BATCH,)) for size in views.shape[:2])
        optimiser.zero_grad()
        model.loss(all_angles[view], views[which, view], noise).backward()
        optimiser.step()
        schedule.step()
    return model
