import numpy as np
import torch

from fewbayes.training.loop import Schedule
from fewbayes.training.rows import minibatches, minimise
from fewbayes.training.run import Run


def test_each_member_draws_distinct_rows_of_its_own_pool():
    rows = torch.arange(20)
    batch = minibatches(rows[:, None], rows, 6, rows.view(2, 10))(np.random.default_rng(0))
    assert batch.y.unique().numel() == 12
    assert batch.y[0].max() < 10 <= batch.y[1].min()
    assert torch.equal(batch.x[..., 0], batch.y)


def test_minimising_moves_a_copy_to_the_optimum():
    start, y = {"layer.mean": torch.zeros(1)}, torch.tensor([1.0, 2.0, 6.0])

    def loss(weights, batch, noise):
        return (batch.y - weights["layer.mean"]).square().mean()

    with torch.no_grad():
        found = minimise(start, minibatches(y, y, 8), loss, Schedule(150, 0.2, 0.0), Run())
    assert abs(found["layer.mean"].item() - 3) < 0.01
    assert start["layer.mean"].item() == 0
